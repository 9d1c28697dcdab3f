"""From what a user calls a source to a list of named things to open."""

import dataclasses
import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from streampipe.errors import ConfigError, SourceError, bad_choice
from streampipe.options import urls
from streampipe.options.definition import from_mapping
from streampipe.options.pipeline import Options
from streampipe.options.source import Source, shown
from streampipe.sources.push import PushSource
from streampipe.storage.pack_format import MANIFEST, read_manifest

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".pgm",
    ".heic", ".heif", ".hif",
}  # fmt: skip
VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".m2v",
    ".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dv", ".nut", ".y4m", ".gif", ".h264", ".264", ".avc", ".h265", ".265",
    ".hevc", ".ivf", ".obu", ".mjpeg", ".mjpg", ".dav",
}  # fmt: skip
CAMERA_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp")
WEB_SCHEMES = ("http", "https")

# A "stream" (a pipe, or a web address that names no file) is found to be a file or a camera once it is open.
Kind = Literal["video", "images", "pack", "camera", "stream", "push", "missing"]


@dataclass(frozen=True)
class ResolvedSource:
    """One source as the report knows it, with its settings filled in."""

    kind: Kind
    name: str
    source: Source
    images: tuple[Path, ...] = field(default=(), repr=False)
    problem: str = ""  # why it is missing
    number: int = 0  # among a pack's sources
    part: Any = None  # a share of a file, for one of several processes

    @property
    def location(self) -> Any:
        return self.source.location

    @property
    def is_stored(self) -> bool:
        """Whether it ends, and can be read again."""
        return self.kind in ("video", "images", "pack", "missing")

    @property
    def is_pipe(self) -> bool:
        return self.kind == "stream" and "://" not in str(self.location)

    @property
    def label(self) -> str:
        """For messages: the user's own words, less any secret."""
        place = shown(self.location)
        return place if place.endswith(self.name) else f"{self.name} ({place})"

    @property
    def complaint(self) -> str:
        return f"{self.label}: {self.problem}"

    def check_found(self) -> None:
        if self.kind == "missing":
            raise SourceError(self.complaint)


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", str(path))
    return [*(int(part) if i % 2 else part.casefold() for i, part in enumerate(parts)), str(path)]


def collection(source: Source, name: str, paths: Iterable[Any], emptiness: str) -> list[ResolvedSource]:
    """A folder's or a glob's images are one source, and each of its videos is another."""
    found = sorted(
        (path for path in paths if not path.name.startswith(".") and not (isinstance(path, Path) and path.is_dir())),
        key=_natural,
    )
    images = tuple(path for path in found if path.suffix.lower() in IMAGE_SUFFIXES)
    videos = [path for path in found if path.suffix.lower() in VIDEO_SUFFIXES]
    entries = [ResolvedSource("images", name, source, images)] if images else []
    entries += [ResolvedSource("video", path.name, dataclasses.replace(source, location=path)) for path in videos]
    return entries or [ResolvedSource("missing", name, source, problem=emptiness)]


def _from_path(source: Source, path: Path) -> list[ResolvedSource]:
    name, source = Path(os.path.abspath(path)).name, dataclasses.replace(source, location=path)
    if os.path.isfile(path / MANIFEST):
        try:
            return [
                ResolvedSource("pack", stored, source, number=i)
                for i, stored in enumerate(read_manifest(path)["sources"])
            ]
        except SourceError as error:
            return [ResolvedSource("missing", name, source, problem=str(error).removeprefix(f"{path}: "))]
    if os.path.isdir(path):
        return collection(
            source, name, path.glob("*"), "the folder has no videos or images (for subfolders, add /**/*)"
        )
    if str(path).startswith(("/dev/video", "/dev/v4l/")):
        return [ResolvedSource("camera", str(path), source)]
    if os.path.exists(path):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            return [ResolvedSource("images", name, source, (path,))]
        return [ResolvedSource("video" if path.is_file() else "stream", name, source)]
    if glob.has_magic(str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))
        return collection(source, name, matches, "no such file, and as a pattern it matches no videos or images")
    return [ResolvedSource("missing", Path(shown(path)).name, source, problem="no such file or folder")]


