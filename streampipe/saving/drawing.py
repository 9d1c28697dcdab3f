"""Results and captions, drawn on a surface."""

import colorsys
import itertools
import zlib
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from streampipe.inference.result import Result
from streampipe.options.style import Style
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import Axis, Placement
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.labels import place_labels
from streampipe.saving.lettering import text_mask
from streampipe.saving.surfaces import Image, Rgb, Surface

_SMALLEST_TEXT = 12  # pixels
_SMALL_TILE = 400  # pixels. On these, thick lines would bury a crowd.
_LEAST_KEYPOINT_SCORE = 0.5
# Chains of keypoints that are joined, by how many an object has: an oriented box's corners, and COCO's person.
_JOINED: dict[int, list[tuple[int, ...]]] = {
    4: [(0, 1, 2, 3, 0)],
    17: [(3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)],
}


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


def _color(result: Result, i: int) -> Rgb:
    return color_of(
        str(next((column[i] for column in (result.track_ids, result.labels) if column and column[i] is not None), 0))
    )


def _wording(result: Result, i: int) -> tuple[str, str]:
    """Its words, and its score."""
    label, track = (None if column is None else column[i] for column in (result.labels, result.track_ids))
    words = " ".join([f"#{track}"] * (track is not None) + [str(label)] * (label is not None))
    return words, "" if result.scores is None else " " * bool(words) + f"{result.scores[i]:.2f}"


def _in_view(points: Any, view: Placement) -> Any:
    rows, columns = view
    with np.errstate(all="ignore"):
        return (points - (columns.origin, rows.origin)) / (columns.scale, rows.scale)


def _draw_masks(surface: Surface, result: Result, view: Placement) -> None:
    if masks := result.mask_patches:
        scale, origin = (1 / view.columns.scale, 1 / view.rows.scale), tuple(_in_view(np.zeros(2), view))
        is_in_place = scale == (1, 1) and origin == (0, 0) and masks.size == view.size
        for i, patch in enumerate((masks if is_in_place else masks.moved(scale, origin, view.size)).patches):
            surface.tint(patch, _color(result, i))


def _draw_keypoints(surface: Surface, result: Result, view: Placement, thickness: int) -> None:
    for i, keypoints in enumerate(() if result.keypoints is None else result.keypoints):
        points, color = _in_view(keypoints[:, :2], view), _color(result, i)
        is_seen = (np.abs(points) < 4 * max(view.size)).all(axis=1)  # false for NaN, too
        is_seen &= (keypoints[:, 2:] >= _LEAST_KEYPOINT_SCORE).all(axis=1)
        seen = {k: (round(points[k, 0]), round(points[k, 1])) for k in is_seen.nonzero()[0].tolist()}
        for chain in _JOINED.get(len(points), ()):
            for start, end in itertools.pairwise(chain):
                if start in seen and end in seen:
                    surface.line(seen[start], seen[end], color, thickness)
        for point in seen.values():
            surface.line(point, point, color, 3 * thickness)


def _draw_boxes(surface: Surface, result: Result, view: Placement, pixels: int, thickness: int) -> None:
    height, width = view.size
    corners = _in_view(result.boxes.reshape(-1, 2, 2), view)
    low, high = corners.min(axis=1), corners.max(axis=1)
    visible = (high >= 0).all(axis=1) & (low <= (width, height)).all(axis=1)  # false for NaN, too
    edges = np.hstack([low, high])[visible].clip(0, [width - 1, height - 1] * 2).round().astype(int)
    rows = visible.nonzero()[0].tolist()
    colors = [_color(result, i) for i in rows]
    for box, color in zip(edges.tolist(), colors, strict=True):
        surface.rectangle(tuple(box), color, thickness)
    for row, mask, left, top in place_labels(edges, [_wording(result, i) for i in rows], view.size, pixels):
        _tag(surface, mask, left, top + len(mask) - 1, colors[row])


def _draw_classes(surface: Surface, result: Result, pixels: int) -> None:
    """The whole picture's, in its top left corner."""
    for i in range(result.count):
        mask = text_mask(*_wording(result, i), pixels)
        if (i + 1) * len(mask) > len(surface.image):
            break
        _tag(surface, mask, 0, (i + 1) * len(mask) - 1, _color(result, i))


def draw_result(surface: Surface, result: Result, view: Placement) -> None:
    """``view`` is how the picture was laid on the surface."""
    pixels = _text_pixels(*view.size)
    if not len(result.boxes):
        return _draw_classes(surface, result, pixels)
    thickness = max(pixels // 9, 2) if max(view.size) > _SMALL_TILE or len(result.boxes) <= 3 else 1
    _draw_masks(surface, result, view)
    _draw_keypoints(surface, result, view, thickness)
    _draw_boxes(surface, result, view, pixels, thickness)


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
    """The picture as ``view`` places it, without the padding and no larger than ``longest``, with its result."""
    factor = min((longest or np.inf) / max(axis.visible for axis in view), 1)
    view = Placement(*(_resized(axis, factor) for axis in view.unmirrored()))
    image = render(annotated.picture(), view, Style())
    draw_result(Surface(image), annotated.shown, view)
    return image
