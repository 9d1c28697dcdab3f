"""Keeps every measurement, in memory that does not grow with the length of a run."""

import copy
import heapq
import threading
from collections import Counter, deque
from typing import Any

import numpy as np

from streampipe.reporting.histograms import Histograms
from streampipe.reporting.history import History
from streampipe.reporting.stored import MOST_BREACH_EVENTS, MOST_OTHER_EVENTS
from streampipe.runtime.events import Event
from streampipe.runtime.state import Item, SourceState, Span

_SLOWEST = 10
_MOST_DETAILED = 256  # paced files with series of their own, which take about 250 kB each
_TRACED_SPANS = 100_000


class Recorder:
    """The meter's lock is held around every call."""

    def __init__(self, *, trace: bool) -> None:
        self.began_s = 0.0
        # A paced or live source has series of its own. Files at full speed, which may be thousands, share theirs.
        self.series: dict[tuple[str, str | None], int] = {}
        self._detailed: set[str] = set()
        self.histograms = Histograms()
        self.history = History(4)  # time, wait, work, breaches
        self.queues: dict[str, int] = {}
        self.depths = History(1)
        self.busy_s: dict[tuple[str, int], float] = {}  # by stage and thread
        self.slowest: list[tuple[float, int, dict[str, Any]]] = []  # a heap; the middle number breaks ties
        self.events: deque[Event] = deque(maxlen=MOST_OTHER_EVENTS)
        self.breach_events: deque[Event] = deque(maxlen=MOST_BREACH_EVENTS)  # apart, so that they push out no others
        self.event_counts = Counter[str]()
        self.trace: deque[Span] | None = deque(maxlen=_TRACED_SPANS) if trace else None
        self.thread_names: dict[int | None, str] = {}

    def copy(self) -> "Recorder":
        """Without the trace."""
        twin = copy.copy(self)
        twin.trace = None
        for name in "series", "_detailed", "queues", "busy_s", "slowest", "events", "breach_events", "event_counts":
            setattr(twin, name, copy.copy(getattr(self, name)))
        twin.histograms, twin.history, twin.depths = copy.deepcopy((self.histograms, self.history, self.depths))
        return twin

    def record(self, spans: list[Span]) -> None:
        stages, states, _, started_s, wait_s, work_s, shared_by, breached, threads = zip(*spans, strict=True)
        keys = list(zip(stages, states, threads, strict=True))
        kinds = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        kind = np.fromiter(map(kinds.__getitem__, keys), np.intp)
        wait_ms, work_ms = np.array(wait_s) * 1000, np.array(work_s) * 1000

        for (stage, _, thread), busy_ms in zip(kinds, np.bincount(kind, work_ms / shared_by), strict=True):
            self.busy_s[stage, thread] = self.busy_s.get((stage, thread), 0) + float(busy_ms) / 1000
        names = [(stage, self._series_owner(state)) for stage, state, _ in kinds]
        series = np.array([self.series.setdefault(name, len(self.series)) for name in names])[kind]
        wait_ms *= np.array([state.timed for _, state, _ in kinds])[kind]  # A file at full speed waits by design.
        time_ms = work_ms + wait_ms
        self.histograms.add(series, time_ms)
        ended_s = np.array(started_s) + work_ms / 1000 - self.began_s
        self.history.add(series, ended_s, time_ms, wait_ms, work_ms, np.array(breached, float))
        if self.trace is not None:
            self.trace.extend(spans)
            self.thread_names |= {thread.ident: thread.name for thread in threading.enumerate()}

    def _series_owner(self, state: SourceState) -> str | None:
        if state.live or (state.timed and len(self._detailed) < _MOST_DETAILED):
            self._detailed.add(state.name)
        return state.name if state.timed and state.name in self._detailed else None

    def record_delivery(self, item: Item, age_s: float, now_s: float) -> None:
        if len(self.slowest) == _SLOWEST and age_s <= self.slowest[0][0]:
            return
        stages = {
            stage: {"wait_ms": round(wait_s * 1000 * item.state.timed, 3), "work_ms": round(work_s * 1000, 3)}
            for stage, wait_s, work_s in item.stages
        }
        frame = {"source": item.state.name, "index": item.index, "at_s": round(now_s - self.began_s, 3)}
        frame |= {"total_ms": round(age_s * 1000, 3), "upstream_ms": round(item.upstream_s * 1000, 3), "stages": stages}
        (heapq.heappush if len(self.slowest) < _SLOWEST else heapq.heapreplace)(self.slowest, (age_s, id(frame), frame))

    def record_event(self, event: Event) -> None:
        (self.breach_events if event.kind == "breach" else self.events).append(event)
        self.event_counts[event.kind] += 1

    def record_depths(self, depths: dict[str, int], now_s: float) -> None:
        series = np.array([self.queues.setdefault(name, len(self.queues)) for name in depths])
        self.depths.add(series, np.full(len(series), now_s - self.began_s), np.array(list(depths.values()), float))
