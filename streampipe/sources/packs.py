"""A pack as a source."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streampipe.decode.timeline import Rate, Sampler
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.options.source import Source
from streampipe.picture import Color, Format, Picture
from streampipe.runtime.state import SourceState
from streampipe.sources.base import MissingSource, ResolvedSource
from streampipe.sources.chosen import Chosen
from streampipe.sources.file.image_task import IMAGES_PER_S
from streampipe.sources.file.playlist import Turn
from streampipe.sources.file.workers import DecodeWorker
from streampipe.storage.pack_manifest import MANIFEST, read_manifest

if TYPE_CHECKING:
    from streampipe.storage.pack_format import PackReader

_ROWS_PER_TASK = 64

# Makes the picture to deliver from a cached image, given its row's source, index and original size.
FromCache = Callable[[Any, str, int, tuple[int, int]], Picture]


@lru_cache(maxsize=256)
def stored_format(height: int, width: int, channels: int) -> Format:
    return Format(height, width, Color("rgb" if channels > 2 else "grey"), (channels,))


def stored_picture(image: Any) -> Picture:
    return Picture((image,), stored_format(*image.shape))


@dataclass(frozen=True)
class PackSource(ResolvedSource):
    """One of the sources that a pack was made from."""

    number: int

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        if not isinstance(path := settings.location, Path) or not os.path.isfile(path / MANIFEST):
            return []
        try:
            return [cls(name, settings, number) for number, name in enumerate(read_manifest(path)["sources"])]
        except SourceError as error:
            return [MissingSource(Path(os.path.abspath(path)).name, settings, str(error).removeprefix(f"{path}: "))]

    def check_options(self, options: Options) -> None:
        if self.settings.loop:
            raise self._cannot_loop()

    def read(self, turn: Turn) -> None:
        (reader, rows), state, share = self._open(), turn.state, self.wanted
        rows, is_wanted, state.interval_s = self._sampled(rows, turn.context.options)
        own = self.shard.pick(range(len(rows))) if self.shard else range(len(rows))
        if share:
            own = [row for row, index in enumerate(rows["index"].tolist()) if index in share]
        wanted = self.in_order([row for row in own if is_wanted[row]])
        state.expected = len(own)
        read_rows(turn, reader, rows[wanted], len(own) - len(wanted))

    def _sampled(self, rows: Any, options: Options) -> tuple[Any, list[bool], float]:
        """The rows from ``start`` to ``end``, whether ``fps`` keeps each, and the interval between those."""
        rows = rows[(rows["time_s"] >= options.start - 1e-6) & (rows["time_s"] < (options.end or math.inf) - 1e-6)]
        times_s, rate, fps = rows["time_s"].tolist(), Rate(1 / IMAGES_PER_S), self.settings.fps
        rate.measure(times_s)
        sampler = Sampler(fps)
        return rows, [sampler.keeps(time_s, rate) for time_s in times_s], max(rate.interval_s, 1 / fps if fps else 0)

    def chosen(self, options: Options) -> Chosen:
        rows, is_wanted, interval_s = self._sampled(self._open()[1], options)
        return Chosen(rows["index"][is_wanted].tolist(), rows["time_s"][is_wanted].tolist(), interval_s)

    def origins(self) -> tuple["PackReader", dict[int, int]]:
        """The pack, and by each frame's index the number of its file there."""
        reader, rows = self._open()
        return reader, dict(zip(rows["index"].tolist(), rows["file"].tolist(), strict=True))

    def probe(self, options: Options) -> dict[str, Any]:
        from streampipe.sources.probing import still_facts

        _, rows = self._open()
        return still_facts(stored_format(*rows[0]["shape"].tolist()), "pack", len(rows), "memory-mapped")

    @property
    def identity(self) -> tuple[str, int]:
        return str(self.location), self.number

    def whole_bytes(self) -> None:
        return None

    def _open(self) -> tuple["PackReader", Any]:
        from streampipe.storage.pack_format import PackReader

        reader = PackReader(self.location)
        return reader, reader.rows[reader.rows["source"] == self.number]


def read_rows(turn: Turn, reader: "PackReader", rows: Any, sampled: int, from_cache: FromCache | None = None) -> None:
    """``sampled`` counts the source's other frames, which ``fps`` passed over."""
    meter, state = turn.context.meter, turn.state
    meter.pass_over(state, "sampled", sampled)
    for first in range(0, len(rows), _ROWS_PER_TASK):
        if not state.removed:
            meter.read(state, len(some := rows[first : first + _ROWS_PER_TASK]))
            turn.submit(_RowsTask(reader, some, state, from_cache))


@dataclass(frozen=True)
class _RowsTask:
    reader: "PackReader"
    rows: Any
    state: SourceState
    from_cache: FromCache | None

    def run(self, worker: DecodeWorker) -> None:
        started_s = worker.context.clock.now()
        columns = (self.rows[name].tolist() for name in ("source", "index", "time_s", "offset", "shape", "picture"))
        for source, index, time_s, offset, shape, size in zip(*columns, strict=True):
            image, name = self.reader.frame(offset, shape), self.reader.manifest["sources"][source]
            picture = self.from_cache(image, name, index, tuple(size)) if self.from_cache else stored_picture(image)
            worker.emit(self.state, index, time_s, picture, started_s, 0.0)
        self.state.decoders["cache" if self.from_cache else "pack"] += len(self.rows)
        worker.flush(2 * _ROWS_PER_TASK)
