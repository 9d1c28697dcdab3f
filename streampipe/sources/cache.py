"""``cache=DIR``: each file's resized frames are kept as a pack, so that it is decoded once."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from streampipe import __version__
from streampipe.errors import OutputError
from streampipe.options.definition import Tag, definitions
from streampipe.options.pipeline import Options
from streampipe.options.style import Style
from streampipe.picture import DeferredPicture, Picture
from streampipe.preprocess.buffers import Fitter
from streampipe.preprocess.cpu import compile_kernel, render
from streampipe.runtime.events import log
from streampipe.runtime.state import Item, SourceState
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.playlist import Turn
from streampipe.sources.packs import read_rows, stored_format, stored_picture
from streampipe.storage.cache_folder import CacheFolder
from streampipe.storage.pack_format import PackWriter


class Cache:
    def __init__(self, options: Options, folder: Path, fitter: Fitter) -> None:
        self._options, self._fitter = options, fitter
        self._folder = CacheFolder(folder, options.cache_gb * 1e9)
        self._writers: dict[SourceState, PackWriter] = {}
        compile_kernel("uint8")

    def read(self, source: ResolvedSource, turn: Turn) -> None:
        """Read a source from its pack. If it has none, decode it, and ``keep`` makes one."""
        pack = self._pack_for(source)
        draws_on_frames = self._options.output or self._options.serve  # which takes their full-size pictures
        if pack is None or (draws_on_frames and pack.exists()):
            source.read(turn)
        elif reader := self._folder.open(pack):
            turn.state.interval_s = reader.manifest["interval_s"]
            read_rows(turn, reader, reader.rows, reader.manifest["sampled"], partial(self._cached_picture, source))
        else:
            with self._optional(turn.state):
                self._writers[turn.state] = PackWriter(pack)
            source.read(turn)

    def keep(self, item: Item) -> None:
        """A frame filter. The first pass is made from the stored 8-bit frame too, so every pass gives the same."""
        picture, state = item.picture, item.state
        if (writer := self._writers.get(state)) is None:
            return
        placement, style, _ = self._fitter.fit(picture.format, state.roi)
        image = render(
            picture, placement.without_padding(), Style(style.interpolation, style.antialias, style.channels)
        )
        with self._optional(state):
            if writer.nbytes + image.nbytes <= self._folder.most_bytes:
                writer.add("", item.index, item.time_s, image, picture.format.size)
        fetch = picture.decode_again or picture.whole
        item.picture = DeferredPicture(picture.format, fetch, picture.path, stored_picture(image))
        item.picture.nbytes += 0 if picture.decode_again else picture.nbytes

    def finish(self, state: SourceState) -> None:
        """Only a whole, undamaged source is kept."""
        if (writer := self._writers.pop(state, None)) is None:
            return
        sampled = state.dropped["sampled"]
        if len(writer) == state.read - sampled and not state.errors and not state.removed:
            with contextlib.suppress(OutputError):  # Another process was first, or the disk is full.
                self._folder.make_room(writer.nbytes)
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
            self._folder.most_bytes = 0

    def _pack_for(self, source: ResolvedSource) -> Path | None:
        if not source.is_cacheable or not isinstance(source.location, Path) or source.settings.loop:
            return None
        holders = self._options, source.settings
        chosen = [getattr(holder, name) for holder in holders for name in definitions(holder, Tag.FRAMES)]
        try:
            return self._folder.pack_for(source.files, __version__, self._fitter.key, chosen, source.shard)
        except OSError:  # Decoding will say what is wrong.
            return None

    def _cached_picture(
        self, source: ResolvedSource, stored: Picture, index: int, time_s: float, size: tuple[int, int]
    ) -> Picture:
        fetch = partial(source.picture_at, index, time_s, self._options)
        return DeferredPicture(stored_format(*size, stored.format.components), fetch, source.path_of(index), stored)
