"""A running pipeline's parts, wired together.

    sources ──► decode ──► preprocess ──► batch ──► transfer ──► caller ──► save
    switchboard            assembler                                        saver
                └─────────── each reports to the meter, which applies the budgets ───────────┘

No thread refers to the ``Pipeline`` itself, only to this, so a pipeline that is dropped can close its graph.
"""

import dataclasses
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from streampipe.batch.batcher import Batcher
from streampipe.budgets.limits import Limits
from streampipe.budgets.meter import Meter
from streampipe.cli import process
from streampipe.errors import SourceError
from streampipe.frame import Batch
from streampipe.options.pipeline import Options
from streampipe.picture import Picture
from streampipe.preprocess.devices import make_decoders, make_preprocessor
from streampipe.reporting.recorder import Recorder
from streampipe.reporting.snapshot import snapshot
from streampipe.runtime import machine
from streampipe.runtime.call_thread import CallThread
from streampipe.runtime.channel import Aborted
from streampipe.runtime.clock import Clock
from streampipe.runtime.cores import usable_cores
from streampipe.runtime.events import Subscribers
from streampipe.runtime.state import SourceState
from streampipe.runtime.supervisor import Supervisor
from streampipe.saving.saver import Saver
from streampipe.sources.cache import Cache
from streampipe.sources.context import SourceContext
from streampipe.sources.registry import SourceRegistry
from streampipe.sources.resolve import ResolvedSource
from streampipe.storage import files

T = TypeVar("T")

_DEPTHS_EVERY_S = 0.1
_MOST_ERRORS_SHOWN = 1000


