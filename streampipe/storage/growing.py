"""A file that is written bit by bit, and is sound after each bit."""

from pathlib import Path

from streampipe.errors import OutputError
from streampipe.storage import files
from streampipe.storage.quota import Quota


class GrowingFile:
    def __init__(self, path: Path, quota: Quota) -> None:
        """If the name is taken, it gets a number."""
        self._file, self._quota = files.create(path), quota
        self.path, self.size = Path(self._file.name), 0
        quota.note_open(self.path, 0)

    @property
    def is_open(self) -> bool:
        return not self._file.closed

    @property
    def is_full(self) -> bool:
        return self._quota.has_had_its_share(self.size)

    def append(self, data: bytes) -> None:
        """After one failure it takes no more, as what follows a hole could not be read."""
        if data and self.is_open:
            try:
                files.append(self._file, data)
            except OutputError:
                self.close()
                raise
            self.size += len(data)
            self._quota.note_open(self.path, self.size)

    def close(self) -> None:
        if self.is_open:
            self._file.close()
            self._quota.note_finished(self.path)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()

    def reopen(self, cut_bytes: int = 0) -> bool:
        """To go on at its end, or so many bytes before. False if it has been removed."""
        self._quota.take_back(self.path)
        if not self.path.exists():
            self._quota.note_finished(self.path)
            return False
        self._file, self.size = files.reopen(self.path, cut_bytes), self.size - cut_bytes
        return True
