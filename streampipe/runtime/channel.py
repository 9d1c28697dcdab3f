"""A bounded queue between threads."""

import threading
from collections import deque
from collections.abc import Iterator

from streampipe.runtime.locks import new_lock


class Aborted(Exception):
    """The pipeline is stopping. It unwinds a worker, and is not an error."""


class Channel[T]:
    """After ``close`` readers still get what is queued; after ``abort`` everyone gets ``Aborted``."""

    def __init__(self, capacity: float) -> None:
        self._capacity = capacity
        self._entries: deque[tuple[T, float]] = deque()
        self._load = 0.0
        self._lock = new_lock()
        self._changed = threading.Condition(self._lock)
        self._closed = self._aborted = False

    def __len__(self) -> int:
        return len(self._entries)

    def has_room(self) -> bool:
        return self._load < self._capacity or not self._entries

    def put(self, entry: T, weight: float = 1) -> None:
        """Wait for room, then add. For a channel with one writer."""
        with self._lock:
            while not (self.has_room() or self._aborted):
                self._changed.wait()
        if not self.put_anyway(entry, weight):
            raise Aborted

    def offer(self, entry: T, weight: float = 1) -> bool:
        """False if there is no room."""
        return self.has_room() and self.put_anyway(entry, weight)

    def put_anyway(self, entry: T, weight: float = 1) -> bool:
        """For a writer that does its waiting later. False after ``close`` or ``abort``."""
        with self._lock:
            if self._closed or self._aborted:
                return False
            self._entries.append((entry, weight))
            self._load += weight
            self._changed.notify_all()
            return True

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._lock:
            while not (self._entries or self._closed or self._aborted):
                self._changed.wait()
            if self._aborted:
                raise Aborted
            if not self._entries:
                raise StopIteration
            entry, weight = self._entries.popleft()
            self._load -= weight
            self._changed.notify_all()
            return entry

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            self._entries.clear()
            self._changed.notify_all()
