"""The ``model`` stage with ``detect_every="auto"``: frames go straight on, and the model does what it can."""

import math
from collections.abc import Callable

from streampipe.batch.batcher import Batcher, HandOver
from streampipe.batch.lazy import LazyBatch
from streampipe.budgets.policy import BudgetPolicy
from streampipe.frame import Batch
from streampipe.inference.carrying.camera import Camera, Offer
from streampipe.inference.carrying.tracks import Tracks
from streampipe.inference.handing import hand_over
from streampipe.inference.pacing import Pacing
from streampipe.inference.result import Result
from streampipe.preprocess.gpu.loans import finished
from streampipe.runtime.channel import Aborted
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item, PerSource
from streampipe.runtime.wakeup import Wakeup

_MOST_PRIORITY_STEPS = 5  # Each doubles a camera's share, but none gets nothing.
_PATIENCE = 0.5  # of a frame interval, and of its total budget: how long a frame may wait for an answer that is near


def _copy_of(batch: Batch, row: int) -> Batch:
    """The caller may change its own tensor while the model reads this one."""
    if isinstance(batch, LazyBatch):
        return batch.unmade([row])
    return Batch(finished(batch.tensor[row : row + 1].clone()), [batch.frames[row]])


class FreeRunningStage:
    """The caller offers each frame, and carries the latest answer to it. A worker that is free takes the best offer."""

    def __init__(self, batcher: Batcher, find: Callable[[Batch], list[Result]], policy: BudgetPolicy) -> None:
        self._batcher, self._find, self._policy = batcher, find, policy
        self._meter, self._clock = policy.meter, policy.meter.clock
        self.threads = policy.limits.model_workers
        self._lock, self._turn = new_lock(), new_lock()  # The first guards every camera.
        self._for_caller, self._for_worker = Wakeup(), Wakeup()
        self._cameras = PerSource(Camera)
        self._pacing = Pacing()
        self._aborted = False

    @property
    def depth(self) -> int:
        with self._lock:
            return sum(camera.in_work is not None for camera in self._cameras.values())

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            self._cameras.clear()
        self._for_caller.set()
        self._for_worker.set()

    # A worker's side.

    def work_once(self) -> float:
        """Returns how long the model took."""
        with self._turn:
            while not (chosen := self._choose()):
                self._clock.wait(self._for_worker, None)
        (camera, offer), started_s = chosen, self._clock.now()
        (result,) = self._find(offer.batch)
        work_s = self._clock.now() - started_s
        self._policy.observe("model", camera.state, offer.item.index, started_s, 0, work_s)
        tracks = Tracks(result, offer.luma)
        with self._lock:
            missed = camera.lumas_after(tracks)
        for luma in missed:  # here, so that no frame waits for it
            tracks = tracks.followed(luma)
        with self._lock:
            camera.answer, camera.in_work = tracks, None
            self._pacing.note_model(self._clock.now() - started_s)
        self._for_caller.set()
        self._for_worker.set()
        return work_s

    def _choose(self) -> tuple[Camera, Offer] | None:
        with self._lock:
            if self._aborted:
                raise Aborted
            if not (cameras := [each for each in self._cameras.values() if each.offer and not each.in_work]):
                return None
            top, now_s = max(each.state.priority for each in cameras), self._clock.now()
            camera = max(
                cameras, key=lambda each: each.need(now_s) / 2 ** min(top - each.state.priority, _MOST_PRIORITY_STEPS)
            )
            return camera, camera.begin(now_s)

    # The caller's side.

    def next_batch(self, away_s: float = math.inf) -> HandOver | None:
        """As ``Batcher.next_batch``."""
        while handed := self._batcher.next_batch(away_s):
            batch, items = handed
            batch.results = [self._result_for(batch, row, item) for row, item in enumerate(items)]
            if handed := hand_over(batch, items, list(range(len(items))), self._policy):
                return handed
        return None

    def _result_for(self, batch: Batch, row: int, item: Item) -> Result:
        with self._lock:
            camera = self._cameras[item.state]
            camera.show(Offer(_copy_of(batch, row), item, item.luma))
        self._for_worker.set()
        while until_s := self._worth_waiting_until(camera, item):
            self._clock.wait(self._for_caller, None if until_s == math.inf else until_s)
        started_s = self._clock.now()
        with self._lock:
            missed = camera.take_answer()
        result = camera.result(missed, item.luma)
        work_s = self._clock.now() - started_s
        item.work_s += work_s
        self._meter.note("model:carry", item.state, item.index, started_s, work_s)
        return result

    def _worth_waiting_until(self, camera: Camera, item: Item) -> float | None:
        """A source that turns out to be a file at full speed has no time to keep, so the model sees all of it."""
        limits, state, now_s = self._policy.limits, item.state, self._clock.now()
        with self._lock:
            if self._aborted:
                raise Aborted
            if camera.answer or not (camera.in_work or camera.offer):
                return None
            if not state.timed:
                return math.inf
            is_idle = sum(each.in_work is not None for each in self._cameras.values()) < self.threads
            began_s = camera.began_s if camera.in_work else now_s if is_idle else math.inf
            expected_s = began_s + (self._pacing.model_s or math.inf)
        until_s = min(
            item.ready_s + _PATIENCE * state.interval_s / limits.sharing,
            item.origin_s + _PATIENCE * limits.limit("total", state).seconds,
        )
        return until_s if max(expected_s, now_s) < until_s else None
