"""Counts every frame, times every stage, and applies the budgets."""

import math
import threading
from collections.abc import Callable
from typing import Protocol

from streampipe.clock import Clock
from streampipe.errors import BudgetExceeded
from streampipe.runtime.budgets import Budgets, Limit
from streampipe.runtime.channel import Aborted
from streampipe.runtime.events import Event
from streampipe.runtime.item import Item, Span, Track
from streampipe.runtime.shedding import LEVELS, Shedder

_QUIET_S = 5.0  # between two breach events of one stage and source


class Recording(Protocol):
    def record(self, span: Span, track: Track, index: int, counted_s: float, budget_s: float) -> None: ...
    def record_delivery(self, item: Item, age_s: float, now_s: float) -> None: ...
    def record_event(self, event: Event) -> None: ...


class Meter:
    def __init__(self, budgets: Budgets, recording: Recording, publish: Callable[[Event], None], clock: Clock) -> None:
        self.budgets = budgets
        self.clock = clock
        self.tracks: list[Track] = []
        self.lock = threading.RLock()  # guards the tracks' counts and the recording
        self.began_s: float | None = None
        self.ended_s: float | None = None
        self._counting = True
        self._recording = recording
        self._publish = publish
        self._shedder = Shedder(self._announce_step)
        self._quiet_until_s: dict[tuple[str, str], float] = {}

    @property
    def elapsed_s(self) -> float:
        if self.began_s is None:
            return 0.0
        return (self.clock.now() if self.ended_s is None else self.ended_s) - self.began_s

    def activate(self, track: Track, active: bool = True) -> None:
        """Say whether a source is playing, and so shares batches and can shed load."""
        with self.lock:
            playing = self._shedder.tracks = [other for other in self._shedder.tracks if other is not track]
            if active:
                playing.append(track)
            self.budgets.sharing = max(1, sum(other.timed for other in playing))

    def read(self, track: Track, count: int = 1) -> None:
        with self.lock:
            if self._counting:
                track.read += count

    def drop(self, track: Track, reason: str, count: int = 1) -> None:
        with self.lock:
            if count and self._counting:
                track.dropped[reason] += count

    def stop_counting(self) -> None:
        """Whatever was read and is still in flight will never be delivered."""
        with self.lock:
            for track in self.tracks:
                self.drop(track, "stopped", track.read - track.delivered - track.dropped.total())
            self._counting = False

    def announce(self, kind: str, track: Track, message: str, stage: str | None = None) -> None:
        event = Event(kind, track.name, message, self.elapsed_s, stage)
        with self.lock:
            self._recording.record_event(event)
        self._publish(event)

    def fail(self, track: Track, message: str) -> None:
        """Note what is wrong with a source. The others go on, and the caller hears of it at the end."""
        if message not in track.errors[-8:]:
            track.errors.append(message)
            self.announce("failed", track, message)

    def note(self, span: Span, track: Track, index: int) -> None:
        """Record work that no budget applies to, such as decoding a frame only because others depend on it."""
        with self.lock:
            self._recording.record(span, track, index, span.work_s, math.inf)

    def admit(self, item: Item, stage: str, now_s: float) -> bool:
        """Before a stage's work: False if the frame is already so late that it was dropped."""
        if not self.budgets.explicit:
            return True
        wait_s = max(now_s - item.ready_s, 0) if item.track.timed else 0
        for name, seconds in (stage, wait_s), ("total", item.age_s(now_s)):
            limit = self.budgets.limit(name, item.track)
            if seconds > limit.seconds and limit.action in ("drop", "fail"):
                return self.judge_total(item, now_s) if name == "total" else self.passed(item, stage, now_s, 0)
        return True

    def passed(self, item: Item, stage: str, started_s: float, work_s: float, shared_by: int = 1) -> bool:
        """After a stage's work, which ``shared_by`` frames had in common: record it. False if the frame was dropped."""
        span = Span(stage, started_s, max(started_s - item.ready_s, 0), work_s, shared_by)
        item.spans.append(span)
        item.work_s += work_s
        item.ready_s = started_s + work_s
        if self.observe(span, item.track, item.index):
            return True
        self.drop(item.track, "budget")
        return False

    def deliver(self, items: list[Item], now_s: float) -> None:
        with self.lock:
            if not self._counting:
                raise Aborted
            for item in items:
                item.track.delivered += 1
                self._recording.record_delivery(item, item.age_s(now_s), now_s)

    def observe(self, span: Span, track: Track, index: int, *, upstream_s: float = 0.0) -> bool:
        """Record a span and apply its stage's budget. False means that the budget says to drop."""
        counted_s = span.wait_s + span.work_s if track.timed else span.work_s
        limit = self.budgets.limit(span.stage, track)
        with self.lock:
            self._recording.record(span, track, index, counted_s, limit.seconds)
            if limit.action == "degrade":  # Shedding cannot shorten a delay that lies upstream.
                self._shedder.observe(span.started_s + span.work_s, (counted_s - upstream_s) / limit.seconds)
        if counted_s <= limit.seconds:
            return True
        self._breach(span, track, index, counted_s, limit)
        return limit.action != "drop"

    def judge_total(self, item: Item, now_s: float) -> bool:
        """Record a frame's whole time. False if it was dropped."""
        age_s = max(now_s - item.origin_s, 0)
        # A paced frame is decoded before it is due, and that work is no part of its lateness.
        work_s = min(item.work_s, age_s) if item.track.timed else item.work_s
        span = Span("total", now_s - work_s, max(age_s - work_s, 0), work_s)
        if self.observe(span, item.track, item.index, upstream_s=item.upstream_s):
            return True
        self.drop(item.track, "budget")
        return False

    def _breach(self, span: Span, track: Track, index: int, seconds: float, limit: Limit) -> None:
        key = span.stage, track.name if track.timed else ""
        if limit.action != "fail" and span.started_s < self._quiet_until_s.get(key, float("-inf")):
            return
        self._quiet_until_s[key] = span.started_s + _QUIET_S
        message = (
            f"{span.stage} took {seconds * 1000:.1f} ms on frame {index} of {track.name}, "
            f"over its budget of {limit.seconds * 1000:.4g} ms"
        )
        self.announce("breach", track, message, span.stage)
        if limit.action == "fail":
            raise BudgetExceeded(message)

    def _announce_step(self, track: Track, kind: str) -> None:
        self.announce(kind, track, f"{track.name} {kind} to {LEVELS[track.shed_level]}")
