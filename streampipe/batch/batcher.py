"""Takes decoded frames from the queues, has them preprocessed into their slots, and hands out whole batches."""

import math
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from streampipe.batch.clips import ClipShape
from streampipe.batch.early import EarlyMaker
from streampipe.batch.making import make_batch
from streampipe.batch.queues import FrameQueue
from streampipe.budgets.policy import BudgetPolicy
from streampipe.frame import Batch
from streampipe.picture import DeferredPicture
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor
from streampipe.runtime.channel import Aborted
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item, SourceState
from streampipe.runtime.wakeup import Wakeup

# How far batches are made ahead of the caller, counting tensors and the pictures that their frames keep.
_SMALL_BATCHES_BYTES = 48 << 20  # Within this, as many as keep the workers busy.
_TWO_BATCHES_BYTES = 256 << 20  # Within this, two. A larger batch is the only one.
_QUICK_CALLER_S = 0.0003  # A caller who is back this soon gains nothing from work done meanwhile.

Work = Callable[[], None]
Claim = tuple["_PendingBatch", int, Item]  # a frame and its slot
HandOver = tuple[Batch, list[Item]]


@dataclass(eq=False, slots=True)
class _PendingBatch:
    shape: Hashable
    buffer: BatchBuffer
    nbytes: int
    is_borrowed: bool  # Its buffer is that of an ``ExpectedBatch``, whose later rows a decoding thread may be writing.
    items: dict[int, Item] = field(default_factory=dict)  # by slot; a dropped frame leaves a hole
    used: int = 0  # slots given out
    in_work: int = 0  # frames being preprocessed
    due_s: float = math.inf  # when it leaves, full or not
    closed_s: float | None = None  # when it stopped taking frames
    finishing: bool = False
    groups: deque[list[int]] | None = None  # once it is ready: the slots of each tensor that it makes


