"""Whether a file's video ended where the file says that it should."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import av

from streampipe.decode.container import Demuxer, open_container
from streampipe.sources.file.planner import PlanState

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_LEAST_JOINED_BYTES = 4096
_LOOK_BYTES = 16 << 20


def _declared_bytes(video: Demuxer, path: Path) -> int:
    """How long the file's header says that it is; 0 where it does not say."""
    with path.open("rb") as file:
        head = file.read(128)
    if video.format == "avi":
        size = int.from_bytes(head[4:8], "little")
        return size if size < 2**32 - 1 else 0
    before, _, field = head.partition(_MATROSKA_SEGMENT)
    length = 9 - field[0].bit_length() if field else 0  # The size's first set bit ends its length.
    size = int.from_bytes(field[:length]) & (2 ** (7 * length) - 1)
    return len(before) + size if size < 2 ** (7 * length) - 1 else 0


def frames_cut_off(video: Demuxer, path: Path, progress: PlanState) -> int:
    """The frames that the container promises past the file's end."""
    size = path.stat().st_size
    if video.format == "mov":
        entries, missing = video.stream.index_entries, 0
        while missing < len(entries) and entries[len(entries) - 1 - missing].pos >= size:
            missing += 1
        return missing
    if video.format in ("avi", "matroska") and _declared_bytes(video, path) > size:
        played_s = progress.timeline.last_s or 0
        declared_s = video.stream.frames * video.time_base_s or (video.container.duration or 0) / 1e6
        return max(round((declared_s - played_s) / progress.rate.interval_s) - 1, 0)
    return 0


def _video_ids(path: Path, start: int, stop: int) -> Iterator[int]:
    """The stream of each video packet between two places in a transport stream."""
    options = {"skip_initial_bytes": str(start), "skip_estimate_duration_from_pts": "1"}
    with (
        contextlib.suppress(av.error.FFmpegError, IndexError),
        open_container(f"file:{path.absolute()}", options) as part,
    ):
        for packet in part.demux(part.streams.video) if part.streams.video else ():
            if packet.size and (packet.pos or 0) >= stop:
                return
            if packet.size:
                yield packet.stream.id


def goes_on_as_another(video: Demuxer, path: Path) -> bool:
    """Whether a transport stream's video is followed by another that did not run beside it, as when two are joined."""
    if video.format != "mpegts" or video.last_packet is None:
        return False
    end = video.last_packet.pos or 0
    if path.stat().st_size - end < 1.2 * video.last_packet.size + _LEAST_JOINED_BYTES:
        return False
    later = set(_video_ids(path, end, end + _LOOK_BYTES)) - {video.stream.id}
    return bool(later) and later.isdisjoint(_video_ids(path, 0, min(end, _LOOK_BYTES)))
