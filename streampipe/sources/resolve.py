"""From what a user calls a source to a list of named things to open."""

import dataclasses
import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from streampipe.errors import ConfigError, bad_choice
from streampipe.options import urls
from streampipe.options.definition import definitions, from_mapping
from streampipe.options.pipeline import Options
from streampipe.options.redaction import channel_of, shown, shown_name
from streampipe.options.source import Source
from streampipe.sources.base import MissingSource, ResolvedSource
from streampipe.sources.images import IMAGE_SUFFIXES, ImageSource
from streampipe.sources.iterables import IterableSource, is_picture
from streampipe.sources.packs import PackSource
from streampipe.sources.push import PushedSource
from streampipe.sources.video import VIDEO_SUFFIXES, CameraSource, PipeStream, VideoFile, WebStream

_NUMBERED = re.compile(r"(.*?)%0?(\d?)d(.*)")  # frame_%05d.png, as FFmpeg and OpenCV take it
_INHERITED = [name for name in definitions(Source) if name in definitions(Options)]


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", str(path))
    return [*(int(part) if i % 2 else part.casefold() for i, part in enumerate(parts)), str(path)]


def collection(settings: Source, name: str, paths: Iterable[Any], emptiness: str) -> list[ResolvedSource]:
    """A folder's or a glob's images are one source, and each of its videos is another."""
    found = sorted(
        (path for path in paths if not path.name.startswith(".") and not (isinstance(path, Path) and path.is_dir())),
        key=_natural,
    )
    images = tuple(path for path in found if path.suffix.lower() in IMAGE_SUFFIXES)
    videos = [path for path in found if path.suffix.lower() in VIDEO_SUFFIXES]
    sources: list[ResolvedSource] = [ImageSource(name, settings, images)] if images else []
    sources += [VideoFile(path.name, dataclasses.replace(settings, location=path)) for path in videos]
    return sources or [MissingSource(name, settings, emptiness)]


def _folder(settings: Source) -> Sequence[ResolvedSource]:
    if not isinstance(path := settings.location, Path) or not os.path.isdir(path):
        return []
    emptiness = "the folder has no videos or images (for subfolders, add /**/*)"
    return collection(settings, Path(os.path.abspath(path)).name, path.glob("*"), emptiness)


def _glob_or_missing(settings: Source) -> Sequence[ResolvedSource]:
    if not isinstance(path := settings.location, Path) or os.path.exists(path):
        return []
    if (safe := shown(path)) != str(path):
        return [MissingSource(safe, settings, "no such file; if it is an address, begin it with rtsp:// or http://")]
    if numbered := _NUMBERED.fullmatch(path.name):
        before, after = (re.escape(part.replace("%%", "%")) for part in (numbered[1], numbered[3]))
        digits = (
            rf"(\d{{{numbered[2] or 1}}}|[1-9]\d{{{numbered[2] or 1},}})"  # padded with zeros to that width, no further
        )
        files = [file for file in path.parent.glob("*") if re.fullmatch(before + digits + after, file.name)]
        return collection(settings, path.name, files, "no such file, and no numbered files match it")
    if not glob.has_magic(str(path)):
        return [MissingSource(path.name, settings, "no such file or folder")]
    matches = map(Path, glob.glob(str(path), recursive=True))
    return collection(settings, path.name, matches, "no such file, and as a pattern it matches no videos or images")


# The first that recognises a location takes it.
KINDS: list[Callable[[Source], Sequence[ResolvedSource]]] = [
    PushedSource.recognise,
    IterableSource.recognise,
    CameraSource.recognise,
    _glob_or_missing,
    PackSource.recognise,
    _folder,
    ImageSource.recognise,
    VideoFile.recognise,
    WebStream.recognise,
    PipeStream.recognise,
]


def _normalized(location: Any) -> Any:
    """Text becomes a ``Path``, or a camera's number, unless it is a URL or "-". A path that exists is just a path."""
    if not isinstance(location, str | os.PathLike) or (text := os.fspath(location)) == "-":
        return "-" if isinstance(location, os.PathLike) else location
    if not text:
        raise ConfigError("a source must be a path, a URL or a camera number, not empty text")
    if os.path.exists(text):
        return Path(text)
    text = urls.unwrapped(text)
    if isinstance(location, str) and text.isdecimal():
        return int(text)
    if (scheme := urls.scheme_of(text)) == "file":
        from urllib.request import url2pathname

        return Path(url2pathname(text[len("file://") :]))
    return text if scheme else Path(os.path.expanduser(text))


