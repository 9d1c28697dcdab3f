"""Packs on disk, as docs/training.md describes them: a manifest, and two files that NumPy alone can open."""

import io
import json
import shutil
import threading
import uuid
from pathlib import Path
from typing import Any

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
    ]
)
_HEADER_BYTES = 128  # what NumPy pads any header of ours to


class PackReader:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        try:
            self.rows = np.load(folder / "index.npy")
            self._bytes = np.asarray(np.load(folder / "frames.npy", mmap_mode="r")).reshape(-1)
            ends = self.rows["offset"] + self.rows["shape"].prod(axis=1, dtype=np.uint64)
            if self._bytes.dtype != np.uint8 or ends.max(initial=0) > len(self._bytes):
                raise ValueError
        except (OSError, ValueError, EOFError, IndexError):
            raise SourceError(f"{folder}: the pack is damaged or cut short") from None

    def frame(self, offset: int, shape: Any) -> NDArray[np.uint8]:
        """Read-only, HWC."""
        return np.ndarray(shape, np.uint8, self._bytes, offset)


class PackWriter:
    """Writes into a hidden folder, which gets the pack's name only once it is whole. Any thread may add."""

    def __init__(self, folder: Path) -> None:
        self.nbytes = 0
        self._folder, self._draft = folder, folder.with_name(f".{folder.name[:100]}-{uuid.uuid4().hex}.part")
        self._rows, self._sources = bytearray(), dict[str, int]()
        self._lock = threading.Lock()
        files.make_folder(self._draft)
        with files.writing(folder):
            self._file = (self._draft / "frames.npy").open("wb", buffering=0)
            self._file.seek(_HEADER_BYTES)

    def __len__(self) -> int:
        return len(self._rows) // ROW.itemsize

    def add(self, source: str, index: int, time_s: float, image: NDArray[np.uint8], picture: tuple[int, int]) -> None:
        with self._lock, files.writing(self._folder):
            if not self._file.closed:
                number = self._sources.setdefault(source, len(self._sources))
                files.write_all(self._file, image.reshape(-1).data)
                self._rows += np.array((number, index, time_s, self.nbytes, image.shape, picture), ROW).tobytes()
                self.nbytes += image.nbytes

    def commit(self, details: dict[str, Any]) -> None:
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
