"""Opening a video of any origin, and saying in plain words why it did not open."""

import dataclasses
import errno
import os
import sys
from pathlib import Path
from typing import Any

import av

from streampipe.decode.byte_streams import from_socket, is_plain_socket
from streampipe.decode.causes import explained
from streampipe.decode.container import Demuxer, Origin, demux_bytes, open_container
from streampipe.decode.joins import WatchedPipe
from streampipe.decode.network import Network
from streampipe.decode.shared_file import SharedFile
from streampipe.decode.web import WebClient, spooled
from streampipe.errors import SourceError
from streampipe.options import urls

_TLS_PORTS = {"rtsps": 322, "rtmps": 443}
_DESCRIBED_BY_MP4 = ("h264", "hevc", "vp9", "av1")
_MP4_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp")

# FFmpeg decodes a few frames to learn about a stream, which takes a third as long as a one-second clip does.
# An MP4's header and a camera's session description have all that is needed.
_NO_PROBING = {"probesize": "32", "analyzeduration": "1", "skip_frame": "all"}
SHORT_PROBING = {"analyzeduration": "300000", "fpsprobesize": "0"}


def _device(location: int | Path) -> dict[str, Any]:
    if sys.platform == "darwin":
        return {"file": f"{location}:none", "format": "avfoundation", "options": {"framerate": "30"}}
    if sys.platform == "win32":
        names = [device.name for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if int(str(location)) >= len(names):
            raise FileNotFoundError(errno.ENOENT, "no such camera")
        return {"file": f"video={names[int(str(location))]}", "format": "dshow"}
    return {"file": f"/dev/video{location}" if isinstance(location, int) else str(location), "format": "v4l2"}


def _network_options(url: str, network: Network, transport: str | None, is_file: bool) -> dict[str, str]:
    """Only FFmpeg's own timeouts are used. PyAV's call into Python, which crashes a process that is exiting."""
    scheme = urls.scheme_of(url) or ""
    options = dict(SHORT_PROBING) if not is_file else {}
    timeout_us = str(int(1e6 * network.timeout_s))
    if scheme.startswith("rtsp"):
        options = {**_NO_PROBING, "rtsp_transport": transport or "tcp", "allowed_media_types": "video"}
    if scheme in ("udp", "rtp", "rtsp", "rtsps"):  # A keyframe arrives all at once, and overflows the default buffer.
        options |= {"buffer_size": str(4 << 20), "overrun_nonfatal": "1", "timeout": timeout_us}
    if scheme in ("udp", "rtp"):  # A read that was given up may still hold the port.
        options |= {"reuse": "1"}
    return options | network.tls_options() | {"rw_timeout": timeout_us}


def _check_certificate(url: str, network: Network) -> None:
    """FFmpeg would say only "I/O error", and does not match a certificate against an IP address."""
    if network.tls_verify and (default_port := _TLS_PORTS.get(urls.scheme_of(url) or "")):
        host, port = urls.host_and_port(url, default_port)
        network.secure(network.connect(host, port), host).close()


def _open_shared(origin: Origin, file: SharedFile, options: dict[str, str]) -> Demuxer:
    def reopen(more: dict[str, str]) -> Any:
        if file.path and file.is_still_at_its_path():  # FFmpeg then reads it without the GIL, and sees its suffix.
            return open_container(f"file:{os.path.abspath(file.path)}", options | more)  # A colon is no protocol.
        return open_container(file.open(), options | more)

    return Demuxer(reopen({}), dataclasses.replace(origin, file=file, reopen=reopen))


def _open_seekable(origin: Origin, file: SharedFile) -> Demuxer:
    if not (head := file.read(0, 12)):
        raise SourceError(f"{origin.label}: the file is empty")
    if head[4:8] != b"ftyp":
        return _open_shared(origin, file, {})
    try:
        video = _open_shared(origin, file, _NO_PROBING)
        is_described = video.codec in _DESCRIBED_BY_MP4 and video.pixels
        if is_described and (video.reorder_depth or video.codec != "h264" or not video.bitstream.may_reorder):
            return video
        video.close()  # For H.264: its timestamps show no B-frames, but may be wrong.
        return _open_shared(origin, file, {})
    except (av.error.InvalidDataError, EOFError):
        raise SourceError(
            f"{origin.label}: an unfinished MP4 file: its index (moov) was never written, or is damaged"
        ) from None


def _open_url(origin: Origin, url: str, network: Network, options: dict[str, str]) -> Demuxer:
    if is_plain_socket(url):
        return demux_bytes(origin, from_socket(url, network), SHORT_PROBING)
    _check_certificate(url, network)

    def reopen(more: dict[str, str]) -> Any:
        return open_container(url, options | more)

    try:
        video = Demuxer(reopen({}), dataclasses.replace(origin, reopen=reopen))
    except (av.error.InvalidDataError, EOFError):
        if not urls.path_of(url).lower().endswith(_MP4_SUFFIXES):
            raise
    else:
        if video.format != "mov" or not video.stream.frames:
            return video
        if (first := video.read()) and not video.read_error:
            video.unread([first])
            return video
        video.close()
    # This MP4's index is at its end, and the server cannot go there and back. So it is read from a copy.
    return _open_seekable(origin, spooled(WebClient(url, network).get()))


def open_file(origin: Origin, file: Any) -> Demuxer:
    """A ``SharedFile``, or a file object that cannot seek."""
    if isinstance(file, SharedFile):
        return explained(origin.label, lambda: _open_seekable(origin, file))
    origin = dataclasses.replace(origin, pipe=(pipe := WatchedPipe(file)))
    video = explained(origin.label, lambda: Demuxer(open_container(pipe), origin))
    pipe.is_watching = video.format == "mpegts"
    return video


def open_device(origin: Origin, location: int | Path) -> Demuxer:
    return explained(origin.label, lambda: Demuxer(open_container(**_device(location)), origin))


def open_url(
    origin: Origin, url: str, network: Network, *, transport: str | None = None, is_file: bool = False
) -> Demuxer:
    """``is_file`` says that a file is expected, which may be probed for longer."""
    options = _network_options(url, network, transport, is_file)
    is_web = urls.scheme_of(url) in urls.WEB_SCHEMES
    no_video = "not a video or an image" if is_web else "timed out, or did not answer with video"
    return explained(origin.label, lambda: _open_url(origin, urls.escaped(url), network, options), no_video)


def download(label: str, url: str, network: Network) -> SharedFile:
    return explained(label, lambda: spooled(WebClient(url, network).get()))
