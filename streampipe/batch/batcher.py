"""Takes frames from the inlets, has them preprocessed into their slots, and hands out whole batches."""

import math
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, Protocol, TypeVar

from streampipe.batch.queues import FrameQueue
from streampipe.budgets.meter import Meter
from streampipe.runtime.channel import Aborted
from streampipe.runtime.state import Item

_BATCHES_AHEAD = 2  # at the least
_BYTES_AHEAD = 48 << 20  # of tensors and their pictures
_QUICK_CALLER_S = 0.0003  # A caller who is back this soon gains nothing from work done meanwhile.

QueueT = TypeVar("QueueT", bound=FrameQueue)
Job = Callable[[], None]
Claim = tuple["_PendingBatch", int, Item]  # a frame and its slot


class BatchBuffer(Protocol):
    """One batch while it is made."""

    nbytes: int
    device_s: float | None  # how long ``finish`` took by a GPU's own clock

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        """The call that preprocesses one frame into its slot. Several may run at once."""

    def finish(self, slots: list[int]) -> list[list[int]]:
        """Bring these slots to the device, and say which of them can share a tensor."""

    def batch(self, slots: list[int], ages_s: list[float]) -> Any:
        """What the caller gets."""


class Preprocessor(Protocol):
    # The most frames of a file that one job takes. A kernel evicts the interpreter from the cache,
    # so keeping the books for several frames at a time costs far less than for each between two kernels.
    chunk: int
    serial: bool  # one frame at a time, in order
    stages: tuple[str, str]  # what the report calls the work on each frame, and the work on each batch

    def shape(self, item: Item) -> Hashable:
        """Frames of different shapes cannot share a canvas."""

    def new_buffer(self, shape: Any, capacity: int) -> BatchBuffer: ...


@dataclass(eq=False, slots=True)
class _PendingBatch:
    shape: Hashable
    buffer: BatchBuffer
    nbytes: int
    items: dict[int, Item] = field(default_factory=dict)  # by slot; a dropped frame leaves a hole
    used: int = 0
    drawing: int = 0
    due_s: float = math.inf
    closed_s: float | None = None
    finishing: bool = False
    groups: deque[list[int]] | None = None  # set once it is ready


