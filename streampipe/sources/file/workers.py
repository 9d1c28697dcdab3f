"""The work that a file's reader hands to decoding threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from streampipe.batch.queues import FileQueue, ReadAhead, TaskFrames
from streampipe.decode.decoder import Decoder
from streampipe.picture import Picture
from streampipe.runtime.state import Item, SourceState
from streampipe.sources.context import SourceContext

# How much one thread may decode ahead of the caller. Threads can share a file only if this holds
# a good part of a keyframe group, and a decoder keeps whatever memory it once needed.
AHEAD_BYTES = 256 << 20


def fits_ahead(frames: int, pixels: int) -> bool:
    """Whether threads can share groups of this many 4:2:0 frames. Holding two thirds of one keeps them busy."""
    return frames * pixels <= AHEAD_BYTES


@dataclass(eq=False)
class DecodeWorker:
    """One decoding thread."""

    context: SourceContext
    queue: FileQueue
    read_ahead: ReadAhead
    number: int | None
    decoder: Decoder | None = None  # kept from task to task, with its frame memory
    _items: list[Item] = field(default_factory=list)

    def add(
        self, state: SourceState, index: int, time_s: float, picture: Picture, started_s: float, work_s: float
    ) -> None:
        """Take a picture, with when its decoding started and how long that took."""
        if self.context.cache:
            began_s = self.context.meter.clock.now()
            picture = self.context.cache.keep(state, index, time_s, picture)
            work_s += self.context.meter.clock.now() - began_s
        due_s = started_s if self.queue.epoch_s is None else self.queue.epoch_s + time_s
        item = Item(state, index, time_s, due_s, due_s, picture, picture.nbytes)
        if self.queue.paced and self.queue.epoch_s is None and "decode" not in self.context.meter.budgets.explicit:
            self.context.meter.note(
                "decode", state, index, started_s, work_s
            )  # Nothing is due yet, so nothing is late.
            self._items.append(item)
        elif self.context.meter.passed(item, "decode", started_s, work_s):
            self._items.append(item)

    def emit(self, task_frames: TaskFrames, ahead: int) -> None:
        """Pass on what was added, and wait while this thread is ``ahead`` frames ahead of the caller."""
        items, self._items = self._items, []
        if items:
            reach = self.decoder.reach if self.decoder else 1
            self.queue.put(task_frames, items, self.read_ahead, ahead * reach, AHEAD_BYTES * reach)


class Task(Protocol):
    def run(self, worker: DecodeWorker, task_frames: TaskFrames) -> None:
        """Emit frames in order."""


Submit = Callable[[Task], None]
