"""Playing a pack."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from streampipe.batch.queues import TaskFrames
from streampipe.decode.timeline import Rate, Sampler
from streampipe.picture import Color, Format, Picture
from streampipe.runtime.state import SourceState
from streampipe.sources.context import SourceContext
from streampipe.sources.file.workers import DecodeWorker, Submit
from streampipe.sources.resolve import ResolvedSource
from streampipe.storage.pack_format import PackReader

_CHUNK = 64

# Makes the picture to deliver from a stored one, given its row's index, time and original size.
Dress = Callable[[Picture, int, float, tuple[int, int]], Picture]


@lru_cache(maxsize=256)
def stored_format(height: int, width: int, channels: int) -> Format:
    return Format(height, width, Color("rgb" if channels > 2 else "grey"), (channels,))


def stored_picture(image: Any) -> Picture:
    return Picture((image,), stored_format(*image.shape))


@dataclass(frozen=True)
class _Chunk:
    reader: PackReader
    rows: Any
    state: SourceState
    dress: Dress | None

    def run(self, worker: DecodeWorker, task_frames: TaskFrames) -> None:
        started_s = worker.context.meter.clock.now()
        columns = (self.rows[name].tolist() for name in ("index", "time_s", "offset", "shape", "picture"))
        for index, time_s, offset, shape, size in zip(*columns, strict=True):
            picture = stored_picture(self.reader.frame(offset, shape))
            worker.add(
                self.state,
                index,
                time_s,
                self.dress(picture, index, time_s, tuple(size)) if self.dress else picture,
                started_s,
                0.0,
            )
        self.state.decoders["cache" if self.dress else "pack"] += len(self.rows)
        worker.emit(task_frames, 2 * _CHUNK)


def play_rows(
    context: SourceContext,
    reader: PackReader,
    rows: Any,
    state: SourceState,
    submit: Submit,
    dress: Dress | None = None,
) -> None:
    for first in range(0, len(rows), _CHUNK):
        if not state.removed:
            context.meter.read(state, len(chunk := rows[first : first + _CHUNK]))
            submit(_Chunk(reader, chunk, state, dress))


def play_pack(context: SourceContext, entry: ResolvedSource, state: SourceState, submit: Submit) -> None:
    reader, options = PackReader(entry.location), context.options
    rows = reader.rows[reader.rows["source"] == entry.number]
    rows = rows[(rows["time_s"] >= options.start - 1e-6) & (rows["time_s"] < (options.end or np.inf) - 1e-6)]
    rate, sampler = Rate(state.interval_s), Sampler(entry.source.fps)
    rate.measure(rows["time_s"].tolist())
    wanted = np.array([sampler.keeps(time_s, rate) for time_s in rows["time_s"].tolist()], bool)
    if entry.part:
        mine = entry.part.pick(range(len(rows)))
        rows, wanted = rows[mine], wanted[mine]
    state.interval_s, state.expected = max(rate.interval_s, 1 / (entry.source.fps or np.inf)), len(rows)
    context.meter.read(state, int((~wanted).sum()))
    context.meter.drop(state, "sampled", int((~wanted).sum()))
    play_rows(context, reader, rows[wanted], state, submit)
