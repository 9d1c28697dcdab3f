"""Playing a pack."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from streampipe.batch.queues import Lane
from streampipe.decode.timeline import Rate, Sampler
from streampipe.picture import Color, Format, Picture
from streampipe.runtime.state import Track
from streampipe.sources.context import Rig
from streampipe.sources.file.workers import Submit, Worker
from streampipe.sources.resolve import Entry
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
    track: Track
    dress: Dress | None

    def run(self, worker: Worker, lane: Lane) -> None:
        started_s = worker.rig.meter.clock.now()
        columns = (self.rows[name].tolist() for name in ("index", "time_s", "offset", "shape", "picture"))
        for index, time_s, offset, shape, size in zip(*columns, strict=True):
            picture = stored_picture(self.reader.frame(offset, shape))
            worker.add(
                self.track,
                index,
                time_s,
                self.dress(picture, index, time_s, tuple(size)) if self.dress else picture,
                started_s,
                0.0,
            )
        self.track.decoders["cache" if self.dress else "pack"] += len(self.rows)
        worker.emit(lane, 2 * _CHUNK)


def play_rows(
    rig: Rig, reader: PackReader, rows: Any, track: Track, submit: Submit, dress: Dress | None = None
) -> None:
    for first in range(0, len(rows), _CHUNK):
        if not track.removed:
            rig.meter.read(track, len(chunk := rows[first : first + _CHUNK]))
            submit(_Chunk(reader, chunk, track, dress))


def play_pack(rig: Rig, entry: Entry, track: Track, submit: Submit) -> None:
    reader, options = PackReader(entry.location), rig.options
    rows = reader.rows[reader.rows["source"] == entry.number]
    rows = rows[(rows["time_s"] >= options.start - 1e-6) & (rows["time_s"] < (options.end or np.inf) - 1e-6)]
    rate, sampler = Rate(track.interval_s), Sampler(entry.source.fps)
    rate.measure(rows["time_s"].tolist())
    wanted = np.array([sampler.keeps(time_s, rate) for time_s in rows["time_s"].tolist()], bool)
    if entry.part:
        mine = entry.part.pick(range(len(rows)))
        rows, wanted = rows[mine], wanted[mine]
    track.interval_s, track.expected = max(rate.interval_s, 1 / (entry.source.fps or np.inf)), len(rows)
    rig.meter.read(track, int((~wanted).sum()))
    rig.meter.drop(track, "sampled", int((~wanted).sum()))
    play_rows(rig, reader, rows[wanted], track, submit)