def _expand(source: Source) -> list[ResolvedSource]:
    location = source.location
    if isinstance(location, PushSource):
        return [ResolvedSource("push", "push", source)]
    if hasattr(location, "read"):
        return [ResolvedSource("video", Path(shown(location)).name, source)]
    if isinstance(location, list | tuple):
        return [entry for each in location for entry in _expand(dataclasses.replace(source, location=each))]
    if isinstance(location, int) or (
        isinstance(location, str) and location.isdecimal() and not os.path.exists(location)
    ):
        return [ResolvedSource("camera", f"camera {location}", dataclasses.replace(source, location=int(location)))]
    if not isinstance(location, str | os.PathLike) or not (text := os.fspath(location)):
        raise ConfigError(
            "a source must be a path, a URL, a camera number or a "
            f"PushSource (for arrays), not {type(location).__name__}"
            + (" that is empty" if isinstance(location, str) else "")
        )
    if text == "-":
        return [ResolvedSource("stream", "stdin", source)]
    scheme = None if os.path.exists(text) else urls.scheme_of(text)
    if scheme is None:
        return _from_path(source, Path(text if os.path.exists(text) else os.path.expanduser(text)))
    if scheme == "file":
        from urllib.request import url2pathname

        return _from_path(source, Path(url2pathname(text[len("file://") :])))
    if scheme in CAMERA_SCHEMES:
        return [ResolvedSource("camera", shown(text), source)]
    if scheme not in WEB_SCHEMES:
        raise bad_choice("URL scheme", scheme, CAMERA_SCHEMES + WEB_SCHEMES)
    is_file = Path(urls.path_of(text)).suffix.lower() in VIDEO_SUFFIXES - {".ts", ".flv", ".mjpeg", ".mjpg"}
    return [ResolvedSource("video" if is_file and not source.live else "stream", shown(text), source)]


def _as_sources(given: Any) -> list[Source]:
    if isinstance(given, Source):
        return [given]
    if isinstance(given, Mapping):
        settings = {
            name: from_mapping(Source, {"location": None, **value}, "source option")
            if isinstance(value, Mapping)
            else value
            for name, value in given.items()
        }
        return [
            dataclasses.replace(value, name=name) if isinstance(value, Source) else Source(value, name)
            for name, value in settings.items()
        ]
    if (
        isinstance(given, Iterable)
        and not isinstance(given, str | bytes)
        and not hasattr(given, "shape")
        and not hasattr(given, "read")
    ):
        return [source for each in given for source in _as_sources(each)]
    return [Source(given)]


def _told_apart(entries: list[ResolvedSource], taken: Collection[str]) -> list[ResolvedSource]:
    """Files of the same name get as many of their folders as it takes; what is still equal gets a number."""
    names = [entry.name for entry in entries]
    paths = {
        i: Path(os.path.abspath(entry.location))
        for i, entry in enumerate(entries)
        if isinstance(entry.location, os.PathLike) and entry.source.name is None and entry.kind != "pack"
    }
    for depth in range(2, max((len(path.parts) for path in paths.values()), default=0)):
        counts = Counter(name for name, _ in {(names[i], path) for i, path in paths.items()})
        clashing = [i for i in paths if counts[names[i]] > 1]
        if not clashing:
            break
        for i in clashing:
            names[i] = "/".join(paths[i].parts[-depth:])
    used, copies = set(taken), Counter[str]()
    for i, name in enumerate(names):
        while names[i] in used:
            copies[name] += 1
            names[i] = f"{name} ({copies[name] + 1})"
        used.add(names[i])
    return [dataclasses.replace(entry, name=name) for entry, name in zip(entries, names, strict=True)]


def resolve(
    given: Any,
    options: Options,
    taken: Collection[str] = (),
    expand: Callable[[Source], list[ResolvedSource] | None] = lambda _: None,
) -> list[ResolvedSource]:
    """Nothing is opened here. ``taken`` holds the names in use already; ``expand`` may list a source in its own way."""
    if isinstance(given, list) and given and all(isinstance(each, ResolvedSource) for each in given):
        return given
    entries = []
    for source in _as_sources(given):
        inherited = {
            key: getattr(options, key) for key in ("fps", "live", "loop", "transport") if getattr(source, key) is None
        }
        source = dataclasses.replace(source, **inherited)
        expanded = expand(source) or _expand(source)
        if source.name is not None:
            name, several = shown(source.name), len(expanded) > 1
            expanded = [
                dataclasses.replace(entry, name=f"{name}/{entry.name}" if several else name) for entry in expanded
            ]
        for entry in expanded:
            if entry.source.loop and (entry.kind == "pack" or options.start or options.end):
                raise ConfigError(f"{entry.label}: loop plays a whole video or folder of images, with no start or end")
        entries += expanded
    if not entries:
        raise ConfigError("no source was given: pass a path, a folder, a glob, a URL or a camera number")
    return _told_apart(entries, taken)
