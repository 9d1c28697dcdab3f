"""Predicts a file's frames from its packets alone, and works out which packets have to be decoded."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.decode.decoder import Decoder
from streampipe.runtime.clock import Clock
from streampipe.sources.file.gops import Gop, GopPacket, read_gops
from streampipe.sources.file.numbering import Choice, FrameCounter, Selection, read_ahead
from streampipe.sources.file.safety import Doubt, check_gop
from streampipe.sources.file.truncation import check_end

if TYPE_CHECKING:
    from streampipe.batch.early import Row

_REORDER_MARGIN = 4  # on top of the declared depth, which FFmpeg may only have guessed


@dataclass(eq=False)
class GopPlan:
    """What to decode of one GOP."""

    gop: Gop
    packets: list[GopPacket] = field(default_factory=list)
    resumes: bool = False  # Packets were left out before it, so the decoder starts afresh.
    wanted: int = 0
    sampled: list[int] = field(default_factory=list)  # the indices of the frames that ``fps`` passes over
    rows: "dict[int, Row]" = field(default_factory=dict)  # by index, for the frames whose tensors are to be made early
    next_key_s: float = math.inf
    is_last: bool = True


class Planner:
    """It stands at the file's start. A shard or a seek may then move ``counter`` and ``gops`` on."""

    def __init__(self, video: Demuxer, selection: Selection, shard: Any = None) -> None:
        self.video, self._template = video, video.template
        gops = read_gops(video)
        self.first_gops, self.gops = read_ahead(shard.deal(gops) if shard else gops)
        self.counter = FrameCounter(video, selection, self.first_gops)

    def numbered(self) -> Iterator[GopPlan]:
        """Raises ``Doubt`` at the first GOP that cannot be predicted, or at an end that is not as it should be."""
        for gop in decodable(self.gops):
            check_gop(gop, self.video, self._template)
            yield self._number(gop)
            if self.counter.is_over:
                return
        if check_end(self.video, self.counter) != (0, None):
            raise Doubt("it is damaged")

    def plans(self) -> Iterator[GopPlan]:
        """Each is yielded once the next is known to be sound, as that decides how much of it is needed."""
        broken = True
        for plan, following in pairwise(chain(self.numbered(), [None])):
            assert plan is not None
            broken = self._choose_packets(plan, following, broken or plan.gop.jumped_to is not None)
            yield plan

    def go_to_sure_point(self, index: int) -> None:
        """Pass over the GOPs that the plain way need not decode to give the frames from ``index`` on.

        ``gops`` then begins with a keyframe, without its leading frames, and ``counter`` stands before that keyframe.
        """
        counter, kept, gops = copy.deepcopy(self.counter), list[Gop](), decodable(self.gops)
        for gop in gops:
            kept.append(gop)
            try:
                check_gop(gop, self.video, self._template)
            except Doubt:
                break
            leading = [coded for coded in gop.shown if coded.info.leading and not gop.opens_file]
            if _holds_frames_from(index, counter, leading):
                break
            self.counter, kept = copy.deepcopy(counter), [gop]
            if _holds_frames_from(index, counter, [coded for coded in gop.shown if not coded.info.leading]):
                break
        if kept and kept[0].entry is EntryPoint.OPEN:
            kept[0].packets = [coded for coded in kept[0].packets if not coded.info.leading]
            kept[0].shown = [coded for coded in kept[0].shown if not coded.info.leading]
        self.gops = chain(kept, gops)

    def _number(self, gop: Gop) -> GopPlan:
        plan = GopPlan(gop)
        if gop.opens_file:  # Its leading frames refer to what is not there.
            gop.shown = [coded for coded in gop.shown if not coded.info.leading]
        if gop.jumped_to and gop.shown:
            self.counter.index = gop.jumped_to[0]
            self.counter.timeline.jump(gop.shown[0].pts_s or 0.0, gop.jumped_to[1])
        for coded in gop.shown:
            coded.index, coded.time_s, choice = self.counter.count(coded.pts_s)
            if coded.is_ours and choice is Choice.WANTED:
                coded.wanted = True
                plan.wanted += 1
            elif coded.is_ours and choice is Choice.SAMPLED:
                plan.sampled.append(coded.index)
        return plan

    def _choose_packets(self, plan: GopPlan, following: GopPlan | None, broken: bool) -> bool:
        """``broken`` says whether a reference frame was left out just before. Returns the same for the next GOP."""
        gop = plan.gop
        plan.resumes, plan.is_last, needed = broken, following is None, len(gop.packets)
        if following and following.gop.shown:
            plan.next_key_s = following.gop.shown[0].time_s
        if not (following and any(coded.wanted for coded in following.gop.leading)):
            needed = max((i + 1 for i, coded in enumerate(gop.packets) if coded.wanted), default=0)
            if needed and not gop.exact:
                needed += self.video.reorder_depth + _REORDER_MARGIN + len(gop.leading)
        plan.packets = [
            coded
            for coded in gop.packets[:needed]
            if coded.wanted or not (coded.info.droppable or (coded.info.leading and broken))
        ]
        return not all(coded.info.droppable for coded in gop.packets[needed:]) or (broken and not plan.packets)


def decodable(gops: Iterator[Gop]) -> Iterator[Gop]:
    """A recording may begin between keyframes. Those packets are left out once they are seen to give no frame."""
    first = list(islice(gops, 2))
    if len(first) == 2 and not first[0].packets[0].info.key and first[1].entry is EntryPoint.CLEAN:
        decoder = Decoder(first[0].template, 1, None, Clock())
        if not (any(decoder.feed(coded.packet) for coded in first[0].packets) or decoder.drain()):
            del first[0]
        del decoder
    while first:
        yield first.pop(0)
    yield from gops


def _holds_frames_from(index: int, counter: FrameCounter, packets: list[GopPacket]) -> bool:
    """Count these frames, and say whether any from ``index`` on is asked for."""
    counted = [counter.count(coded.pts_s) for coded in packets]
    return counter.is_over or any(own >= index and choice is not Choice.OUTSIDE for own, _, choice in counted)
