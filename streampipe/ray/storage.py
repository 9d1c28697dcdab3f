"""Sources on any of PyArrow's file systems, and cutting them into parts for tasks."""

import contextlib
import dataclasses
import fnmatch
import glob
import io
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow
import pyarrow.fs

from streampipe.decode.container import open_video
from streampipe.errors import ConfigError, SourceError
from streampipe.options import urls
from streampipe.options.pipeline import Options
from streampipe.options.source import Source
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.shards import RangeShard, cut_video
from streampipe.sources.resolve import CAMERA_SCHEMES, WEB_SCHEMES, ResolvedSource, collection, resolve

_READ_BYTES = 4 << 20


@dataclass(frozen=True)
class Stored(os.PathLike[str]):
    """A file elsewhere, with as much of ``Path`` as sources use."""

    filesystem: Any = dataclasses.field(compare=False, repr=False)
    path: str
    size: int
    modified_ns: int | None
    scheme: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.scheme + self.path

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read()


class _Reader(io.BufferedReader):
    name = ""


def _listed(source: Source, filesystem: Any) -> list[ResolvedSource]:
    text = str(source.location)
    scheme, label = urls.scheme_of(text), urls.redacted(text) if urls.scheme_of(text) else text
    try:
        if filesystem is None:
            filesystem, path = pyarrow.fs.FileSystem.from_uri(text)
        else:
            path = text.partition("://")[2] or text
        found, pattern = [filesystem.get_file_info(path)], None
        if found[0].type == pyarrow.fs.FileType.NotFound and glob.has_magic(path):
            pattern, path = (
                path,
                next(str(folder) for folder in PurePosixPath(path).parents if not glob.has_magic(str(folder))),
            )
        if not found[0].is_file:
            found = filesystem.get_file_info(
                pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=bool(pattern))
            )
    except (OSError, pyarrow.ArrowException):
        return [
            ResolvedSource(
                "missing", label, Source(label), problem="cannot be listed: check its address and credentials"
            )
        ]
    prefix = f"{scheme}://" if scheme else ""
    stored = [
        Stored(filesystem, info.path, info.size, info.mtime_ns, prefix)
        for info in found
        if info.is_file and (pattern is None or fnmatch.fnmatchcase(info.path, pattern.replace("**/", "*")))
    ]
    name = PurePosixPath(pattern or path).name
    if len(stored) == 1 and stored[0].path == path and collection(source, name, stored, "")[0].kind == "missing":
        # It was named outright, so it is a video whatever its suffix.
        return [ResolvedSource("video", name, dataclasses.replace(source, location=stored[0]))]
    return collection(dataclasses.replace(source, location=label), name, stored, "no videos or images are there")


def list_entries(sources: Any, options: Options, filesystem: Any = None) -> list[ResolvedSource]:
    """Local paths must be the same on every node."""

    def expand(source: Source) -> list[ResolvedSource] | None:
        scheme = urls.scheme_of(source.location) if isinstance(source.location, str) else None
        is_ours = scheme in (None, "file", *CAMERA_SCHEMES, *WEB_SCHEMES)
        return None if is_ours and filesystem is None else _listed(source, filesystem)

    entries = resolve(sources, options, expand=expand)
    for entry in entries:
        if not entry.is_stored:
            raise ConfigError(f"{entry.label}: an archive is made of files; for cameras, use run with --address")
    return [absolute(entry) for entry in entries]


def absolute(entry: ResolvedSource) -> ResolvedSource:
    def fixed(location: Any) -> Any:
        return Path(os.path.abspath(location)) if isinstance(location, Path) else location

    return dataclasses.replace(
        entry,
        source=dataclasses.replace(entry.source, location=fixed(entry.location)),
        images=tuple(map(fixed, entry.images)),
    )


def state_of(entry: ResolvedSource) -> list[tuple[int, int | None]]:
    """The size and the date of each of its files."""

    def state(file: Any) -> tuple[int, int | None]:
        if isinstance(file, Stored):
            return file.size, file.modified_ns
        return (file.stat().st_size, file.stat().st_mtime_ns) if isinstance(file, Path) and file.exists() else (0, None)

    return [state(file) for file in entry.images or [entry.location]]


@contextlib.contextmanager
def opened(entry: ResolvedSource) -> Iterator[ResolvedSource]:
    """The entry as a local pipeline can read it."""
    if not isinstance(stored := entry.location, Stored) or entry.kind != "video":
        yield entry
        return
    try:
        file = _Reader(stored.filesystem.open_input_file(stored.path), _READ_BYTES)
    except OSError as error:
        raise SourceError(f"{stored}: {str(error).splitlines()[0]}") from None
    with file:
        file.name = str(stored)
        yield dataclasses.replace(entry, source=dataclasses.replace(entry.source, location=file))


def cut(
    entry: ResolvedSource, options: Mapping[str, Any], is_enough: Callable[[int, int], bool]
) -> list[ResolvedSource]:
    """Parts that each reach ``is_enough(frames, bytes)``.

    What cannot be opened stays whole, to fail where it is read.
    """
    parts: list[RangeShard] = []
    if entry.kind == "images":
        first = nbytes = 0
        for number, (size, _) in enumerate(state_of(entry), 1):
            if is_enough(number - first, nbytes := nbytes + size) or number == len(entry.images):
                parts, first, nbytes = [*parts, RangeShard(first, number)], number, 0
    elif entry.kind == "video":
        start_s = options.get("start", 0.0)
        with contextlib.suppress(SourceError), opened(entry) as local, contextlib.closing(open_video(local)) as video:
            parts = cut_video(video, Planner(video, entry.source.fps, start_s, options.get("end")), start_s, is_enough)
    return [dataclasses.replace(entry, part=part) for part in parts] if len(parts) > 1 else [entry]
