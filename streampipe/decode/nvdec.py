"""Decoding on NVIDIA's engines, with frames that never leave the card."""

import re
import threading
import weakref
from typing import Any

import av
import torch
from av.codec.hwaccel import HWAccel

from streampipe.batch.queues import READ_AHEAD_BYTES
from streampipe.decode.container import CodecTemplate, new_packet
from streampipe.decode.decoder import Decoded, Decoder, DecoderFactory
from streampipe.decode.pictures import PictureMaker, orientation_of
from streampipe.options.pipeline import Options
from streampipe.picture import Orientation, Picture
from streampipe.runtime.clock import Clock

# No library call gives the number of engines. More decoders than engines only cost memory.
_ENGINES = {r"H100|H200|H800|H20\b|B100|B200": 7, r"A100|A800": 5, r"L4\b|A30\b|RTX PRO": 4, r"L40|Ada": 3}
_USUAL_ENGINES = 2
_EXPORTED = ("nv12", "p010le", "p016le")  # what PyAV can hand to torch
_CODECS = ("h264", "hevc", "av1", "vp9", "vp8", "mpeg2video")
_CORES_LEFT_ALONE = 4  # for the caller, the uploads and the threads that drive the engines
_FRAME_THREADS_THAT_WIN = 8  # against one engine, on a file that cannot be split


def engines_of(name: str) -> int:
    return next((count for pattern, count in _ENGINES.items() if re.search(pattern, name)), _USUAL_ENGINES)


def _context(template: CodecTemplate, device: torch.device) -> Any:
    """FFmpeg must share torch's CUDA context, which a call on this thread makes current."""
    torch.cuda.set_device(device)
    torch.cuda.current_stream(device).query()
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    hardware = HWAccel("cuda", str(device.index), allow_software_fallback=True, options=options, is_hw_owned=True)
    context: Any = av.CodecContext.create(template.codec, "r", hardware)
    declared = template.stream.codec_context
    for name in (
        "extradata",
        "width",
        "height",
        "colorspace",
        "color_range",
        "color_trc",
        "color_primaries",
        "reorder_depth",
    ):
        setattr(context, name, getattr(declared, name))
    return context


def _first_frame(context: Any, keyframe: bytes) -> Any | None:
    try:
        return next(iter(context.decode(new_packet(keyframe)) or context.decode(None)), None)
    except av.error.FFmpegError:
        return None


class _GpuPicture(Picture):
    __slots__ = ("decoded",)
    decoded: Any  # a CUDA event


class NvDecoder(Decoder):
    def __init__(
        self,
        template: CodecTemplate,
        options: Options,
        clock: Clock,
        device: torch.device,
        orientation: Orientation,
        *,
        strict: bool,
    ) -> None:
        self._device = device
        super().__init__(template, 1, options.color_matrix, clock, strict=strict)
        self._pictures = PictureMaker(options.color_matrix, orientation)

    def _new_context(self) -> Any:
        return _context(self.template, self._device)

    def picture(self, decoded: Decoded) -> Picture:
        frame = decoded.frame
        if frame.format.name != "cuda":  # The stream changed to something that the card cannot decode.
            return super().picture(decoded)
        planes = [torch.from_dlpack(plane.__dlpack__()) for plane in frame.planes]
        picture = _GpuPicture((planes[0][:, :, None], planes[1]), self._pictures.format_of(frame, self._pixel_aspect()))
        picture.decoded = torch.cuda.Event(blocking=True)
        picture.decoded.record(torch.cuda.default_stream(self._device))  # where FFmpeg queued its copy from the engine
        return picture

    def _decode(self, packet: Any) -> list[Any]:
        frames = super()._decode(packet)
        if frames:
            self.name = "nvdec" if frames[0].format.name == "cuda" else "cpu"
        return frames


class GpuDecoderFactory(DecoderFactory):
    """The first workers drive the engines, and the rest decode on spare cores beside them."""

    def __init__(self, options: Options, clock: Clock, cores: int, device: torch.device) -> None:
        super().__init__(options, clock, cores)
        card = torch.cuda.get_device_properties(device)
        self._device, self._engines = device, engines_of(card.name)
        self.workers = self._engines + (0 if options.decoder == "nvdec" else max(cores - _CORES_LEFT_ALONE, 0))
        # An engine finishes several tasks while a core finishes one, and must hold them until that one's turn is over.
        self._reach = max(min(card.total_memory // 8 // (self._engines * READ_AHEAD_BYTES), 5), 1)
        self._tried: weakref.WeakKeyDictionary[CodecTemplate, Orientation | None] = weakref.WeakKeyDictionary()
        self._locks: weakref.WeakKeyDictionary[CodecTemplate, threading.Lock] = weakref.WeakKeyDictionary()

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        cores_win = self._options.decoder == "auto" and worker is not None and threads >= _FRAME_THREADS_THAT_WIN
        if (worker or 0) >= self._engines or cores_win or (orientation := self._trial(template)) is None:
            return super().make(template, threads, worker, strict=strict)
        decoder = NvDecoder(template, self._options, self._clock, self._device, orientation, strict=strict)
        decoder.threads, decoder.reach = threads, 1 if worker is None else self._reach
        return decoder

    def _trial(self, template: CodecTemplate) -> Orientation | None:
        """None if the card cannot decode this stream. Only a CPU decoder is told the display matrix."""
        with self._locks.setdefault(template, threading.Lock()):
            if template not in self._tried:
                self._tried[template] = None
                if template.keyframe and template.codec in _CODECS and self._decodes(template, template.keyframe):
                    frame = _first_frame(template.new_context(), template.keyframe)
                    self._tried[template] = orientation_of(frame) if frame and not frame.interlaced_frame else None
            return self._tried[template]

    def _decodes(self, template: CodecTemplate, keyframe: bytes) -> bool:
        try:
            frame = _first_frame(_context(template, self._device), keyframe)
        except av.error.FFmpegError:  # no driver library, or no engines in this container
            return False
        on_card = frame is not None and frame.format.name == "cuda" and frame.sw_format.name in _EXPORTED
        return on_card and not (frame.height | frame.width) & 1  # type: ignore[union-attr]
