"""The work that a file's reader hands to decoding threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from streampipe.batch.queues import Allowance, Lane, Ordered
from streampipe.decode.decoder import Decoder
from streampipe.picture import Picture
from streampipe.runtime.state import Item, Track
from streampipe.sources.context import Rig

# How much one thread may decode ahead of the caller. Threads can share a file only if this holds
# a good part of a keyframe group, and a decoder keeps whatever memory it once needed.
AHEAD_BYTES = 256 << 20


def fits_ahead(frames: int, pixels: int) -> bool:
    """Whether threads can share groups of this many 4:2:0 frames. Holding two thirds of one keeps them busy."""
    return frames * pixels <= AHEAD_BYTES


@dataclass(eq=False)
class Worker:
    """One decoding thread."""

    rig: Rig
    inlet: Ordered
    allowance: Allowance
    number: int | None
    decoder: Decoder | None = None  # kept from task to task, with its frame memory
    _items: list[Item] = field(default_factory=list)

    def add(self, track: Track, index: int, time_s: float, picture: Picture, started_s: float, work_s: float) -> None:
        """Take a picture, with when its decoding started and how long that took."""
        if self.rig.cache:
            began_s = self.rig.meter.clock.now()
            picture = self.rig.cache.keep(track, index, time_s, picture)
            work_s += self.rig.meter.clock.now() - began_s
        due_s = started_s if self.inlet.epoch_s is None else self.inlet.epoch_s + time_s
        item = Item(track, index, time_s, due_s, due_s, picture, picture.nbytes)
        if self.inlet.paced and self.inlet.epoch_s is None and "decode" not in self.rig.meter.budgets.explicit:
            self.rig.meter.note("decode", track, index, started_s, work_s)  # Nothing is due yet, so nothing is late.
            self._items.append(item)
        elif self.rig.meter.passed(item, "decode", started_s, work_s):
            self._items.append(item)

    def emit(self, lane: Lane, ahead: int) -> None:
        """Pass on what was added, and wait while this thread is ``ahead`` frames ahead of the caller."""
        items, self._items = self._items, []
        if items:
            reach = self.decoder.reach if self.decoder else 1
            self.inlet.put(lane, items, self.allowance, ahead * reach, AHEAD_BYTES * reach)


class Task(Protocol):
    def run(self, worker: Worker, lane: Lane) -> None:
        """Emit frames in order."""


Submit = Callable[[Task], None]
