"""Counts every frame, times every stage, and applies the budgets."""

import threading
from collections.abc import Callable
from threading import get_ident
from typing import Protocol

from streampipe.budgets.limits import Limit, Limits
from streampipe.budgets.shedding import LEVELS, Shedder
from streampipe.errors import BudgetExceeded
from streampipe.runtime.channel import Aborted
from streampipe.runtime.clock import Clock
from streampipe.runtime.events import Event
from streampipe.runtime.state import Item, SourceState, Span

_QUIET_S = 5.0  # between two breach events of one stage and source
_FLUSH_AT = 512  # Fewer than the 700 new objects that set the garbage collector off.


class SpanStore(Protocol):
    def record(self, spans: list[Span]) -> None: ...
    def record_delivery(self, item: Item, age_s: float, now_s: float) -> None: ...
    def record_event(self, event: Event) -> None: ...


class Meter:
    """Timing a stage only appends to a list, which goes to the recording hundreds of spans at a time."""

    def __init__(self, budgets: Limits, recording: SpanStore, publish: Callable[[Event], None], clock: Clock) -> None:
        self.budgets = budgets
        self.clock = clock
        self.states: list[SourceState] = []
        self.lock = threading.RLock()  # guards the tracks' counts and the recording
        self.began_s: float | None = None
        self.ended_s: float | None = None
        self._counting = True
        self._recording = recording
        self._publish = publish
        self._spans: list[Span] = []
        self._shedder = Shedder(self._announce_step)
        self._quiet_until_s: dict[tuple[str, str], float] = {}

    @property
    def elapsed_s(self) -> float:
        if self.began_s is None:
            return 0.0
        return (self.clock.now() if self.ended_s is None else self.ended_s) - self.began_s

    def activate(self, state: SourceState, active: bool = True) -> None:
        """Say whether a source is playing, and so shares batches and can shed load."""
        with self.lock:
            playing = self._shedder.states = [other for other in self._shedder.states if other is not state]
            if active:
                playing.append(state)
            self.budgets.sharing = max(1, sum(other.timed for other in playing))

    def read(self, state: SourceState, count: int = 1) -> None:
        with self.lock:
            if self._counting:
                state.read += count

    def drop(self, state: SourceState, reason: str, count: int = 1) -> None:
        with self.lock:
            if count and self._counting:
                state.dropped[reason] += count
            if len(self._spans) >= _FLUSH_AT:
                self.flush()

    def deliver(self, items: list[Item], ages_s: list[float], now_s: float) -> None:
        with self.lock:
            if not self._counting:
                raise Aborted
            for item, age_s in zip(items, ages_s, strict=True):
                item.state.delivered += 1
                self._recording.record_delivery(item, age_s, now_s)
            if len(self._spans) >= _FLUSH_AT:
                self.flush()

    def stop_counting(self) -> None:
        """Whatever was read and is still in flight will never be delivered."""
        with self.lock:
            for state in self.states:
                self.drop(state, "stopped", state.read - state.delivered - state.dropped.total())
            self._counting = False

    def announce(self, kind: str, state: SourceState, message: str, stage: str | None = None) -> None:
        event = Event(kind, state.name, message, self.elapsed_s, stage)
        with self.lock:
            self._recording.record_event(event)
        self._publish(event)

    def fail(self, state: SourceState, message: str) -> None:
        """Note what is wrong with a source. The others go on, and the caller hears of it at the end."""
        if message not in state.errors[-8:]:
            state.errors.append(message)
            self.announce("failed", state, message)

    def admit(self, item: Item, stage: str, now_s: float) -> bool:
        """Before a stage's work: False if the frame is already so late that it was dropped."""
        if not self.budgets.explicit:
            return True
        wait_s = max(now_s - item.ready_s, 0) if item.state.timed else 0
        for name, seconds in (stage, wait_s), ("total", item.age_s(now_s)):
            limit = self.budgets.limit(name, item.state)
            if seconds > limit.seconds and limit.action in ("drop", "fail"):
                return self.judge_total(item, now_s) if name == "total" else self.passed(item, stage, now_s, 0)
        return True

    def passed(self, item: Item, stage: str, started_s: float, work_s: float, shared_by: int = 1) -> bool:
        """After a stage's work, which ``shared_by`` frames had in common. False if the frame was dropped."""
        wait_s = started_s - item.ready_s if started_s > item.ready_s else 0.0
        item.stages.append((stage, wait_s, work_s))
        item.work_s += work_s
        item.ready_s = started_s + work_s
        if self.observe(stage, item.state, item.index, started_s, wait_s, work_s, shared_by):
            return True
        self.drop(item.state, "budget")
        return False

    def judge_total(self, item: Item, now_s: float) -> bool:
        """Record a frame's whole time. False if it was dropped."""
        age_s, work_s = now_s - item.origin_s, item.work_s
        if work_s > age_s and item.state.timed:  # A paced frame is decoded before it is due.
            work_s = age_s
        wait_s = age_s - work_s if age_s > work_s else 0.0
        if self.observe("total", item.state, item.index, now_s - work_s, wait_s, work_s, 1, item.upstream_s):
            return True
        self.drop(item.state, "budget")
        return False

    def observe(
        self,
        stage: str,
        state: SourceState,
        index: int,
        started_s: float,
        wait_s: float,
        work_s: float,
        shared_by: int = 1,
        upstream_s: float = 0.0,
    ) -> bool:
        """Record a span and apply its stage's budget. False means that the budget says to drop."""
        if not state.timed and stage not in self.budgets.explicit:
            self._spans.append((stage, state, index, started_s, wait_s, work_s, shared_by, False, get_ident()))
            return True  # Delivering or dropping the frame flushes these.
        counted_s, limit = wait_s + work_s if state.timed else work_s, self.budgets.limit(stage, state)
        breached = counted_s > limit.seconds
        self._add((stage, state, index, started_s, wait_s, work_s, shared_by, breached, get_ident()))
        if limit.action == "degrade":
            with self.lock:  # Shedding cannot shorten a delay that lies upstream.
                self._shedder.observe(started_s + work_s, (counted_s - upstream_s) / limit.seconds)
        if breached:
            self._breach(stage, state, index, counted_s, limit)
        return not breached or limit.action != "drop"

    def note(self, stage: str, state: SourceState, index: int, started_s: float, work_s: float) -> None:
        """Record work that no budget applies to, such as decoding a frame only because others depend on it."""
        self._add((stage, state, index, started_s, 0.0, work_s, 1, False, get_ident()))

    def flush(self) -> None:
        with self.lock:
            spans = self._spans[:]
            del self._spans[: len(spans)]  # Other threads append without the lock.
            if spans:
                self._recording.record(spans)

    def _add(self, span: Span) -> None:
        self._spans.append(span)
        if len(self._spans) >= _FLUSH_AT:
            self.flush()

    def _breach(self, stage: str, state: SourceState, index: int, seconds: float, limit: Limit) -> None:
        key, now_s = (stage, state.name if state.timed else ""), self.clock.now()
        if limit.action != "fail" and now_s < self._quiet_until_s.get(key, now_s):
            return
        self._quiet_until_s[key] = now_s + _QUIET_S
        message = (
            f"{stage} took {seconds * 1000:.4g} ms on frame {index} of {state.name}, "
            f"over its budget of {limit.seconds * 1000:.4g} ms"
        )
        self.announce("breach", state, message, stage)
        if limit.action == "fail":
            raise BudgetExceeded(message)

    def _announce_step(self, state: SourceState, kind: str) -> None:
        self.announce(kind, state, f"{state.name} {kind} to {LEVELS[state.shed_level]}")
