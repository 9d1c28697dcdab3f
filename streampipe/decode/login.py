"""Basic and Digest login (RFC 7617 and 7616), which HTTP and RTSP share."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from streampipe.options import urls

_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA256": "sha256", "SHA-512-256": "sha512_256"}
_SCHEME = re.compile(r"(?:^|,)\s*(Basic|Digest)\b(?!\s*=)", re.IGNORECASE)
_FIELD = re.compile(r'([\w-]{1,32})\s*=\s*(?:"([^"]*)"|([^\s,]*))')


class Login:
    """One address's user name and password. Text is Latin-1 here, so that each character is a byte on the wire."""

    def __init__(self, url: str) -> None:
        credentials = urls.split(urls.escaped(url)).credentials
        self.has_credentials = bool(credentials)
        self._user, _, self._password = (
            unquote_to_bytes(part).decode("latin-1") for part in credentials.partition(":")
        )
        self._is_unproven = False  # The challenge has been answered, and no request has gone through since.
        self._challenge: dict[str, str] | None = None
        self._uses = 0

    def take_challenge(self, headers: Iterable[str]) -> bool:
        """Learn from a 401's WWW-Authenticate headers. False if there is nothing new to try."""
        offered = []
        for header in headers:
            _, *parts = _SCHEME.split(header)
            for scheme, text in zip(parts[::2], parts[1::2], strict=True):
                fields = {name.lower(): quoted or bare for name, quoted, bare in _FIELD.findall(text)}
                offered.append(fields | {"scheme": scheme.lower()})
        usable = sorted((each for each in offered if _strength(each)), key=_strength)
        if self._is_unproven:  # Some cameras offer SHA-256 and then accept only MD5.
            digests = [each for each in usable if each["scheme"] == "digest"]
            usable = [each for each in digests if _strength(each) < _strength(self._challenge or {})]
        if not (usable and self.has_credentials):
            return False
        self._challenge, self._is_unproven, self._uses = usable[-1], True, 0
        return True

    def accepted(self) -> None:
        """A request went through. So the next 401 means only that the nonce has run out."""
        self._is_unproven = False

    def header(self, method: str, uri: str) -> str | None:
        """The value of Authorization, once the server has asked."""
        if (challenge := self._challenge) is None:
            return None
        if challenge["scheme"] == "basic":
            return self.basic()
        algorithm = challenge.get("algorithm", "MD5").upper()

        def digest(*parts: str) -> str:
            return hashlib.new(_HASHES[algorithm.removesuffix("-SESS")], ":".join(parts).encode("latin-1")).hexdigest()

        self._uses += 1
        realm, nonce, own_nonce = challenge.get("realm", ""), challenge.get("nonce", ""), secrets.token_hex(8)
        secret, count = digest(self._user, realm, self._password), f"{self._uses:08x}"
        secret = digest(secret, nonce, own_nonce) if algorithm.endswith("-SESS") else secret
        has_qop = "auth" in re.split(r"[\s,]+", challenge.get("qop", ""))
        response = digest(secret, nonce, *([count, own_nonce, "auth"] if has_qop else []), digest(method, uri))
        user = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\r\n]", "", self._user))
        fields = [
            f'username="{user}"',
            f'realm="{realm}"',
            f'nonce="{nonce}"',
            f'uri="{uri}"',
            f'response="{response}"',
        ]
        fields += [f"algorithm={challenge['algorithm']}"] if "algorithm" in challenge else []
        fields += [f'opaque="{challenge["opaque"]}"'] if "opaque" in challenge else []
        fields += ["qop=auth", f"nc={count}", f'cnonce="{own_nonce}"'] if has_qop else []
        return "Digest " + ", ".join(fields)

    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self._user}:{self._password}".encode("latin-1")).decode()


def _strength(challenge: dict[str, str]) -> int:
    """0 for one that cannot be answered."""
    if challenge.get("scheme") != "digest":
        return int(challenge.get("scheme") == "basic")
    name = _HASHES.get(challenge.get("algorithm", "MD5").upper().removesuffix("-SESS"))
    return 0 if name is None else 2 if name == "md5" else 3
