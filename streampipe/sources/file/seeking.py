"""Jumping ahead in a file without losing count of its frames."""

from typing import Any

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer, new_packet
from streampipe.sources.file.gops import read_gops
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import Doubt, check_gop

_LEAD_S = 2.0  # An open GOP's first frames need the GOP before it.
_CHUNK_HEADER_BYTES = {"mov": 0, "avi": 8}  # An index entry points this far before its packet.


def seek_to_start(planner: Planner) -> None:
    """Go to a keyframe before the start, where the container lists every frame, so those passed over can be counted.

    Other files are read up to it without decoding. Raises ``Doubt`` if the index does not hold what it promised.
    """
    video, gops, start_s = planner.video, planner.first_gops, planner.counter.selection.start_s
    if start_s <= _LEAD_S or video.format not in _CHUNK_HEADER_BYTES or not gops:
        return
    try:
        for gop in gops:
            check_gop(gop, video, gops[0].template)
    except Doubt:
        return
    shown = [coded for gop in gops for coded in gop.shown if not (gop.opens_file and coded.info.leading)]
    if not shown or (zero_s := shown[0].pts_s) is None:
        return

    target, entries = int((zero_s + start_s - _LEAD_S) / video.time_base_s), video.stream.index_entries
    read, header = sum(len(gop.packets) for gop in gops), _CHUNK_HEADER_BYTES[video.format]
    passed = [entries[i] for i in range(read, entries.search_timestamp(target) + 1)]
    if sum(entry.is_keyframe for entry in passed) < 2:  # What was read to measure the rate reaches nearly that far.
        return
    if any(entry.is_discard or not entry.size for entry in passed):  # An edit list cuts here.
        return
    if entries[read - 1].pos + header != gops[-1].packets[-1].packet.pos:  # The index does not list what was read.
        return
    places = {entry.pos + header: i for i, entry in enumerate(passed)}
    if len(places) < len(passed):  # An edit list shows something twice.
        return

    key = video.read() if video.seek(target) else None
    if key is None or key.pos not in places or video.bitstream.classify(key).entry is EntryPoint.NONE:
        raise Doubt("its index is wrong")
    video.unread([key])
    planner.counter.skip(len(shown) + places[key.pos], zero_s)
    planner.gops = read_gops(video)


def stamp_of(packet: Any) -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def can_return_to(video: Demuxer, packet: Any) -> bool:
    return video.format in ("mov", "matroska", "avi", "mpegts") and None not in (packet.pos, stamp_of(packet))


def go_to_packet(video: Demuxer, position: int, stamp: int, preamble: bytes, *, is_exact: bool = True) -> Any:
    """Have the keyframe at this place in the file be read next, and return it. Raises ``Doubt`` if it is not found.

    ``stamp`` is its timestamp or, unless it ``is_exact``, one within its GOP.
    """
    if preamble:
        video.bitstream.classify(new_packet(preamble))
    by_bytes = video.format == "mpegts"
    # Containers index by different timestamps, so the second try is a little early.
    for target in [position] if by_bytes else [stamp, stamp - round(1 / video.time_base_s)]:
        for packet in iter(video.read, None) if video.seek(target, by_bytes=by_bytes) else ():
            if packet.pos == position and (stamp_of(packet) == stamp or not is_exact):
                video.unread([packet])
                return packet
            if (packet.pos or 0) > position:
                break
    raise Doubt("its index is wrong")
