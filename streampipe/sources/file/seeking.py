"""Jumping ahead in a file without losing count of its frames."""

from typing import Any

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.sources.file.gops import read_gops
from streampipe.sources.file.planner import PlanState

# Reading packets without decoding them gives exact frame numbers and is quick, but not for ever.
_MOST_BYTES_READ_THROUGH = 256 << 20
_LEAD_S = 2.0  # An open GOP's first frames need the GOP before it.
_UNSAFE_GROUPS = 2  # With intra refresh, the picture is whole only a GOP after decoding began.


def seek_to_start(video: Demuxer, progress: PlanState, start_s: float) -> None:
    """Go to a keyframe before ``start_s``, where the container has an index; the planner skips what remains.

    MP4 and AVI index every frame, so the frames passed over can be counted. In a large Matroska file they are
    worked out from the frame rate.
    """
    complete = video.format in ("mov", "avi") and video.stream.frames > 0
    large = video.format == "matroska" and (video.container.size or 0) > _MOST_BYTES_READ_THROUGH
    if start_s <= _LEAD_S or not (complete or large) or not video.container.size:
        return
    first = next((gop for gop in read_gops(video) if gop.shown), None)
    zero_s = first.shown[0].pts_s if first else None
    if zero_s is None:
        video.seek(0)
        return
    key: Any
    target = int((zero_s + start_s - _LEAD_S) / video.time_base_s)
    for _ in range(_UNSAFE_GROUPS + 1):
        video.seek(target)
        if (key := video.read()) is None:
            progress.index = video.stream.frames
            return
        video.unread([key])
        if video.bitstream.classify(key).entry is not EntryPoint.NONE:
            break
        target = min(stamp for stamp in (key.pts, key.dts) if stamp is not None) - 1
    if complete:
        entries = video.stream.index_entries
        before = [entries[i] for i in range(max(entries.search_timestamp(key.dts, any_frame=True), 0))]
        passed = sum(not entry.is_discard and entry.size > 0 for entry in before)
    else:
        passed = round((key.pts * video.time_base_s - zero_s) / video.declared_interval_s)
    if passed > 0:
        progress.skip(passed, zero_s)
