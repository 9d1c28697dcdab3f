"""The cache's folder: a pack for each key, and the least recently used ones removed to keep it to its size."""

import contextlib
import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import Any

from streampipe.errors import OutputError, SourceError
from streampipe.storage import files
from streampipe.storage.pack_format import PackReader
from streampipe.storage.pack_manifest import MANIFEST

_SUFFIX = ".cached"  # Only folders named so are ever removed.
_ABANDONED_S = 3600


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:32]


def states_of(paths: tuple[Path, ...]) -> list[Any]:
    """A change of content always changes ``st_ctime``."""
    return [(os.path.abspath(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]


class CacheFolder:
    def __init__(self, folder: Path, most_bytes: float) -> None:
        self.most_bytes = most_bytes
        self._folder = folder
        files.make_folder(folder / "digests")

    def pack_for(self, paths: tuple[Path, ...], states: list[Any], *settings: object) -> Path:
        """Where the frames belong that these settings make of these files' contents."""
        return self._folder / (_digest(self._content(paths, states), *settings) + _SUFFIX)

    @staticmethod
    def open(pack: Path) -> PackReader | None:
        """None if it is missing. A damaged one is removed."""
        try:
            reader = PackReader(pack)
        except SourceError:
            shutil.rmtree(pack, ignore_errors=True)
            return None
        with contextlib.suppress(OSError):
            os.utime(pack / MANIFEST)  # when it was last used
        return reader

    def _content(self, paths: tuple[Path, ...], states: list[Any]) -> str:
        """Hashed once for each state of the files."""
        known = self._folder / "digests" / _digest(states)
        with contextlib.suppress(OSError):
            return known.read_text()
        digests = []
        for path in paths:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        with contextlib.suppress(OutputError):
            files.replace(known, _digest(digests).encode())
        return _digest(digests)

    def make_room(self, nbytes: int) -> None:
        """Remove what killed writers left, then the packs that were used longest ago."""
        packs = []
        for folder in self._folder.glob(f"*{_SUFFIX}*"):
            with contextlib.suppress(OSError):  # Another process may be removing it.
                frames = (folder / "frames.npy").stat()
                if folder.suffix == _SUFFIX:
                    packs.append(((folder / MANIFEST).stat().st_mtime_ns, frames.st_size, folder))
                elif folder.suffix == ".part" and time.time() - frames.st_mtime > _ABANDONED_S:
                    shutil.rmtree(folder)
        nbytes += sum(size for _, size, _ in packs)
        for _, size, folder in sorted(packs):
            if nbytes > self.most_bytes:
                shutil.rmtree(folder, ignore_errors=True)
                nbytes -= size
