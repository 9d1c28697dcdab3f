"""How a location is shown in names, messages and file names.

A secret can be anywhere in a URL, so nothing is shown of one unless it is known to be harmless.
"""

import os
import re
from typing import Any

from streampipe.options import urls

HIDDEN = "***"

_STORAGE_SCHEMES = ("s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")  # Their paths only name files.
_WORDS = """
    a amp api audio av avc axis b back bin c cam camera cameras capture cgi ch channel channels chn clip current data
    default door east entrance feed files flv front frame garage gate h hall hd hevc high hls image images img index
    inside isapi jpeg jpg left live lobby low main master media mjpeg mjpg mpeg north office onvif outside parking
    picture play playback playlist preview primary private profile public realmonitor recordings right room rtsp sd
    sdp secondary smp snap snapshot south static stream streaming streams sub subtype test track tracks ts type
    unicast video videos view webcam west yard
""".split()  # noqa: SIM905
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_HARMLESS = re.compile(rf"(?:(?>{_WORD}|26[45]|\d{{1,3}}(?!\d)|m3u8|mp4)[-_.]?){{0,6}}", re.IGNORECASE)
_NUMBERED_FIELD = re.compile(r"(?<=[?&/_])(?:channel|chn|ch|camera|cam|subtype|stream|profile)=\d{1,3}(?=[&/_.]|\Z)")
_FILE_WORD = r"(?:[A-Za-z][a-z]{0,11}|[A-Z]{1,4}|\d{1,8}[a-z]?)\d{0,6}"
_FILE_SUFFIX = r"\.(?i:mp4|m4v|mov|mkv|webm|avi|mpe?g|wmv|gif|jpe?g|png|tiff?|webp|heic)"
_FILE_NAME = re.compile(rf"{_FILE_WORD}(?:[-_. ]{_FILE_WORD}){{0,5}}{_FILE_SUFFIX}")
_SUFFIX = re.compile(rf"(?:{_FILE_SUFFIX}|\.(?:m3u8|flv|ts|sdp|mjpe?g|cgi))\Z")

# How an address begins when its scheme is mistyped or left out, and what else gives one away.
_MISTYPED_SCHEME = re.compile(r"\W*(?:[a-z][a-z0-9+.-]+ ?[:;] ?[/\\]+|(?:rtsp|rtmp|http)s?[:;/\\ ]+)", re.IGNORECASE)
_SIGNS_OF_ADDRESS = re.compile(
    r"^\W*(?:[\d.]{7,}|localhost|[\w.-]{2,}:\d+|\[[\da-f]*:[\da-f:]+\](?::\d+)?|[\w-]+(?:\.[\w-]+)*\.[a-z]{2,})/"
    r"|:.*@|\?.*=|(?:pass|pwd|token|key)\w*=",
    re.IGNORECASE | re.DOTALL,
)


def _harmless_path(path: str, *, may_name_file: bool) -> str:
    """Up to the first part that is not made of words and small numbers that cameras commonly use."""
    parts = path.split("/")
    known = next((at for at, part in enumerate(parts) if not _HARMLESS.fullmatch(part)), len(parts))
    if known == len(parts):
        return path
    if may_name_file and _FILE_NAME.fullmatch(parts[-1]):
        return "/".join([*parts[:known], *[HIDDEN][: len(parts) - 1 - known], parts[-1]])
    suffix = _SUFFIX.search(path)
    return "/".join([*parts[:known], HIDDEN + (suffix[0] if suffix else "")])


def redacted(url: str) -> str:
    scheme, _, host, _, is_sure = urls.split(url)
    if not is_sure:
        return f"{scheme}://{HIDDEN}"
    if (path := urls.path_of(url)) and scheme not in _STORAGE_SCHEMES:
        path = _harmless_path(path, may_name_file=scheme in urls.WEB_SCHEMES)
    return f"{scheme}://{host}/{path}" if path else f"{scheme}://{host}"


def channel_of(url: str) -> str:
    """Such fields as ``channel=2``, which tell one recorder's cameras apart."""
    parts = urls.split(url)
    return "&".join(_NUMBERED_FIELD.findall(parts.rest)) if parts.is_sure else ""


def _shown_path(text: str) -> str:
    """A path that does not exist may be a mistyped URL, perhaps behind a config file's folder."""
    folder = text
    while folder and not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    rest = text[len(folder) :].lstrip("/\\")
    scheme = _MISTYPED_SCHEME.match(rest)
    if not (scheme or _SIGNS_OF_ADDRESS.search(rest)):
        return text
    before, address = (
        text[: len(text) - len(rest)] + (scheme[0] if scheme else ""),
        rest[scheme.end() if scheme else 0 :],
    )
    return before + redacted("http://" + address.replace("\\", "/").lstrip(" '\"<")).removeprefix("http://")


def shown(location: Any) -> str:
    """Any source's location, without any secret."""
    if hasattr(location, "read"):
        location = getattr(location, "name", type(location).__name__)
    if not isinstance(location, str | int | os.PathLike):
        return getattr(location, "__name__", type(location).__name__)
    if (text := urls.unwrapped(str(location))) == "-":
        return "stdin"
    if not urls.scheme_of(text):
        return _shown_path(text)
    return text if isinstance(location, os.PathLike) else redacted(text)  # A file in a bucket has no credentials.


def shown_name(name: str) -> str:
    """A name that the user gave, which may hold the URL itself."""
    url = re.search(r"[A-Za-z][\w+.-]{1,15}://.*", name, re.DOTALL)
    return name[: url.start()] + redacted(url[0]) if url else name


def shown_message(message: str) -> str:
    """An error's own words, which may quote a URL."""
    return re.sub(r"\w+://\S*[^\s'\"():,.;]", lambda url: redacted(url[0]), message)
