"""Camera URLs: the form that FFmpeg is given, and the form that may be shown."""

import re
from urllib.parse import quote

CAMERA_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp")
WEB_SCHEMES = ("http", "https")

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
_SECRET_FIELD = re.compile(r"(pass|pwd|token|key|secret|auth|sig)(\w*[=:])[^/]*", re.IGNORECASE)
_RANDOM_WORD = re.compile(r"(?=[\w-]*[A-Za-z])(?=[\w-]*\d)[\w-]{16,}(?![\w-]*\.\w{2,4}$)")


def scheme_of(text: str) -> str | None:
    return match[1].lower() if (match := _URL.fullmatch(text)) else None


def split(url: str) -> tuple[str, str, str]:
    """Scheme, credentials and the rest. People paste passwords unescaped, so the last ``@`` ends them."""
    scheme, _, rest = url.partition("://")
    query = re.search(r"/[^@?]*\?[\w.-]+=", rest)
    at = rest.rfind("@", 0, query.start() if query else len(rest))
    return scheme.lower(), rest[: max(at, 0)], rest[at + 1 :]


def escape(credential: str) -> str:
    """Of a user name, a password, or the two with their colon."""
    return quote(credential, safe=":")


def for_ffmpeg(url: str) -> str:
    """With the user name and password escaped, unless they are already."""
    scheme, credentials, rest = split(url)
    if not credentials or re.match(r"[^:/]*(:\d+)?/", credentials):  # The "@" is part of the path.
        return scheme + url[len(scheme) :]
    escaped = not re.search(r"%(?![0-9A-Fa-f]{2})|[@#?/ ]", credentials)
    return f"{scheme}://{quote(credentials, safe=':%') if escaped else escape(credentials)}@{rest}"


def has_password(url: str) -> bool:
    return bool(split(url)[1])


def path_of(url: str) -> str:
    return re.split(r"[?#]", split(url)[2])[0].partition("/")[2]


def redacted(url: str) -> str:
    """Without credentials or query, and with whatever in the path looks like a secret starred out."""
    scheme, _, rest = split(url)
    host, path = re.split(r"[/?#]", rest)[0], path_of(url)
    path = _RANDOM_WORD.sub("***", _SECRET_FIELD.sub(r"\1\2***", path))
    return f"{scheme}://{host}/{path}" if path else f"{scheme}://{host}"
