"""What one file's reader and its decoding tasks share, so that a task can take the rest of the file over."""

import threading
from collections import Counter, deque
from dataclasses import dataclass, field

from streampipe.batch.queues import FileQueue, TaskFrames
from streampipe.decode.container import Demuxer
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.numbering import Selection
from streampipe.sources.file.playlist import Turn
from streampipe.sources.file.workers import DecodeWorker


@dataclass(eq=False)
class Ledger:
    """What one task has added to the run, so that it can be taken back."""

    dropped: Counter[str] = field(default_factory=Counter)
    queued: tuple[FileQueue, TaskFrames] | None = None
    is_cancelled: bool = False
    is_done: bool = False


class FileJob:
    """Tasks run side by side on the planner's prediction. When one finds it wrong, those after it are cancelled.

    None of their frames has been delivered by then, as the queue releases frames in task order.
    """

    def __init__(self, source: ResolvedSource, video: Demuxer, turn: Turn, wanted: frozenset[int] | None) -> None:
        options = turn.context.options
        self.video, self.template, self.shard = video, video.template, source.shard
        self.context, self.state = turn.context, turn.state
        self.selection = Selection(source.settings.fps, options.start, options.end, wanted=wanted)
        if source.shard:
            self.selection = source.shard.narrow(self.selection)
        self.is_taken_over = False
        self._lock = threading.Lock()
        self._ledgers: deque[Ledger] = deque()

    def new_ledger(self) -> Ledger:
        """For the next task."""
        with self._lock:
            while self._ledgers and self._ledgers[0].is_done:
                self._ledgers.popleft()
            self._ledgers.append(ledger := Ledger(is_cancelled=self.is_taken_over))
            return ledger

    def begin(self, ledger: Ledger, worker: DecodeWorker) -> None:
        with self._lock:
            ledger.queued = worker.queue, worker.task_frames

    def drop(self, ledger: Ledger, reason: str, frames: int = 1) -> None:
        """Count frames as read and dropped."""
        with self._lock:
            if frames and not ledger.is_cancelled:
                ledger.dropped[reason] += frames
                self.context.meter.pass_over(self.state, reason, frames)

    def take_over(self, ledger: Ledger) -> None:
        """This ledger's task will read all the rest of the file."""
        with self._lock:
            if ledger.is_cancelled:
                return
            self.is_taken_over = True
            while (later := self._ledgers[-1]) is not ledger:
                self._ledgers.pop().is_cancelled = True
                for reason, frames in later.dropped.items():
                    self.context.meter.pass_over(self.state, reason, -frames)
                if later.queued:
                    later.queued[0].discard(later.queued[1])

    def fail(self, cause: str) -> None:
        self.context.meter.fail(self.state, f"{self.video.label}: {cause}")
