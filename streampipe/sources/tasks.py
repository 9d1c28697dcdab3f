"""The work that a file's reader hands to decoding threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from streampipe.picture import Picture
from streampipe.runtime.inlets import Allowance, Lane, Ordered
from streampipe.runtime.item import Item, Track
from streampipe.sources.decoder import Decoder
from streampipe.sources.rig import Rig

# How much one thread may decode ahead of the caller. Threads can share a file only if this holds
# a good part of a keyframe group, and a decoder keeps whatever memory it once needed.
AHEAD_BYTES = 256 << 20


@dataclass(eq=False)
class Worker:
    """One decoding thread."""

    rig: Rig
    inlet: Ordered
    allowance: Allowance
    number: int | None
    decoder: Decoder | None = None  # kept from task to task, with its frame memory

    def emit(
        self,
        lane: Lane,
        track: Track,
        place: tuple[int, float],
        picture: Picture,
        work: tuple[float, float],
        ahead: int,
    ) -> None:
        """Pass on a picture, given its index and time, and when its decoding started and how long that took."""
        (index, time_s), (started_s, work_s) = place, work
        due_s = started_s if self.inlet.epoch_s is None else self.inlet.epoch_s + time_s
        item = Item(track, index, time_s, due_s, due_s, picture, picture.nbytes)
        if self.rig.meter.passed(item, "decode", started_s, work_s):
            self.inlet.put(lane, item, self.allowance, ahead, AHEAD_BYTES)


class Task(Protocol):
    def run(self, worker: Worker, lane: Lane) -> None:
        """Emit frames in order."""


Submit = Callable[[Task], None]
