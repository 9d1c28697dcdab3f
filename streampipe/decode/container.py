"""An open container: its video stream's packets, and what its decoders are made from."""

import io
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import av
import av.codec.context
import av.format
import av.stream

from streampipe.decode.bitstream import bitstream_for
from streampipe.decode.byte_streams import ByteStream
from streampipe.decode.causes import describe, explained
from streampipe.decode.hls import HlsClient
from streampipe.decode.joins import JoinFinder, WatchedPipe, from_byte, unmarked_at_joins
from streampipe.decode.shared_file import SharedFile
from streampipe.decode.streams import choose_stream
from streampipe.errors import SourceError
from streampipe.picture import MAX_PIXELS, check_size

_NOT_READY_S = 0.002
_MOST_READ_ERRORS = 50

_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would play these as terminal art.
_LIMITS = {"max_pixels": str(MAX_PIXELS)}
_OWN_TIMESTAMPS = {"fflags": "-genpts"}  # PyAV would make up missing ones, which the ffmpeg program does not.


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

    limits = _LIMITS

    def __init__(self, stream: Any, sets_sent: Callable[[], frozenset[bytes]] = frozenset) -> None:
        """``sets_sent`` gives the parameter sets that have come among the stream's packets so far."""
        context = stream.codec_context
        self.sets_sent, self.sets_at_keyframe = sets_sent, frozenset[bytes]()
        self.codec: str = context.codec.canonical_name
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
        context.options = dict(self.limits)
        context.flags |= av.codec.context.Flags.unaligned  # or a crop at the left is rounded down
        return context


@dataclass(frozen=True)
class Origin:
    """What a container was opened from."""

    label: str
    video_stream: int | None = None  # the user's choice
    file: SharedFile | None = None  # if it is one that can be read anywhere
    reopen: Callable[[dict[str, str]], Any] | None = None  # opens the container again, with more of FFmpeg's options
    pipe: WatchedPipe | None = None  # if it can be read only once
    hls: HlsClient | None = None  # if it is a playlist on the web


