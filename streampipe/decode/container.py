"""An open container: its video stream's packets, and what its decoders are made from."""

import errno
import io
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
import av.format
import av.stream

from streampipe.decode.bitstream import bitstream_for
from streampipe.errors import SourceError
from streampipe.picture import MAX_PIXELS, check_size

HEIC_BRANDS = ("heic", "heix", "mif1")
STALL_S = 4.0
WEB_STALL_S = 20.0  # An HLS playlist is silent for a whole segment.
_MOST_READ_ERRORS = 50

_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would play these as terminal art.
_LIMITS = {"max_pixels": str(MAX_PIXELS)}
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class ReadLimit:
    """PyAV's read timeout, which it converts anew for each ``demux`` call.

    While there is one, PyAV takes the interpreter lock for every read from the socket, which a busy
    application can slow to a crawl. So cameras rely on FFmpeg's own timeouts where they can.
    """

    seconds: float | None = None

    def __float__(self) -> float:
        return -1.0 if self.seconds is None else self.seconds


def new_packet(data: bytes | bytearray) -> Any:
    """With the padding that FFmpeg's decoders read into."""
    packet = av.Packet(len(data))
    packet.update(bytes(data))
    return packet


class CodecTemplate:
    """Makes decoders for a stream, also after its container has closed.

    A stream copied into an unused output is PyAV's only way to a second decoder with all of the parameters,
    the display matrix among them.
    """

    def __init__(self, stream: Any) -> None:
        context = stream.codec_context
        self.codec: str = context.codec.canonical_name
        # Elsewhere a packet may hold no picture, only "show the last one again".
        self.one_frame_a_packet = self.codec in ("h264", "hevc", "vp8", "vp9", "av1") or context.codec.intra_only
        try:
            self.tag = context.codec_tag  # The copy loses it, and ProRes and raw video need it.
        except UnicodeDecodeError:
            self.tag = None
        self.pixel_aspect = float(stream.sample_aspect_ratio or 0)
        self.stream = self._output().add_stream_from_template(stream, opaque=True)  # usable only while that is open
        self.keyframe: bytes | None = None  # with its parameter sets, for trying a decoder out

    @staticmethod
    def _output() -> Any:
        return av.open(io.BytesIO(), "w", format="null")

    def new_context(self) -> Any:
        # Closing breaks a reference cycle. A decoder left in one keeps its memory and its threads,
        # and hangs a forked child whose garbage collector finds it.
        with self._output() as output:
            context = output.add_stream_from_template(self.stream, opaque=True).codec_context
        if self.tag:
            context.codec_tag = self.tag
        context.options = dict(_LIMITS)
        return context