def _lists_sources(value: Any) -> bool:
    """Whether it is a collection of sources, rather than of pictures. Of other iterables, only reading tells."""
    return isinstance(value, list | tuple | set | frozenset) and not is_picture(next(iter(value), None))


def _expand(settings: Source) -> Sequence[ResolvedSource]:
    if _lists_sources(locations := settings.location):
        return [each for location in locations for each in _expand(dataclasses.replace(settings, location=location))]  # type: ignore[union-attr]
    settings = dataclasses.replace(settings, location=(location := _normalized(settings.location)))
    for recognise in KINDS:
        if sources := recognise(settings):
            return sources
    if isinstance(location, str):
        raise bad_choice("URL scheme", urls.scheme_of(location), urls.CAMERA_SCHEMES + urls.WEB_SCHEMES)
    raise ConfigError(
        "a source must be a path, a URL, a camera number, a PushSource or an iterable of pictures, "
        f"not {type(location).__name__}" + "; put one picture in a list" * is_picture(location)
    )


def _as_settings(given: Any) -> list[Source]:
    if isinstance(given, Source):
        return [given]
    if isinstance(given, Mapping):
        return [_named(name, value) for name, value in given.items()]
    if _lists_sources(given):
        return [settings for each in given for settings in _as_settings(each)]
    return [Source(given)]


def _named(name: str, value: Any) -> Source:
    if isinstance(value, Mapping):
        value = from_mapping(Source, {"location": None, **value}, "source option")
    return dataclasses.replace(value, name=name) if isinstance(value, Source) else Source(value, name)


def _told_apart(sources: list[ResolvedSource], taken: Collection[str]) -> list[ResolvedSource]:
    """Files of one name get as many of their folders as it takes, and cameras their channel. The rest get a number."""
    names = [source.name for source in sources]
    paths = {
        i: Path(os.path.abspath(source.location))
        for i, source in enumerate(sources)
        if isinstance(source.location, os.PathLike)
        and source.settings.name is None
        and not isinstance(source, PackSource)
    }
    for depth in range(2, max((len(path.parts) for path in paths.values()), default=0)):
        counts = Counter(name for name, _ in {(names[i], path) for i, path in paths.items()})
        clashing = [i for i in paths if counts[names[i]] > 1]
        if not clashing:
            break
        for i in clashing:
            names[i] = "/".join(paths[i].parts[-depth:])
    counts = Counter([*names, *taken])
    for i, source in enumerate(sources):
        is_url = isinstance(source.location, str) and source.settings.name is None
        if is_url and counts[names[i]] > 1 and (channel := channel_of(source.location)):
            names[i] += f"?{channel}"
    used, copies = set(taken), Counter[str]()
    for i, name in enumerate(names):
        while names[i] in used:
            copies[name] += 1
            names[i] = f"{name} ({copies[name] + 1})"
        used.add(names[i])
    return [dataclasses.replace(source, name=name) for source, name in zip(sources, names, strict=True)]


def resolve(
    given: Any,
    options: Options,
    taken: Collection[str] = (),
    expand: Callable[[Source], list[ResolvedSource] | None] = lambda _: None,
) -> list[ResolvedSource]:
    """Nothing is opened here. ``taken`` holds the names in use already; ``expand`` may list a source in its own way."""
    if isinstance(given, list) and given and all(isinstance(each, ResolvedSource) for each in given):
        return given
    sources: list[ResolvedSource] = []
    for own in _as_settings(given):
        inherited = {name: getattr(options, name) for name in _INHERITED if getattr(own, name) is None}
        settings = dataclasses.replace(own, **inherited)
        found = expand(settings) or _expand(settings)
        if settings.name is not None:
            name = shown_name(settings.name)
            found = [
                dataclasses.replace(each, name=f"{name}/{each.name}" if len(found) > 1 else name) for each in found
            ]
        sources += found
    if not sources:
        raise ConfigError("no source was given: pass a path, a folder, a glob, a URL or a camera number")
    for source in sources:
        source.check_options(options)
    return _told_apart(sources, taken)


def listed(given: Any) -> Any:
    """For datasets and archives, which need all their files at once: an iterable of them, such as a glob, as a list."""
    if isinstance(given, Mapping | Source | list | tuple) or not IterableSource.recognise(Source(given)):
        return given
    values = iter(given)
    first = list(itertools.islice(values, 1))
    return first if any(map(is_picture, first)) else [*first, *values]