class Batcher:
    """Workers and the waiting caller run the same jobs, so an idle caller costs no hand-over between threads.

    Files are preprocessed a few batches ahead. While there is a live source nothing is preprocessed until the caller
    asks, which is what keeps frames fresh behind a slow model and spends nothing on those it will never see.
    """

    def __init__(self, preprocessor: Preprocessor, policy: BudgetPolicy, batch_size: int, workers: int = 1) -> None:
        self.deadline_s = math.inf
        self.clip_shape: ClipShape | None = None
        self.early: EarlyMaker | None = None
        self.is_still: Callable[[Item], bool] = lambda _: False  # It is asked about each source's frames in order.
        self._preprocessor, self._policy, self._batch_size = preprocessor, policy, batch_size
        self._meter, self._clock = policy.meter, policy.meter.clock
        self._pressure = policy.pressure["model" if policy.limits.waits_for_model else "consumer"]
        self._most_ahead = math.ceil(max(2 * preprocessor.chunk, workers + 2) / batch_size)
        self._lock = new_lock()
        self._for_caller, self._for_workers = Wakeup(), threading.Condition(self._lock)
        self._queues: deque[FrameQueue] = deque()
        self._pending: deque[_PendingBatch] = deque()
        self._holds = 0
        self._asked = self._caller_waits = self._caller_sleeps = self._aborted = False
        self._caller_is_slow = True
        self.has_live = False
        self._wake_at_s = self._alarm_s = math.inf  # when something is next due, and when a worker will wake

    def add[QueueT: FrameQueue](self, make: Callable[..., QueueT]) -> QueueT:
        queue = make(self._lock, self._wake, self._policy)
        queue.clip_shape = self.clip_shape
        with self._lock:
            self._queues.append(queue)
            self.has_live |= queue.live
        return queue

    def hold_open(self) -> None:
        """More queues will come, so the run does not end until ``release`` is called."""
        with self._lock:
            self._holds += 1

    def release(self) -> None:
        with self._lock:
            self._holds -= 1
            self._wake()

    def depths(self) -> dict[str, int]:
        with self._lock:
            ready = sum(len(pending.items) for pending in self._pending if pending.groups is not None)
            return {"decoded": sum(len(queue) for queue in self._queues), "ready": ready}

    def has_newer(self, state: SourceState) -> bool:
        """Whether a frame of this live source is waiting."""
        with self._lock:
            return any(queue.state is state and len(queue) for queue in self._queues)

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            self._pending.clear()
            self._for_caller.set()
            self._for_workers.notify_all()

    def work(self) -> None:
        """A preprocessing thread's loop."""
        while True:
            with self._lock:
                while not (job := self._next_job()):
                    self._sleep_as_worker()
            job()
            del job  # or its batch would stay out of the pool while this thread sleeps

    def next_batch(self, away_s: float = math.inf) -> HandOver | None:
        """The next batch and its frames, or None at the end. Raises ``Aborted`` once the run is stopping.

        ``away_s`` is how long the caller took over the last one.
        """
        self._caller_is_slow = away_s > _QUICK_CALLER_S
        self._pressure.note_asking(self._clock.now())
        while self._clock.now() < self.deadline_s:
            with self._lock:
                step = self._caller_step()
            if step is None:
                break
            if handed := step():
                self._pressure.note_handing(self._clock.now())
                return handed
        return None

    def _caller_step(self) -> Callable[[], HandOver | None] | None:
        """What the caller's thread does next, outside the lock: take a batch, preprocess or sleep. None at the end."""
        self._asked = self._caller_waits = True
        self._caller_sleeps = False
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
            return None
        if front and front.closed_s is not None:
            self._for_workers.notify()
        self._caller_sleeps = True
        return partial(self._sleep, self._for_caller, min(self._wake_at_s, self.deadline_s))

    def _sleep_as_worker(self) -> None:
        """One alarm is enough: whoever takes a frame wakes the next worker."""
        if (until_s := self._wake_at_s) >= self._alarm_s:
            return self._sleep(self._for_workers, math.inf)
        self._alarm_s = until_s
        self._sleep(self._for_workers, until_s)
        if self._alarm_s == until_s:
            self._alarm_s = math.inf

    def _sleep(self, signal: threading.Condition | Wakeup, until_s: float) -> None:
        self._clock.wait(signal, None if until_s == math.inf else until_s)

    def _wake(self) -> None:
        if self._caller_sleeps:
            self._caller_sleeps = False
            self._for_caller.set()
        else:
            self._offer_work(even_if_empty=True)

    def _offer_work(self, *, even_if_empty: bool = False) -> None:
        for queue in self._queues:
            if (self._caller_is_slow or queue.pressing) and (even_if_empty or len(queue)):
                if self._filling() or self._has_room():
                    self._for_workers.notify()
                return

    def _exhausted(self) -> bool:
        return not self._holds and all(queue.finished for queue in self._queues)

    def _filling(self) -> _PendingBatch | None:
        return self._pending[-1] if self._pending and self._pending[-1].closed_s is None else None

    def _has_room(self) -> bool:
        if self.has_live:
            return self._caller_waits and not self._pending
        if not (count := len(self._pending)):
            return True
        nbytes = self._pending[-1].nbytes
        if count == 1:
            return 2 * nbytes <= _TWO_BATCHES_BYTES
        return count < self._most_ahead and count * nbytes < _SMALL_BATCHES_BYTES

    def _next_job(self, *, front_only: bool = False) -> Work | None:
        if self._aborted:
            raise Aborted
        now_s, self._wake_at_s = self._clock.now(), math.inf
        is_turn = not (self._preprocessor.serial and any(pending.in_work for pending in self._pending))
        if is_turn and (not front_only or not self._pending or self._pending[0].closed_s is None):
            claims: list[Claim] = []
            while len(claims) < self._preprocessor.chunk and (claim := self._claim_frame(now_s)):
                if claim[2].early:
                    continue
                claims.append(claim)
                if claim[2].state.timed:  # It should not wait for the others.
                    break
            if claims:
                self._offer_work()
                return partial(self._preprocess, claims)
        if pending := self._filling():
            if now_s >= pending.due_s or self._exhausted():
                pending.closed_s = now_s
            else:
                self._wake_at_s = min(self._wake_at_s, pending.due_s)
        complete = [pending for pending in self._pending if self._claim_finish(pending)]
        return partial(self._finish_all, complete) if complete else None

    def _claim_frame(self, now_s: float) -> Claim | None:
        """Give the next slot to the next queue in turn that has a frame due."""
        pending = self._filling()
        if not pending and not self._has_room():
            return None
        for _ in range(len(self._queues)):
            queue = self._queues.popleft()
            if (due_s := queue.rests_until_s) > now_s:
                self._queues.append(queue)
                if due_s < self._wake_at_s:
                    self._wake_at_s = due_s
                continue
            if queue.finished:
                self.has_live = any(other.live for other in self._queues)
                continue
            self._queues.append(queue)
            if not (item := self._due_frame(queue, now_s)):
                continue
            shape = item.early.batch.shape if item.early else self._preprocessor.shape(item)
            if pending and pending.shape != shape:
                pending.closed_s = now_s
                self._queues.rotate()  # It keeps its turn for the next batch.
                self._for_workers.notify()
                return None
            queue.pop()
            return self._give_slot(pending or self._begin_batch(shape, item), item, now_s)
        return None

    def _begin_batch(self, shape: Hashable, first: Item) -> _PendingBatch:
        is_borrowed = first.early is not None and first.early.slot == 0
        buffer = first.early.batch.buffer if is_borrowed else self._preprocessor.new_buffer(shape, self._batch_size)
        kept_bytes = 0 if first.picture.decode_again else first.picture.nbytes if first.early else first.nbytes
        self._pending.append(_PendingBatch(shape, buffer, buffer.nbytes + self._batch_size * kept_bytes, is_borrowed))
        return self._pending[-1]

    def _give_slot(self, pending: _PendingBatch, item: Item, now_s: float) -> Claim:
        slot, early = pending.used, item.early
        if pending.is_borrowed and not (early and early.batch.buffer is pending.buffer and early.slot == slot):
            pending.buffer, pending.is_borrowed = self._preprocessor.new_buffer(pending.shape, self._batch_size), False
        if early:
            pending.items[slot] = item
        else:
            pending.in_work += 1
        pending.used += 1
        if pending.used == self._batch_size:
            pending.closed_s = now_s
        else:
            pending.due_s = min(pending.due_s, now_s + self._policy.limits.batch_wait_s(item.state))
        return pending, slot, item

    def _due_frame(self, queue: FrameQueue, now_s: float) -> Item | None:
        if not self._asked and not queue.runs_ahead:
            return None
        while item := queue.peek(now_s):
            if item.state.removed:
                self._meter.drop(item.state, "stopped", item.frames)
            elif not queue.live and item.origin_s > now_s:
                queue.rests_until_s, self._wake_at_s = item.origin_s, min(self._wake_at_s, item.origin_s)
                return None
            elif self._policy.admit(item, self._preprocessor.stages[0], now_s):
                if not self.is_still(item):
                    return item
                self._meter.drop(item.state, "still")
            queue.pop()
        return None

    def _preprocess(self, claims: list[Claim]) -> None:
        now, passed, stage = self._clock.now, self._policy.passed, self._preprocessor.stages[0]
        began_s = now()
        for _, _, item in claims:
            if item.state.timed:
                self._policy.excuse(item, stage)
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
        for _, _, item in claims:
            if decode_again := item.picture.decode_again:
                item.picture = DeferredPicture(item.picture.format, decode_again, item.picture.path)
        complete = []
        with self._lock:
            for (pending, slot, item), keep in zip(claims, kept, strict=True):
                if keep:
                    pending.items[slot] = item
                pending.in_work -= 1
                if self._claim_finish(pending):
                    complete.append(pending)
        self._finish_all(complete)

    def _claim_finish(self, pending: _PendingBatch) -> bool:
        if pending.closed_s is None or pending.in_work or pending.finishing:
            return False
        pending.finishing = True
        return True

    def _finish_all(self, complete: list[_PendingBatch]) -> None:
        for pending in complete:
            groups = self._finish(pending)
            with self._lock:
                pending.groups = deque(groups)
                if self._caller_sleeps:
                    self._wake()

    def _finish(self, pending: _PendingBatch) -> list[list[int]]:
        policy, items, started_s = self._policy, pending.items, self._clock.now()
        if self.early and not pending.is_borrowed:
            self._copy_early_rows(pending, self.early)
        slots = [slot for slot in sorted(items) if policy.passed(items[slot], "batch", started_s, 0)]
        groups = pending.buffer.finish(slots) if slots else []
        stage, work_s = self._preprocessor.stages[1], pending.buffer.device_s or self._clock.now() - started_s
        return [
            [slot for slot in group if policy.passed(items[slot], stage, started_s, work_s, len(slots))]
            for group in groups
        ]

    @staticmethod
    def _copy_early_rows(pending: _PendingBatch, maker: EarlyMaker) -> None:
        """After one frame in another slot than was expected, all that follow would be too."""
        for slot, item in pending.items.items():
            if early := item.early:
                pending.buffer.copy_row(slot, early.batch.buffer, early.slot)
                if early.slot != slot:
                    maker.is_paying = False

    def _hand_over(self, pending: _PendingBatch, slots: list[int]) -> HandOver | None:
        now_s, is_last_stage = self._clock.now(), not self._policy.limits.model_workers
        if is_last_stage:
            slots = [slot for slot in slots if self._policy.judge_total(pending.items[slot], now_s)]
        if not slots:
            return None
        items = [pending.items[slot] for slot in slots]
        ages_s = [item.age_s(now_s) for item in items]
        batch = make_batch(self._preprocessor, pending.buffer, slots, items, ages_s)
        if is_last_stage:
            self._meter.deliver(items, ages_s, now_s)
        return batch, items
