"""Standard input and named pipes, and telling a file that is piped in from a camera."""

import os
import sys
from pathlib import Path
from typing import IO, Any

from streampipe.decode.container import Demuxer
from streampipe.decode.images.signatures import HEAD_BYTES, is_surely_image
from streampipe.decode.shared_file import SharedFile
from streampipe.decode.web import spooled
from streampipe.errors import SourceError
from streampipe.runtime.clock import Clock

_WATCH_S = 0.6  # how long a stream must keep to real time to count as a camera
_TOLERANCE = 0.15  # how far its pace may be from the clock's
_WAIT_S = 0.003  # A read that takes longer has waited for the sender.
_GIVE_UP_S, _GIVE_UP_WAITS = 3.0, 6  # Both must have passed.
_MOST_BYTES = 32 << 20


class _Pipe:
    """Unbuffered, so that a frame is not held back until a buffer fills."""

    def __init__(self, file: IO[bytes], head: bytes) -> None:
        self._file, self._head = file, head

    def read(self, size: int = 1 << 16) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        return data or self._file.read(size)


def open_pipe(label: str, location: str | Path) -> IO[bytes]:
    is_stdin = location == "-"
    file = open(sys.stdin.fileno() if is_stdin else location, "rb", buffering=0, closefd=not is_stdin)  # noqa: SIM115
    if os.isatty(file.fileno()):
        raise SourceError(f"{label}: is a terminal; pipe a video into it")
    return file


def readable(label: str, file: Any) -> Any:
    """A path or a file object as a ``SharedFile``. What cannot seek stays a stream, unless its format needs to."""
    if isinstance(file, Path) or (hasattr(file, "seekable") and file.seekable()):
        return SharedFile(file)
    head = b""
    while len(head) < HEAD_BYTES and (more := file.read(HEAD_BYTES - len(head))):
        head += more
    if not head:
        raise SourceError(f"{label}: nothing came from it")
    pipe = _Pipe(file, head)
    has_index_last = head[4:8] == b"ftyp" and b"moov" not in head
    return spooled(pipe) if has_index_last or is_surely_image(head) else pipe


def looks_live(video: Demuxer, clock: Clock) -> bool:
    """By what the container says, or else by how its packets arrive."""
    if video.origin.hls:
        return video.origin.hls.is_live
    if video.size or (video.container.duration and video.format in ("mov", "matroska", "flv")):
        return False
    return video.format == "mpjpeg" or _keeps_real_time(video, clock)


def _keeps_real_time(video: Demuxer, clock: Clock) -> bool:
    """A file pours in as fast as it is read; a camera, once its backlog is read, makes us wait for each frame."""
    packets: list[Any] = []
    waits: list[tuple[float, float]] = []  # when each wait ended, and the video's time then
    began_s, nbytes, is_live = clock.now(), 0, False
    while not is_live and nbytes < _MOST_BYTES and (clock.now() - began_s < _GIVE_UP_S or len(waits) < _GIVE_UP_WAITS):
        asked_s = clock.now()
        if not (packet := video.read()):
            break
        packets.append(packet)
        nbytes += packet.size
        if clock.now() - asked_s > _WAIT_S and not (video.feed and video.feed.has_ended):
            pts_s = video.pts_s(packet.dts)
            waits.append((clock.now(), len(packets) * video.declared_interval_s if pts_s is None else pts_s))
            is_live = _ends_on_the_beat(waits)
    video.unread(packets)
    return is_live


def _ends_on_the_beat(waits: list[tuple[float, float]]) -> bool:
    """Whether, lately, the video has moved on as the clock has, and not only on average as a slow download may."""
    now_s, video_s = waits[-1]
    first = next((at for at in reversed(range(len(waits) - 2)) if now_s - waits[at][0] >= _WATCH_S), None)
    if first is None:
        return False
    slack_s = _TOLERANCE * (now_s - waits[first][0])
    return all(abs((now_s - then_s) - (video_s - was_s)) < slack_s for then_s, was_s in waits[first:])
