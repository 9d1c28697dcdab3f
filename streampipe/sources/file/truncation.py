"""Whether a file's video ended where the file says that it should."""

from streampipe.decode.container import Demuxer
from streampipe.decode.shared_file import SharedFile
from streampipe.sources.file.hls import missing_segments
from streampipe.sources.file.numbering import FrameCounter

DAMAGED = "damaged or cut short"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def _declared_bytes(video: Demuxer, file: SharedFile) -> int:
    """How long the file's header says that it is; 0 where it does not say."""
    head = file.read(0, 128)
    if video.format == "avi":
        size = int.from_bytes(head[4:8], "little")
        return size if size < 2**32 - 1 else 0
    before, _, field = head.partition(_MATROSKA_SEGMENT)
    length = 9 - field[0].bit_length() if field else 0  # The size's first set bit ends its length.
    size = int.from_bytes(field[:length]) & (2 ** (7 * length) - 1)
    return len(before) + size if size < 2 ** (7 * length) - 1 else 0


def _frames_cut_off(video: Demuxer, file: SharedFile, counter: FrameCounter) -> int:
    """The frames that the container promises past the file's end."""
    size = file.size
    if video.format == "mov":
        entries, missing = video.stream.index_entries, 0
        while missing < len(entries) and entries[len(entries) - 1 - missing].pos >= size:
            missing += 1
        return missing
    if video.format in ("avi", "matroska") and _declared_bytes(video, file) > size:
        played_s = counter.timeline.last_s or 0
        declared_s = video.stream.frames * video.time_base_s or (video.container.duration or 0) / 1e6
        return max(round((declared_s - played_s) / counter.rate.interval_s) - 1, 0)
    return 0


def check_end(video: Demuxer, counter: FrameCounter) -> tuple[int, str | None]:
    """After the last packet: the frames that should have followed, and what is wrong, if anything is."""
    video.check_unchanged()
    missing = _frames_cut_off(video, video.origin.file, counter) if video.origin.file else 0
    if video.read_error:
        return missing, f"{DAMAGED} ({video.read_error})"
    if missing:
        return missing, DAMAGED
    if (pipe := video.origin.pipe) and pipe.is_watching and (joined := pipe.frames_joined_to(video.stream.id)):
        return joined, "a recording with other stream numbers is joined on, which can be read only from a file"
    if video.format == "hls" and (found := missing_segments(video, counter)):
        return found
    return 0, None if counter.index else "holds no frames"
