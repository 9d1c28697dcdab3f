"""The ``save`` stage: a bounded queue and a thread for each output."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streampipe.budgets.policy import BudgetPolicy
from streampipe.errors import BudgetExceeded, ConfigError
from streampipe.options.outputs import Folder
from streampipe.options.pipeline import Options
from streampipe.runtime.channel import Aborted, Channel
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import SourceState
from streampipe.runtime.supervisor import Supervisor
from streampipe.runtime.wakeup import Wakeup
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.outputs import make_sink
from streampipe.saving.sink import Sink, SinkContext
from streampipe.storage.quota import Quota

# A queued frame holds its full-size planes.
_QUEUE_BYTES = 128 << 20
_QUEUE_FRAMES = 64
_LIVE_BACKLOG_S = 0.5  # A live output skips a frame that has waited for longer.
_TIDY_EVERY_S = 1.0


class _SaveRequest(NamedTuple):
    annotated_frames: list[AnnotatedFrame]
    state: SourceState  # of the first frame's source
    queued_s: float


class Saver:
    """While the pipeline runs or drains, ``save`` never waits. When a queue is full, a live source's frames are skipped
    and counted; a file's are queued all the same, and the pipeline waits for room before its next batch.

    Once it has closed there are no threads, so ``save`` writes at once, to the same files.
    """

    def __init__(
        self, options: Options, policy: BudgetPolicy, cores: int, supervisor: Supervisor, quota: Quota
    ) -> None:
        self._policy, self._meter, self._cores, self._supervisor = policy, policy.meter, cores, supervisor
        self._threads = supervisor.new_thread_group()
        self._states: dict[str, SourceState] = {}
        self._failed: set[Sink] = set()
        self._room = Wakeup()
        self._late_writes = new_lock()  # keeps them in order; no thread of ours takes it
        self._must_wait = self._is_over_budget = False
        self._saved = self._skipped = self._unpublished = 0
        self._tidied_s = 0.0
        if any(isinstance(output, Folder) for output in options.output):
            policy.limits.grid_frames, policy.limits.grid_s = options.grid.size or 1, options.grid.every_s or 0
        context = SinkContext(options.grid, quota, policy.meter, self._known_states)
        self.sinks = [make_sink(output, context) for output in options.output]
        self._queues: dict[Sink, Channel[_SaveRequest | None]] = {sink: Channel(1) for sink in self.sinks}

    @property
    def depth(self) -> int:
        return max(map(len, self._queues.values()), default=0)

    def counts(self) -> dict[str, int]:
        counts = {"saved": self._saved, "skipped": self._skipped, "files": sum(sink.files for sink in self.sinks)}
        return counts | ({"unpublished": self._unpublished} if self._unpublished else {})

    def start(self) -> None:
        for sink, queue in self._queues.items():
            self._guarded(sink, sink.start)
            for _ in range(self._cores if sink.parallel else 1):
                self._threads.start("save", partial(self._write_queued, sink, queue))

    def tick(self) -> None:
        if (now_s := self._meter.clock.now()) - self._tidied_s >= _TIDY_EVERY_S:
            self._tidied_s = now_s
            for queue in self._queues.values():
                queue.offer(None, 0)  # which stands for ``tidy``

    def save(self, annotated_frames: list[AnnotatedFrame]) -> None:
        now_s, is_live = self._meter.clock.now(), [self._state_of(each).live for each in annotated_frames]
        from_files = [each for each, live in zip(annotated_frames, is_live, strict=True) if not live]
        self._must_wait = bool(from_files)
        for sink, queue in self._queues.items():
            kept = annotated_frames if queue.has_room() else [] if sink.is_live else from_files
            self._count(sink, skipped=len(annotated_frames) - len(kept))
            for some in [[each] for each in kept] if sink.parallel else [kept] * bool(kept):
                weight = sum(max(each.nbytes / _QUEUE_BYTES, 1 / _QUEUE_FRAMES) for each in some)
                request = _SaveRequest(some, self._state_of(some[0]), now_s)
                if not queue.put_anyway(request, weight):
                    self._write_late(sink, request)

    def wait_for_room(self) -> None:
        while self._must_wait and not all(sink.is_live or queue.has_room() for sink, queue in self._queues.items()):
            self._room.wait()
            pressure = self._policy.pressure["save"]
            pressure.since_s = pressure.until_s = self._meter.clock.now()
        self._must_wait = False

    def finish(self) -> None:
        """Write what is queued, make every file whole, and end the threads."""
        if self._meter.began_s is None:  # An output may have something to close all the same.
            self.start()
        for sink, queue in self._queues.items():
            sink.hurry()
            queue.close()
        self._threads.join()

    def close_sinks(self) -> None:
        """For those that were left open because the application still held the pipeline when it closed."""
        with self._late_writes:
            for sink in self.sinks:
                self._guarded(sink, sink.close)

    def _known_states(self) -> dict[str, SourceState]:
        self._states = {state.name: state for state in self._meter.states}
        return self._states

    def _state_of(self, annotated: AnnotatedFrame) -> SourceState:
        name = annotated.frame.source
        if self._meter.began_s is not None and (state := self._states.get(name) or self._known_states().get(name)):
            return state
        raise ConfigError("save takes a batch that this pipeline delivered")

    def _count(self, sink: Sink, saved: int = 0, skipped: int = 0) -> None:
        with self._meter.lock:
            self._saved += saved
            self._skipped += skipped
            if skipped and sink.is_cut_off:
                self._unpublished += skipped

    def _write_queued(self, sink: Sink, queue: Channel[_SaveRequest | None]) -> None:
        with contextlib.suppress(Aborted):
            for request in queue:
                self._room.set()
                self._guarded(sink, partial(self._write, sink, request) if request else sink.tidy)
                del request
        self._finish(sink)

    def _write_late(self, sink: Sink, request: _SaveRequest) -> None:
        if sink in self._failed:
            return self._count(sink, skipped=len(request.annotated_frames))
        self._threads.join()
        with self._late_writes:
            self._guarded(sink, partial(self._write, sink, request))
            self._finish(sink)

    def _finish(self, sink: Sink) -> None:
        self._guarded(sink, sink.finish)
        if not self._supervisor.is_held:
            self._guarded(sink, sink.close)

    def _guarded(self, sink: Sink, step: Callable[[], None]) -> None:
        """One output's failure ends the run, but the others still write what they were given."""
        try:
            step()
        except BaseException as error:
            is_first = sink not in self._failed
            self._failed.add(sink)
            self._queues[sink].abort()
            self._room.set()
            if is_first:
                self._supervisor.fail(error)

    def _write(self, sink: Sink, request: _SaveRequest) -> None:
        clock, state, frames = self._meter.clock, request.state, request.annotated_frames
        started_s = clock.now()
        limit, wait_s = self._policy.limits.limit("save", state), started_s - request.queued_s
        is_late = limit.action == "drop" and state.timed and wait_s > limit.seconds
        skipped = len(frames) if is_late or (sink.is_live and wait_s > _LIVE_BACKLOG_S) else sink.write(frames) or 0
        self._count(sink, len(frames) - skipped, skipped)
        try:
            self._policy.observe("save", state, frames[0].frame.index, started_s, wait_s, clock.now() - started_s)
        except BudgetExceeded as error:
            was_over, self._is_over_budget = self._is_over_budget, True
            if not was_over:
                self._supervisor.fail(error)
