"""Sources on any of PyArrow's file systems, and cutting them into parts for tasks."""

import contextlib
import dataclasses
import fnmatch
import glob
import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow
import pyarrow.fs

from streampipe.errors import ConfigError, SourceError
from streampipe.options import urls
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown
from streampipe.options.source import Source
from streampipe.sources.base import MissingSource, ResolvedSource
from streampipe.sources.resolve import collection, listed, resolve
from streampipe.sources.video import VideoFile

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

    def open(self, _mode: str = "rb") -> Any:
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()


class _Reader(io.BufferedReader):
    name = ""


def _found_on(settings: Source, filesystem: Any) -> list[ResolvedSource]:
    text = str(settings.location)
    scheme, label = urls.scheme_of(text), shown(text)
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
        return [MissingSource(label, Source(label), "cannot be listed: check its address and credentials")]
    prefix = f"{scheme}://" if scheme else ""
    stored = [
        Stored(filesystem, info.path, info.size, info.mtime_ns, prefix)
        for info in found
        if info.is_file and (pattern is None or fnmatch.fnmatchcase(info.path, pattern.replace("**/", "*")))
    ]
    name = PurePosixPath(pattern or path).name
    if len(stored) == 1 and stored[0].path == path and collection(settings, name, stored, "")[0].complaint:
        # It was named outright, so it is a video whatever its suffix.
        return [VideoFile(name, dataclasses.replace(settings, location=stored[0]))]
    return collection(dataclasses.replace(settings, location=label), name, stored, "no videos or images are there")


def list_sources(given: Any, options: Options, filesystem: Any = None) -> list[ResolvedSource]:
    """Local paths must be the same on every node."""

    def expand(settings: Source) -> list[ResolvedSource] | None:
        scheme = urls.scheme_of(settings.location) if isinstance(settings.location, str) else None
        is_ours = scheme in (None, "file", *urls.CAMERA_SCHEMES, *urls.WEB_SCHEMES)
        return None if is_ours and filesystem is None else _found_on(settings, filesystem)

    sources = resolve(listed(given), options, expand=expand)
    for source in sources:
        if not source.is_stored:
            raise ConfigError(f"{source.label}: an archive is made of files; for cameras, use run with --address")
    return [absolute(source) for source in sources]


def absolute(source: ResolvedSource) -> ResolvedSource:
    return source.with_locations(lambda place: Path(os.path.abspath(place)) if isinstance(place, Path) else place)


def state_of(source: ResolvedSource) -> list[tuple[int, int | None]]:
    """The size and the date of each of its files."""

    def state(file: Any) -> tuple[int, int | None]:
        if isinstance(file, Stored):
            return file.size, file.modified_ns
        return (file.stat().st_size, file.stat().st_mtime_ns) if isinstance(file, Path) and file.exists() else (0, None)

    return [state(file) for file in source.files]


@contextlib.contextmanager
def opened(source: ResolvedSource) -> Iterator[ResolvedSource]:
    """The source as a local pipeline can read it."""
    if not isinstance(stored := source.location, Stored):
        yield source
        return
    try:
        file = _Reader(stored.open(), _READ_BYTES)
    except OSError as error:
        raise SourceError(f"{stored}: {str(error).splitlines()[0]}") from None
    with file:
        file.name = str(stored)
        yield source.with_locations(lambda _: file)


def cut(source: ResolvedSource, options: Options, is_enough: Callable[[int, int], bool]) -> list[ResolvedSource]:
    """Parts that each reach ``is_enough(frames, bytes)``. One that cannot be opened stays whole, and fails later."""
    shards = []
    with contextlib.suppress(SourceError), opened(source) as local:
        shards = local.cut(options, [size for size, _ in state_of(source)], is_enough)
    return [dataclasses.replace(source, shard=shard) for shard in shards] if len(shards) > 1 else [source]
