"""Judges each stage's time against its budget, and warns, drops, degrades or fails."""

from operator import attrgetter
from threading import get_ident

from streampipe.budgets.backpressure import Backpressure
from streampipe.budgets.limits import Limit, Limits
from streampipe.budgets.meter import Meter
from streampipe.budgets.shedding import LEVELS, Shedder
from streampipe.errors import BudgetExceeded
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item, SourceState

_QUIET_S = 5.0  # between two breach events of one stage and source
_LEAST_HELD_S = 0.001


class BudgetPolicy:
    """A running call cannot be interrupted, so a frame is judged before a stage's work and after it."""

    def __init__(self, limits: Limits, meter: Meter) -> None:
        self.limits, self.meter = limits, meter
        self._spans = meter.spans
        self._lock = new_lock()  # guards the shedder
        self._shedder = Shedder(self._announce_step)
        self._quiet_until_s: dict[tuple[str, str], float] = {}
        # The stages that can hold up those before them. Of two that do, the first here is the cause.
        self.pressure = {stage: Backpressure() for stage in ("save", "consumer", "model")}

    @property
    def playing(self) -> list[SourceState]:
        return self._shedder.states

    def set_playing(self, state: SourceState, is_playing: bool) -> None:
        """A source that is playing shares batches with the others, and can be told to shed load."""
        with self._lock:
            playing = self._shedder.states = [other for other in self._shedder.states if other is not state]
            if is_playing:
                playing.append(state)
            self.limits.sharing = max(1, sum(other.timed for other in playing))

    def admit(self, item: Item, stage: str, now_s: float) -> bool:
        """Before a stage's work: False if the frame is already so late that it was dropped."""
        if not self.limits.explicit:
            return True
        wait_s = max(now_s - item.ready_s, 0) if item.state.timed else 0
        for name, seconds in (stage, wait_s), ("total", item.age_s(now_s)):
            limit = self.limits.limit(name, item.state)
            if seconds > limit.seconds and limit.action in ("drop", "fail"):
                return self.judge_total(item, now_s) if name == "total" else self.passed(item, stage, now_s, 0)
        return True

    def excuse(self, item: Item, stage: str) -> None:
        """Before a timed frame's work in a stage: put its wait down to the later stage that held it up, if one did."""
        latest = max((each for taker, each in self.pressure.items() if taker != stage), key=attrgetter("until_s"))
        held_s, item.held_s = item.held_s + self.forgive(item, stage, latest.until_s), 0.0
        if held_s > _LEAST_HELD_S and latest.until_s > item.origin_s:
            cause = next(taker for taker, each in self.pressure.items() if each.until_s >= latest.since_s)
            item.stages.append((f"wait:{cause}", held_s, 0.0))
            self.meter.note_wait(f"wait:{cause}", item.state, item.index, held_s)

    def forgive(self, item: Item, stage: str, until_s: float) -> float:
        """Leave the wait up to then out of a stage's time, and return it.

        A budget that does more than warn keeps it: the frame is late, whoever made it so.
        """
        if until_s <= item.ready_s or self.limits.limit(stage, item.state).action != "warn":
            return 0.0
        forgiven_s, item.ready_s = until_s - item.ready_s, until_s
        return forgiven_s

    def passed(self, item: Item, stage: str, started_s: float, work_s: float, shared_by: int = 1) -> bool:
        """After a stage's work, which ``shared_by`` frames had in common. False if the frame was dropped."""
        wait_s = started_s - item.ready_s if started_s > item.ready_s else 0.0
        item.stages.append((stage, wait_s, work_s))
        item.work_s += work_s
        item.ready_s = started_s + work_s
        if self.observe(stage, item.state, item.index, started_s, wait_s, work_s, shared_by):
            return True
        self.meter.drop(item.state, "budget", item.frames)
        return False

    def judge_total(self, item: Item, now_s: float) -> bool:
        """Record a frame's whole time. False if it was dropped."""
        age_s, work_s = now_s - item.origin_s, item.work_s
        if work_s > age_s and item.state.timed:  # A paced frame is decoded before it is due.
            work_s = age_s
        wait_s = age_s - work_s if age_s > work_s else 0.0
        if self.observe("total", item.state, item.index, now_s - work_s, wait_s, work_s, 1, item.upstream_s):
            return True
        self.meter.drop(item.state, "budget", item.frames)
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
        if not state.timed and stage not in self.limits.explicit:
            self._spans.append((stage, state, index, started_s, wait_s, work_s, shared_by, False, get_ident()))
            return True
        counted_s, limit = wait_s + work_s if state.timed else work_s, self.limits.limit(stage, state)
        breached = counted_s > limit.seconds
        self._spans.append((stage, state, index, started_s, wait_s, work_s, shared_by, breached, get_ident()))
        if limit.action == "degrade":
            with self._lock:  # Shedding cannot shorten a delay that lies upstream.
                self._shedder.observe(started_s + work_s, (counted_s - upstream_s) / limit.seconds)
        if breached:
            state.upstream.breaches += started_s < state.upstream.catching_up_until_s
            self._breach(stage, state, index, counted_s, limit)
        return not breached or limit.action != "drop"

    def _breach(self, stage: str, state: SourceState, index: int, seconds: float, limit: Limit) -> None:
        key, now_s = (stage, state.name if state.timed else ""), self.meter.clock.now()
        if limit.action != "fail" and now_s < self._quiet_until_s.get(key, now_s):
            return
        self._quiet_until_s[key] = now_s + _QUIET_S
        message = (
            f"{stage} took {seconds * 1000:.4g} ms on frame {index} of {state.name}, "
            f"over its budget of {limit.seconds * 1000:.4g} ms"
        )
        self.meter.announce("breach", state, message, stage)
        if limit.action == "fail":
            raise BudgetExceeded(message)

    def _announce_step(self, state: SourceState, kind: str) -> None:
        level = LEVELS[state.shed_level] + ", without deblocking" * (state.is_rough and not state.shed_level)
        self.meter.announce(kind, state, f"{state.name} {kind} to {level}")
