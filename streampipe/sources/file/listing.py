"""Every frame of a file, with its time, and the keyframes that a reader can jump to."""

import contextlib
import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.decode.container import Demuxer
from streampipe.decode.decoder import Decoder
from streampipe.decode.timeline import Rate, Sampler
from streampipe.errors import SourceError
from streampipe.runtime.clock import Clock
from streampipe.sources.file.gops import read_gops
from streampipe.sources.file.numbering import EPSILON_S, Selection
from streampipe.sources.file.plain import PlainDecoding, PlainFrame
from streampipe.sources.file.planner import GopPlan, Planner
from streampipe.sources.file.safety import Doubt, check_gop, why_plain
from streampipe.sources.file.seeking import can_return_to, go_to_packet, stamp_of


class Key(NamedTuple):
    """Where a GOP begins."""

    first: int  # the index of its first frame. In an open GOP, that comes before the keyframe
    keyframe: int | None  # the keyframe's own index; None if only its packet can tell
    position: int
    stamp: int
    offset_s: float  # from a timestamp to its time
    preamble: bytes = b""


@dataclass(frozen=True, eq=False)
class Listing:
    indices: NDArray[np.int64]  # They rise, and pass over only frames that are lost.
    times_s: NDArray[np.float64]
    rate: Rate  # as a reader measures it before the first frame
    keys: tuple[Key, ...] = ()  # one for each GOP, or none if the file cannot be jumped in
    is_from_index: bool = False

    def rows_chosen(self, selection: Selection) -> NDArray[np.int64]:
        """The places in ``indices`` of the frames that ``fps``, ``start`` and ``end`` choose."""
        bounds_s = selection.start_s - EPSILON_S, (selection.end_s or np.inf) - EPSILON_S
        first, stop = np.searchsorted(self.times_s, bounds_s)
        if not selection.fps:
            return np.arange(first, stop)
        rate, sampler, rows = copy.deepcopy(self.rate), Sampler(selection.fps), []
        for row, time_s in enumerate(self.times_s[:stop].tolist()):
            rate.follow(time_s)
            if row >= first and sampler.keeps(time_s, rate):
                rows.append(row)
        return np.array(rows, np.int64)


def list_frames(video: Demuxer, *, trusts_index: bool = True) -> Listing:
    """From the container's index, or else from the packets, or else by decoding. ``video`` stands at its start."""
    if why_plain(video):
        return _by_decoding(video)
    with contextlib.suppress(Doubt):
        planner = Planner(video, Selection())
        return (trusts_index and _from_index(planner)) or _from_packets(planner)
    with contextlib.closing(video.open_again()) as again:
        return _by_decoding(again)


def _from_index(planner: Planner) -> Listing | None:
    """An MP4 lists each packet's DTS. Those are the frames' times if nothing is reordered, or the rate is constant."""
    video, gops, file = planner.video, planner.first_gops, planner.video.origin.file
    if video.format != "mov" or len(entries := video.stream.index_entries) != video.stream.frames or not gops:
        return None
    table = np.array([(each.pos, each.size, each.timestamp, each.is_keyframe, each.is_discard) for each in entries])
    positions, sizes, stamps, are_keys, are_hidden = table.T
    steps = np.diff(stamps)
    is_cut_short = (positions + sizes).max() > (file.size if file else video.size)
    if are_hidden.any() or not sizes.all() or is_cut_short or (steps <= 0).any():
        return None
    if video.reorder_depth and (steps != steps[:1]).any():
        return None

    # The GOPs that were read to measure the rate must bear the index out.
    for gop in gops:
        check_gop(gop, video, gops[0].template)
    shown: list[Any] = [coded for gop in gops for coded in gop.shown]
    firsts, zero = np.flatnonzero(are_keys).tolist(), shown[0].packet.pts
    if gops[0].leading or [gop.packets[0].packet.pos for gop in gops] != positions[firsts[: len(gops)]].tolist():
        return None
    stamps += (zero or 0) - stamps[0]
    if [coded.packet.pts for coded in shown] != stamps[: len(shown)].tolist():
        return None

    offset_s = -zero * video.time_base_s
    middles = (np.array(firsts) + [*firsts[1:], len(stamps)]) // 2
    keys = tuple(
        Key(first, None if video.reorder_depth else first, position, stamp, offset_s)
        for first, position, stamp in zip(firsts, positions[firsts].tolist(), stamps[middles].tolist(), strict=True)
    )
    if video.reorder_depth and len(keys) > len(gops):
        _correct_end(stamps, keys[-1], video)
    times_s = stamps * video.time_base_s + offset_s
    return Listing(np.arange(len(stamps)), times_s, planner.counter.rate, keys, is_from_index=True)


def _correct_end(stamps: NDArray[np.int64], last: Key, video: Demuxer) -> None:
    """A copy that was cut short may end with a frame that is shown after B-frames that it no longer has."""
    with contextlib.suppress(Doubt):
        go_to_packet(video, last.position, last.stamp, last.preamble, is_exact=False)
        own = [coded.packet.pts for gop in read_gops(video) for coded in gop.shown]
        if len(own) == len(stamps) - last.first and None not in own and own[0] == stamps[last.first]:
            stamps[last.first :] = own


def _from_packets(planner: Planner) -> Listing:
    rate, planner.first_gops = copy.deepcopy(planner.counter.rate), []
    times_s, keys = list[float](), []
    for plan in planner.numbered():
        times_s += [coded.time_s for coded in plan.gop.shown]
        keys.append(_key_of(plan, planner))
    return Listing(np.arange(len(times_s)), np.array(times_s), rate, () if None in keys else tuple(filter(None, keys)))


def _key_of(plan: GopPlan, planner: Planner) -> Key | None:
    """None if the GOP cannot be found again, or its times depend on the frames before it."""
    gop, offset_s = plan.gop, planner.counter.timeline.offset_s
    keyframe, first = gop.packets[0], gop.shown[0] if gop.shown else None
    if not first or first.pts_s is None or offset_s is None or first.pts_s + offset_s != first.time_s:
        return None
    if not can_return_to(planner.video, packet := keyframe.packet):
        return None
    index = max(keyframe.index, first.index)  # An edit list may hide the keyframe.
    return Key(first.index, index, packet.pos, stamp_of(packet) or 0, offset_s, gop.preamble)


def _by_decoding(video: Demuxer) -> Listing:
    planner = Planner(video, Selection())
    rate, planner.first_gops = copy.deepcopy(planner.counter.rate), []
    decoding = PlainDecoding(planner, lambda template: Decoder(template, 1, None, Clock()))
    frames = [(found.index, found.time_s) for found in decoding if isinstance(found, PlainFrame)]
    if not frames:
        raise SourceError(f"{video.label}: holds no frames")
    indices, times_s = zip(*frames, strict=True)
    return Listing(np.array(indices), np.array(times_s), rate)
