"""``tolerance_s``: moving chosen frames to ones that are cheaper to decode."""

import contextlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

import numpy as np

from streampipe.decode.container import Demuxer
from streampipe.sources.file.listing import Key, Listing
from streampipe.sources.file.numbering import EPSILON_S
from streampipe.sources.file.safety import Doubt
from streampipe.sources.file.seeking import go_to_packet

_MOST_LEADING = 16  # frames before an open GOP's keyframe


def cheapest_near(
    listing: Listing,
    chosen: Sequence[int],
    asked_s: Sequence[float],
    tolerance_s: float,
    open_video: Callable[[], Demuxer],
) -> list[int]:
    """For each of ``chosen``, which rise: the nearest keyframe within the tolerance, or else the earliest frame.

    No frame moves past halfway to its neighbours, so they stay distinct, in order and spread out.
    """
    if not tolerance_s or not listing.keys:
        return list(chosen)
    firsts, moved = [key.first for key in listing.keys], []
    earliest = np.searchsorted(listing.times_s, np.subtract(asked_s, tolerance_s + EPSILON_S)).tolist()
    latest = (np.searchsorted(listing.times_s, np.add(asked_s, tolerance_s + EPSILON_S)) - 1).tolist()
    with contextlib.closing(open_video()) as video:
        for i, index in enumerate(chosen):
            low = max(min(earliest[i], index), (chosen[i - 1] + index) // 2 + 1 if i else 0)
            high = min(max(latest[i], index), (index + chosen[i + 1]) // 2 if i + 1 < len(chosen) else latest[i])
            near = listing.keys[bisect_left(firsts, low - _MOST_LEADING) : bisect_right(firsts, high)]
            keyframes = (
                _keyframe_of(key, listing, video) for key in sorted(near, key=lambda key: abs(key.first - index))
            )
            moved.append(next((each for each in keyframes if low <= each <= high), low))
    return moved


def _keyframe_of(key: Key, listing: Listing, video: Demuxer) -> int:
    if key.keyframe is not None:
        return key.keyframe
    try:
        packet = go_to_packet(video, key.position, key.stamp, b"", is_exact=False)
    except Doubt:  # The reader will find that out too.
        return key.first
    return int(np.searchsorted(listing.times_s, (video.pts_s(packet.pts) or 0) + key.offset_s - EPSILON_S))
