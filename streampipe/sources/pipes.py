"""Standard input and named pipes, and telling a file that is piped in from a camera."""

import os
import sys
from collections import deque
from pathlib import Path
from typing import IO, Any

from streampipe.decode.container import Demuxer
from streampipe.decode.images.signatures import HEAD_BYTES, is_surely_image
from streampipe.decode.shared_file import SharedFile
from streampipe.decode.web import spooled
from streampipe.errors import SourceError
from streampipe.runtime.clock import Clock

_WATCH_S = 0.6  # how long a stream must keep to real time to count as a camera
_GIVE_UP_S = 3.0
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
    if video.format == "hls":
        return not video.container.duration
    if video.size or (video.container.duration and video.format in ("mov", "matroska", "flv")):
        return False
    return video.format == "mpjpeg" or _keeps_real_time(video, clock)


def _keeps_real_time(video: Demuxer, clock: Clock) -> bool:
    """A file pours in as fast as it is read; a camera, once its backlog is read, makes us wait for each frame."""
    packets: list[Any] = []
    recent: deque[tuple[float, float]] = deque()  # when each packet came, and the video's time then
    began_s, nbytes, live = clock.now(), 0, False
    while not live and nbytes < _MOST_BYTES and clock.now() - began_s < _GIVE_UP_S and (packet := video.read()):
        packets.append(packet)
        nbytes += packet.size
        pts_s = video.pts_s(packet.dts)
        recent.append((clock.now(), len(packets) * video.declared_interval_s if pts_s is None else pts_s))
        while len(recent) > 1 and recent[-1][0] - recent[1][0] >= _WATCH_S:
            recent.popleft()
        wall_s, video_s = recent[-1][0] - recent[0][0], recent[-1][1] - recent[0][1]
        steady = (
            len(recent) > 3
            and recent[-1][0] - recent[len(recent) // 2][0] > wall_s / 5 < recent[len(recent) // 2][0] - recent[0][0]
        )
        live = wall_s >= _WATCH_S and steady and 0.7 * wall_s < video_s < 1.3 * wall_s
    video.unread(packets)
    return live
