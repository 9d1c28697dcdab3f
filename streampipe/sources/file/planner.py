"""Numbers and times a file's frames from its packets alone, and works out which packets have to be decoded."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.decode.timeline import Rate, Sampler, Timeline
from streampipe.sources.file.gops import Gop, GopPacket, read_gops

_RATE_FRAMES = 120  # read ahead to measure the frame rate: declared ones can be wildly wrong
_RATE_BYTES = 16 << 20
_REORDER_MARGIN = 4  # on top of the declared depth, which FFmpeg may only have guessed
_EPSILON_S = 1e-6


@dataclass
class PlanState:
    """All that planning carries from one GOP to the next, so it can go on in another process."""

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


# Asked before each GOP is numbered: is it ours? None ends the reading.
Share = Callable[[Gop, PlanState], bool | None]


@dataclass(eq=False)
class GopPlan:
    """What to decode of one GOP."""

    gop: Gop
    packets: list[GopPacket] = field(default_factory=list)
    resumes: bool = False  # Packets were left out before it, so the decoder starts afresh.
    read: int = 0
    sampled: int = 0
    lost: int = 0
    wanted: int = 0
    lead_in: bool = False  # before the range: it need not decode cleanly
    first: bool = False  # in its file, where frames that do not decode are no sign of damage
    next_key_s: float = math.inf
    next_entry: EntryPoint | None = None  # None at the end


def _needs_previous_gop(plan: GopPlan | None) -> bool:
    """Whether decoding it may need the GOP before."""
    return bool(plan and (plan.gop.entry is EntryPoint.NONE or any(coded.wanted for coded in plan.gop.leading)))


class Planner:
    def __init__(self, video: Demuxer, fps: float | None, start_s: float = 0.0, end_s: float | None = None) -> None:
        self._video, self._start_s, self._end_s = video, start_s, math.inf if end_s is None else end_s
        interval_s = video.declared_interval_s
        self.progress = PlanState(Timeline(interval_s, has_joins=video.has_joins), Rate(interval_s), Sampler(fps))
        self.share: Share | None = None
        self.reached_end = False  # of the file, not of the range

    def plans(self) -> Iterator[GopPlan]:
        """Each is yielded once the next is known, as that decides how much of it is needed."""
        held: deque[GopPlan] = deque()
        broken = True
        for plan in chain(self._numbered(), [None]):
            if broken and not any(each.read for each in held):  # Before the range, or in another process's share.
                if not _needs_previous_gop(plan):
                    held.clear()
                if plan and not plan.read:
                    # Where keyframes are not clean, two GOPs give the picture time to become whole.
                    while plan.gop.packets[0].info.key and sum(each.gop.packets[0].info.key for each in held) > 1:
                        held.popleft()
                    held.append(plan)
                    continue
            while held:
                current = held.popleft()
                broken = self._choose_packets(current, held[0] if held else plan, broken)
                yield current
            if plan:
                held.append(plan)

    def _choose_packets(self, plan: GopPlan, following: GopPlan | None, broken: bool) -> bool:
        """Returns whether a frame that others refer to was left out."""
        gop = plan.gop
        plan.resumes = broken
        needed = len(gop.packets)
        if following:
            plan.next_entry = following.gop.entry
            if following.gop.packets[0].info.key and following.gop.shown:
                plan.next_key_s = following.gop.shown[0].time_s
        if not _needs_previous_gop(following) and not self._video.interlaced:
            needed = max((i + 1 for i, coded in enumerate(gop.packets) if coded.wanted), default=0)
            if needed and not gop.exact:
                needed += self._video.reorder_depth + _REORDER_MARGIN + len(gop.leading)
        plan.packets = [
            coded
            for coded in gop.packets[:needed]
            if coded.wanted or not (coded.info.droppable or (coded.info.leading and broken))
        ]
        return not all(coded.info.droppable for coded in gop.packets[needed:]) or (broken and not plan.packets)

    def _numbered(self) -> Iterator[GopPlan]:
        gops = read_gops(self._video)
        ahead = self._measure_rate(gops)
        was_ours = False
        for gop in chain((ahead.popleft() for _ in range(len(ahead))), gops):
            if (is_ours := self.share(gop, self.progress) if self.share else True) is None:
                return
            plan, was_ours = self._number(gop, is_ours, was_ours), is_ours
            if gop.shown and gop.shown[0].time_s >= self._end_s - _EPSILON_S:
                return
            yield plan
        self.reached_end = True

    def _measure_rate(self, gops: Iterator[Gop]) -> deque[Gop]:
        ahead: deque[Gop] = deque()
        for gop in gops:
            ahead.append(gop)
            if self.progress.order or sum(len(each.shown) for each in ahead) >= _RATE_FRAMES:
                break
            if sum(each.nbytes for each in ahead) > _RATE_BYTES:
                break
        if len(ahead) > 1 and not ahead[0].packets[0].info.key and ahead[1].packets[0].info.key:
            ahead.popleft()  # The recording began between keyframes, and no player shows these.
        if not self.progress.order:
            self.progress.rate.measure([s.pts_s for each in ahead for s in each.shown if s.pts_s is not None])
            self.progress.timeline.interval_s = self.progress.rate.interval_s
        return ahead

    def _number(self, gop: Gop, is_ours: bool, was_ours: bool) -> GopPlan:
        """Leading frames go with the GOP before, which they depend on."""
        progress, plan = self.progress, GopPlan(gop, first=not self.progress.started)
        if plan.first:
            gop.shown = [coded for coded in gop.shown if not coded.info.leading]  # They refer to what is not here.
        interval_s = progress.rate.interval_s
        for place, coded in enumerate(gop.shown):
            before_s = progress.timeline.last_s
            coded.time_s = progress.timeline.place(coded.pts_s)
            progress.started = True
            lost = coded.info.missing if coded.pts_s is None else 0
            if before_s is not None and (gop.suspect if place else gop.after_loss):
                lost += max(round((coded.time_s - before_s) / interval_s) - 1, 0)
            coded.order, coded.index = progress.order, progress.index + lost
            progress.order, progress.index = coded.order + 1, coded.index + 1
            if self._start_s - _EPSILON_S <= coded.time_s < self._end_s - _EPSILON_S:
                chosen = progress.sampler.keeps(coded.time_s, progress.rate)
                if was_ours if coded.info.leading else is_ours:
                    coded.wanted = chosen
                    plan.lost += lost
                    plan.wanted += chosen
                    plan.sampled += not chosen
        plan.lead_in = bool(gop.shown) and gop.shown[-1].time_s < self._start_s - _EPSILON_S
        plan.read = plan.lost + plan.wanted + plan.sampled
        progress.rate.follow([coded.time_s for coded in gop.shown])
        return plan
