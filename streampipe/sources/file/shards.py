"""One process's share of a source. The shares of a source give each of its frames exactly once."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import av

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Video
from streampipe.errors import SourceError
from streampipe.sources.file.gops import Group
from streampipe.sources.file.planner import Planner, Progress
from streampipe.sources.file.seeking import seek_to_start

_BLOCK_FRAMES = 24


@dataclass(frozen=True)
class EveryNth:
    """Blocks dealt out in turn. It needs no planning, as each process reads all packets and decodes only its own."""

    number: int
    of: int

    def pick(self, items: Sequence[Any]) -> Any:
        return items[self.number % self.of :: self.of]

    def begin(self, video: Video, planner: Planner, start_s: float) -> None:
        seek_to_start(video, planner.progress, start_s)
        block = frames = 0

        def share(group: Group, _progress: Progress) -> bool:
            nonlocal block, frames
            if group.entry is not EntryPoint.NONE and frames >= _BLOCK_FRAMES:
                block, frames = block + 1, 0
            frames += len(group.shown)
            return block % self.of == self.number % self.of

        planner.share = share


@dataclass(frozen=True)
class _Bookmark:
    progress: Progress
    preamble: bytes
    packets_before: int
    position: int | None
    stamp: int | None


@dataclass(frozen=True)
class Slice:
    """A run of images, or of keyframe groups that ``cut_video`` found."""

    first: int
    stop: int
    bookmark: _Bookmark | None = None

    def pick(self, items: Sequence[Any]) -> Any:
        return items[self.first : self.stop]

    def begin(self, video: Video, planner: Planner, start_s: float) -> None:
        if self.bookmark is None:
            seek_to_start(video, planner.progress, start_s)
        else:
            planner.progress = copy.deepcopy(self.bookmark.progress)
            _go_to(video, self.bookmark)
        groups = count(self.first)
        # The group after the last is still read, for the frames that lead it.
        planner.share = lambda _group, _progress: None if (number := next(groups)) > self.stop else number < self.stop


def _go_to(video: Video, bookmark: _Bookmark) -> None:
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


def cut_video(video: Video, planner: Planner, start_s: float, is_enough: Callable[[int, int], bool]) -> list[Slice]:
    """Read all packets, decoding none. A slice ends at the first safe keyframe after ``is_enough(frames, bytes)``."""
    seek_to_start(video, planner.progress, start_s)
    starts: list[tuple[int, _Bookmark | None]] = [(0, None)]
    groups = frames = nbytes = 0

    def note(group: Group, progress: Progress) -> bool:
        nonlocal groups, frames, nbytes
        if group.entry is not EntryPoint.NONE and is_enough(frames, nbytes):
            key = group.steps[0].packet
            stamp = key.dts if key.pts is None or video.format == "avi" else key.pts
            starts.append(
                (groups, _Bookmark(copy.deepcopy(progress), group.preamble, group.packets_before, key.pos, stamp))
            )
            frames = nbytes = 0
        groups += 1
        if (progress.timeline.last_s or 0) >= start_s:
            frames, nbytes = frames + len(group.shown), nbytes + group.nbytes
        return True

    planner.share = note
    for _ in planner.stretches():
        pass
    return [
        Slice(first, stop, bookmark)
        for (first, bookmark), stop in zip(starts, [*(first for first, _ in starts[1:]), groups], strict=True)
    ]
