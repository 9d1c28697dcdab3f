"""The one step that passes a decoded frame on, for files, cameras and every other source."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from streampipe.budgets.policy import BudgetPolicy
from streampipe.errors import SourceError
from streampipe.picture import Picture
from streampipe.runtime.state import Item, SourceState

if TYPE_CHECKING:
    from streampipe.batch.early import EarlyTensor

# A filter sees each frame on its decoder's thread, before any preprocessing. It may replace ``item.picture``.
# It returns the reason to drop the frame, or None to keep it, and raises SourceError if the source is at fault.
# A file's frames may reach it out of order, as several threads decode them.
FrameFilter = Callable[[Item], str | None]

_BLOCKED_S = 0.002


class Emitter:
    """Makes a frame, filters it, judges its ``decode`` time, and queues it. Each decoding thread has its own."""

    def __init__(self, policy: BudgetPolicy, filters: Sequence[FrameFilter], put: Callable[[list[Item]], None]) -> None:
        self._policy, self._meter, self._filters, self._put = policy, policy.meter, filters, put
        self._held: list[Item] = []
        self._unblocked_s = -math.inf  # when a full queue last let this thread go on

    def emit(
        self,
        state: SourceState,
        index: int,
        time_s: float,
        picture: Picture,
        started_s: float,
        work_s: float,
        *,
        due_s: float | None = None,
        upstream_s: float = 0.0,
        captured_s: float | None = None,
        early: "EarlyTensor | None" = None,
    ) -> None:
        """``started_s`` and ``work_s`` say when decoding began and how long it took. The frame is held until ``flush``.

        ``due_s`` is when a camera's packet arrived, or when a paced frame is due, if that is known.
        ``upstream_s`` is how late the packet already was, and ``captured_s`` a live frame's Unix time.
        ``early`` is the frame's tensor, if that is made already.
        """
        ready_s = started_s if due_s is None else due_s
        item = Item(state, index, time_s, ready_s - upstream_s, ready_s, picture, 0, upstream_s, captured_s=captured_s)
        filtering_s = self._meter.clock.now()
        reason = self._filter(item)
        work_s += self._meter.clock.now() - filtering_s
        item.nbytes = item.picture.nbytes
        if state.live and started_s < state.upstream.catching_up_until_s:
            if waited_s := upstream_s + self._policy.forgive(item, "decode", started_s):
                self._meter.note_wait("wait:upstream", state, index, waited_s)
        elif due_s is not None and not state.live:
            item.held_s = self._policy.forgive(item, "decode", min(self._unblocked_s, started_s))
        if reason:
            self.skip(state, index, started_s, work_s, reason)
        elif due_s is None and state.timed and "decode" not in self._policy.limits.explicit:
            self._meter.note("decode", state, index, started_s, work_s)  # Nothing is due yet, so nothing is late.
            self._held.append(item)
        elif self._policy.passed(item, "decode", started_s, work_s):
            if early:  # No run with budgets has these, so it passes.
                item.early, item.nbytes = early, item.nbytes + early.nbytes
                self._policy.passed(item, "preprocess", early.started_s, early.work_s)
            self._held.append(item)

    def skip(self, state: SourceState, index: int, started_s: float, work_s: float, reason: str | None) -> None:
        """A frame was decoded and goes no further. Without a ``reason`` it has been counted already."""
        self._meter.note("decode", state, index, started_s, work_s)
        if reason:
            self._meter.drop(state, reason)

    def flush(self) -> None:
        """Queue the frames that are held. A file's queue blocks here while this thread is too far ahead."""
        items, self._held = self._held, []
        if items:
            began_s = self._meter.clock.now()
            self._put(items)
            if (now_s := self._meter.clock.now()) - began_s > _BLOCKED_S:
                self._unblocked_s = now_s

    def _filter(self, item: Item) -> str | None:
        try:
            for frame_filter in self._filters:
                if reason := frame_filter(item):
                    return reason
        except SourceError as error:
            self._meter.fail(item.state, str(error))
            item.state.removed |= item.state.live  # A file goes on to its end, but a camera would fail for ever.
            return "failed"
        return None
