"""Opening a video of any origin, and saying in plain words why it did not open."""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av

from streampipe.decode.container import STALL_S, WEB_STALL_S, Demuxer, ReadLimit, describe, open_container
from streampipe.errors import SourceError
from streampipe.options import urls

OPEN_TIMEOUT_S = 5.0

# FFmpeg decodes a few frames to learn about a stream, which takes a third as long as a one-second clip does.
# An MP4's header and a camera's session description have all that is needed.
_NO_PROBING = {"probesize": "32", "analyzeduration": "1", "skip_frame": "all"}
_SHORT_PROBING = {"analyzeduration": "300000", "fpsprobesize": "0"}


def _device(location: int | Path) -> dict[str, Any]:
    if sys.platform == "darwin":
        return {"file": f"{location}:none", "format": "avfoundation", "options": {"framerate": "30"}}
    if sys.platform == "win32":
        names = [device.name for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if int(str(location)) >= len(names):
            raise FileNotFoundError(errno.ENOENT, "no such camera")
        return {"file": f"video={names[int(str(location))]}", "format": "dshow"}
    return {"file": f"/dev/video{location}" if isinstance(location, int) else str(location), "format": "v4l2"}


def _network(url: str, transport: str | None, is_file: bool) -> dict[str, Any]:
    scheme = urls.scheme_of(url) or ""
    options = dict(_SHORT_PROBING) if not is_file else {}
    stall = str(int(1e6 * (WEB_STALL_S if is_file or "m3u8" in url.lower() else STALL_S)))
    if scheme.startswith("rtsp"):  # sources/camera/fragments.py says why it is not parsed
        options = {**_NO_PROBING, "rtsp_transport": transport or "tcp", "allowed_media_types": "video"}
        options |= {"fflags": "+noparse+nofillin"}
    if scheme in ("udp", "rtp", "rtsp", "rtsps"):  # A keyframe arrives all at once, and overflows the default buffer.
        options |= {"buffer_size": str(4 << 20), "overrun_nonfatal": "1", "timeout": stall}
    return {
        "file": urls.for_ffmpeg(url),
        "options": options | {"rw_timeout": stall},
        "timeout": (OPEN_TIMEOUT_S, ReadLimit()),
    }


def _open(label: str, file: Any, options: dict[str, str] | None = None, **arguments: Any) -> Demuxer:
    container = open_container(file, options, **arguments)
    try:
        return Demuxer(container, label)
    except SourceError:
        container.close()
        raise


def _open_file(label: str, path: Path) -> Demuxer:
    if not path.stat().st_size:
        raise SourceError(f"{label}: the file is empty")
    url = f"file:{os.path.abspath(path)}"  # so that a colon in the name is no protocol
    with path.open("rb") as file:
        head = file.read(12)
    if head[4:8] != b"ftyp":
        return _open(label, url)
    try:
        video = _open(label, url, _NO_PROBING)
        if video.pixels and (video.reorder_depth or not video.bitstream.may_reorder):
            return video
        video.close()  # Its timestamps show no B-frames, but may be wrong.
        return _open(label, url)
    except (av.error.InvalidDataError, EOFError):
        raise SourceError(
            f"{label}: an unfinished MP4 file: its index (moov) was never written, or is damaged"
        ) from None


def _open_url(label: str, arguments: dict[str, Any]) -> Demuxer:
    video = _open(label, **arguments)
    if video.format != "mov" or not video.stream.frames:
        return video
    if (first := video.read()) and not video.read_error:
        video.unread([first])
        return video
    # This MP4's index is at its end, and the server cannot go back to the start. So it is read from a copy.
    video.close()
    return _open(label, urls.download(arguments["file"], WEB_STALL_S))


def _explained(label: str, attempt: Callable[[], Demuxer], no_video: str = "not a video or an image") -> Demuxer:
    try:
        return attempt()
    except (av.error.InvalidDataError, EOFError):
        cause = no_video
    except (av.error.FFmpegError, OSError) as error:
        cause = describe(error)
    raise SourceError(f"{label}: {cause}")  # out here, so that the error has no context with a password in it


def open_file(label: str, file: Any) -> Demuxer:
    """A path or a file object."""
    return _explained(label, lambda: _open(label, file) if hasattr(file, "read") else _open_file(label, file))


def open_device(label: str, location: int | Path) -> Demuxer:
    return _explained(label, lambda: _open(label, **_device(location)))


def open_url(label: str, url: str, *, transport: str | None = None, is_file: bool = False) -> Demuxer:
    """``is_file`` says that a file is expected, which may be probed for longer and may stall for longer."""
    is_web = urls.scheme_of(url) in urls.WEB_SCHEMES
    no_video = "not a video or an image" if is_web else "timed out, or did not answer with video"
    try:
        return _explained(label, lambda: _open_url(label, _network(url, transport, is_file)), no_video)
    except SourceError as error:
        if "wrong password" in str(error) and urls.has_password(url):
            error.args = (f"{error} (in a URL, write a % as %25)",)
        raise
