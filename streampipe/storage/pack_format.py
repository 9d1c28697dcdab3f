"""Packs on disk, as docs/training.md describes them: JSON, and two files that NumPy alone can open."""

import io
import json
import shutil
import threading
import uuid
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.errors import OutputError, SourceError
from streampipe.storage import files
from streampipe.storage.pack_manifest import MANIFEST, VERSION, read_manifest

ROW = np.dtype(
    [
        ("source", "<u4"),
        ("index", "<i8"),
        ("time_s", "<f8"),
        ("offset", "<u8"),
        ("shape", "<u4", 3),
        ("picture", "<u4", 2),
        ("file", "<u4"),
    ]
)
_HEADER_BYTES = 128  # what NumPy pads any header of ours to
_FILES = "files.json"


class PackedFiles(NamedTuple):
    """What a pack's frames came from."""

    paths: list[str]
    labels: list[Any] | None = None  # one for each path
    classes: list[str] | None = None


class PackReader:
    def __init__(self, folder: Path) -> None:
        self.manifest, self._folder = read_manifest(folder), folder
        try:
            self.rows = np.load(folder / "index.npy")
            if self.manifest["version"] == 1:  # It knows only its sources' names.
                self.rows = np.rec.fromarrays(
                    [*(self.rows[name] for name in self.rows.dtype.names), self.rows["source"]], ROW
                ).view(ROW, np.ndarray)
            self._bytes = np.asarray(np.load(folder / "frames.npy", mmap_mode="r")).reshape(-1)
            ends = self.rows["offset"] + self.rows["shape"].prod(axis=1, dtype=np.uint64)
            if self._bytes.dtype != np.uint8 or ends.max(initial=0) > len(self._bytes):
                raise ValueError
        except (OSError, ValueError, EOFError, IndexError):
            raise SourceError(f"{folder}: the pack is damaged or cut short") from None

    @cached_property
    def files(self) -> PackedFiles:
        if self.manifest["version"] == 1:
            return PackedFiles(self.manifest["sources"])
        try:
            packed = PackedFiles(**json.loads((self._folder / _FILES).read_bytes()))
            if self.rows["file"].max(initial=0) < len(packed.paths) == len(packed.labels or packed.paths):
                return packed
        except (OSError, ValueError, TypeError):
            pass
        raise SourceError(f"{self._folder}: the pack's {_FILES} is missing or damaged")

    def frame(self, offset: int, shape: Any) -> NDArray[np.uint8]:
        """Read-only, HWC."""
        return np.ndarray(shape, np.uint8, self._bytes, offset)


class PackWriter:
    """Writes into a hidden folder, which gets the pack's name only once it is whole. Any thread may add."""

    def __init__(self, folder: Path) -> None:
        self.nbytes = 0
        self._folder, self._draft = folder, folder.with_name(f".{folder.name[:100]}-{uuid.uuid4().hex}.part")
        self._rows, self._sources, self._paths = bytearray(), dict[str, int](), dict[str, int]()
        self._lock = threading.Lock()
        files.make_folder(self._draft)
        with files.writing(folder):
            self._file = (self._draft / "frames.npy").open("wb", buffering=0)
            self._file.seek(_HEADER_BYTES)

    def __len__(self) -> int:
        return len(self._rows) // ROW.itemsize

    def add(
        self, source: str, index: int, time_s: float, image: NDArray[np.uint8], picture: tuple[int, int], path: str = ""
    ) -> None:
        with self._lock, files.writing(self._folder):
            if not self._file.closed:
                number = self._sources.setdefault(source, len(self._sources))
                file = self._paths.setdefault(path, len(self._paths))
                files.write_all(self._file, image.reshape(-1).data)
                self._rows += np.array((number, index, time_s, self.nbytes, image.shape, picture, file), ROW).tobytes()
                self.nbytes += image.nbytes

    def commit(
        self, details: dict[str, Any], labels: Mapping[str, Any] | None = None, classes: list[str] | None = None
    ) -> None:
        """``labels`` are by path."""
        packed = PackedFiles(list(self._paths), [labels[path] for path in self._paths] if labels else None, classes)
        rows = np.frombuffer(self._rows, ROW)
        in_order = np.sort(rows, order=["source", "index"])
        is_regular = len(rows) and (rows["shape"] == rows["shape"][0]).all() and (rows == in_order).all()
        shape = (len(rows), *rows["shape"][0].tolist()) if is_regular else (self.nbytes,)
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
        assert header.tell() == _HEADER_BYTES
        manifest = {"version": VERSION, "frames": len(rows), "sources": list(self._sources), **details}
        with self._lock, files.writing(self._folder):
            with self._file:
                self._file.seek(0)
                files.write_all(self._file, header.getbuffer())
            np.save(self._draft / "index.npy", in_order)
            (self._draft / MANIFEST).write_text(json.dumps(manifest, indent=2))
            (self._draft / _FILES).write_text(json.dumps(packed._asdict()))
            check_free(self._folder)
            if self._folder.exists():
                self._folder.rmdir()
            self._draft.rename(self._folder)  # If another writer got there first, this fails.

    def discard(self) -> None:
        """Does nothing after ``commit``."""
        with self._lock:
            self._file.close()
            shutil.rmtree(self._draft, ignore_errors=True)


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder}: exists and is not an empty folder; a pack overwrites nothing")
