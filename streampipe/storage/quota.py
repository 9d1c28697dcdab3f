"""``output_gb``: what a run has written, and removing the oldest of it."""

import contextlib
import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from streampipe.runtime.locks import new_lock
from streampipe.storage import files

_SHARE_FOR_OPEN_FILES = 0.25


class _Written(NamedTuple):
    path: str
    size: int
    changed_ns: int


class Quota:
    """With no limit it keeps no books."""

    def __init__(self, gigabytes: float | None) -> None:
        self._most_bytes = gigabytes and gigabytes * 1e9
        self._lock = new_lock()
        self._open: dict[Path, int] = {}  # with their sizes
        self._finished: deque[_Written] = deque()
        self._folders: set[Path] = set()
        self._bytes = 0

    def has_had_its_share(self, size: int) -> bool:
        """An open file cannot be removed, so it must end while it is small beside the limit."""
        return bool(self._most_bytes and size * max(len(self._open), 2) >= _SHARE_FOR_OPEN_FILES * self._most_bytes)

    def note_open(self, path: Path, size: int) -> None:
        if self._most_bytes:
            with self._lock:
                self._bytes += size - self._open.get(path, 0)
                self._open[path] = size
                self._make_room()

    def note_finished(self, path: Path) -> None:
        if self._most_bytes:
            with self._lock, contextlib.suppress(FileNotFoundError):
                self._bytes -= self._open.pop(path, 0)
                status = path.stat()
                self._finished.append(_Written(os.fspath(path), status.st_size, status.st_mtime_ns))
                self._bytes += status.st_size
                self._make_room(spare=1)

    def take_back(self, path: Path) -> None:
        """A finished file is about to grow again, so it must not be removed."""
        with self._lock:
            if found := next((each for each in reversed(self._finished) if each.path == os.fspath(path)), None):
                self._finished.remove(found)
                self._open[path] = found.size

    def note_folder(self, folder: Path) -> None:
        """One that the run made, and writes no more to. It goes with its last file."""
        if self._most_bytes:
            with self._lock:
                self._folders.add(folder)
                self._remove_if_empty(folder)

    def _make_room(self, spare: int = 0) -> None:
        while self._most_bytes and self._bytes > self._most_bytes and len(self._finished) > spare:
            oldest = self._finished.popleft()
            self._bytes -= oldest.size
            with files.writing(path := Path(oldest.path)), contextlib.suppress(FileNotFoundError):
                status = path.stat()
                if (status.st_size, status.st_mtime_ns) == oldest[1:]:  # Otherwise it is someone else's by now.
                    path.unlink()
            self._remove_if_empty(path.parent)

    def _remove_if_empty(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            while folder in self._folders:
                folder.rmdir()
                self._folders.discard(folder)
                folder = folder.parent
