"""One decoder: packets in, progressive frames out, with the time that each took."""

from collections import deque
from fractions import Fraction
from typing import Any, NamedTuple

import av
import av.filter

from streampipe.decode.container import CodecTemplate, new_packet
from streampipe.decode.pictures import PictureMaker
from streampipe.errors import ConfigError
from streampipe.options.pipeline import Options
from streampipe.picture import Picture
from streampipe.preprocess.buffers import Preprocessor
from streampipe.runtime.clock import Clock

# Others may give other pixels than on one thread, as Theora does.
_SAFE_ON_FRAME_THREADS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "ffv1", "png")
_FILTERS_CAN_BE_SKIPPED = ("h264", "hevc")


class Decoded(NamedTuple):
    frame: Any
    token: int | None  # what its packet's pts was set to
    damaged: bool
    started_s: float
    work_s: float


class _Deinterlacer:
    """FFmpeg's yadif, one frame out for each frame in. It holds one back, to see the next."""

    def __init__(self, frame: Any) -> None:
        self.key = frame.format.name, frame.height, frame.width
        self._graph = graph = av.filter.Graph()
        graph.threads = 1  # It lives until a garbage collection, which may happen in a forked child.
        source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
        graph.link_nodes(
            source, graph.add("yadif", "mode=send_frame:deint=interlaced"), graph.add("buffersink")
        ).configure()
        self._waiting: deque[tuple[Any, int | None, bool]] = deque()
        self._count = 0

    def filter(self, entry: tuple[Any, int | None, bool] | None) -> list[tuple[Any, int | None, bool]]:
        if entry:
            self._waiting.append(entry)
            entry[0].pts = self._count = self._count + 1
        self._graph.push(entry and entry[0])
        done = []
        try:
            while True:
                frame: Any = self._graph.pull()
                original, token, damaged = self._waiting.popleft()
                frame.colorspace, frame.color_range = original.colorspace, original.color_range
                done.append((frame, token, damaged))
        except (BlockingIOError, EOFError):
            return done