class Graph:
    def __init__(self, options: Options, clock: Clock) -> None:
        self.options, self.clock = options, clock
        self.cores = options.workers or usable_cores()
        self.supervisor = Supervisor()
        self.subscribers = Subscribers(self.supervisor.abort)
        self.recorder = Recorder(trace=options.trace is not None)
        self.meter = Meter(Limits(options.budgets, options.batch_size), self.recorder, self.subscribers.publish, clock)
        self.preprocessor = make_preprocessor(options, self.meter)
        self._preprocess_workers = math.ceil(self.cores * self.preprocessor.workers_per_core)
        self.batcher = self.supervisor.watch(
            Batcher(self.preprocessor, self.meter, options.batch_size, self._preprocess_workers)
        )
        decoders = make_decoders(options, self.preprocessor, clock, self.cores)
        self.cache = None
        if options.cache:
            self.cache = Cache(options, options.cache, self.preprocessor.fitter, partial(_decode_at, options))
        context = SourceContext(
            options,
            self.cores,
            self.supervisor,
            self.meter,
            self.batcher,
            decoders,
            self.preprocessor.plan_ahead,
            self.cache,
        )
        self.registry = SourceRegistry(context)
        self.saver = Saver(options, self.meter, self.cores, self.supervisor.abort)
        if options.trace:
            files.make_folder(options.trace.parent)
        self.server: Any = None
        self.latest: tuple[SourceState, int] = SourceState(""), 0  # the frame that the caller's own time is put down to
        self._handed_s: float | None = None
        self._next_depths_s = 0.0
        self._closed = False
        self._background = CallThread()
        self._pid = os.getpid()
        self._lock = threading.RLock()

    def start(self) -> None:
        with self._lock:
            if self.meter.began_s is not None or self.supervisor.stopping.is_set():
                return
            if self.options.serve:
                from streampipe.serving.server import Server

                self.server = Server(self.options.serve, self.options.token, partial(self.report, brief=True))
            if self.options.on_event:
                self.subscribers.add(self.options.on_event)
            if any(state.timed or not entry.is_stored for entry, state in self.registry.playing.values()):
                process.collect_garbage()
            self.meter.began_s = self.recorder.began_s = self.clock.now()
            self.batcher.deadline_s = self.meter.began_s + (self.options.duration or math.inf)
            self.registry.start()
            for _ in range(self._preprocess_workers):
                self.supervisor.start("preprocess", self.batcher.work)

    def next_batch(self) -> Batch | None:
        """None at the end."""
        try:
            away_s = self._time_consumer()
            self.saver.wait_for_room()
            handed = self.batcher.next_batch(away_s)
        except Aborted:
            return None
        if handed is None:
            return None
        batch, items = handed
        self._handed_s, self.latest = self.clock.now(), (items[0].state, items[0].index)
        if self._handed_s >= self._next_depths_s:
            self._next_depths_s = self._handed_s + _DEPTHS_EVERY_S
            depths = self.batcher.depths() | ({"save": self.saver.depth} if self.saver.sinks else {})
            with self.meter.lock:
                self.recorder.record_depths(depths, self._handed_s)
        if self.server:
            self.server.gallery.show(batch.frames)
        return batch

    def _time_consumer(self) -> float:
        handed_s, self._handed_s = self._handed_s, None
        if handed_s is None:
            return math.inf
        away_s = self.clock.now() - handed_s
        self.meter.observe("consumer", *self.latest, handed_s, 0.0, away_s)
        return away_s

    def call_in_background(self, call: Callable[[], T]) -> Future[T]:
        """For ``async for``, whose wait for a camera must not take one of the event loop's few threads."""
        return self._background.submit(call)

    def raise_failure(self) -> None:
        """What a worker raised, once."""
        error, self.supervisor.error = self.supervisor.error, None
        self.saver.check()
        if error:
            raise error

    def raise_source_errors(self) -> None:
        """At the end, so that one bad source does not stop the others."""
        errors = self.registry.unreached()
        for state in self.meter.states:
            lost = state.dropped["corrupt"]
            counted = (
                f" ({lost:,} of {state.read:,} frames lost)"
                if lost and len(state.errors) == 1 and state.read > 1
                else ""
            )
            errors += [message + counted for message in state.errors]
        if len(errors) > 1:
            more = f"\n  and {len(errors) - _MOST_ERRORS_SHOWN:,} more" if len(errors) > _MOST_ERRORS_SHOWN else ""
            raise SourceError(
                f"{len(errors):,} problems with the sources:\n  " + "\n  ".join(errors[:_MOST_ERRORS_SHOWN]) + more
            )
        if errors:
            raise SourceError(errors[0])

    def stop(self) -> None:
        """Stop the sources. Saving goes on."""
        self.supervisor.abort()
        self.meter.ended_s = self.meter.ended_s or self.clock.now()
        self.supervisor.join()
        self.meter.stop_counting()
        if self.cache:
            self.cache.close()

    def abandon(self) -> None:
        """The garbage collector may call this on one of our own threads, while that holds a lock."""
        if self.supervisor.is_own_thread():
            Supervisor().start("close", self.close)
        else:
            self.close()

    def close(self) -> None:
        if os.getpid() != self._pid:  # A forked child has the objects but none of the threads.
            return
        self.supervisor.abort()
        with self._lock:
            self.stop()
            self.saver.finish()
            if self._closed:
                return
            self._closed = True
            if self.saver.sinks:  # Writing is part of the run.
                self.meter.ended_s = self.clock.now()
            if self.server:
                self.server.close()
            self.subscribers.close()
            self._background.close()
            if self.options.trace and self.meter.began_s is not None:
                from streampipe.reporting.trace import write_trace

                self.meter.flush()
                write_trace(self.options.trace, self.recorder)

    def report(self, *, brief: bool = False) -> dict[str, Any]:
        context = {
            "machine": machine.summary(self.cores),
            "options": self.options.describe(),
            **self.preprocessor.describe(),
        }
        return snapshot(
            self.recorder,
            self.meter,
            context | ({"saves": self.saver.counts()} if self.saver.sinks else {}),
            brief=brief,
        )


def _decode_at(options: Options, entry: ResolvedSource, time_s: float) -> Picture:
    """One full-size picture of a file whose frames came from the cache."""
    graph = Graph(Options(size=(16, 16), start=time_s, end=time_s + 1e-5, color_matrix=options.color_matrix), Clock())
    try:
        graph.registry.add([dataclasses.replace(entry, part=None)])
        graph.start()
        if (batch := graph.next_batch()) is None:
            raise SourceError(f"{entry.label}: has changed or gone since its frames were cached")
        return batch.frames[0].picture
    finally:
        graph.close()