class Batcher:
    """Workers and the waiting caller run the same jobs, so an idle caller costs no hand-over between threads.

    Files are prepared a few batches ahead. While there is a live source nothing is prepared until the caller
    asks, which is what keeps frames fresh behind a slow model and spends nothing on those it will never see.
    """

    def __init__(self, preprocessor: Preprocessor, meter: Meter, batch_size: int, workers: int = 1) -> None:
        self.deadline_s = math.inf
        self._preprocessor, self._meter, self._clock = preprocessor, meter, meter.clock
        self._batch_size = batch_size
        self._most_ahead = math.ceil(max(2 * preprocessor.chunk, workers + 2) / batch_size)
        self._lock = threading.Lock()
        self._for_caller, self._for_workers = threading.Condition(self._lock), threading.Condition(self._lock)
        self._queues: deque[FrameQueue] = deque()
        self._pending: deque[_PendingBatch] = deque()
        self._asked = self._caller_waits = self._caller_sleeps = self._aborted = False
        self._caller_is_slow = True
        self._has_live = False
        self._wake_at_s = math.inf

    def add(self, make: Callable[..., QueueT]) -> QueueT:
        queue = make(self._lock, self._wake, self._meter)
        with self._lock:
            self._queues.append(queue)
            self._has_live |= queue.live
        return queue

    def depths(self) -> dict[str, int]:
        with self._lock:
            ready = sum(len(pending.items) for pending in self._pending if pending.groups is not None)
            return {"decoded": sum(len(queue) for queue in self._queues), "ready": ready}

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            self._pending.clear()
            self._for_caller.notify_all()
            self._for_workers.notify_all()

    def work(self) -> None:
        """A worker's whole life."""
        while True:
            with self._lock:
                while not (job := self._next_job()):
                    self._sleep(self._for_workers)
            job()
            del job  # or its batch would stay out of the pool while this thread sleeps

    def next_batch(self, away_s: float = math.inf) -> tuple[Any, list[Item]] | None:
        """The next batch and its frames, or None at the end. Raises ``Aborted`` once the graph is stopping.

        ``away_s`` is how long the caller took over the last one.
        """
        self._caller_is_slow = away_s > _QUICK_CALLER_S
        while True:
            with self._lock:
                step = self._caller_step()
            if step is None:
                return None
            if handed := step():
                return handed

    def _caller_step(self) -> Callable[[], tuple[Any, list[Item]] | None] | None:
        self._asked = self._caller_waits = True
        while self._clock.now() < self.deadline_s:
            front = self._pending[0] if self._pending else None
            if front and front.groups is not None:
                self._caller_waits = False
                slots = front.groups.popleft() if front.groups else []
                if not front.groups:
                    self._pending.popleft()
                    self._offer_work()
                return partial(self._hand_over, front, slots)
            # Work on a later batch keeps the caller from the one that is nearly ready. That pays only if it has
            # nothing else to do, and the work is brief.
            if job := self._next_job(front_only=self._caller_is_slow or self._preprocessor.chunk == 1):
                return job
            if not self._pending and self._exhausted():
                break
            if front and front.closed_s is not None:
                self._for_workers.notify()
            self._caller_sleeps = True
            self._sleep(self._for_caller, self.deadline_s)
            self._caller_sleeps = False
        return None

    def _sleep(self, condition: threading.Condition, latest_s: float = math.inf) -> None:
        until_s = min(self._wake_at_s, latest_s)
        self._clock.wait(condition, None if until_s == math.inf else until_s)

    def _wake(self) -> None:
        if self._caller_sleeps:
            self._caller_sleeps = False
            self._for_caller.notify()
        else:
            self._offer_work(even_if_empty=True)

    def _offer_work(self, *, even_if_empty: bool = False) -> None:
        for queue in self._queues:
            if (self._caller_is_slow or queue.pressing) and (even_if_empty or len(queue)):
                if self._filling() or self._has_room():
                    self._for_workers.notify()
                return

    def _exhausted(self) -> bool:
        return all(queue.finished for queue in self._queues)

    def _filling(self) -> _PendingBatch | None:
        return self._pending[-1] if self._pending and self._pending[-1].closed_s is None else None

    def _has_room(self) -> bool:
        if self._has_live:
            return self._caller_waits and not self._pending
        count = len(self._pending)
        return count < _BATCHES_AHEAD or (count < self._most_ahead and count * self._pending[-1].nbytes < _BYTES_AHEAD)

    def _next_job(self, *, front_only: bool = False) -> Job | None:
        if self._aborted:
            raise Aborted
        now_s, self._wake_at_s = self._clock.now(), math.inf
        is_turn = not (self._preprocessor.serial and any(pending.drawing for pending in self._pending))
        if is_turn and (not front_only or not self._pending or self._pending[0].closed_s is None):
            claims: list[Claim] = []
            while len(claims) < self._preprocessor.chunk and (claim := self._claim_frame(now_s)):
                claims.append(claim)
                if claim[2].state.timed:  # It should not wait for the others.
                    break
            if claims:
                self._offer_work()
                return partial(self._draw, claims)
        if pending := self._filling():
            if now_s >= pending.due_s or self._exhausted():
                pending.closed_s = now_s
            else:
                self._wake_at_s = min(self._wake_at_s, pending.due_s)
        for pending in self._pending:
            if self._claim_finish(pending):
                return partial(self._finish, pending)
        return None

    def _claim_frame(self, now_s: float) -> Claim | None:
        """Give the next slot to the next inlet in turn that has a frame due."""
        pending = self._filling()
        if not pending and not self._has_room():
            return None
        for _ in range(len(self._queues)):
            queue = self._queues.popleft()
            if queue.finished:
                self._has_live = any(other.live for other in self._queues)
                continue
            self._queues.append(queue)
            if not (item := self._due_frame(queue, now_s)):
                continue
            shape = self._preprocessor.shape(item)
            if pending and pending.shape != shape:
                pending.closed_s = now_s
                self._queues.rotate()  # It keeps its turn for the next batch.
                self._for_workers.notify()
                return None
            queue.pop()
            if not pending:
                buffer = self._preprocessor.new_buffer(shape, self._batch_size)
                pending = _PendingBatch(shape, buffer, buffer.nbytes + self._batch_size * item.nbytes)
                self._pending.append(pending)
            slot, pending.used, pending.drawing = pending.used, pending.used + 1, pending.drawing + 1
            if pending.used == self._batch_size:
                pending.closed_s = now_s
            else:
                pending.due_s = min(pending.due_s, now_s + self._meter.budgets.batch_wait_s(item.state))
            return pending, slot, item
        return None

    def _due_frame(self, queue: FrameQueue, now_s: float) -> Item | None:
        if not self._asked and not queue.runs_ahead:
            return None
        while item := queue.peek(now_s):
            if item.state.removed:
                self._meter.drop(item.state, "stopped")
            elif not queue.live and item.origin_s > now_s:
                self._wake_at_s = min(self._wake_at_s, item.origin_s)
                return None
            elif self._meter.admit(item, self._preprocessor.stages[0], now_s):
                return item
            queue.pop()
        return None

    def _draw(self, claims: list[Claim]) -> None:
        now, passed, stage = self._clock.now, self._meter.passed, self._preprocessor.stages[0]
        began_s = now()
        calls = [pending.buffer.prepare(slot, item) for pending, slot, item in claims]
        marks_s = [now()]
        for call in calls:
            call()
            marks_s.append(now())
        share_s = (marks_s[0] - began_s) / len(claims)
        kept = [
            passed(item, stage, started_s - share_s, ended_s - started_s + share_s)
            for (_, _, item), (started_s, ended_s) in zip(claims, pairwise(marks_s), strict=True)
        ]
        complete = []
        with self._lock:
            for (pending, slot, item), keep in zip(claims, kept, strict=True):
                if keep:
                    pending.items[slot] = item
                pending.drawing -= 1
                if self._claim_finish(pending):
                    complete.append(pending)
        for pending in complete:
            self._finish(pending)

    def _claim_finish(self, pending: _PendingBatch) -> bool:
        if pending.closed_s is None or pending.drawing or pending.finishing:
            return False
        pending.finishing = True
        return True

    def _finish(self, pending: _PendingBatch) -> None:
        meter, items, started_s = self._meter, pending.items, self._clock.now()
        slots = [slot for slot in sorted(items) if meter.passed(items[slot], "batch", started_s, 0)]
        groups = pending.buffer.finish(slots) if slots else []
        stage, work_s = self._preprocessor.stages[1], pending.buffer.device_s or self._clock.now() - started_s
        groups = [
            [slot for slot in group if meter.passed(items[slot], stage, started_s, work_s, len(slots))]
            for group in groups
        ]
        with self._lock:
            pending.groups = deque(groups)
            if self._caller_sleeps:
                self._wake()

    def _hand_over(self, pending: _PendingBatch, slots: list[int]) -> tuple[Any, list[Item]] | None:
        now_s = self._clock.now()
        slots = [slot for slot in slots if self._meter.judge_total(pending.items[slot], now_s)]
        if not slots:
            return None
        items = [pending.items[slot] for slot in slots]
        ages_s = [item.age_s(now_s) for item in items]
        batch = pending.buffer.batch(slots, ages_s)
        self._meter.deliver(items, ages_s, now_s)
        return batch, items
