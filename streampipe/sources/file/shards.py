"""One process's share of a source. The shares of a source give each of its frames exactly once."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import av

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.errors import SourceError
from streampipe.sources.file.gops import Gop
from streampipe.sources.file.planner import Planner, PlanState
from streampipe.sources.file.seeking import seek_to_start

_BLOCK_FRAMES = 24


@dataclass(frozen=True)
class RoundRobinShard:
    """Blocks dealt out in turn. It needs no planning, as each process reads all packets and decodes only its own."""

    number: int
    of: int

    def pick(self, items: Sequence[Any]) -> Any:
        return items[self.number % self.of :: self.of]

    def begin(self, video: Demuxer, planner: Planner, start_s: float) -> None:
        seek_to_start(video, planner.progress, start_s)
        block = frames = 0

        def share(gop: Gop, _progress: PlanState) -> bool:
            nonlocal block, frames
            if gop.entry is not EntryPoint.NONE and frames >= _BLOCK_FRAMES:
                block, frames = block + 1, 0
            frames += len(gop.shown)
            return block % self.of == self.number % self.of

        planner.share = share


@dataclass(frozen=True)
class _Bookmark:
    progress: PlanState
    preamble: bytes
    packets_before: int
    position: int | None
    stamp: int | None


@dataclass(frozen=True)
class RangeShard:
    """A run of images, or of GOPs that ``cut_video`` found."""

    first: int
    stop: int
    bookmark: _Bookmark | None = None

    def pick(self, items: Sequence[Any]) -> Any:
        return items[self.first : self.stop]

    def begin(self, video: Demuxer, planner: Planner, start_s: float) -> None:
        if self.bookmark is None:
            seek_to_start(video, planner.progress, start_s)
        else:
            planner.progress = copy.deepcopy(self.bookmark.progress)
            _go_to(video, self.bookmark)
        gops = count(self.first)
        # The GOP after the last is still read, for the frames that lead it.
        planner.share = lambda _group, _progress: None if (number := next(gops)) > self.stop else number < self.stop


def _go_to(video: Demuxer, bookmark: _Bookmark) -> None:
    """Formats with no dependable way to seek are read through."""
    if bookmark.preamble:
        video.bitstream.classify(av.Packet(bookmark.preamble))
    by_position = bookmark.position is not None and video.format in ("mov", "matroska", "avi", "mpegts")
    if by_position and video.format == "mpegts":
        video.seek(bookmark.position or 0, by_bytes=True)
    elif by_position:  # A little early, as containers index by different timestamps.
        video.seek((bookmark.stamp or 0) - round(1 / video.time_base_s))
    for number, packet in enumerate(iter(video.read, None)):
        if packet.pos == bookmark.position if by_position else number == bookmark.packets_before:
            return video.unread([packet])
    raise SourceError(f"{video.label}: changed while it was read, or its index is wrong")


def cut_video(
    video: Demuxer, planner: Planner, start_s: float, is_enough: Callable[[int, int], bool]
) -> list[RangeShard]:
    """Read all packets, decoding none. A slice ends at the first safe keyframe after ``is_enough(frames, bytes)``."""
    seek_to_start(video, planner.progress, start_s)
    starts: list[tuple[int, _Bookmark | None]] = [(0, None)]
    gops = frames = nbytes = 0

    def note(gop: Gop, progress: PlanState) -> bool:
        nonlocal gops, frames, nbytes
        if gop.entry is not EntryPoint.NONE and is_enough(frames, nbytes):
            key = gop.packets[0].packet
            stamp = key.dts if key.pts is None or video.format == "avi" else key.pts
            starts.append((gops, _Bookmark(copy.deepcopy(progress), gop.preamble, gop.packets_before, key.pos, stamp)))
            frames = nbytes = 0
        gops += 1
        if (progress.timeline.last_s or 0) >= start_s:
            frames, nbytes = frames + len(gop.shown), nbytes + gop.nbytes
        return True

    planner.share = note
    for _ in planner.plans():
        pass
    return [
        RangeShard(first, stop, bookmark)
        for (first, bookmark), stop in zip(starts, [*(first for first, _ in starts[1:]), gops], strict=True)
    ]
