"""Numbers and times a file's frames from its packets alone, and works out which packets have to be decoded."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Video
from streampipe.decode.timeline import Rate, Sampler, Timeline
from streampipe.sources.file.gops import Group, Step, read_groups

_RATE_FRAMES = 120  # read ahead to measure the frame rate: declared ones can be wildly wrong
_RATE_BYTES = 16 << 20
_REORDER_MARGIN = 4  # on top of the declared depth, which FFmpeg may only have guessed
_EPSILON_S = 1e-6


@dataclass
class Progress:
    """All that planning carries from one group to the next, so it can go on in another process."""

    timeline: Timeline
    rate: Rate
    sampler: Sampler
    index: int = 0
    order: int = 0
    started: bool = False

    def skip(self, frames: int, first_stamp_s: float) -> None:
        """The file's first ``frames`` were sought past."""
        self.index += frames
        self.started = True
        self.timeline.place(first_stamp_s)


# Asked before each group is numbered: is it ours? None ends the reading.
Share = Callable[[Group, Progress], bool | None]


@dataclass(eq=False)
class Stretch:
    """What to decode of one group."""

    group: Group
    steps: list[Step] = field(default_factory=list)
    resumes: bool = False  # Packets were left out before it, so the decoder starts afresh.
    read: int = 0
    sampled: int = 0
    lost: int = 0
    wanted: int = 0
    lead_in: bool = False  # before the range: it need not decode cleanly
    first: bool = False  # in its file, where frames that do not decode are no sign of damage
    next_key_s: float = math.inf
    next_entry: EntryPoint | None = None  # None at the end


def _leans_back(stretch: Stretch | None) -> bool:
    """Whether decoding it may need the group before."""
    return bool(
        stretch and (stretch.group.entry is EntryPoint.NONE or any(step.wanted for step in stretch.group.leading))
    )


class Planner:
    def __init__(self, video: Video, fps: float | None, start_s: float = 0.0, end_s: float | None = None) -> None:
        self._video, self._start_s, self._end_s = video, start_s, math.inf if end_s is None else end_s
        interval_s = video.declared_interval_s
        self.progress = Progress(Timeline(interval_s, has_joins=video.has_joins), Rate(interval_s), Sampler(fps))
        self.share: Share | None = None
        self.reached_end = False  # of the file, not of the range

    def stretches(self) -> Iterator[Stretch]:
        """Each is yielded once the next is known, as that decides how much of it is needed."""
        held: deque[Stretch] = deque()
        broken = True
        for stretch in chain(self._numbered(), [None]):
            if broken and not any(each.read for each in held):  # Before the range, or in another process's share.
                if not _leans_back(stretch):
                    held.clear()
                if stretch and not stretch.read:
                    # Where keyframes are not clean, two groups give the picture time to become whole.
                    while stretch.group.steps[0].kind.key and sum(each.group.steps[0].kind.key for each in held) > 1:
                        held.popleft()
                    held.append(stretch)
                    continue
            while held:
                current = held.popleft()
                broken = self._choose_steps(current, held[0] if held else stretch, broken)
                yield current
            if stretch:
                held.append(stretch)

    def _choose_steps(self, stretch: Stretch, following: Stretch | None, broken: bool) -> bool:
        """Returns whether a frame that others refer to was left out."""
        group = stretch.group
        stretch.resumes = broken
        needed = len(group.steps)
        if following:
            stretch.next_entry = following.group.entry
            if following.group.steps[0].kind.key and following.group.shown:
                stretch.next_key_s = following.group.shown[0].time_s
        if not _leans_back(following) and not self._video.interlaced:
            needed = max((i + 1 for i, step in enumerate(group.steps) if step.wanted), default=0)
            if needed and not group.exact:
                needed += self._video.reorder_depth + _REORDER_MARGIN + len(group.leading)
        stretch.steps = [
            step
            for step in group.steps[:needed]
            if step.wanted or not (step.kind.droppable or (step.kind.leading and broken))
        ]
        return not all(step.kind.droppable for step in group.steps[needed:]) or (broken and not stretch.steps)

    def _numbered(self) -> Iterator[Stretch]:
        groups = read_groups(self._video)
        ahead = self._measure_rate(groups)
        was_ours = False
        for group in chain((ahead.popleft() for _ in range(len(ahead))), groups):
            if (is_ours := self.share(group, self.progress) if self.share else True) is None:
                return
            stretch, was_ours = self._number(group, is_ours, was_ours), is_ours
            if group.shown and group.shown[0].time_s >= self._end_s - _EPSILON_S:
                return
            yield stretch
        self.reached_end = True

    def _measure_rate(self, groups: Iterator[Group]) -> deque[Group]:
        ahead: deque[Group] = deque()
        for group in groups:
            ahead.append(group)
            if self.progress.order or sum(len(each.shown) for each in ahead) >= _RATE_FRAMES:
                break
            if sum(each.nbytes for each in ahead) > _RATE_BYTES:
                break
        if len(ahead) > 1 and not ahead[0].steps[0].kind.key and ahead[1].steps[0].kind.key:
            ahead.popleft()  # The recording began between keyframes, and no player shows these.
        if not self.progress.order:
            self.progress.rate.measure([s.stamp_s for each in ahead for s in each.shown if s.stamp_s is not None])
            self.progress.timeline.interval_s = self.progress.rate.interval_s
        return ahead

    def _number(self, group: Group, is_ours: bool, was_ours: bool) -> Stretch:
        """Leading frames go with the group before, which they depend on."""
        progress, stretch = self.progress, Stretch(group, first=not self.progress.started)
        if stretch.first:
            group.shown = [step for step in group.shown if not step.kind.leading]  # They refer to what is not here.
        interval_s = progress.rate.interval_s
        for place, step in enumerate(group.shown):
            before_s = progress.timeline.last_s
            step.time_s = progress.timeline.place(step.stamp_s)
            progress.started = True
            lost = step.kind.missing if step.stamp_s is None else 0
            if before_s is not None and (group.suspect if place else group.after_loss):
                lost += max(round((step.time_s - before_s) / interval_s) - 1, 0)
            step.order, step.index = progress.order, progress.index + lost
            progress.order, progress.index = step.order + 1, step.index + 1
            if self._start_s - _EPSILON_S <= step.time_s < self._end_s - _EPSILON_S:
                chosen = progress.sampler.keeps(step.time_s, progress.rate)
                if was_ours if step.kind.leading else is_ours:
                    step.wanted = chosen
                    stretch.lost += lost
                    stretch.wanted += chosen
                    stretch.sampled += not chosen
        stretch.lead_in = bool(group.shown) and group.shown[-1].time_s < self._start_s - _EPSILON_S
        stretch.read = stretch.lost + stretch.wanted + stretch.sampled
        progress.rate.follow([step.time_s for step in group.shown])
        return stretch
