"""Keeps every measurement, in memory that does not grow with the length of a run."""

import heapq
import itertools
import threading
from collections import Counter, deque
from typing import Any

import numpy as np

from streampipe.reporting.histograms import Histograms
from streampipe.reporting.history import History
from streampipe.runtime.events import Event
from streampipe.runtime.item import Item, Span, Track

_FLUSH_AT = 1024
_SLOWEST = 10
_EVENTS = 1000
_TRACED_SPANS = 200_000

Traced = tuple[Span, str, int, int]  # with its source, frame and thread


class Recorder:
    """Recording a span only appends to a list; NumPy sorts them into the histograms a thousand at a time.

    The meter's lock is held around every call.
    """

    def __init__(self, *, trace: bool) -> None:
        self.began_s = 0.0
        # A paced or live source has series of its own. Files at full speed, which may be thousands, share theirs.
        self.series: dict[tuple[str, str | None], int] = {}
        self.histograms = Histograms()
        self.history = History(4)  # time, wait, work, breaches
        self.queues: dict[str, int] = {}
        self.depths = History(1)
        self.busy_s: dict[tuple[str, int], float] = {}  # by stage and thread
        self.slowest: list[tuple[float, int, dict[str, Any]]] = []
        self.events: deque[Event] = deque(maxlen=_EVENTS)
        self.event_counts = Counter[str]()
        self.trace: deque[Traced] | None = deque(maxlen=_TRACED_SPANS) if trace else None
        self.thread_names: dict[int, str] = {}
        self._values: list[float] = []
        self._ties = itertools.count()

    def record(self, span: Span, track: Track, index: int, counted_s: float, budget_s: float) -> None:
        stage, started_s, wait_s, work_s, shared_by = span
        series = self.series.setdefault((stage, track.name if track.timed else None), len(self.series))
        self._values += series, started_s + work_s, counted_s, wait_s, work_s, counted_s > budget_s
        thread = threading.get_ident()
        self.busy_s[stage, thread] = self.busy_s.get((stage, thread), 0) + work_s / shared_by
        if self.trace is not None:
            self.trace.append((span, track.name, index, thread))
            if thread not in self.thread_names:
                self.thread_names[thread] = threading.current_thread().name
        if len(self._values) >= 6 * _FLUSH_AT:
            self.flush()

    def record_delivery(self, item: Item, age_s: float, now_s: float) -> None:
        if len(self.slowest) == _SLOWEST and age_s <= self.slowest[0][0]:
            return
        stages = {
            span.stage: {
                "wait_ms": round(span.wait_s * 1000 * item.track.timed, 3),
                "work_ms": round(span.work_s * 1000, 3),
            }
            for span in item.spans
        }
        frame = {"source": item.track.name, "index": item.index, "at_s": round(now_s - self.began_s, 3)}
        frame |= {"total_ms": round(age_s * 1000, 3), "upstream_ms": round(item.upstream_s * 1000, 3), "stages": stages}
        (heapq.heappush if len(self.slowest) < _SLOWEST else heapq.heapreplace)(
            self.slowest, (age_s, next(self._ties), frame)
        )

    def record_event(self, event: Event) -> None:
        self.events.append(event)
        self.event_counts[event.kind] += 1

    def record_depths(self, depths: dict[str, int], now_s: float) -> None:
        series = np.array([self.queues.setdefault(name, len(self.queues)) for name in depths])
        self.depths.add(series, np.full(len(series), now_s - self.began_s), np.array(list(depths.values()), float))

    def flush(self) -> None:
        if self._values:
            numbers, ended_s, counted_s, wait_s, work_s, breached = np.array(self._values, float).reshape(-1, 6).T
            self._values, series = [], numbers.astype(np.intp)
            self.histograms.add(series, counted_s * 1000)
            self.history.add(series, ended_s - self.began_s, counted_s * 1000, wait_s * 1000, work_s * 1000, breached)