class Decoder:
    """Errors are counted, not raised: the next packet may decode."""

    name = "cpu"
    hides_damage = False  # It makes a picture of damaged slices, and does not say so.

    def __init__(
        self,
        template: CodecTemplate,
        threads: int,
        color_matrix: str | None,
        clock: Clock,
        *,
        strict: bool = False,
        shows_all: bool = False,
        deblock: bool = True,
    ) -> None:
        """If ``strict``, damage is an error where FFmpeg would hide it.

        If it ``shows_all``, frames come out even when what they refer to is missing.
        """
        self.template, self.threads = template, threads
        self.deblock = deblock or template.codec not in _FILTERS_CAN_BE_SKIPPED
        self.errors = 0
        self.has_deinterlaced = False
        self.fresh = True  # nothing has been fed since it was made or drained
        self._clock = clock
        self._context = self._new_context()
        self._context.thread_count = threads
        is_safe = template.codec in _SAFE_ON_FRAME_THREADS or self._context.codec.intra_only
        self._context.thread_type = "NONE" if threads == 1 else "AUTO" if is_safe else "SLICE"
        if strict:
            self._context.options |= {"err_detect": "explode+bitstream+buffer"}
        if shows_all:
            self._context.options |= {"flags2": "+showall"}
        if not self.deblock:
            self._context.options |= {"skip_loop_filter": "all"}
        self._pictures = PictureMaker(color_matrix)
        self._deinterlacer: _Deinterlacer | None = None
        self._unclaimed_s = 0.0

    @property
    def can_roughen(self) -> bool:
        """Whether a decoder without ``deblock`` would be quicker than this one."""
        return self.name == "cpu" and self.deblock and self.template.codec in _FILTERS_CAN_BE_SKIPPED

    @property
    def delay(self) -> int:
        """How many packets later than on one thread each frame comes out."""
        return self._context.thread_count - 1 if self._context.thread_type.name == "AUTO" else 0

    def _new_context(self) -> Any:
        return self.template.new_context()

    def feed(self, packet: Any, preamble: bytes = b"") -> list[Decoded]:
        """PyAV cannot copy a packet's discard flag, so with a preamble even a hidden first frame comes out."""
        if self.fresh and preamble:
            joined = new_packet(preamble + bytes(packet))
            joined.pts, joined.dts, joined.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
            packet = joined
        self.fresh = False
        return self._timed(packet)

    def drain(self) -> list[Decoded]:
        """The frames still held. Afterwards decoding must begin again at a keyframe."""
        if self.fresh:
            return []
        done = self._timed(None)
        self._context.flush_buffers()
        self.fresh = True
        return done

    def picture(self, decoded: Decoded) -> Picture:
        return self._pictures.wrap(decoded.frame, self._pixel_aspect())

    def _pixel_aspect(self) -> float:
        """The container's word counts first."""
        return self.template.pixel_aspect or float(self._context.sample_aspect_ratio or 1)

    def _decode(self, packet: Any) -> list[Any]:
        try:
            return self._context.decode(packet)
        except av.error.FFmpegError as error:
            self.errors += not isinstance(error, EOFError)
            return []

    def _timed(self, packet: Any) -> list[Decoded]:
        began_s = self._clock.now()
        done: list[tuple[Any, int | None, bool]] = []
        for frame in self._decode(packet):
            entry = frame, frame.pts, frame.is_corrupt
            done += self._deinterlaced(entry) if self._deinterlacer or frame.interlaced_frame else [entry]
        if packet is None:
            done += self._end_deinterlacing()
        now_s = self._clock.now()
        self._unclaimed_s += now_s - began_s
        if not done:
            return []
        work_s, self._unclaimed_s = self._unclaimed_s / len(done), 0.0
        return [Decoded(*entry, now_s - work_s, work_s) for entry in done]

    def _deinterlaced(self, entry: tuple[Any, int | None, bool]) -> list[tuple[Any, int | None, bool]]:
        frame, done = entry[0], []
        if not self._deinterlacer or self._deinterlacer.key != (frame.format.name, frame.height, frame.width):
            done = self._end_deinterlacing()
            self._deinterlacer, self.has_deinterlaced = _Deinterlacer(frame), True
        return done + self._deinterlacer.filter(entry)

    def _end_deinterlacing(self) -> list[tuple[Any, int | None, bool]]:
        deinterlacer, self._deinterlacer = self._deinterlacer, None
        return deinterlacer.filter(None) if deinterlacer else []


class DecoderFactory:
    """Makes decoders on the CPU. A subclass adds a GPU's."""

    reach = 1  # how many times further than usual those that share out files may run ahead of the caller

    def __init__(self, options: Options, clock: Clock, cores: int) -> None:
        self._options, self._clock = options, clock
        self.deblock = options.deblock
        self.workers = cores  # the threads that share out files

    def expect(self, template: CodecTemplate) -> None:
        """Decoders for this stream will soon be asked for."""

    def on_cpu(self, template: CodecTemplate, threads: int, *, strict: bool = False, rough: bool = False) -> Decoder:
        """``rough`` is for a source that has been degraded."""
        deblock = self.deblock and not rough
        return Decoder(template, threads, self._options.color_matrix, self._clock, strict=strict, deblock=deblock)

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        """``worker`` numbers the threads that share out files; a camera or a paced file has none."""
        return self.on_cpu(template, threads, strict=strict)

    def adapt(self, decoder: Decoder, template: CodecTemplate, threads: int, worker: int | None) -> bool:
        """Have a drained decoder stand in for a new one, if it can."""
        return decoder.template is template and decoder.threads == threads


def make_decoders(options: Options, clock: Clock, cores: int, preprocessor: Preprocessor) -> DecoderFactory:
    if options.decoder != "cpu" and preprocessor.takes_gpu_frames and options.cache is None:
        from streampipe.decode.card.engines import Card
        from streampipe.decode.card.factory import CardDecoderFactory

        return CardDecoderFactory(options, clock, cores, Card(preprocessor.device), preprocessor.fallbacks)
    if options.decoder == "nvdec":
        raise ConfigError("decoder 'nvdec' needs device='cuda', no cache, and no transform that cannot be folded whole")
    return DecoderFactory(options, clock, cores)
