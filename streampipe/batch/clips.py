"""Gathering a source's frames into clips. A clip then goes through the batcher as one item."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streampipe.budgets.meter import Meter
from streampipe.runtime.state import Item, SourceState

_PAUSE_STEPS, _SHORTEST_PAUSE_S = 4, 0.25  # A step so much longer than the last is a pause in the recording.
_EPSILON_S = 1e-6


class ClipShape(NamedTuple):
    length: int
    hop: int


class GapFinder:
    """Is given a source's chosen frames in order, and says before which of them something is missing."""

    def __init__(self, fps: float | None, interval_s: float) -> None:
        self._period_s, self._step_s = 1 / fps if fps else 0.0, interval_s
        self._last: tuple[int, float] | None = None

    def is_gap_before(self, index: int, time_s: float) -> bool:
        last, self._last = self._last, (index, time_s)
        if last is None:
            return False
        frames, step_s = index - last[0], time_s - last[1]
        # ``fps`` passes over frames too, but takes the next one within a frame of when it is due.
        is_lost = frames > 1 and step_s > self._period_s + step_s / frames - _EPSILON_S
        is_pause = step_s > max(_PAUSE_STEPS * self._step_s, _SHORTEST_PAUSE_S)
        self._step_s = step_s
        return is_lost or is_pause


def unbroken_runs(indices: Sequence[int], times_s: Sequence[float], gaps: GapFinder) -> Iterator[Sequence[int]]:
    first = 0
    for position, frame in enumerate(zip(indices, times_s, strict=True)):
        if gaps.is_gap_before(*frame):
            yield indices[first:position]
            first = position
    yield indices[first:]


class ClipMaker:
    """For one source. A frame is counted with the first clip that it is in, or as ``unclipped`` if it is in none."""

    def __init__(self, state: SourceState, shape: ClipShape, meter: Meter) -> None:
        self.state, self._shape, self._meter = state, shape, meter
        self._planned = None if state.clips is None else deque(sorted(state.clips, key=lambda clip: clip[-1]))
        self._gaps = GapFinder(state.fps, state.interval_s)
        self._held: deque[Item] = deque(maxlen=shape.length)
        self._uncounted = 0  # the last so many frames given
        self._until_next = shape.length  # frames
        self._setting: object = None
        self._made = 0

    def add(self, item: Item) -> list[Item]:
        """The clips that this frame ends."""
        setting, last = (item.picture.format.size, self.state.reconnects), self._setting
        is_gap = self._planned is None and self._gaps.is_gap_before(item.index, item.time_s)
        if is_gap or (last not in (None, setting) and self._planned is None):
            self.end()
        self._setting = setting
        self._held.append(item)
        self._uncounted, self._until_next = self._uncounted + 1, self._until_next - 1
        if self._planned is not None:
            return self._planned_clips(self._planned, item.index)
        if self._until_next:
            return []
        self._until_next = self._shape.hop
        return [self._clip(tuple(self._held))]

    def end(self) -> None:
        """No later frame may share a clip with those so far."""
        self._meter.drop(self.state, "unclipped", self._uncounted)
        self._held.clear()
        self._uncounted, self._until_next = 0, self._shape.length

    def _planned_clips(self, planned: deque[Sequence[int]], index: int) -> list[Item]:
        """One that lacks a frame is left out: the source has said what is wrong."""
        clips = []
        while planned and planned[0][-1] <= index:
            held, indices = {item.index: item for item in self._held}, planned.popleft()
            if held.keys() >= set(indices):
                clips.append(self._clip(tuple(held[each] for each in indices)))
        return clips

    def _clip(self, frames: tuple[Item, ...]) -> Item:
        last, new = frames[-1], min(self._uncounted, len(frames))
        self._meter.drop(self.state, "unclipped", self._uncounted - new)
        self._uncounted, self._made = 0, self._made + 1
        nbytes = sum(item.nbytes for item in frames)
        clip = Item(
            self.state, last.index, last.time_s, last.origin_s, last.ready_s, last.picture, nbytes, last.upstream_s
        )
        clip.work_s, clip.stages, clip.captured_s = last.work_s, list(last.stages), last.captured_s
        clip.clip, clip.frames = frames, new
        clip.draw = last.index + (0 if self._planned is None else self._made << 40)  # Random clips may coincide.
        return clip