class Demuxer:
    """An open container and one of its video streams. Only the thread that reads it may close it."""

    def __init__(self, container: Any, origin: Origin, feed: ByteStream | None = None) -> None:
        """``feed`` is what the container reads, if that is a connection of our own."""
        self.origin, self.label, self.feed = origin, origin.label, feed
        self.format: str = "hls" if origin.hls else container.format.name.partition(",")[0]
        self.pause: Callable[[float], None] = time.sleep  # while a device has no frame ready
        self.read_error: str | None = None
        try:
            if self.format in _TEXT_FORMATS:
                raise SourceError(f"{self.label}: not a video or an image")
            self._use(container, choose_stream(container, self.label, origin.video_stream))
        except SourceError:
            container.close()
            raise

    def _use(self, container: Any, stream: Any) -> None:
        self.container, self.stream, label = container, stream, self.label
        self.size: int = max(container.size or 0, 0)
        context = self.stream.codec_context
        if context is None:
            raise SourceError(f"{label}: its video codec is not one that FFmpeg can decode")
        check_size(label, context.height, context.width)
        self.bitstream = bitstream_for(context.codec, context.extradata or b"")
        self.template = CodecTemplate(self.stream, self.bitstream.sets_sent)
        self.codec: str = context.codec.canonical_name
        self.picture_size: tuple[int, int] = context.height, context.width
        self.pixels: int = context.height * context.width
        self.plane_bytes = self.pixels * 3 // 2  # if it is the usual 4:2:0
        self.reorder_depth: int = context.reorder_depth
        self.time_base_s = float(self.stream.time_base or 1)
        self.has_pts = not container.format.flags & av.format.Flags.no_timestamps.value and self.format != "mpjpeg"
        self.has_joins = bool(container.format.flags & av.format.Flags.ts_discont.value)
        # In a stream too short to have an average, FFmpeg guesses the rate of fields.
        rate = float((not stream.average_rate and context.framerate) or stream.guessed_rate or stream.average_rate or 0)
        self.declared_interval_s = 1 / rate if 0.001 < rate < 1000 else 1 / 25
        if self.format == "hls":
            for other in container.streams:  # or it would download every variant
                other.discard = av.stream.Discard.default if other is stream else av.stream.Discard.all
        self.joined: tuple[int, int] | None = None  # where another recording takes over, and its stream's number
        self.skipped_bytes = False  # The demuxer passed over bytes that it could not parse.
        self._declared_interlaced = context.field_order > 1
        self._unread: deque[Any] = deque()
        self._demuxed: Iterator[Any] = self._demux()

    @property
    def interlaced(self) -> bool:
        return self._declared_interlaced or self.bitstream.interlaced

    def is_one_picture(self) -> bool:
        """FFmpeg reads a file of JPEGs end to end in the same way as one JPEG."""
        if not (self.format.endswith("_pipe") or self.format in ("image2", "apng")):
            return self.container.metadata.get("major_brand") in ("heic", "heix", "mif1", "avif", "avis")
        packets = [packet for packet in (self.read(), self.read()) if packet]
        self.unread(packets)
        return len(packets) == 1

    @property
    def can_reopen(self) -> bool:
        """Whether opening it again gives the same video, as it does not for a pipe or a stream without an end."""
        return self.origin.hls is not None or (
            self.origin.reopen is not None and (self.size > 0 or self.format == "hls")
        )

    def open_again(self) -> "Demuxer":
        """From the start, also after this one has closed."""
        if hls := self.origin.hls:
            return explained(self.label, lambda: demux_bytes(self.origin, hls.chunks()))
        assert self.origin.reopen is not None
        self.check_unchanged()
        return explained(self.label, lambda: Demuxer(self.origin.reopen({}), self.origin))  # type: ignore[misc]

    def go_to_joined(self) -> bool:
        """At the end of a stream: go on with the recording that was joined on, if there is one."""
        if not self.joined or not self.origin.reopen:
            return False
        position, number = self.joined
        self.close()
        container = self.origin.reopen(from_byte(position))
        self._use(container, next(stream for stream in container.streams.video if stream.id == number))
        return True

    def check_unchanged(self) -> None:
        if self.origin.file and self.origin.file.was_overwritten():
            raise SourceError(f"{self.label}: was changed while it was read")

    def note_keyframe(self, packet: Any, preamble: bytes) -> None:
        if self.template.keyframe is None and not self.interlaced:
            self.template.keyframe = preamble + bytes(packet)
            self.template.sets_at_keyframe = frozenset(unit for unit in self.bitstream.sets_sent() if unit in preamble)

    def read(self) -> Any | None:
        """The next packet, or None at the end."""
        return self._unread.popleft() if self._unread else next(self._demuxed, None)

    def unread(self, packets: list[Any]) -> None:
        self._unread.extendleft(reversed(packets))

    def seek(self, target: int, *, by_bytes: bool = False) -> bool:
        """To the keyframe at or before a timestamp, or to a place in the file. False if that fails."""
        first = target if by_bytes else self.stream.start_time or 0
        try:
            self.container.seek(max(target, first), stream=self.stream, unsupported_byte_offset=by_bytes)
        except (av.error.FFmpegError, OverflowError):
            return False
        self._unread.clear()
        self._demuxed = self._demux()
        return True

    def pts_s(self, stamp: int | None) -> float | None:
        return None if stamp is None or not self.has_pts else stamp * self.time_base_s

    def close(self) -> None:
        self._demuxed = iter(())  # The old one refers to this object, which would keep its file open.
        self.container.close()
        if self.feed:
            self.feed.close()

    def _demux(self) -> Iterator[Any]:
        if self.format == "mpegts" and (self.size or self.origin.pipe):
            return unmarked_at_joins(self._packets(), lambda: self.joined is not None)
        return self._packets()

    def _packets(self) -> Iterator[Any]:
        index, errors, block, end = self.stream.index, 0, None, 0
        watch_positions, reopen = self.format == "matroska", self.origin.reopen
        joins = JoinFinder(reopen, self.stream.id) if self.format == "mpegts" and reopen and self.size else None
        while errors < _MOST_READ_ERRORS:
            try:
                for packet in self.container.demux() if watch_positions else self.container.demux(self.stream):
                    if watch_positions and packet.pos is not None:
                        self.skipped_bytes |= block is not None and packet.pos - end > 256
                        # Laced packets share one block, and its position.
                        block, end = packet.pos, (end if packet.pos == block else packet.pos) + packet.size
                    if packet.size and packet.stream_index == index:
                        if joins and (joined := joins.before(packet)):
                            self.joined = joined
                            return
                        yield packet
                break
            except BlockingIOError:  # AVFoundation says this between frames.
                self.pause(_NOT_READY_S)
            except (av.error.FFmpegError, OSError) as error:
                self.read_error = describe(error)
                errors += 1 if isinstance(error, av.error.InvalidDataError) else _MOST_READ_ERRORS
        if self.feed and self.feed.error:
            self.read_error = describe(self.feed.error)
        self.joined = joins.up_to(self.size) if joins else None


def open_container(file: Any, options: dict[str, str] | None = None, **arguments: Any) -> Any:
    return av.open(file, "r", options=_LIMITS | _OWN_TIMESTAMPS | (options or {}), **arguments)


def demux_bytes(origin: Origin, chunks: Iterator[bytes], options: dict[str, str] | None = None) -> Demuxer:
    """A stream that we fetch ourselves."""
    feed = ByteStream(chunks)
    pipe = None if origin.hls else WatchedPipe(feed)
    try:
        video = Demuxer(open_container(pipe or feed, options), replace(origin, pipe=pipe), feed)
    except (av.error.FFmpegError, SourceError) as error:
        feed.close()
        raise feed.error or error from None
    if pipe:
        pipe.is_watching = video.format == "mpegts"
    return video
