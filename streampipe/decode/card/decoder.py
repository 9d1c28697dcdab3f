"""One decoder on the card."""

from typing import Any

import av
from av.codec.hwaccel import HWAccel

from streampipe.decode.card.engines import Card
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.pictures import PictureMaker
from streampipe.picture import CardPicture, Format, Orientation, Picture
from streampipe.runtime.clock import Clock

DECLARED = "extradata", "width", "height", "colorspace", "color_range", "color_trc", "color_primaries", "reorder_depth"
_EXPORTED = ("nv12", "p010le", "p016le")  # what PyAV can hand to torch
_CROPPED_CODECS = ("h264", "hevc")


class _Mark:
    """Says when the frames that were decoded before it are whole."""

    def __init__(self, card: Card) -> None:
        self._event = card.mark()

    def wait(self) -> None:
        if event := self._event:
            event.synchronize()
            self._event = None


class _NvdecPicture(CardPicture):
    """The Triton kernel needs only addresses, so tensors are made when someone asks for them."""

    __slots__ = "_card", "_corner", "_frame", "_mark"

    def __init__(self, frame: Any, form: Format, corner: tuple[int, int], card: Card, mark: _Mark) -> None:
        self._frame, self.format, self._corner, self._card, self._mark = frame, form, corner, card, mark
        self.nbytes = form.height * form.width * 3 // (2 if form.color.peak == 255 else 1)
        self.path = self.decode_again = None

    @property
    def planes(self) -> tuple[Any, ...]:
        self._mark.wait()
        (top, left), (luma, chroma) = self._corner, self._card.tensors_of(self._frame)
        return luma[top:, left:, None], chroma[top // 2 :, left // 2 :]

    def card_memory(self) -> tuple[int, ...]:
        self._mark.wait()
        (top, left), (luma, chroma) = self._corner, self._frame.planes
        left_bytes = left * (1 if self.format.color.peak == 255 else 2)
        luma_at = luma.buffer_ptr + top * luma.line_size + left_bytes
        chroma_at = chroma.buffer_ptr + top // 2 * chroma.line_size + left_bytes
        return luma_at, luma.line_size, chroma_at, chroma.line_size


def _can_stay(frame: Any) -> bool:
    return frame.sw_format.name in _EXPORTED and not (frame.height | frame.width) & 1 and not frame.interlaced_frame


class NvDecoder(Decoder):
    """If the stream changes to what the card cannot decode, FFmpeg goes on with the CPU."""

    name = "nvdec"
    hides_damage = True

    def __init__(
        self, template: CodecTemplate, color_matrix: str | None, clock: Clock, card: Card, *, strict: bool
    ) -> None:
        self._card, self._color_matrix = card, color_matrix
        super().__init__(template, 1, color_matrix, clock, strict=strict)
        self._mark: _Mark | None = None
        self._corners: dict[tuple[int, int], tuple[int, int]] = {}  # by the size of the frames

    def serve(self, template: CodecTemplate, orientation: Orientation) -> None:
        """It may be another stream with the same parameters. Only a CPU decoder is told the display matrix."""
        self.template, self._pictures = template, PictureMaker(self._color_matrix, orientation)
        self.errors, self.has_deinterlaced = 0, False

    def _new_context(self) -> Any:
        self._card.make_current()
        options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
        hardware = HWAccel(
            "cuda", str(self._card.index), allow_software_fallback=True, options=options, is_hw_owned=True
        )
        context: Any = av.CodecContext.create(self.template.codec, "r", hardware)
        for name in DECLARED:
            setattr(context, name, getattr(self.template.stream.codec_context, name))
        context.pix_fmt = "yuv420p"  # PyAV has set it to "cuda", from which the AV1 decoder never asks for a format.
        context.options = dict(self.template.limits)
        return context

    def picture(self, decoded: Decoded) -> Picture:
        frame = decoded.frame
        top, left = corner = self._corners.get((frame.height, frame.width), (0, 0))
        if frame.format.name != "cuda":
            return _without_corner(super().picture(decoded), top, left)
        form = self._pictures.format_of(frame, self._pixel_aspect())
        if top or left:
            form = form._replace(height=form.height - top, width=form.width - left)
        self._mark = self._mark or _Mark(self._card)
        return _NvdecPicture(frame, form, corner, self._card, self._mark)

    def _decode(self, packet: Any) -> list[Any]:
        frames, self._mark = super()._decode(packet), None
        for position, frame in enumerate(frames):
            self.name = "nvdec" if frame.format.name == "cuda" else "cpu"
            if frame.key_frame and self.template.codec in _CROPPED_CODECS:
                self._note_corner(frame)
            if self.name == "nvdec" and not _can_stay(frame):
                frames[position] = frame.reformat(format=frame.sw_format, threads=1)
        return frames

    def _note_corner(self, frame: Any) -> None:
        """On the card FFmpeg crops only at the bottom and the right. Its context knows the size that is meant."""
        context = self._context
        if (
            context.height <= frame.height <= context.coded_height
            and context.width <= frame.width <= context.coded_width
        ):
            self._corners[frame.height, frame.width] = frame.height - context.height, frame.width - context.width


def _without_corner(picture: Picture, top: int, left: int) -> Picture:
    if not (top or left):
        return picture
    form, (luma, *chroma) = picture.format, picture.planes
    down, across = form.subsampling
    planes = luma[top:, left:], *(plane[top // down :, left // across :] for plane in chroma)
    return Picture(planes, form._replace(height=form.height - top, width=form.width - left))
