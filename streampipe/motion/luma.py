"""A frame's brightness at a small size, which is all that the motion gate and optical flow look at."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from streampipe.options.style import Style
from streampipe.picture import Color, Format
from streampipe.preprocess.buffers import Preprocessor
from streampipe.preprocess.cpu import Kernel, kernel_for
from streampipe.preprocess.geometry import Region, place, window_of
from streampipe.runtime.state import Item

_PIXELS = 270 * 480  # a quarter of each side at 1080p
_GREY = Style(channels="grey", layout="chw")
_CUT_CELLS = 48, 27
_CUT_LEVELS, _CUT_CORRELATION = 8, 0.5


class Luma(NamedTuple):
    pixels: NDArray[np.uint8]  # upright
    window: tuple[float, float, float, float]  # what it shows, as a box in picture pixels
    time_s: float

    @property
    def scale(self) -> tuple[float, float]:
        """Picture pixels for each of its own: across, down."""
        x1, y1, x2, y2 = self.window
        return (x2 - x1) / self.pixels.shape[1], (y2 - y1) / self.pixels.shape[0]

    def has_view_of(self, other: "Luma") -> bool:
        return self.window == other.window and self.pixels.shape == other.pixels.shape

    def is_cut_from(self, before: "Luma") -> bool:
        """Whether it shows another scene: a coarse picture that differs much, and not merely in brightness."""
        if not self.has_view_of(before):
            return True
        if cv2.norm(self.pixels, before.pixels, cv2.NORM_L1) < _CUT_LEVELS * self.pixels.size:
            return False
        a, b = (cv2.resize(each.pixels, _CUT_CELLS, interpolation=cv2.INTER_AREA).ravel() for each in (self, before))
        a, b = a - a.mean(), b - b.mean()
        return bool(a @ b <= _CUT_CORRELATION * np.sqrt((a @ a) * (b @ b)))


@lru_cache(maxsize=256)
def _shrinking(form: Format, region: Region | None) -> tuple[Kernel, Region]:
    """A kernel for a grey format reads only the first of a picture's planes."""
    _, _, height, width = window_of(form.size, region)
    shrink = min((_PIXELS / (height * width)) ** 0.5, 1)
    size = max(round(height * shrink / 2), 1) * 2, max(round(width * shrink / 2), 1) * 2
    placement = place(form.size, size, "stretch", region)
    if form.color.model == "yuv" and form.plane_components[0] == 1:
        form = form._replace(color=Color("grey", form.color.peak), plane_components=(1,), subsampling=(1, 1))
    return kernel_for(form, placement, _GREY), placement.window


class LumaMaker:
    """A frame filter, so it runs while the decoder's planes are still in the cache."""

    def __init__(self, preprocessor: Preprocessor, *, for_all: bool, is_expected: bool) -> None:
        self._preprocessor, self._fitter, self._for_all = preprocessor, preprocessor.fitter, for_all
        if is_expected:
            preprocessor.get_ready_to_render(_GREY)

    def __call__(self, item: Item) -> None:
        if not (self._for_all or item.state.motion):
            return
        picture = item.picture.fitted or item.picture.whole()
        kernel, window = _shrinking(picture.format, None if item.picture.fitted else item.state.roi)
        pixels = self._preprocessor.render(picture, kernel)
        item.luma = Luma(pixels[0], self._cached_window(item) if item.picture.fitted else window, item.time_s)

    def _cached_window(self, item: Item) -> tuple[float, float, float, float]:
        """The cache has only what the tensor shows."""
        rows, columns = self._fitter.fit(item.picture.format, item.state.roi).placement.without_padding()
        return (
            columns.origin,
            rows.origin,
            columns.origin + columns.side * columns.scale,
            rows.origin + rows.side * rows.scale,
        )
