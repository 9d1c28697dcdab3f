"""Boxes, labels and captions, on RGB pictures and straight on YUV planes."""

import colorsys
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streampipe.inference.result import Result
from streampipe.options.style import Style
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import Axis, Placement
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.lettering import text_mask

Rgb = tuple[int, int, int]
Image = NDArray[np.uint8]

_SMALLEST_TEXT = 12  # pixels


class Surface:
    """An HWC picture to draw on."""

    def __init__(self, image: Image) -> None:
        self.image = image

    def rectangle(self, corners: tuple[int, int, int, int], color: Rgb, thickness: int) -> None:
        cv2.rectangle(self.image, corners[:2], corners[2:], color, thickness)

    def stencil(self, mask: Image, x: int, y: int, *, dark: bool) -> None:
        """Black or white through a mask whose top left corner is inside the picture."""
        patch = self.image[y : y + mask.shape[0], x : x + mask.shape[1]]
        mask = mask[: patch.shape[0], : patch.shape[1]]
        ink: Any = cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB) if patch.ndim == 3 else mask
        patch[:] = cv2.multiply(patch, ~ink, scale=1 / 255) + (0 if dark else ink)


class YuvSurface(Surface):
    """4:2:0 planes, which spares a video frame the way to RGB and back. Text is drawn on the luma alone."""

    def __init__(self, planes: Sequence[Image], from_rgb: NDArray[Any]) -> None:
        super().__init__(planes[0])
        self._planes, self._from_rgb = planes, from_rgb

    def rectangle(self, corners: tuple[int, int, int, int], color: Rgb, thickness: int) -> None:
        for number, (plane, value) in enumerate(zip(self._planes, self._from_rgb @ (*color, 1), strict=True)):
            x1, y1, x2, y2 = (edge // 2 if number else edge for edge in corners)
            cv2.rectangle(
                plane, (x1, y1), (x2, y2), (value,), max(thickness // 2, 1) if number and thickness > 0 else thickness
            )


@lru_cache(maxsize=4096)
def color_of(key: str) -> Rgb:
    """The same in every run. Steps of the golden ratio keep neighbouring numbers far apart in hue."""
    number = int(key) if key.isdecimal() and len(key) < 10 else zlib.crc32(key.encode(errors="replace"))
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + number * 0.618034) % 1, 0.8, 1))
    return red, green, blue


def _text_pixels(height: int, width: int) -> int:
    return max(round((height * width) ** 0.5 / 45), _SMALLEST_TEXT)


def _tag(surface: Surface, mask: Image, x: int, bottom: int, color: Rgb) -> None:
    """Text on a filled patch, kept inside the picture."""
    height, width = mask.shape
    x, y = max(min(x, surface.image.shape[1] - width), 0), max(bottom + 1 - height, 0)
    surface.rectangle((x, y, x + width - 1, y + height - 1), color, cv2.FILLED)
    surface.stencil(mask, x, y, dark=0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2] > 125)


def draw_boxes(surface: Surface, result: Result, view: Placement) -> None:
    """``view`` is how the picture was laid on the surface."""
    if not len(result.boxes):
        return
    (height, width), (rows, columns) = view.size, view
    pixels = _text_pixels(height, width)
    with np.errstate(all="ignore"):
        corners = (result.boxes.reshape(-1, 2, 2) - (columns.origin, rows.origin)) / (columns.scale, rows.scale)
    low, high = corners.min(axis=1), corners.max(axis=1)
    visible = (high >= 0).all(axis=1) & (low <= (width, height)).all(axis=1)  # false for NaN, too
    edges = np.hstack([low, high])[visible].clip(0, [width - 1, height - 1] * 2).round().astype(int).tolist()
    for i, (x1, y1, x2, y2) in zip(visible.nonzero()[0], edges, strict=True):
        label, track = (None if column is None else column[i] for column in (result.labels, result.track_ids))
        color = color_of(str(track if track is not None else label if label is not None else 0))
        surface.rectangle((x1, y1, x2, y2), color, max(pixels // 9, 2))
        words = " ".join([f"#{track}"] * (track is not None) + [str(label)] * (label is not None))
        score = "" if result.scores is None else " " * bool(words) + f"{result.scores[i]:.2f}"
        if words or score:
            _tag(surface, text_mask(words, score, pixels), x1, y1, color)


def draw_caption(surface: Surface, annotated: AnnotatedFrame) -> None:
    frame, (height, width) = annotated.frame, surface.image.shape[:2]
    name, figures = frame.path.name if frame.path else frame.source, f"  #{frame.index}  {frame.age_ms:.1f} ms"
    name, pixels = name[-40:], _text_pixels(height, width)
    while (mask := text_mask(name, figures, pixels)).shape[1] > width and len(name) > 6:
        name = ".." + name[len(name) // 4 + 2 :]
    _tag(surface, mask, 0, height - 1, (0, 0, 0))


def _resized(axis: Axis, factor: float) -> Axis:
    visible, cut = max(round(axis.visible * factor), 1), round(axis.cut * factor)
    return axis._replace(resized=max(round(axis.resized * factor), cut + visible), offset=-cut, side=visible)


def render_annotated(annotated: AnnotatedFrame, view: Placement, longest: int | None = None) -> Image:
    """The picture as ``view`` places it, without the padding and no larger than ``longest``, with its boxes."""
    factor = min((longest or np.inf) / max(axis.visible for axis in view), 1)
    view = Placement(*(_resized(axis, factor) for axis in view))
    image = render(annotated.frame.picture, view, Style())
    draw_boxes(Surface(image), annotated.result, view)
    return image
