"""Finding the segments that FFmpeg passed over in a finished HLS playlist, which it does without an error."""

import contextlib
import re
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from streampipe.decode.container import Demuxer
from streampipe.decode.web import Transfer
from streampipe.options import urls
from streampipe.sources.file.numbering import FrameCounter

_SEGMENT = re.compile(r"^#EXTINF:\s*([\d.]+).*\n(?:\s*#.*\n)*\s*(\S.*?)\s*$", re.MULTILINE)
_VARIANT = re.compile(r"^#EXT-X-STREAM-INF:.*?(?<![A-Z-])BANDWIDTH=(\d+).*\n\s*(\S.*?)\s*$", re.MULTILINE)


def _beside(playlist: str, name: str) -> str:
    is_web = urls.scheme_of(playlist) or urls.scheme_of(name)
    return urljoin(playlist, name) if is_web else str(Path(playlist).parent / name)


def _open(place: str) -> Any:
    return contextlib.closing(Transfer(place) if urls.scheme_of(place) else open(place, "rb"))


def _is_there(place: str) -> bool:
    try:
        with _open(place) as segment:
            return bool(segment.read(1))
    except OSError:
        return False


def _segments(playlist: str, bandwidth: str | None) -> list[tuple[float, str]]:
    """Each one's length and address, in the variant that was played."""
    with _open(playlist) as file:
        text = b"".join(iter(file.read, b"")).decode(errors="replace")
    if variant := dict(_VARIANT.findall(text)).get(bandwidth):
        return _segments(_beside(playlist, variant), None)
    return [(float(length_s), _beside(playlist, name)) for length_s, name in _SEGMENT.findall(text)]


def missing_segments(video: Demuxer, counter: FrameCounter) -> tuple[int, str] | None:
    """The frames that were lost with them, and what to say. A pause or an early end is the sign to go and look."""
    interval_s, played_s = counter.rate.interval_s, counter.timeline.last_s or 0
    short_by_s = (video.container.duration or 0) / 1e6 - played_s - interval_s
    if not counter.pauses and short_by_s < 1.5 * interval_s:
        return None
    try:
        segments = _segments(video.container.name.removeprefix("file:"), video.stream.metadata.get("variant_bitrate"))
    except OSError:
        return 0, "its playlist could not be read again, so segments may be missing"
    # A segment that failed once may be back by now, but it has left a pause of just its own place and length.
    starts_s = [0.0, *accumulate(length_s for length_s, _ in segments)]
    lost_s = [
        length_s
        for (length_s, place), start_s in zip(segments, starts_s, strict=False)
        if any(
            before_s + interval_s / 2 < start_s and start_s + length_s < after_s + interval_s
            for before_s, after_s in counter.pauses
        )
        or not _is_there(place)
    ]
    if not lost_s:
        return None
    return round(sum(lost_s) / interval_s), f"{len(lost_s):,} of its {len(segments):,} segments could not be read"