class Demuxer:
    """An open container and its first real video stream. Only the thread that reads it may close it."""

    def __init__(self, container: Any, label: str) -> None:
        self.container, self.label = container, label
        self.format: str = container.format.name.partition(",")[0]
        streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if self.format in _TEXT_FORMATS:
            raise SourceError(f"{label}: not a video or an image")
        if not streams:
            raise SourceError(f"{label}: has no video stream" + (", only audio" if container.streams.audio else ""))
        self.stream = streams[0]
        context = self.stream.codec_context
        if context is None:
            raise SourceError(f"{label}: its video codec is not one that FFmpeg can decode")
        check_size(label, context.height, context.width)
        self.template = CodecTemplate(self.stream)
        self.bitstream = bitstream_for(context.codec, context.extradata or b"")
        self.codec: str = context.codec.canonical_name
        self.pixels: int = context.height * context.width
        self.reorder_depth: int = context.reorder_depth
        self.time_base_s = float(self.stream.time_base or 1)
        self.has_pts = not container.format.flags & av.format.Flags.no_timestamps.value and self.format != "mpjpeg"
        self.has_joins = bool(container.format.flags & av.format.Flags.ts_discont.value)
        rate = float(self.stream.guessed_rate or self.stream.average_rate or 0)
        self.declared_interval_s = 1 / rate if 0.001 < rate < 1000 else 1 / 25
        self.read_limit: ReadLimit = container.read_timeout or ReadLimit()
        if self.format == "hls":  # FFmpeg would wait for ever for a playlist to grow.
            self.read_limit.seconds = WEB_STALL_S
        self.parses = self.format != "rtsp"
        self.read_error: str | None = None
        self.last_packet: Any = None
        self.skipped_bytes = False  # The demuxer passed over a stretch that it could not parse.
        self._declared_interlaced = context.field_order > 1
        self._unread: deque[Any] = deque()
        self._demuxed = self._demux()

    @property
    def interlaced(self) -> bool:
        return self._declared_interlaced or self.bitstream.interlaced

    @property
    def is_still(self) -> bool:
        """FFmpeg reads a file of JPEGs end to end in the same way as one JPEG."""
        if self.container.metadata.get("major_brand") in (*HEIC_BRANDS, "avif"):
            return True  # FFmpeg would show one of its tiles.
        if not (self.format.endswith("_pipe") or self.format == "image2"):
            return False
        packets = [packet for packet in (self.read(), self.read()) if packet]
        self.unread(packets)
        return len(packets) == 1

    def note_keyframe(self, packet: Any, preamble: bytes) -> None:
        if self.template.keyframe is None and not self.interlaced:
            self.template.keyframe = preamble + bytes(packet)

    def read(self) -> Any | None:
        """The next packet, or None at the end."""
        return self._unread.popleft() if self._unread else next(self._demuxed, None)

    def unread(self, packets: list[Any]) -> None:
        self._unread.extendleft(reversed(packets))

    def seek(self, target: int, *, by_bytes: bool = False) -> None:
        """To the keyframe at or before a timestamp, or to a place in the file."""
        first = target if by_bytes else self.stream.start_time or 0
        try:
            self.container.seek(max(target, first), stream=self.stream, unsupported_byte_offset=by_bytes)
        except (av.error.FFmpegError, OverflowError):
            raise SourceError(f"{self.label}: its index is damaged, so it can only be read from the start") from None
        self._unread.clear()
        self._demuxed = self._demux()

    def use_parser(self) -> None:
        """For RTSP, which is opened without."""
        self.read_limit.seconds, self.parses = None, True
        self.container.flags &= ~av.container.Flags.no_parse.value

    def pts_s(self, stamp: int | None) -> float | None:
        return None if stamp is None or not self.has_pts else stamp * self.time_base_s

    def close(self) -> None:
        self.container.close()

    def _demux(self) -> Iterator[Any]:
        index, errors, end = self.stream.index, 0, None
        watch_positions = self.format == "matroska"
        while errors < _MOST_READ_ERRORS:
            try:
                for packet in self.container.demux() if watch_positions else self.container.demux(self.stream):
                    if watch_positions and packet.pos is not None:
                        self.skipped_bytes |= end is not None and packet.pos - end > 256
                        end = max(packet.pos, end or 0) if packet.pos < (end or 0) else packet.pos + packet.size
                    if packet.size and packet.stream_index == index:
                        self.last_packet = packet
                        yield packet
                return
            except IndexError:  # PyAV raises it at the end of a file in which a stream appeared midway.
                return
            except av.error.FFmpegError as error:
                self.read_error = describe(error)
                errors += 1 if isinstance(error, av.error.InvalidDataError) else _MOST_READ_ERRORS


def describe(error: Exception) -> str:
    """Only the error's code is used: PyAV's own text holds the URL, password and all."""
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return "wrong password or user name"
    if isinstance(error, av.error.HTTPNotFoundError):
        return "no such stream"
    if isinstance(error, av.error.ExitError) or getattr(error, "errno", None) == errno.ETIMEDOUT:
        return "timed out"
    text = str(getattr(error, "strerror", None) or type(error).__name__)
    return text[0].lower() + text[1:]


def open_container(file: Any, options: dict[str, str] | None = None, **arguments: Any) -> Any:
    return av.open(file, "r", options=_LIMITS | (options or {}), **_ANY_TAGS, **arguments)
