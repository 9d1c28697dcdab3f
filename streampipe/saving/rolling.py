"""When a live source's output moves on to a new file or folder, and what that is called."""

from pathlib import Path

from streampipe.frame import Frame
from streampipe.runtime.locks import new_lock
from streampipe.storage import files
from streampipe.storage.quota import Quota

_HOUR_S = 3600.0
_MOST_PICTURES = 5000  # in one folder


def moment_of(frame: Frame) -> str:
    """For a file's name: the time of day in UTC, or else the frame's index."""
    return f"{frame.timestamp:%Y%m%d-%H%M%S}Z" if frame.timestamp else f"{frame.index:06d}"


def later_name(path: Path, first: Frame) -> Path:
    return path.with_stem(f"{path.stem}-{moment_of(first)}")


class Hour:
    """It goes by each source's own video time, so setting the machine's clock changes nothing."""

    def __init__(self) -> None:
        self._began_s: dict[str, float] = {}

    def is_over_at(self, frame: Frame) -> bool:
        if frame.timestamp is None:
            return False
        self._began_s[frame.source] = began_s = min(self._began_s.get(frame.source, frame.time_s), frame.time_s)
        return frame.time_s - began_s >= _HOUR_S


class Shelves:
    """Where pictures go. A live source's first ones lie in the output's own folder, and later ones in DATE/TIME."""

    def __init__(self, folder: Path, quota: Quota) -> None:
        self.files = 0
        self._top = self._latest = folder
        self._quota, self._lock = quota, new_lock()
        self._hour, self._pictures = Hour(), 0

    def add(self, name: str, data: bytes | memoryview, frame: Frame) -> None:
        with self._lock:
            self._quota.note_finished(files.add(self._folder_for(frame) / name, data))
            self.files += 1

    def _folder_for(self, frame: Frame) -> Path:
        if frame.timestamp is None:
            return self._top
        if self._hour.is_over_at(frame) or self._pictures >= _MOST_PICTURES:
            self._retire(self._latest)
            self._latest = files.new_folder(self._top / f"{frame.timestamp:%Y-%m-%d}" / f"{frame.timestamp:%H%M%S}Z")
            self._hour, self._pictures = Hour(), 0
            self._hour.is_over_at(frame)
        self._pictures += 1
        return self._latest

    def _retire(self, folder: Path) -> None:
        if folder != self._top:
            self._quota.note_folder(folder.parent)
            self._quota.note_folder(folder)
