"""Gives a file's frames their indices and times, and chooses among them. Planned and plain reading share it."""

import enum
import math
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from streampipe.decode.container import Demuxer
from streampipe.decode.timeline import Rate, Sampler, Timeline
from streampipe.sources.file.gops import Gop

_RATE_FRAMES = 120  # read ahead to measure the frame rate: declared ones can be wildly wrong
_RATE_BYTES = 16 << 20
_PAUSE_FRAMES, _MOST_PAUSES = 2.5, 32
EPSILON_S = 1e-6


@dataclass(frozen=True)
class Selection:
    """The frames that are asked for."""

    fps: float | None = None
    start_s: float = 0.0
    end_s: float | None = None
    first: int = 0  # These two are a shard's indices. Frames outside them are chosen in the same way, for other shards.
    stop: float = math.inf
    wanted: frozenset[int] | None = None  # indices that were chosen beforehand, in place of by ``fps``

    def __deepcopy__(self, _memo: object) -> "Selection":
        return self


class Choice(enum.Enum):
    OUTSIDE = "not counted"
    SAMPLED = "passed over by fps"
    WANTED = "delivered"


class FrameCounter:
    """All that is carried from one frame to the next, so a copy can go on in another process."""

    def __init__(self, video: Demuxer, selection: Selection, first_gops: list[Gop]) -> None:
        self.selection, self.index = selection, 0
        self.pauses: list[tuple[float, float]] = []  # the times around each of the first few gaps between frames
        shown = [coded for gop in first_gops for coded in gop.shown]
        known_s = [coded.pts_s for coded in shown if coded.pts_s is not None]
        if 0 < len(known_s) < len(shown):  # An MPEG program stream stamps only some frames, which misleads FFmpeg too.
            duration_s = statistics.median(coded.packet.duration or 0 for coded in shown) * video.time_base_s
            self.rate = Rate(duration_s or video.declared_interval_s)
        else:
            self.rate = Rate(video.declared_interval_s)
            self.rate.measure(known_s)
        self.timeline = Timeline(self.rate.typical_s, has_joins=video.has_joins)
        self._is_stuck = len(known_s) > 8 and len(set(known_s)) == 1  # Timestamps that never move say nothing.
        self._sampler = Sampler(selection.fps)
        self._start_s, self._end_s = selection.start_s - EPSILON_S, (selection.end_s or math.inf) - EPSILON_S

    def count(self, pts_s: float | None) -> tuple[int, float, Choice]:
        """The next frame's index and time, and what becomes of it."""
        before_s = self.timeline.last_s or 0
        index, time_s = self.index, self.timeline.place(None if self._is_stuck else pts_s)
        self.index += 1
        if time_s - before_s > _PAUSE_FRAMES * self.rate.typical_s and len(self.pauses) < _MOST_PAUSES:
            self.pauses.append((before_s, time_s))
        self.rate.follow(time_s)
        if not self._start_s <= time_s < self._end_s:
            return index, time_s, Choice.OUTSIDE
        wanted = self.selection.wanted
        is_chosen = self._sampler.keeps(time_s, self.rate) if wanted is None else index in wanted
        if not self.selection.first <= index < self.selection.stop:
            return index, time_s, Choice.OUTSIDE
        return index, time_s, Choice.WANTED if is_chosen else Choice.SAMPLED

    def skip(self, frames: int, first_pts_s: float) -> None:
        """The file's first ``frames`` were sought past."""
        self.index += frames
        self.timeline.place(first_pts_s)

    @property
    def has_begun(self) -> bool:
        """Whether the next frame may be one that is asked for."""
        next_s = (self.timeline.last_s or 0) + self.rate.interval_s
        return next_s >= self._start_s and self.index >= self.selection.first

    @property
    def is_over(self) -> bool:
        """Whether no later frame can be one that is asked for."""
        return (self.timeline.last_s or 0) >= self._end_s or self.index >= self.selection.stop

    @property
    def interval_s(self) -> float:
        """Between the frames that are wanted."""
        return max(self.rate.interval_s, 1 / self.selection.fps if self.selection.fps else 0)


def read_ahead(gops: Iterator[Gop]) -> tuple[list[Gop], Iterator[Gop]]:
    """A file's first GOPs, for measuring its rate; and all of them again."""
    ahead: deque[Gop] = deque()
    frames = nbytes = 0
    while frames < _RATE_FRAMES and nbytes <= _RATE_BYTES and (gop := next(gops, None)):
        gop.opens_file = not ahead
        ahead.append(gop)
        frames, nbytes = frames + len(gop.shown), nbytes + gop.nbytes
    return list(ahead), chain((ahead.popleft() for _ in range(len(ahead))), gops)
