"""Video time: making it rise whatever the timestamps do, and choosing frames by it."""

import math
import statistics
from itertools import groupby, pairwise

_RATE_FRAMES = 120
_MUDDLE_S = 0.25  # A longer step back is a restart.
_JOIN_S = 10.0  # In a format that allows joins, a longer step forward is one, as the ffmpeg program assumes too.


class Timeline:
    """Starts at 0 and always rises. A missing, restarted or wrapped timestamp moves it on by one frame.

    A timestamp that is repeated, or a little out of order, moves it on by half a frame, and later ones stay put.
    """

    def __init__(self, interval_s: float, *, has_joins: bool) -> None:
        self.interval_s = interval_s
        self.last_s: float | None = None
        self._longest_s = _JOIN_S if has_joins else math.inf
        self.offset_s: float | None = None  # from a timestamp to its time
        self._last_pts_s = 0.0
        self._reached_s = 0.0  # as ``last_s``, but without the half-frame moves, so that they do not add up

    def restart(self) -> None:
        """The next timestamp has nothing to do with the last."""
        self.offset_s = None

    def jump(self, pts_s: float, offset_s: float) -> None:
        """The next timestamp is this one, from another part of the file, where ``offset_s`` is known."""
        self.last_s, self._reached_s, self._last_pts_s, self.offset_s = None, 0.0, pts_s, offset_s

    def step_to(self, pts_s: float | None) -> float | None:
        """How far this timestamp is past the last; None if the two have nothing to do with each other."""
        if pts_s is None or self.offset_s is None:
            return None
        step_s = pts_s - self._last_pts_s
        return step_s if -_MUDDLE_S < step_s <= self._longest_s else None

    def place(self, pts_s: float | None) -> float:
        time_s = 0.0 if self.last_s is None else self._reached_s + self.interval_s
        if pts_s is not None:
            step_s, self._last_pts_s = self.step_to(pts_s), pts_s
            if step_s is None or self.offset_s is None:
                self.offset_s = time_s - pts_s
            time_s = pts_s + self.offset_s
        self._reached_s = max(self._reached_s, time_s)
        self.last_s = time_s if self.last_s is None or time_s > self.last_s else self.last_s + self.interval_s / 2
        return self.last_s


class Rate:
    """The spacing of recent frames."""

    def __init__(self, declared_s: float) -> None:
        self.mean_s = self.typical_s = declared_s
        self._measured = 0
        self._recent_s: list[float] = []

    def measure(self, times_s: list[float]) -> None:
        """Frames that share a timestamp share the step to the next one."""
        counted = [(time_s, len(list(frames))) for time_s, frames in groupby(times_s)]
        steps = [
            (after - before) / frames
            for (before, frames), (after, _) in pairwise(counted)
            for _ in range(frames if after > before else 0)
        ]
        if steps:
            self.mean_s, self.typical_s, self._measured = sum(steps) / len(steps), statistics.median(steps), len(steps)

    def follow(self, time_s: float) -> None:
        """Measure anew whenever more frames have passed than the last measurement had, or enough of them."""
        self._recent_s.append(time_s)
        if len(self._recent_s) > min(max(self._measured * 3 // 2, self._measured + 1), _RATE_FRAMES):
            self.measure(self._recent_s)
            if len(self._recent_s) > _RATE_FRAMES:
                self._recent_s = self._recent_s[-1:]

    @property
    def interval_s(self) -> float:
        """The mean, which sees through jitter and rounded timestamps, unless gaps have stretched it."""
        return self.mean_s if self.mean_s < 1.2 * self.typical_s else self.typical_s

    @property
    def uncertainty(self) -> float:
        """How far off the mean may be, as a share of it, if timestamps jitter by up to a frame."""
        return 1 / max(self._measured, 4)


class Sampler:
    """Keeps at most ``fps`` frames a second: the one nearest each tick of a steady beat.

    A source that is no faster than ``fps`` gets slack, so that jitter costs it no frame.
    """

    def __init__(self, fps: float | None) -> None:
        self._period_s = 1 / fps if fps else 0.0
        self._tick_s = -math.inf

    def keeps(self, time_s: float, rate: Rate) -> bool:
        period_s = self._period_s
        is_slow = rate.mean_s * (1 + rate.uncertainty) >= period_s and rate.typical_s > 0.55 * period_s
        if time_s < self._tick_s - (3 * period_s if is_slow else min(rate.typical_s, period_s) * 0.499):
            return False
        # After a gap the beat starts again, rather than catching up in a burst.
        on_beat = time_s - self._tick_s <= min(2 * rate.typical_s, period_s)
        self._tick_s = (self._tick_s if on_beat else time_s) + period_s
        return True
