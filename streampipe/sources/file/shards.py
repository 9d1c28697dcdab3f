"""One process's share of a source. The shards of a source give each of its frames exactly once."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.sources.file.gops import Gop, read_gops
from streampipe.sources.file.jumping import gops_holding
from streampipe.sources.file.listing import Listing
from streampipe.sources.file.numbering import FrameCounter, Selection
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import Doubt, why_plain
from streampipe.sources.file.seeking import can_return_to, go_to_packet, seek_to_start, stamp_of

_BLOCK_FRAMES = 24


@dataclass(frozen=True)
class RoundRobinShard:
    """Blocks of GOPs dealt out in turn. It needs no planning, as each process reads all packets and decodes its own."""

    number: int
    of: int

    @property
    def takes_whole_files(self) -> bool:
        """A file that cannot be split is all one block, the first."""
        return self.number % self.of == 0

    def pick(self, items: Sequence[Any]) -> Any:
        return items[self.number % self.of :: self.of]

    def narrow(self, selection: Selection) -> Selection:
        return selection

    def deal(self, gops: Iterator[Gop]) -> Iterator[Gop]:
        """Leading frames go with the GOP before, which they depend on."""
        block, frames, was_ours = 0, 0, self.takes_whole_files
        for gop in gops:
            if gop.entry is not EntryPoint.NONE and frames >= _BLOCK_FRAMES:
                block, frames = block + 1, 0
            is_ours = block % self.of == self.number % self.of
            for coded in gop.packets:
                coded.is_ours = was_ours if coded.info.leading else is_ours
            frames, was_ours = frames + len(gop.shown), is_ours
            yield gop

    def begin(self, planner: Planner) -> None:
        """Blocks are counted from the file's start, so it does not seek."""


@dataclass(frozen=True)
class _Bookmark:
    """A keyframe, and how reading stood before its GOP."""

    counter: FrameCounter
    preamble: bytes
    position: int
    stamp: int


@dataclass(frozen=True)
class RangeShard:
    """Consecutive images, or a video's frames from one keyframe's index up to another's."""

    first: int
    stop: float
    bookmark: Any = field(default=None, repr=False)  # a ``_Bookmark``; for images, a file's number and first index

    takes_whole_files = True

    def pick(self, items: Sequence[Any]) -> Any:
        return items[self.first : int(self.stop)]

    def narrow(self, selection: Selection) -> Selection:
        return dataclasses.replace(selection, first=self.first, stop=self.stop)

    def deal(self, gops: Iterator[Gop]) -> Iterator[Gop]:
        return gops

    def begin(self, planner: Planner) -> None:
        """Without a bookmark, the packets before its first frame are read through."""
        video, bookmark = planner.video, self.bookmark
        if bookmark is None:
            return seek_to_start(planner)
        go_to_packet(video, bookmark.position, bookmark.stamp, bookmark.preamble)
        selection, planner.counter = planner.counter.selection, copy.deepcopy(bookmark.counter)
        planner.counter.selection, planner.gops = selection, read_gops(video)


@dataclass(frozen=True)
class WantedShard:
    """Frames that were chosen by their indices. With a ``listing`` that has keys, only their GOPs are read."""

    wanted: tuple[int, ...]  # rising
    listing: Listing | None = field(default=None, repr=False)

    takes_whole_files = True

    def pick(self, items: Sequence[Any]) -> Any:
        """The source itself knows which of its files or rows hold ``wanted``."""
        return items

    def narrow(self, selection: Selection) -> Selection:
        return Selection(selection.fps, first=self.wanted[0], stop=self.wanted[-1] + 1, wanted=frozenset(self.wanted))

    def deal(self, gops: Iterator[Gop]) -> Iterator[Gop]:
        return gops

    def begin(self, planner: Planner) -> None:
        if self.listing and self.listing.keys:
            planner.gops = gops_holding(self.wanted, planner, self.listing)


def cut_video(video: Demuxer, selection: Selection, is_enough: Callable[[int, int], bool]) -> list[RangeShard]:
    """Read all packets, decoding none. A shard ends at the first safe keyframe after ``is_enough(frames, bytes)``."""
    if why_plain(video):
        return []
    planner = Planner(video, selection)
    starts: list[tuple[int, _Bookmark | None]] = [(0, None)]
    frames, nbytes, has_begun = 0, 0, not selection.start_s
    with contextlib.suppress(Doubt):  # The last shard then has all the rest.
        seek_to_start(planner)
        before = copy.deepcopy(planner.counter)
        for plan in planner.numbered():
            gop, key = plan.gop, plan.gop.packets[0].packet
            own = [coded.index for coded in gop.shown if not coded.info.leading]
            if own and frames and is_enough(frames, nbytes):
                can_seek = can_return_to(video, key)
                starts.append(
                    (own[0], _Bookmark(before, gop.preamble, key.pos, stamp_of(key) or 0) if can_seek else None)
                )
                frames = nbytes = 0
            if has_begun:
                frames, nbytes = frames + len(gop.shown), nbytes + gop.nbytes
            has_begun = (planner.counter.timeline.last_s or 0) >= selection.start_s
            if is_enough(frames, nbytes):
                before = copy.deepcopy(planner.counter)
    stops = [*(first for first, _ in starts[1:]), math.inf]
    return [RangeShard(first, stop, bookmark) for (first, bookmark), stop in zip(starts, stops, strict=True)]
