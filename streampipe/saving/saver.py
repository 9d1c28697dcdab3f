"""The ``save`` stage: a bounded queue and a thread for each output."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streampipe.budgets.meter import Meter
from streampipe.errors import BudgetExceeded, ConfigError
from streampipe.options.pipeline import Options
from streampipe.preprocess.cpu import compile_kernel
from streampipe.runtime.channel import Aborted, Channel
from streampipe.runtime.state import SourceState
from streampipe.runtime.supervisor import Supervisor
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.sink import Sink
from streampipe.storage import files

# A queued frame holds its full-size planes.
_QUEUE_BYTES = 128 << 20
_QUEUE_FRAMES = 64

_FILES = (".mp4", ".jsonl", ".jpg", ".jpeg", ".png")
_MISTAKES = (".avi", ".mkv", ".mov", ".webm", ".gif", ".json", ".csv", ".html", ".txt")


class _SaveRequest(NamedTuple):
    annotated_frames: list[AnnotatedFrame]
    state: SourceState
    queued_s: float


def _is_file(path: Path) -> bool:
    if path.suffix.lower() in _MISTAKES and not path.is_dir():
        raise ConfigError(f"output {str(path)!r} must be a folder or end in {', '.join(_FILES)}")
    return path.suffix.lower() in _FILES and not path.is_dir()


def _make_sink(path: Path, options: Options, states: Callable[[], dict[str, SourceState]]) -> Sink:
    """Each is imported only when asked for: torchvision alone takes seconds."""
    if not _is_file(path):
        from streampipe.saving.grids import GridSink

        return GridSink(path, options.grid)
    if path.suffix.lower() == ".mp4":
        from streampipe.saving.video import VideoSink

        return VideoSink(path, states)
    if path.suffix.lower() == ".jsonl":
        from streampipe.saving.lines import LineSink

        return LineSink(path)
    from streampipe.saving.stills import StillSink

    return StillSink(path)


class Saver:
    """``save`` never waits. When a queue is full, a live source's frames are skipped and counted;
    a file's are queued all the same, and the pipeline waits for room before its next batch.
    """

    def __init__(self, options: Options, meter: Meter, cores: int, on_error: Callable[[], None]) -> None:
        self._meter, self._cores, self._on_error = meter, cores, on_error
        self._states: dict[str, SourceState] = {}
        self._supervisor = Supervisor()
        self._queues: dict[Sink, Channel[_SaveRequest]] = {}
        self._must_wait = False
        self._saved = self._skipped = 0
        self._error: BaseException | None = None
        for path in options.output:
            files.make_folder(path.parent if _is_file(path) else path)
        self.sinks = [_make_sink(path, options, self._known_states) for path in options.output]
        if not all(map(_is_file, options.output)):
            meter.budgets.grid_frames, meter.budgets.grid_s = options.grid.size or 1, options.grid.every_s or 0
        if self.sinks:
            compile_kernel("uint8")

    @property
    def depth(self) -> int:
        return max(map(len, self._queues.values()), default=0)

    def counts(self) -> dict[str, int]:
        return {"saved": self._saved, "skipped": self._skipped, "files": sum(sink.files for sink in self.sinks)}

    def save(self, annotated_frames: list[AnnotatedFrame]) -> None:
        self.check()
        if not self.sinks:
            return
        if not self._queues:
            self._start()
        now_s, is_live = self._meter.clock.now(), [self._state_of(annotated).live for annotated in annotated_frames]
        self._must_wait = not all(is_live)
        for sink, queue in self._queues.items():
            kept = (
                annotated_frames
                if queue.has_room()
                else [annotated for annotated, live in zip(annotated_frames, is_live, strict=True) if not live]
            )
            self._count(skipped=len(annotated_frames) - len(kept))
            for part in [[annotated] for annotated in kept] if sink.parallel else [kept] * bool(kept):
                weight = sum(
                    max(annotated.frame.picture.nbytes / _QUEUE_BYTES, 1 / _QUEUE_FRAMES) for annotated in part
                )
                queue.put_anyway(_SaveRequest(part, self._state_of(part[0]), now_s), weight)

    def wait_for_room(self) -> None:
        if self._must_wait:
            self._must_wait = False
            for queue in self._queues.values():
                queue.wait_for_room()

    def check(self) -> None:
        """Raise a failure, once."""
        error, self._error = self._error, None
        if error:
            raise error

    def finish(self) -> None:
        """Write what is queued and close the outputs. A later ``save`` opens new ones."""
        for queue in self._queues.values():
            queue.close()
        self._supervisor.join(patient=True)
        self._queues = {}

    def _known_states(self) -> dict[str, SourceState]:
        self._states = {state.name: state for state in self._meter.states}
        return self._states

    def _state_of(self, annotated: AnnotatedFrame) -> SourceState:
        if state := self._states.get(annotated.frame.source) or self._known_states().get(annotated.frame.source):
            return state
        raise ConfigError("save takes a batch that this pipeline delivered")

    def _count(self, saved: int = 0, skipped: int = 0) -> None:
        with self._meter.lock:
            self._saved += saved
            self._skipped += skipped

    def _start(self) -> None:
        for sink in self.sinks:
            self._queues[sink] = Channel(1)
            for _ in range(self._cores if sink.parallel else 1):
                self._supervisor.start("save", partial(self._write, sink, self._queues[sink]))

    def _write(self, sink: Sink, queue: Channel[_SaveRequest]) -> None:
        """One output's failure ends the run, but the others still write what they were given."""
        try:
            try:
                for request in queue:
                    self._run(sink, request)
                    del request
            finally:
                sink.close()
        except Aborted:
            pass
        except Exception as error:
            queue.abort()
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._on_error()

    def _run(self, sink: Sink, request: _SaveRequest) -> None:
        meter, state, started_s = self._meter, request.state, self._meter.clock.now()
        limit, wait_s = meter.budgets.limit("save", state), started_s - request.queued_s
        if limit.action == "drop" and state.timed and wait_s > limit.seconds:
            self._count(skipped=len(request.annotated_frames))
        else:
            sink.write(request.annotated_frames)
            self._count(saved=len(request.annotated_frames))
        try:
            meter.observe(
                "save", state, request.annotated_frames[0].frame.index, started_s, wait_s, meter.clock.now() - started_s
            )
        except BudgetExceeded as error:
            self._fail(error)
