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
from streampipe.runtime.state import Track
from streampipe.runtime.supervisor import Supervisor
from streampipe.saving.annotations import Shot
from streampipe.saving.sink import Sink
from streampipe.storage import files

# A queued frame holds its full-size planes.
_QUEUE_BYTES = 128 << 20
_QUEUE_FRAMES = 64

_FILES = (".mp4", ".jsonl", ".jpg", ".jpeg", ".png")
_MISTAKES = (".avi", ".mkv", ".mov", ".webm", ".gif", ".json", ".csv", ".html", ".txt")


class _Job(NamedTuple):
    shots: list[Shot]
    track: Track
    queued_s: float


def _is_file(path: Path) -> bool:
    if path.suffix.lower() in _MISTAKES and not path.is_dir():
        raise ConfigError(f"output {str(path)!r} must be a folder or end in {', '.join(_FILES)}")
    return path.suffix.lower() in _FILES and not path.is_dir()


def _make_sink(path: Path, options: Options, tracks: Callable[[], dict[str, Track]]) -> Sink:
    """Each is imported only when asked for: torchvision alone takes seconds."""
    if not _is_file(path):
        from streampipe.saving.grids import GridSink

        return GridSink(path, options.grid)
    if path.suffix.lower() == ".mp4":
        from streampipe.saving.video import VideoSink

        return VideoSink(path, tracks)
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
        self._tracks: dict[str, Track] = {}
        self._supervisor = Supervisor()
        self._queues: dict[Sink, Channel[_Job]] = {}
        self._must_wait = False
        self._saved = self._skipped = 0
        self._error: BaseException | None = None
        for path in options.output:
            files.make_folder(path.parent if _is_file(path) else path)
        self.sinks = [_make_sink(path, options, self._known_tracks) for path in options.output]
        if not all(map(_is_file, options.output)):
            meter.budgets.grid_frames, meter.budgets.grid_s = options.grid.size or 1, options.grid.every_s or 0
        if self.sinks:
            compile_kernel("uint8")

    @property
    def depth(self) -> int:
        return max(map(len, self._queues.values()), default=0)

    def counts(self) -> dict[str, int]:
        return {"saved": self._saved, "skipped": self._skipped, "files": sum(sink.files for sink in self.sinks)}

    def save(self, shots: list[Shot]) -> None:
        self.check()
        if not self.sinks:
            return
        if not self._queues:
            self._start()
        now_s, is_live = self._meter.clock.now(), [self._track_of(shot).live for shot in shots]
        self._must_wait = not all(is_live)
        for sink, queue in self._queues.items():
            kept = shots if queue.has_room() else [shot for shot, live in zip(shots, is_live, strict=True) if not live]
            self._count(skipped=len(shots) - len(kept))
            for part in [[shot] for shot in kept] if sink.parallel else [kept] * bool(kept):
                weight = sum(max(shot.frame.picture.nbytes / _QUEUE_BYTES, 1 / _QUEUE_FRAMES) for shot in part)
                queue.put_anyway(_Job(part, self._track_of(part[0]), now_s), weight)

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

    def _known_tracks(self) -> dict[str, Track]:
        self._tracks = {track.name: track for track in self._meter.tracks}
        return self._tracks

    def _track_of(self, shot: Shot) -> Track:
        if track := self._tracks.get(shot.frame.source) or self._known_tracks().get(shot.frame.source):
            return track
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

    def _write(self, sink: Sink, queue: Channel[_Job]) -> None:
        """One output's failure ends the run, but the others still write what they were given."""
        try:
            try:
                for job in queue:
                    self._run(sink, job)
                    del job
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

    def _run(self, sink: Sink, job: _Job) -> None:
        meter, track, started_s = self._meter, job.track, self._meter.clock.now()
        limit, wait_s = meter.budgets.limit("save", track), started_s - job.queued_s
        if limit.action == "drop" and track.timed and wait_s > limit.seconds:
            self._count(skipped=len(job.shots))
        else:
            sink.write(job.shots)
            self._count(saved=len(job.shots))
        try:
            meter.observe("save", track, job.shots[0].frame.index, started_s, wait_s, meter.clock.now() - started_s)
        except BudgetExceeded as error:
            self._fail(error)
