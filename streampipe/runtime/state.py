"""A source's running state, and a frame on its way through the pipeline."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class ModelCounts:
    """Where the results of a source's frames came from, if the model does not see them all."""

    calls: int = 0
    carried: int = 0
    still: int = 0
    aged: int = 0  # the results in the two below
    total_age_s: float = 0.0  # how long before each the model saw the frame that it is based on
    oldest_s: float = 0.0

    def note_age(self, age_s: float) -> None:
        self.aged, self.total_age_s, self.oldest_s = self.aged + 1, self.total_age_s + age_s, max(self.oldest_s, age_s)


@dataclass
class Upstream:
    """The times that a camera's frames came late and all at once, and what catching up with them cost."""

    stalls: int = 0
    longest_s: float = 0.0
    lost: int = 0
    breaches: int = 0
    catching_up_until_s: float = -math.inf

    def note_late(self, arrival_s: float, lag_s: float) -> None:
        """A decoder that keeps up at all takes less time over a backlog than the backlog is long."""
        self.stalls += arrival_s > self.catching_up_until_s
        self.longest_s = max(self.longest_s, lag_s)
        self.catching_up_until_s = max(self.catching_up_until_s, arrival_s + lag_s)


@dataclass(eq=False)
class SourceState:
    """One source's counts and timing. The meter writes the counts."""

    name: str
    priority: int = 0
    roi: tuple[int, int, int, int] | None = None
    fps: float | None = None
    motion: float = 0.0  # the gate's sensitivity; 0 for no gate
    keeps_still: bool = False  # The gate only says when to record.
    timed: bool = False  # paced or live: waiting counts against budgets, and there are default ones
    live: bool = False
    interval_s: float = 1 / 30  # between the frames that are wanted
    wanted_share: float = 1.0  # of a camera's frames, by ``fps``
    wanted_fraction: float = 0.0  # what those that were never decoded have added up to, short of a whole frame
    can_roughen: bool = False  # Its decoder has in-loop filters that it could leave out.
    is_rough: bool = False  # It has been told to.
    shed_level: int = 0
    expected: int = 0  # frames, as its container declares; 0 if it does not
    read: int = 0
    delivered: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    reconnects: int = 0
    connected: bool = False
    ever_connected: bool = False
    unreached: str | None = None  # why a camera that keeps trying is not connected
    has_trouble: bool = False  # ``unreached`` has been announced, so it is more than a guess.
    down_s: float = 0.0  # from losing it to having it back, in all
    upstream: Upstream = field(default_factory=Upstream)
    is_joining: bool = False  # Video is coming from it, and a first picture can still be hoped for.
    reader: str | None = None  # what reads a camera's connection: streampipe or ffmpeg
    removed: bool = False  # by the application, or because it failed while live
    ended: bool = False  # It will queue no more frames.
    planned_format: Any = None  # the last picture format that the preprocessor accepted
    errors: list[str] = field(default_factory=list)
    cause: BaseException | None = None  # the user's own exception behind an error
    decoders: Counter[str] = field(default_factory=Counter)  # frames, by what decoded them
    model: ModelCounts | None = None
    clips: Any = None  # the indices of each clip's frames, if a dataset has chosen them
    tape: Any = None  # with ``record``: its latest packets
    open_video: Callable[[], Any] | None = None  # or how to read them again, for a file

    @property
    def in_flight(self) -> int:
        """Frames that were read, and are neither delivered nor dropped yet."""
        return self.read - self.delivered - self.dropped.total()

    @property
    def is_finished(self) -> bool:
        return self.removed or (self.ended and not self.in_flight)


class PerSource[T](dict[SourceState, T]):
    """Makes a value for each source when it is first asked for, and then lets go of those of finished sources."""

    def __init__(self, make: Callable[[SourceState], T]) -> None:
        super().__init__()
        self._make = make

    def __missing__(self, state: SourceState) -> T:
        for finished in [other for other in self if other.is_finished]:
            del self[finished]
        self[state] = value = self._make(state)
        return value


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
    held_s: float = 0.0  # how long a paced file's decoder was kept from it
    work_s: float = 0.0
    stages: list[tuple[str, float, float]] = field(default_factory=list)  # with the wait and the work in each
    captured_s: float | None = None  # Unix time, for a live source
    luma: Any = None  # a ``Luma``, if the motion gate or optical flow needs one
    has_moved: bool = False
    draw: int | None = None  # what seeds its random steps in place of its index: that of its clip's last frame
    fold: Any = None  # what the folded steps drew for it
    has_drawn: bool = False  # Its tensor depends on a random draw.
    clip: "tuple[Item, ...]" = ()  # the frames of the clip that it ends
    frames: int = 1  # that it stands for in the counts. A clip's are those that no clip before it had.
    early: Any = None  # an ``EarlyTensor``, if its decoding thread made one
    made: Any = None  # in a clip: its tensor and placement, for the later clips that it is in

    @property
    def draw_key(self) -> tuple[str, int]:
        return self.state.name, self.index if self.draw is None else self.draw

    def age_s(self, now_s: float) -> float:
        """A file at full speed waits by design, so only work counts there."""
        return max(now_s - self.origin_s, 0) if self.state.timed else self.work_s
