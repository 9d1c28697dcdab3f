"""Reading URLs as people type them, with passwords that nobody has escaped."""

import errno
import ipaddress
import re
from typing import NamedTuple
from urllib.parse import quote

CAMERA_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp")
WEB_SCHEMES = ("http", "https")

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)(?:%[\w.]+)?\]|([\w.-]*))(?::\d{1,5})?(?=[/?#]|\Z)")


class Parts(NamedTuple):
    scheme: str
    credentials: str
    host: str  # with its port
    rest: str  # the path and the query
    is_sure: bool  # False if what was taken for the host may be a piece of a password


def scheme_of(text: str) -> str | None:
    return match[1].lower() if (match := _URL.fullmatch(text)) else None


def unwrapped(text: str) -> str:
    """A URL without the spaces, quotes or angle brackets that were pasted with it. Other text stays as it is."""
    bare = text.strip()
    bare = bare[1:-1].strip() if bare[:1] + bare[-1:] in ('""', "''", "<>") else bare
    return bare if scheme_of(bare) else text


def _is_ip_address(host: re.Match[str]) -> bool:
    try:
        ipaddress.ip_address(host[1] or host[2])
    except ValueError:
        return False
    return True


def split(url: str) -> Parts:
    """An ``@`` may end the credentials, or lie in a password, a path or a query. So a URL may have several readings.

    One whose host is an IP address wins. Otherwise it is the last whose ``@`` is not in a ``name=value`` field.
    """
    scheme, _, text = url.partition("://")
    starts = [0, *(at.end() for at in re.finditer("@", text))]
    hosts = [host for start in starts if (host := _HOST.match(text, start)) and (host[0] or start == starts[-1])]
    if not hosts:
        return Parts(scheme.lower(), "", "", text, False)
    first, numeric = hosts[0], [host for host in hosts if _is_ip_address(host)]
    if first.start() == 0 and ":" not in text[: hosts[-1].start()].partition("/")[0]:
        host, is_sure = first, True  # No colon, so no password.
    elif numeric:
        host, is_sure = numeric[0], True
    else:
        likely = [host for host in hosts if not re.search("/.*=", text[first.end() : host.start()])]
        host, is_sure = first if first.start() == 0 and "." in first[0] else likely[-1], len(hosts) == 1
    return Parts(scheme.lower(), text[: max(host.start() - 1, 0)], host[0], text[host.end() :], is_sure)


def escape(credential: str) -> str:
    """Of a user name, a password, or the two with their colon."""
    return quote(credential, safe=":")


def escaped(url: str) -> str:
    """With the user name and password escaped, unless they are already."""
    scheme, credentials, host, rest, _ = split(url)
    if not credentials:
        return scheme + url[len(scheme) :]
    is_escaped = not re.search(r"%(?![0-9A-Fa-f]{2})|[@#?/ ]", credentials)
    return f"{scheme}://{quote(credentials, safe=':%') if is_escaped else escape(credentials)}@{host}{rest}"


def host_and_port(url: str, default_port: int) -> tuple[str, int]:
    host, colon, port = (place := split(url).host).rpartition(":")
    host, port = (host, port) if colon and port.isdecimal() else (place, "")
    if int(port or 0) > 65535:
        raise OSError(errno.EINVAL, "not a valid address")
    return host.strip("[]"), int(port or default_port)


def path_of(url: str) -> str:
    return re.split(r"[?#]", split(url).rest)[0].removeprefix("/")
