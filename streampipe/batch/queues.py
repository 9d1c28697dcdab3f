"""Where decoded frames wait for their place in a batch: all of them in order, or only the newest."""

import math
import threading
from collections import deque
from collections.abc import Callable

from streampipe.batch.clips import ClipMaker, ClipShape
from streampipe.budgets.policy import BudgetPolicy
from streampipe.runtime.channel import Aborted
from streampipe.runtime.locks import Lock
from streampipe.runtime.state import Item, SourceState

# How much one thread may decode ahead of the caller. Threads can share a file only if this holds a good part of a GOP,
# and a decoder keeps whatever memory it once needed.
READ_AHEAD_BYTES = 256 << 20
_MOST_BYTES_KEPT = 1 << 30  # by one camera, however long its budget


class FrameQueue:
    """Producers call ``put`` and ``close``; the batcher calls the rest with ``lock`` held."""

    live = False
    state: SourceState | None = None  # a live source's
    runs_ahead = False  # its frames may be prepared before the caller first asks

    def __init__(self, lock: Lock, wake: Callable[[], None], policy: BudgetPolicy) -> None:
        self._lock, self._wake, self._policy = lock, wake, policy
        self._closed = self._aborted = False
        self.rests_until_s = -math.inf  # Its next frame is not due before then, so nobody need look.
        self.clip_shape: ClipShape | None = None  # If it is set, what leaves the queue is clips.

    def __len__(self) -> int:
        raise NotImplementedError

    def peek(self, now_s: float) -> Item | None:
        """The next frame, even if it is not due yet."""
        raise NotImplementedError

    def pop(self) -> None:
        raise NotImplementedError

    @property
    def pressing(self) -> bool:
        """Whether its frames are worth waking a worker for, when the caller would soon get to them itself."""
        return True

    @property
    def finished(self) -> bool:
        return self._closed and not len(self)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wake()

    def abort(self) -> None:
        """Give up what is waiting, and make producers stop."""
        raise NotImplementedError


class ReadAhead:
    """How many frames and bytes one decoding thread has queued, and how many it may."""

    def __init__(self, lock: Lock) -> None:
        self.frames = self.nbytes = 0
        self.most = 1, 1
        self.waiting = False
        self.room = threading.Condition(lock)

    def is_under(self, share: float) -> bool:
        return self.frames < share * self.most[0] and self.nbytes < share * self.most[1]

    def release(self) -> None:
        self.waiting = False
        self.room.notify()


class TaskFrames:
    """The frames of one decoding task, such as a few GOPs or a few images."""

    read_ahead: ReadAhead

    def __init__(self) -> None:
        self.items: deque[Item] = deque()
        self.closed = self.is_discarded = False


