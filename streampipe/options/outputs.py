"""What the ``output`` option may hold."""

import io
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from streampipe.errors import ConfigError
from streampipe.options import checks, urls
from streampipe.options.redaction import redacted, shown
from streampipe.runtime.text import file_stem

FILE_SUFFIXES = (".mp4", ".jsonl", ".jpg", ".jpeg", ".png")
_LIKE_A_FILE_SUFFIX = re.compile(r"\.(?!v\d+$)(?:[a-z][a-z0-9]{1,6}|3gp|26[45])", re.IGNORECASE)  # unlike run.2, run.v2
_LIKE_A_URL = re.compile(r"(?:rtsp|rtmp|https?|udp|tcp|srt)s?[:;][/\\]", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class StreamAddress:
    """Where annotated video is published."""

    url: str

    def __repr__(self) -> str:
        return redacted(self.url)

    def for_source(self, name: str) -> "StreamAddress":
        rest = urls.split(self.url).rest
        path = re.split(r"[?#]", rest)[0]
        own_path = f"{path.rstrip('/')}-{quote(file_stem(name))}"
        return StreamAddress(self.url.removesuffix(rest) + own_path + rest[len(path) :])


@dataclass(frozen=True, repr=False)
class StandardOutput:
    file: TextIO = field(default_factory=lambda: sys.stdout)  # as it is now: the command then turns prints away from it

    def __repr__(self) -> str:
        return "-"


@dataclass(frozen=True, repr=False)
class Folder:
    path: Path

    def __repr__(self) -> str:
        return os.fspath(self.path)


def _address(name: str, url: str) -> StreamAddress:
    if urls.scheme_of(url) not in ("rtsp", "rtmp"):
        raise ConfigError(f"{name} {redacted(url)}: only rtsp:// and rtmp:// addresses can be published to")
    if not (urls.split(url).host and urls.path_of(url)):
        raise ConfigError(f"{name} {redacted(url)} needs a host and a stream's name, as in rtsp://HOST:8554/live")
    return StreamAddress(url)


def _place(name: str, value: str | os.PathLike[str]) -> Any:
    text = os.fspath(value)
    if text == "-":
        return StandardOutput()
    if urls.scheme_of(urls.unwrapped(text)):
        return _address(name, urls.unwrapped(text))
    if _LIKE_A_URL.match(text):
        raise ConfigError(f"{name} {shown(text)} is not a URL: give it as text, with :// after its scheme")
    path = checks.path(name, value)
    if text.endswith(("/", os.sep)) or os.path.isdir(path):
        return Folder(path)
    if path.suffix.lower() in FILE_SUFFIXES:
        return path
    if _LIKE_A_FILE_SUFFIX.fullmatch(path.suffix):
        raise ConfigError(
            f"{name} {text!r} must be a folder or end in {', '.join(FILE_SUFFIXES)}, not {path.suffix}; "
            "for a folder of that name, end it with /"
        )
    return Folder(path)


def _output(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return _place(name, value)
    if isinstance(value, StreamAddress | StandardOutput | Folder):
        return value
    if isinstance(value, io.IOBase | type) or not (callable(value) or callable(getattr(value, "write", None))):
        raise ConfigError(
            f"{name} must be a path, a function of (frame, result), or an object with such a write method, "
            f"not {value!r}"
        )
    return value


def check_outputs(name: str, value: Any) -> tuple[Any, ...]:
    """Each becomes one of the classes above, or a file's ``Path``, or stays the application's own code."""
    values = () if value is None else value if type(value) in (tuple, list) else (value,)
    return tuple(_output(name, each) for each in values)
