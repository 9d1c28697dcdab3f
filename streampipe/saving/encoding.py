"""Annotated frames as H.264."""

from fractions import Fraction
from typing import Any

import av
import numpy as np

from streampipe.frame import Frame
from streampipe.picture import Color, Format, Picture
from streampipe.preprocess.color import from_rgb
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import Placement, place
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.drawing import draw_result
from streampipe.saving.muxing import TICK
from streampipe.saving.surfaces import YuvSurface

_COLOR_TAGS = {"bt601": 6, "bt709": 1}  # ITU-T H.273


def rate_of(interval_s: float) -> Fraction:
    return max(Fraction(1 / interval_s).limit_denominator(1001), Fraction(1, 1001))


class Canvas:
    """It keeps its first frame's size and colour. Frames that differ from those go through RGB."""

    def __init__(self, first: Frame) -> None:
        form, (height, width) = first.picture.whole().format, first.size
        plain = form.color.model == "yuv" and form.color.matrix in _COLOR_TAGS
        color = (
            Color("yuv", 255, form.color.matrix, form.color.full_range) if plain else Color("yuv", 255, "bt709", False)
        )
        self._format = Format(height + height % 2, width + width % 2, color, (1, 1, 1), (2, 2))
        self._from_rgb = from_rgb(color)

    def set_up(self, encoder: Any) -> None:
        form = self._format
        encoder.height, encoder.width, encoder.pix_fmt, encoder.time_base = form.height, form.width, "yuv420p", TICK
        encoder.colorspace, encoder.color_range = _COLOR_TAGS[form.color.matrix], 1 + form.color.full_range

    def drawn(self, annotated: AnnotatedFrame, tick: int) -> Any:
        size = self._format.height, self._format.width
        is_first_size = all(0 <= even - side <= 1 for even, side in zip(size, annotated.frame.size, strict=True))
        view = place(annotated.frame.size, size, "stretch" if is_first_size else "letterbox")
        frame = self._converted(annotated.picture().whole(), view)
        planes = [np.ndarray((p.height, p.width), np.uint8, p, strides=(p.line_size, 1)) for p in frame.planes]
        draw_result(YuvSurface(planes, self._from_rgb), annotated.shown, view)
        frame.pts, frame.time_base = tick, TICK
        return frame

    def _converted(self, picture: Picture, view: Placement) -> Any:
        form, color = self._format, self._format.color
        if picture.format._replace(smooth_chroma=False) != form or picture.memory() is None:
            matrix, levels = "ITU709" if color.matrix == "bt709" else "ITU601", "JPEG" if color.full_range else "MPEG"
            rgb = av.VideoFrame.from_numpy_buffer(render(picture, view), "rgb24")
            return rgb.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=levels, threads=1)
        frame: Any = av.VideoFrame(form.width, form.height, "yuv420p")
        for target, plane in zip(frame.planes, picture.planes, strict=True):
            np.ndarray(plane.shape, np.uint8, target, strides=(target.line_size, 1, 1))[:] = plane
        return frame