class FileQueue(FrameQueue):
    """Tasks are decoded side by side, and their frames leave in task order. Nothing is lost: decoders wait.

    If ``paced``, each frame is due at its video time, counted from when the first one could be handed over.
    """

    def __init__(self, lock: Lock, wake: Callable[[], None], policy: BudgetPolicy, *, paced: bool) -> None:
        super().__init__(lock, wake, policy)
        self.paced, self.runs_ahead = paced, not paced
        self.epoch_s: float | None = None
        self._tasks: deque[TaskFrames] = deque()
        self._count = 0
        self._read_aheads: list[ReadAhead] = []
        self._emptied = threading.Condition(lock)
        self._clips: deque[Item] = deque()
        self._clip_maker: ClipMaker | None = None

    def __len__(self) -> int:
        return self._count + len(self._clips)

    @property
    def pressing(self) -> bool:
        return self.paced or (bool(self._tasks and self._tasks[0].items) and self._tasks[0].read_ahead.waiting)

    @property
    def finished(self) -> bool:
        return self._closed and not self._tasks and not self._clips and not self._clip_maker

    def new_read_ahead(self) -> ReadAhead:
        with self._lock:
            self._read_aheads.append(ReadAhead(self._lock))
            return self._read_aheads[-1]

    def begin_task(self) -> TaskFrames:
        with self._lock:
            if self._aborted:
                raise Aborted
            self._tasks.append(TaskFrames())
            return self._tasks[-1]

    def put(
        self, task_frames: TaskFrames, items: list[Item], read_ahead: ReadAhead, most_frames: int, most_bytes: int
    ) -> None:
        """Add frames, then block while the decoder is over its read-ahead limit."""
        with self._lock:
            if self._aborted:
                raise Aborted
            if task_frames.is_discarded:
                return self._uncount(items)
            task_frames.read_ahead, read_ahead.most = read_ahead, (most_frames, most_bytes)
            task_frames.items += items
            read_ahead.frames += len(items)
            read_ahead.nbytes += sum([item.nbytes for item in items])
            self._count += len(items)
            read_ahead.waiting = not read_ahead.is_under(1)
            if task_frames is self._tasks[0] and not (self.paced and self._count > len(items)):
                self._wake()
            while read_ahead.waiting:
                read_ahead.room.wait()

    def discard(self, task_frames: TaskFrames) -> None:
        """Forget a task's frames, queued or still to come, because another task will decode them again."""
        with self._lock:
            task_frames.is_discarded = True
            if (items := list(task_frames.items)) and not self._aborted:
                read_ahead = task_frames.read_ahead
                read_ahead.frames -= len(items)
                read_ahead.nbytes -= sum(item.nbytes for item in items)
                read_ahead.release()
                self._count -= len(items)
                task_frames.items.clear()
                self._uncount(items)

    def _uncount(self, items: list[Item]) -> None:
        self._policy.meter.read(items[0].state, -len(items))

    def end_task(self, task_frames: TaskFrames) -> None:
        with self._lock:
            task_frames.closed = True
            self._advance()
            self._wake()

    def due_s(self, time_s: float) -> float | None:
        """When a paced frame is due, once the first has been asked for."""
        return None if self.epoch_s is None else self.epoch_s + time_s

    def wait_until_empty(self) -> None:
        with self._lock:
            while self._tasks:
                self._emptied.wait()

    def peek(self, now_s: float) -> Item | None:
        if (item := self._next_clip(self.clip_shape, now_s) if self.clip_shape else self._next_frame()) is None:
            return None
        if self.paced:
            if self.epoch_s is None:
                self.epoch_s = now_s - item.time_s
            item.origin_s = self.epoch_s + item.time_s
            item.ready_s = max(item.ready_s, item.origin_s)
        return item

    def _next_frame(self) -> Item | None:
        return self._tasks[0].items[0] if self._tasks and self._tasks[0].items else None

    def _next_clip(self, shape: ClipShape, now_s: float) -> Item | None:
        while not self._clips:
            frame, maker = self._next_frame(), self._clip_maker
            if maker and (frame.state is not maker.state if frame else self._closed and not self._tasks):
                maker.end()
                maker = self._clip_maker = None
            if frame is None:
                return None
            if self.paced and self.epoch_s is None:
                self.epoch_s = now_s - frame.time_s
            self._clip_maker = maker = maker or ClipMaker(frame.state, shape, self._policy.meter)
            self._pop_frame()
            self._clips += maker.add(frame)
        return self._clips[0]

    def pop(self) -> None:
        if self.clip_shape:
            self._clips.popleft()
        else:
            self._pop_frame()

    def _pop_frame(self) -> None:
        task_frames = self._tasks[0]
        read_ahead = task_frames.read_ahead
        read_ahead.nbytes -= task_frames.items.popleft().nbytes
        read_ahead.frames -= 1
        self._count -= 1
        if read_ahead.waiting and read_ahead.is_under(0.8):  # not for every single frame
            read_ahead.release()
        if not task_frames.items:
            self._advance()

    def abort(self) -> None:
        with self._lock:
            self._aborted = self._closed = True
            self._tasks.clear()
            self._clips.clear()
            self._count, self._clip_maker, self.rests_until_s = 0, None, -math.inf
            for read_ahead in self._read_aheads:
                read_ahead.release()
            self._emptied.notify()
            self._wake()

    def _advance(self) -> None:
        while self._tasks and self._tasks[0].closed and not self._tasks[0].items:
            self._tasks.popleft()
            if self._closed and not self._tasks:
                self._emptied.notify()


class LatestQueue(FrameQueue):
    """One live source. Its producer never waits; frames that newer ones have overtaken are counted as stale.

    An overtaken frame stays while it can still meet an explicit ``total`` budget. A camera's also stays for most of
    a frame interval, so that two frames decoded back to back both reach a caller who keeps up.
    """

    live = True
    state: SourceState

    def __init__(
        self, lock: Lock, wake: Callable[[], None], policy: BudgetPolicy, state: SourceState, *, grace: float
    ) -> None:
        super().__init__(lock, wake, policy)
        self.state, self._grace = state, grace
        self._items: deque[Item] = deque()
        self._clip_maker: ClipMaker | None = None

    def __len__(self) -> int:
        return len(self._items)

    def close(self) -> None:
        with self._lock:
            if self._clip_maker:
                self._clip_maker.end()
        super().close()

    @property
    def finished(self) -> bool:
        return (self._closed or self.state.removed) and not self._items

    def put(self, items: list[Item]) -> None:
        with self._lock:
            if self._closed or self.state.removed:
                raise Aborted
            if self.clip_shape:
                maker = self._clip_maker = self._clip_maker or ClipMaker(
                    self.state, self.clip_shape, self._policy.meter
                )
                items = [clip for item in items for clip in maker.add(item)]
            self._items += items
            self._trim(self._policy.meter.clock.now(), self._policy.limits.batch_size)
            self._wake()

    def peek(self, now_s: float) -> Item | None:
        limits = self._policy.limits
        self._trim(now_s, math.ceil(limits.batch_size / limits.sharing))  # this source's share of a batch
        return self._items[0] if self._items else None

    def pop(self) -> None:
        self._items.popleft()

    def abort(self) -> None:
        with self._lock:
            self._aborted = self._closed = True
            self._items.clear()
            self._wake()

    def _trim(self, now_s: float, keep: int) -> None:
        while len(self._items) > keep and not self._worth_keeping(self._items[0], now_s):
            self._policy.meter.drop(self.state, "stale", self._items.popleft().frames)

    def _worth_keeping(self, item: Item, now_s: float) -> bool:
        total = self._policy.limits.explicit.get("total")
        if total is None:
            return now_s - item.ready_s < self._grace * self.state.interval_s
        # The margin is for the preprocessing that is still to come.
        can_meet = item.age_s(now_s) + self._policy.limits.model_s < total.seconds - min(total.seconds / 10, 0.010)
        return can_meet and len(self._items) * item.nbytes < _MOST_BYTES_KEPT
