"""``cache=DIR``: each file's resized frames are kept as a pack, so that it is decoded once."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streampipe import __version__
from streampipe.errors import OutputError
from streampipe.options.definition import Tag, definitions
from streampipe.options.pipeline import Options
from streampipe.options.style import Style
from streampipe.picture import DeferredPicture, Picture
from streampipe.preprocess.cpu import render
from streampipe.preprocess.fitting import Fitter
from streampipe.runtime.events import log
from streampipe.runtime.state import Item, SourceState
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.playlist import Turn
from streampipe.sources.packs import read_rows, stored_format, stored_picture
from streampipe.storage.cache_folder import CacheFolder, states_of
from streampipe.storage.pack_format import PackWriter

_DEEP = "16-bit"  # A pack holds bytes, so such a frame has two for each sample, and this in place of a source's name.


class _Filling(NamedTuple):
    """A pack that is being made."""

    writer: PackWriter
    files: tuple[Path, ...]
    states: list[Any]  # of those files, when its key was made


class Cache:
    def __init__(self, options: Options, folder: Path, fitter: Fitter) -> None:
        self._options, self._fitter = options, fitter
        self._folder = CacheFolder(folder, options.cache_gb * 1e9)
        self._filling: dict[SourceState, _Filling] = {}

    def read(self, source: ResolvedSource, turn: Turn) -> None:
        """Read a source from its pack. If it has none, decode it, and ``keep`` makes one."""
        pack, states = self._pack_for(source)
        draws_on_frames = self._options.output or self._options.serve  # which takes their full-size pictures
        if pack is None or (draws_on_frames and pack.exists()):
            source.read(turn)
        elif reader := self._folder.open(pack):
            turn.state.interval_s = reader.manifest["interval_s"]
            rows = np.sort(reader.rows, order="index")
            rows = rows[source.in_order(range(len(rows)))]
            read_rows(turn, reader, rows, reader.manifest["sampled"], partial(self._cached_picture, source))
        else:
            with self._optional(turn.state):
                self._filling[turn.state] = _Filling(PackWriter(pack), source.files, states)
            source.read(turn)

    def keep(self, item: Item) -> None:
        """A frame filter. The first pass is made from the stored frame too, so every pass gives the same."""
        picture, state = item.picture, item.state
        if (filling := self._filling.get(state)) is None:
            return
        placement, style = self._fitter.fit(picture.format, state.roi)[:2]
        plain, is_deep = Style(style.interpolation, style.antialias, style.channels), picture.format.color.peak != 255
        if is_deep:
            levels = plain._replace(dtype="float32", mean_std=((0.0,), (1 / 65535,)))
            image = render(picture, placement.without_padding(), levels).round().astype("<u2").view(np.uint8)
        else:
            image = render(picture, placement.without_padding(), plain)
        with self._optional(state):
            if filling.writer.nbytes + image.nbytes <= self._folder.most_bytes:
                filling.writer.add(_DEEP * is_deep, item.index, item.time_s, image, picture.format.size)
        fetch = picture.decode_again or picture.whole
        item.picture = DeferredPicture(picture.format, fetch, picture.path, _resized_picture(image, _DEEP * is_deep))
        item.picture.nbytes += 0 if picture.decode_again else picture.nbytes

    def give_up(self, state: SourceState) -> None:
        if filling := self._filling.pop(state, None):
            filling.writer.discard()

    def finish(self, state: SourceState) -> None:
        """Only a whole, undamaged source is kept, and only if its files are still those that the key was made from."""
        if (filling := self._filling.get(state)) is None:
            return
        writer, sampled = filling.writer, state.dropped["sampled"]
        # Another process may be first, the disk full, or a file gone.
        with contextlib.suppress(OutputError, OSError):
            is_whole = len(writer) == state.read - sampled and not state.errors and not state.removed
            if is_whole and states_of(filling.files) == filling.states:
                self._folder.make_room(writer.nbytes)
                writer.commit({"sampled": sampled, "interval_s": state.interval_s})
        self.give_up(state)

    def close(self) -> None:
        for state in list(self._filling):
            self.give_up(state)

    @contextlib.contextmanager
    def _optional(self, state: SourceState) -> Iterator[None]:
        """A cache that cannot be written costs time, not frames."""
        try:
            yield
        except OutputError as error:
            log.warning("%s will not be cached: %s", state.name, error)
            self._folder.most_bytes = 0

    def _pack_for(self, source: ResolvedSource) -> tuple[Path | None, list[Any]]:
        if not source.is_cacheable or not isinstance(source.location, Path) or source.settings.loop:
            return None, []
        holders = self._options, source.settings
        chosen = [getattr(holder, name) for holder in holders for name in definitions(holder, Tag.FRAMES)]
        try:
            states = states_of(source.files)
            return self._folder.pack_for(
                source.files, states, __version__, self._fitter.key, chosen, source.shard
            ), states
        except OSError:  # Decoding will say what is wrong.
            return None, []

    def _cached_picture(
        self, source: ResolvedSource, image: Any, depth: str, index: int, size: tuple[int, int]
    ) -> Picture:
        resized, fetch = _resized_picture(image, depth), partial(source.picture_at, index, self._options)
        return DeferredPicture(stored_format(*size, resized.format.components), fetch, source.path_of(index), resized)


def _resized_picture(image: Any, depth: str) -> Picture:
    if depth != _DEEP:
        return stored_picture(image)
    samples = image.view("<u2")
    form = stored_format(*samples.shape)
    return Picture((samples,), form._replace(color=form.color._replace(peak=65535)))
