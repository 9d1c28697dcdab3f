"""The ``model`` stage: workers between the batcher and the caller."""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from streampipe.batch.batcher import Batcher, HandOver
from streampipe.budgets.policy import BudgetPolicy
from streampipe.frame import Batch
from streampipe.inference.pacing import Pacing
from streampipe.inference.result import Result
from streampipe.runtime.channel import Aborted
from streampipe.runtime.state import Item
from streampipe.runtime.wakeup import Wakeup


@dataclass(eq=False)
class _Ticket:
    """A batch's place in the order. One that is done with no batch and no error is the end."""

    started_s: float
    batch: Batch | None = None
    items: list[Item] = field(default_factory=list)
    error: BaseException | None = None
    done_s: float | None = None

    def keep(self, is_kept: list[bool]) -> None:
        if self.batch is None or all(is_kept):
            return
        batch, rows = self.batch, [i for i, keep in enumerate(is_kept) if keep]
        results = batch.results and [batch.results[i] for i in rows]
        self.batch = Batch(batch.tensor[rows], [batch.frames[i] for i in rows], results)
        self.items = [self.items[i] for i in rows]


class ModelStage:
    """Workers take turns to be the batcher's caller, and each then runs the model on what it got.

    They run at most one batch ahead of those in work. While there is a live source, they also hold back for a slow
    caller, so that the frames are as new as they can be.
    """

    def __init__(self, batcher: Batcher, find: Callable[[Batch], list[Result]], policy: BudgetPolicy) -> None:
        self._batcher, self._find, self._policy = batcher, find, policy
        self._meter, self._clock = policy.meter, policy.meter.clock
        self._most_tickets = policy.limits.model_workers + 1
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._for_caller, self._for_worker = Wakeup(), Wakeup()
        self._tickets: deque[_Ticket] = deque()
        self._pacing = Pacing()
        self._handed_s: float | None = None  # None while the caller waits
        self._asked = self._is_over = self._aborted = False

    @property
    def depth(self) -> int:
        with self._lock:
            return sum(len(ticket.items) for ticket in self._tickets)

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
        work_s = 0.0
        try:
            work_s = self._run(ticket)
        except BaseException as error:  # The caller gets the batches before this one first.
            ticket.error, self._is_over = error, True
        with self._lock:
            ticket.done_s = self._clock.now()
        self._for_caller.set()
        self._for_worker.set()
        return work_s

    def _start_s(self) -> float:
        with self._lock:
            if self._aborted:
                raise Aborted
            if not self._asked or len(self._tickets) >= self._most_tickets:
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
        batch, items, error = None, list[Item](), None
        try:
            batch, items = self._batcher.next_batch() or (None, [])
        except Exception as failure:
            error = failure
        self._is_over |= batch is None
        ticket = _Ticket(self._clock.now(), batch, items, error)
        with self._lock:
            self._tickets.append(ticket)
        return ticket

    def _run(self, ticket: _Ticket) -> float:
        policy, started_s = self._policy, self._clock.now()
        ticket.keep([policy.admit(item, "model", started_s) for item in ticket.items])
        if not ticket.batch:
            return 0.0
        ticket.batch.results = self._find(ticket.batch)
        work_s, count = self._clock.now() - started_s, len(ticket.items)
        with self._lock:
            self._pacing.note_model(work_s)
            policy.limits.model_s = self._pacing.model_s
        ticket.keep([policy.passed(item, "model", started_s, work_s, count) for item in ticket.items])
        return work_s

    # The caller's side.

    def next_batch(self, away_s: float = math.inf) -> HandOver | None:
        """As ``Batcher.next_batch``."""
        with self._lock:
            self._pacing.note_caller(away_s)
            self._asked, self._handed_s = True, None
        asked_s = self._clock.now()
        while (ticket := self._next_ticket()) and ticket.batch is not None:
            ticket.keep([self._is_fresh(item, asked_s) for item in ticket.items])
            now_s = self._clock.now()
            ticket.keep([self._policy.judge_total(item, now_s) for item in ticket.items])
            if ticket.items:
                ages_s = [item.age_s(now_s) for item in ticket.items]
                for frame, age_s in zip(ticket.batch.frames, ages_s, strict=True):
                    frame.age_ms = age_s * 1000
                self._meter.deliver(ticket.items, ages_s, now_s)
                with self._lock:
                    self._handed_s = now_s
                self._for_worker.set()
                return ticket.batch, ticket.items
        return None

    def _next_ticket(self) -> _Ticket | None:
        """None once the run's duration is over."""
        deadline_s = self._batcher.deadline_s
        while self._clock.now() < deadline_s:
            with self._lock:
                if self._aborted:
                    raise Aborted
                is_done = self._tickets and self._tickets[0].done_s is not None
                ticket = self._tickets.popleft() if is_done else None
            if ticket and ticket.error:
                raise ticket.error
            if ticket:
                return ticket
            self._for_worker.set()
            self._clock.wait(self._for_caller, None if deadline_s == math.inf else deadline_s)
        return None

    def _is_fresh(self, item: Item, asked_s: float) -> bool:
        state, total = item.state, self._policy.limits.explicit.get("total")
        if not state.live or (total and item.age_s(asked_s) < total.seconds):
            return True
        with self._lock:
            is_stale = self._pacing.is_stale(asked_s - item.ready_s, state.interval_s)
        is_stale = is_stale and self._batcher.has_newer(state)
        self._meter.drop(state, "stale", is_stale)
        return not is_stale
