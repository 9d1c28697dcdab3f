"""A source's running state, and a frame on its way through the pipeline."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class SourceState:
    """One source's counts and timing. The meter writes the counts."""

    name: str
    priority: int = 0
    roi: tuple[int, int, int, int] | None = None
    timed: bool = False  # paced or live: waiting counts against budgets, and there are default ones
    live: bool = False
    interval_s: float = 1 / 30  # between the frames that are wanted
    shed_level: int = 0
    expected: int = 0  # frames, as its container declares; 0 if it does not
    read: int = 0
    delivered: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    reconnects: int = 0
    connected: bool = False
    ever_connected: bool = False
    unreached: str | None = None  # why a camera that keeps trying is not connected
    is_joining: bool = False  # Video is coming from it, and a first picture can still be hoped for.
    reader: str | None = None  # what reads a camera's connection: streampipe or ffmpeg
    removed: bool = False  # by the application, or because it failed while live
    ended: bool = False  # It will queue no more frames.
    planned_format: Any = None  # the last picture format that the preprocessor accepted
    errors: list[str] = field(default_factory=list)
    cause: BaseException | None = None  # the user's own exception behind an error
    decoders: Counter[str] = field(default_factory=Counter)  # frames, by what decoded them

    @property
    def in_flight(self) -> int:
        """Frames that were read, and are neither delivered nor dropped yet."""
        return self.read - self.delivered - self.dropped.total()

    @property
    def is_finished(self) -> bool:
        return self.removed or (self.ended and not self.in_flight)


# One frame's pass through one stage: stage, source, index, started_s, wait_s, work_s, the frames that shared
# the work, whether it breached, and the thread. A plain tuple, as six are made for every frame.
Span = tuple[str, SourceState, int, float, float, float, int, bool, int]


@dataclass(slots=True, eq=False)
class Item:
    """A frame in flight."""

    state: SourceState
    index: int
    time_s: float
    origin_s: float  # when it arrived, or is due
    ready_s: float  # when it began to wait for its next stage
    picture: Any = None
    nbytes: int = 0
    upstream_s: float = 0.0  # how late it already was on arrival
    work_s: float = 0.0
    stages: list[tuple[str, float, float]] = field(default_factory=list)  # with the wait and the work in each
    captured_s: float | None = None  # Unix time, for a live source

    def age_s(self, now_s: float) -> float:
        """A file at full speed waits by design, so only work counts there."""
        return max(now_s - self.origin_s, 0) if self.state.timed else self.work_s
