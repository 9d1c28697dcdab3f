"""``cache=DIR``: each file's resized frames are kept as a pack, so that it is decoded once."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from streampipe import __version__
from streampipe.decode.images import read_image
from streampipe.errors import OutputError, SourceError
from streampipe.options.definition import Tag, definitions
from streampipe.options.pipeline import Options
from streampipe.options.style import Style
from streampipe.picture import Format, Picture
from streampipe.preprocess.buffers import Fitter
from streampipe.preprocess.cpu import compile_kernel, render
from streampipe.runtime.events import log
from streampipe.runtime.state import SourceState
from streampipe.sources.context import SourceContext
from streampipe.sources.file.workers import Submit
from streampipe.sources.packs import play_rows, stored_format, stored_picture
from streampipe.sources.resolve import ResolvedSource
from streampipe.storage import files
from streampipe.storage.pack_format import MANIFEST, PackReader, PackWriter

_SUFFIX = ".cached"  # Only folders named so are ever removed.
_ABANDONED_S = 3600


class _Fitted(Picture):
    """A picture with its resized form. The full-size one is fetched only if someone asks for it."""

    __slots__ = "_original", "fitted"

    def __init__(self, fitted: Picture, form: Format, original: Callable[[], Picture], path: Path | None) -> None:
        self.fitted, self.format, self.nbytes, self.path, self._original = fitted, form, fitted.nbytes, path, original

    def whole(self) -> Picture:
        return self._original()


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:32]


class Cache:
    def __init__(
        self, options: Options, folder: Path, fitter: Fitter, decode_at: Callable[[ResolvedSource, float], Picture]
    ) -> None:
        self._options, self._folder, self._fitter, self._decode_at = options, folder, fitter, decode_at
        self._most_bytes = options.cache_gb * 1e9
        self._writers: dict[SourceState, PackWriter] = {}
        files.make_folder(folder / "digests")
        compile_kernel("uint8")

    def play(self, context: SourceContext, entry: ResolvedSource, state: SourceState, submit: Submit) -> bool:
        """False if the source has to be decoded, in which case its frames will be kept."""
        if entry.kind not in ("video", "images") or not isinstance(entry.location, Path) or entry.source.loop:
            return False
        try:
            pack = self._folder / (self._key(entry) + _SUFFIX)
        except OSError:  # Decoding will say what is wrong.
            return False
        if pack.exists() and (self._options.output or self._options.serve):  # These draw on full-size frames.
            return False
        try:
            reader = PackReader(pack)
        except SourceError:
            shutil.rmtree(pack, ignore_errors=True)
            with self._optional(state):
                self._writers[state] = PackWriter(pack)
            return False
        with contextlib.suppress(OSError):
            os.utime(pack / MANIFEST)  # when it was last used
        state.interval_s, sampled = reader.manifest["interval_s"], reader.manifest["sampled"]
        context.meter.read(state, sampled)
        context.meter.drop(state, "sampled", sampled)
        play_rows(context, reader, reader.rows, state, submit, partial(self._dress, entry))
        return True

    def keep(self, state: SourceState, index: int, time_s: float, picture: Picture) -> Picture:
        """The first pass is made from the stored 8-bit frame too, so that every pass gives the same numbers."""
        if picture.fitted or state not in self._writers:
            return picture
        placement, style, _ = self._fitter.layout(picture.format, state.roi)
        image = render(
            picture, placement.without_padding(), Style(style.interpolation, style.antialias, style.channels)
        )
        with self._optional(state):
            if (writer := self._writers[state]).nbytes + image.nbytes <= self._most_bytes:
                writer.add("", index, time_s, image, picture.format.size)
        fitted = _Fitted(stored_picture(image), picture.format, lambda: picture, picture.path)
        fitted.nbytes += picture.nbytes
        return fitted

    def finish(self, state: SourceState) -> None:
        """Only a whole, undamaged source is kept."""
        if (writer := self._writers.pop(state, None)) is None:
            return
        sampled = state.dropped["sampled"]
        if len(writer) == state.read - sampled and not state.errors and not state.removed:
            with contextlib.suppress(OutputError):  # Another process was first, or the disk is full.
                self._make_room(writer.nbytes)
                writer.commit({"sampled": sampled, "interval_s": state.interval_s})
        writer.discard()

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].discard()

    @contextlib.contextmanager
    def _optional(self, state: SourceState) -> Iterator[None]:
        """A cache that cannot be written costs time, not frames."""
        try:
            yield
        except OutputError as error:
            log.warning("%s will not be cached: %s", state.name, error)
            self._most_bytes = 0

    def _dress(
        self, entry: ResolvedSource, stored: Picture, index: int, time_s: float, size: tuple[int, int]
    ) -> Picture:
        path = entry.images[index] if entry.images else None
        original = (lambda: read_image(path)[0]) if path else partial(self._decode_at, entry, time_s)
        return _Fitted(stored, stored_format(*size, stored.format.components), original, path)

    def _key(self, entry: ResolvedSource) -> str:
        chosen = [
            getattr(holder, name)
            for holder in (self._options, entry.source)
            for name in definitions(holder, Tag.FRAMES)
        ]
        content = self._content(entry.images or (entry.location,))
        return _digest(__version__, content, self._fitter.key, chosen, entry.part)

    def _content(self, paths: tuple[Path, ...]) -> str:
        """Hashed once for each state of the files. A change of content always changes ``st_ctime``."""
        states = [(os.path.abspath(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]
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

    def _make_room(self, nbytes: int) -> None:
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
            if nbytes > self._most_bytes:
                shutil.rmtree(folder, ignore_errors=True)
                nbytes -= size
