"""When a file's frames can be predicted from its packets.

What one decoder gives, fed every packet from the start, is the truth: the *plain* way. Splitting a file among decoders,
skipping packets and seeking all rest on a prediction, so they are used only where nothing here doubts it.
"""

from itertools import pairwise
from typing import Any

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import CodecTemplate, Demuxer
from streampipe.sources.file.gops import Gop

# Each packet is one frame, and its own headers say whether decoding can begin there.
SAFE_CODECS = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "dnxhd")
_SAFE_CONTAINERS = ("mov", "matroska", "mpegts", "hls", "flv", "avi", "ivf", "h264", "hevc", "obu")
_HOLE = bytes(64)
_MADE_UP_STEP_S = 1e-4  # A muxer that is given no timestamp writes the last one, plus a tick.


class Doubt(Exception):
    """The prediction may be wrong from here on, so the plain way takes over. The message says why."""


def why_plain(video: Demuxer) -> str | None:
    """Why the whole of a file is read the plain way, if it is."""
    if video.codec not in SAFE_CODECS:
        return f"{video.codec} is not known to be safe to split"
    if video.format not in _SAFE_CONTAINERS:
        return f"the {video.format} format is not known to be safe to split"
    if video.interlaced:
        return "it is interlaced"
    return None if video.can_reopen else "it can be read only once"


def has_hole(packet: Any) -> bool:
    """A part of a file that was never written reads as zeros, which compressed video has no long runs of."""
    return _HOLE in bytes(packet)


def check_gop(gop: Gop, video: Demuxer, template: CodecTemplate) -> None:
    """Raises ``Doubt``. ``template`` is that of the file's first GOP."""
    untimed = [coded.pts_s is None for coded in gop.shown]
    if gop.entry is EntryPoint.NONE:
        is_key = gop.packets[0].info.key
        raise Doubt("its keyframes are not safe to split at" if is_key else "it goes on for long without a keyframe")
    if gop.template is not template:
        raise Doubt("another recording is joined on")
    if gop.suspect or gop.after_loss:
        raise Doubt("packets may be missing")
    if not all(coded.info.picture for coded in gop.packets):
        raise Doubt("some of its packets hold no frame")
    if any(untimed) and not all(untimed):
        raise Doubt("some of its packets have no timestamp")
    if video.reorder_depth and video.has_pts:
        if any(coded.packet.pts is None for coded in gop.shown):
            raise Doubt("its B-frames have no timestamps of their own")
        stamps = [coded.packet.dts for coded in gop.packets if coded.packet.dts is not None]
        if sum((after - before) * video.time_base_s < _MADE_UP_STEP_S for before, after in pairwise(stamps)) > 2:
            raise Doubt("its B-frames have made-up timestamps")
