"""Writing files so that each appears whole or not at all."""

import contextlib
import itertools
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from streampipe.errors import OutputError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure into an error that names the file and the cause."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot write: {(error.strerror or str(error)).lower()}") from None


def make_folder(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise OutputError(f"{folder}: cannot write: permission denied")


def _names(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


@contextlib.contextmanager
def _draft(path: Path, data: bytes | memoryview) -> Iterator[Path]:
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    with writing(path):
        try:
            draft.write_bytes(data)
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def replace(path: Path, data: bytes | memoryview) -> None:
    make_folder(path.parent)
    with _draft(path, data) as draft:
        draft.replace(path)


def new_folder(folder: Path) -> Path:
    """Under the same rule as ``add``."""
    with writing(folder):
        for name in _names(folder):
            with contextlib.suppress(FileExistsError):
                name.mkdir(parents=True)
                return name
    raise AssertionError("names never run out")


def add(path: Path, data: bytes | memoryview) -> Path:
    """Write a new file. If its name is taken, it becomes NAME-2, NAME-3 and so on."""
    with _draft(path, data) as draft:
        for name in _names(path):
            try:
                os.link(draft, name)  # Unlike a rename, this fails if the name is taken.
                return name
            except OSError:
                if not os.path.lexists(name):  # a file system without links, such as a memory card's
                    return draft.rename(name)
    raise AssertionError("names never run out")


def create(path: Path) -> BinaryIO:
    """Open a new, unbuffered file, under the same rule as ``add``."""
    with writing(path):
        for name in _names(path):
            with contextlib.suppress(FileExistsError):
                return name.open("xb", buffering=0)
    raise AssertionError("names never run out")


def reopen(path: Path, cut_bytes: int = 0) -> BinaryIO:
    """Open a file that ``create`` made, to go on writing at its end, or so many bytes before."""
    with writing(path):
        file = path.open("r+b", buffering=0)
        file.truncate(file.seek(-cut_bytes, os.SEEK_END))
        return file


def write_all(file: BinaryIO, data: memoryview) -> None:
    """An unbuffered file may take only a part at a time."""
    while data:
        data = data[file.write(data) :]


def append(file: BinaryIO, data: bytes) -> None:
    """All of it or, when the disk fills, none."""
    with writing(Path(file.name)):
        before = file.tell()
        try:
            write_all(file, memoryview(data))
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(before)
            raise
