"""One open file that several demuxers read, each at its own position."""

import io
import os
import threading
import weakref
from pathlib import Path
from typing import Any

_SAMPLE_BYTES = 4096


class SharedFile:
    """A path is opened once, so it stays the same file when it is renamed, replaced or deleted."""

    def __init__(self, file: Any) -> None:
        """``file`` is a path, or a file object that can seek, which stays its owner's to close."""
        self._lock = threading.Lock()
        self.path = file if isinstance(file, Path) else None
        self._file = file.open("rb", buffering=0) if self.path else file
        if self.path:
            weakref.finalize(self, self._file.close)
            self._note_contents()

    @property
    def size(self) -> int:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            return self._file.tell()

    def read(self, position: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(position)
            return self._file.read(count)

    def read_bytes(self) -> bytes:
        return self.open().read()

    def open(self, _mode: str = "rb") -> Any:
        """A file object with a position of its own."""
        return _Reader(self)

    def is_still_at_its_path(self) -> bool:
        try:
            return self.path is not None and os.path.samestat(self.path.stat(), self._stat)
        except OSError:
            return False

    def was_overwritten(self) -> bool:
        """Whether it changed since it was opened, other than by growing as a recording does."""
        if self.path is None:
            return False
        before, now = self._stat, os.fstat(self._file.fileno())
        if (now.st_size, now.st_mtime_ns) == (before.st_size, before.st_mtime_ns):
            return False
        if now.st_size <= before.st_size or self._sample(before.st_size) != self._sampled:
            return True
        self._note_contents()
        return False

    def _note_contents(self) -> None:
        self._stat = os.fstat(self._file.fileno())
        self._sampled = self._sample(self._stat.st_size)

    def _sample(self, size: int) -> bytes:
        """From the middle and the end: a recorder that finishes its file rewrites the header."""
        count = min(_SAMPLE_BYTES, size // 2)
        return self.read(size // 2, count) + self.read(size - count, count)


class _Reader(io.RawIOBase):
    def __init__(self, file: SharedFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._file.size if whence == os.SEEK_END else self._position * whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
