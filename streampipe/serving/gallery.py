"""Each source's latest picture. The pipeline only leaves a reference here; drawing waits for a viewer."""

import itertools
import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from streampipe.frame import Batch
from streampipe.inference.result import Result
from streampipe.runtime.clock import Clock
from streampipe.runtime.state import Item, SourceState
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.stills import encoded

_MOST_FILES = 64  # Their last pictures are kept when they have ended.
_SAVED_LATELY_S = 1.0  # So long after ``save``, bare frames are not shown, as its boxes would flicker.


class Shown(NamedTuple):
    serial: int
    annotated: AnnotatedFrame
    born_s: float  # when its frame reached the pipeline


class Drawn(NamedTuple):
    serial: int
    born_s: float
    jpeg: bytes


@dataclass
class _Slot:
    state: SourceState
    latest: Shown | None = None
    saved_s: float = -math.inf
    births_s: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=256))  # by frame index
    drawn: dict[str, Drawn] = field(default_factory=dict)  # by the allowance that it came out of


class Allowance:
    """A share of one core, for drawing pictures of one size."""

    def __init__(self, name: str, longest: int, share: float) -> None:
        self.name, self.longest, self._share = name, longest, share
        self._free_s = 0.0

    @property
    def wait_s(self) -> float:
        return max(self._free_s - time.monotonic(), 0)

    def spend(self, seconds: float) -> None:
        """Up to half a second's worth can be saved up, so that a wall is drawn in one go."""
        self._free_s = max(self._free_s, time.monotonic() - 0.5) + seconds / self._share


class Gallery:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._serials = clock, itertools.count(1)
        self._slots: dict[str, _Slot] = {}

    # The pipeline's side.

    def show(self, batch: Batch, items: list[Item]) -> None:
        now_s = self._clock.now()
        for row, (frame, item) in enumerate(zip(batch.frames, items, strict=True)):
            slot, born_s = self._slot_for(item.state), now_s - frame.age_ms / 1000
            slot.births_s.append((frame.index, born_s))
            if now_s - slot.saved_s > _SAVED_LATELY_S:
                result = batch.results[row][:] if batch.results else Result()  # The caller may change its own.
                slot.latest = Shown(next(self._serials), AnnotatedFrame(frame, result), born_s)

    def show_annotated(self, annotated_frames: list[AnnotatedFrame]) -> None:
        for annotated in annotated_frames:
            if slot := self._slots.get(annotated.frame.source):
                births_s, slot.saved_s = list(slot.births_s), self._clock.now()
                born_s = next(
                    (at_s for index, at_s in reversed(births_s) if index <= annotated.frame.index), births_s[0][1]
                )
                slot.latest = Shown(next(self._serials), annotated, born_s)

    def _slot_for(self, state: SourceState) -> _Slot:
        if (slot := self._slots.get(state.name)) and slot.state is state:
            return slot
        self._slots.pop(state.name, None)
        done = [name for name, each in self._slots.items() if each.state.is_finished]
        for name in done[:-_MOST_FILES] + [name for name in done if self._slots[name].state.removed]:
            self._slots.pop(name, None)
        self._slots[state.name] = slot = _Slot(state)
        return slot

    # The server's side.

    def names(self) -> list[str]:
        return list(self._slots)

    def serial(self, source: str) -> int:
        return slot.latest.serial if (slot := self._slots.get(source)) and slot.latest else 0

    def age_s(self, drawn: Drawn) -> float:
        return self._clock.now() - drawn.born_s

    def drawn_serial(self, source: str, allowance: Allowance) -> int:
        return drawn.serial if (slot := self._slots.get(source)) and (drawn := slot.drawn.get(allowance.name)) else 0

    def picture(self, source: str, allowance: Allowance) -> Drawn | None:
        """The newest, or an older one while the allowance is used up."""
        if not ((slot := self._slots.get(source)) and (latest := slot.latest)):
            return None
        drawn = slot.drawn.get(allowance.name)
        if drawn is None or (drawn.serial != latest.serial and not allowance.wait_s):
            began_s = time.thread_time()
            jpeg = encoded(latest.annotated, ".jpg", allowance.longest)
            drawn = slot.drawn[allowance.name] = Drawn(latest.serial, latest.born_s, jpeg)
            allowance.spend(time.thread_time() - began_s)
        return drawn
