"""The ``model`` stage: workers between the batcher and the caller."""

import math
import queue
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from streampipe.batch.batcher import Batcher, HandOver
from streampipe.budgets.policy import BudgetPolicy
from streampipe.frame import Batch
from streampipe.inference.carrying.carrier import Carrier, Row
from streampipe.inference.carrying.schedule import Role, Schedule
from streampipe.inference.handing import hand_over
from streampipe.inference.pacing import Pacing
from streampipe.inference.result import Result
from streampipe.runtime.channel import Aborted
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item, ModelCounts, PerSource
from streampipe.runtime.wakeup import Wakeup

_MOST_BYTES_AHEAD = 256 << 20  # of pictures that wait for the next one that the model sees


@dataclass(eq=False)
class _Ticket:
    """A batch's place in the order."""

    started_s: float
    rows: list[Row] = field(default_factory=list)
    is_end: bool = False
    error: BaseException | None = None
    done_s: float | None = None


class ModelStage:
    """Workers take turns to be the batcher's caller, and each then runs the model on those frames that it is to see.

    They run at most one call ahead of those in work. While there is a live source, they also hold back for a slow
    caller, so that the frames are as new as they can be. The other frames get their results on the caller's thread,
    where they come in order.
    """

    def __init__(self, batcher: Batcher, find: Callable[[Batch], list[Result]], policy: BudgetPolicy) -> None:
        self._batcher, self._find, self._policy = batcher, find, policy
        self._meter, self._clock = policy.meter, policy.meter.clock
        calls, every = policy.limits.model_workers, policy.limits.detect_every
        self.threads = calls + (every > 1)  # Someone must take the skipped frames while every call is in work.
        self._least_tickets = calls + 1
        self._most_tickets = (calls + 1) * math.ceil(every / policy.limits.batch_size) + (every > 1)
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()  # one for each call that may be in work
        for _ in range(calls):
            self._permits.put(None)
        self._carriers = PerSource(lambda state: Carrier(Schedule(every, state.motion)))
        self._lock, self._turn = new_lock(), new_lock()
        self._for_caller, self._for_worker = Wakeup(), Wakeup()
        self._tickets: deque[_Ticket] = deque()
        self._pacing = Pacing()
        self._handed_s: float | None = None  # None while the caller waits
        self._asked = self._is_over = self._aborted = False

    @property
    def depth(self) -> int:
        with self._lock:
            return sum(len(ticket.rows) for ticket in self._tickets)

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            self._tickets.clear()
        self._for_caller.set()
        self._for_worker.set()

    # A worker's side.

    def work_once(self) -> float | None:
        """Returns how long the model took, or None when there is no more to do."""
        with self._turn:
            if self._is_over:
                return None
            while (start_s := self._start_s()) > self._clock.now():
                self._clock.wait(self._for_worker, None if start_s == math.inf else start_s)
            ticket = self._take()
            if seen := [row for row in ticket.rows if row.role.is_seen]:
                self._permits.get()  # during the turn, so that one model is called in order
        work_s = 0.0
        try:
            work_s = self._run(seen) if seen else 0.0
        except BaseException as error:  # The caller gets the batches before this one first.
            ticket.error, self._is_over = error, True
        with self._lock:
            ticket.done_s = self._clock.now()
        self._for_caller.set()
        self._for_worker.set()
        return work_s

    def _is_full(self) -> bool:
        if len(self._tickets) < self._least_tickets:
            return False
        nbytes = sum(row.item.picture.nbytes for ticket in self._tickets for row in ticket.rows)
        return len(self._tickets) >= self._most_tickets or nbytes >= _MOST_BYTES_AHEAD

    def _start_s(self) -> float:
        with self._lock:
            if self._aborted:
                raise Aborted
            if not self._asked or self._is_full():
                return math.inf
            if not self._batcher.has_live:
                return -math.inf
            pacing, now_s = self._pacing, self._clock.now()
            next_s = now_s if self._handed_s is None else self._handed_s + pacing.away_s
            if self._tickets and self._tickets[0].done_s is None:
                next_s = max(next_s, self._tickets[0].started_s + pacing.model_s)
            if next_s < now_s:  # The caller is overdue, and may stay away for long.
                return math.inf if self._tickets else -math.inf
            return pacing.start_s(next_s, len(self._tickets))

    def _take(self) -> _Ticket:
        ticket = _Ticket(self._clock.now())
        try:
            if handed := self._batcher.next_batch():
                batch, items = handed
                ticket.started_s = now_s = self._clock.now()
                kept = [i for i, item in enumerate(items) if self._policy.admit(item, "model", now_s)]
                batch = batch.part(kept)
                ticket.rows = [
                    Row(items[i], batch, position, self._role_of(items[i])) for position, i in enumerate(kept)
                ]
            ticket.is_end = handed is None
        except Exception as error:
            ticket.error = error
        with self._lock:
            self._tickets.append(ticket)
            self._is_over |= ticket.is_end or ticket.error is not None
        return ticket

    def _role_of(self, item: Item) -> Role:
        if item.luma is None:
            return Role.SEEN
        with self._lock:
            carrier = self._carriers[item.state]
        return carrier.schedule.role_of(item.luma)

    def _run(self, rows: list[Row]) -> float:
        """It gives back a permit."""
        policy, started_s = self._policy, self._clock.now()
        try:
            results = self._find(rows[0].batch.part([row.position for row in rows]))
        finally:
            self._permits.put(None)
        work_s = self._clock.now() - started_s
        with self._lock:
            self._pacing.note_model(work_s)
            policy.limits.model_s = self._pacing.model_s
        for row, result in zip(rows, results, strict=True):
            if row.item.state.timed:
                policy.excuse(row.item, "model")
            row.result, row.is_dropped = result, not policy.passed(row.item, "model", started_s, work_s, len(rows))
        return work_s

    # The caller's side.

    def next_batch(self, away_s: float = math.inf) -> HandOver | None:
        """As ``Batcher.next_batch``."""
        with self._lock:
            self._pacing.note_caller(away_s)
            self._asked, self._handed_s = True, None
        asked_s, pressure = self._clock.now(), self._policy.pressure["consumer"]
        pressure.note_asking(asked_s)
        while (ticket := self._next_ticket()) and not ticket.is_end:
            if not (rows := ticket.rows):
                continue
            batch, items = rows[0].batch, [row.item for row in rows]
            batch.results = [row.result or Result() for row in rows]
            kept = [i for i, row in enumerate(rows) if not row.is_dropped and self._is_fresh(row.item, asked_s)]
            if handed := hand_over(batch, items, kept, self._policy):
                with self._lock:
                    self._handed_s = self._clock.now()
                    pressure.note_handing(self._handed_s)
                self._for_worker.set()
                return handed
        return None

    def _next_ticket(self) -> _Ticket | None:
        """With a result in every row. None once the run's duration is over."""
        deadline_s = self._batcher.deadline_s
        while self._clock.now() < deadline_s:
            with self._lock:
                if self._aborted:
                    raise Aborted
                ticket = self._tickets[0] if self._tickets and self._tickets[0].done_s is not None else None
                if ticket and ticket.error:
                    raise ticket.error
                ahead = [self._rows_ahead(row) for row in ticket.rows] if ticket else []
                if is_ready := ticket is not None and None not in ahead:
                    self._tickets.popleft()
            if ticket and is_ready:
                for row, rows_ahead in zip(ticket.rows, ahead, strict=True):
                    self._carry(row, rows_ahead or [])
                return ticket
            self._for_worker.set()
            self._clock.wait(self._for_caller, None if deadline_s == math.inf else deadline_s)
        return None

    def _rows_ahead(self, row: Row) -> list[Row] | None:
        """From a file's skipped frame to the next that the model saw. Empty if there is none, and None if not yet."""
        if row.role is not Role.CARRIED or row.result or row.item.state.timed:
            return []
        rows: list[Row] = []
        for ticket in self._tickets:
            for later in ticket.rows:
                if later is row or (rows and later.item.state is row.item.state):
                    rows.append(later)
                    if later.role.is_seen:
                        return None if ticket.done_s is None else rows
        return [] if self._is_over or self._is_full() else None

    def _carry(self, row: Row, ahead: list[Row]) -> None:
        item, started_s = row.item, self._clock.now()
        if item.luma is None:
            return
        with self._lock:
            carrier = self._carriers[item.state]
        carrier.resolve(row, ahead, self._find_too)
        counts = item.state.model = item.state.model or ModelCounts()
        is_carried = row.result is not None and row.result.carried
        counts.calls += not is_carried
        counts.still += row.role is Role.STILL
        counts.carried += is_carried and row.role is Role.CARRIED
        counts.note_age(abs(item.time_s - row.seen_s))
        item.work_s += (work_s := self._clock.now() - started_s)
        self._meter.note("model:carry", item.state, item.index, started_s, work_s)

    def _find_too(self, row: Row) -> Result:
        """A call that was not on the schedule."""
        self._permits.get()
        self._run([row])
        assert row.result is not None
        return row.result

    def _is_fresh(self, item: Item, asked_s: float) -> bool:
        state, total = item.state, self._policy.limits.explicit.get("total")
        if not state.live or (total and item.age_s(asked_s) < total.seconds):
            return True
        with self._lock:
            is_stale = self._pacing.is_stale(asked_s - item.ready_s, state.interval_s)
        is_stale = is_stale and self._batcher.has_newer(state)
        self._meter.drop(state, "stale", is_stale * item.frames)
        return not is_stale
