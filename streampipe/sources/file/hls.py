"""Finding the segments of a finished HLS playlist that were passed over, which FFmpeg does without an error."""

from itertools import accumulate
from pathlib import Path
from urllib.request import url2pathname

from streampipe.decode.container import Demuxer
from streampipe.decode.hls import Playlist, Segment, parse_playlist
from streampipe.sources.file.numbering import FrameCounter


def _read(path: Path) -> Playlist:
    return parse_playlist(path.read_text(errors="replace"), path.absolute().as_uri())


def _path(url: str) -> Path:
    return Path(url2pathname(url.removeprefix("file://")))


def _is_absent(segment: Segment) -> bool:
    path = _path(segment.media.url)
    return segment.media.url.startswith("file:") and not (path.is_file() and path.stat().st_size)


def _of_variant_played(video: Demuxer) -> list[Segment]:
    playlist = _read(Path(video.container.name.removeprefix("file:")))
    for (_, bit_rate), url in playlist.variants:
        if str(bit_rate) == video.stream.metadata.get("variant_bitrate"):
            return _read(_path(url)).segments
    return playlist.segments


def _left_a_pause(segment: Segment, start_s: float, counter: FrameCounter) -> bool:
    """One that is damaged, or that failed once and is back by now, left a pause of just its own place and length."""
    interval_s = counter.rate.interval_s
    return any(
        before_s + interval_s / 2 < start_s and start_s + segment.length_s < after_s + interval_s
        for before_s, after_s in counter.pauses
    )


def missing_segments(video: Demuxer, counter: FrameCounter) -> tuple[int, str] | None:
    """The frames that were lost with them, and what to say."""
    hls = video.origin.hls
    try:
        segments = hls.playlist.segments if hls else _of_variant_played(video)
    except (OSError, ValueError, KeyError):
        return 0, "its playlist could not be read again, so segments may be missing"
    starts_s = [0.0, *accumulate(segment.length_s for segment in segments)]
    lost_s = [
        segment.length_s
        for segment, start_s in zip(segments, starts_s, strict=False)
        if (segment in hls.missing if hls else _is_absent(segment)) or _left_a_pause(segment, start_s, counter)
    ]
    if not lost_s:
        return None
    frames = round(sum(lost_s) / counter.rate.interval_s)
    return frames, f"{len(lost_s):,} of its {len(segments):,} segments could not be read"
