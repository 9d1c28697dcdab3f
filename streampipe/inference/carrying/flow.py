"""Moving boxes from one frame to the next: Lucas-Kanade flow on a grid of points in each, and their median."""

from typing import Any

import cv2
import numpy as np

from streampipe.motion.luma import Luma
from streampipe.preprocess.kernel import jit

_WINDOW, _LEVELS, _CRITERIA = (9, 9), 3, (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05)
_LEAST_POINTS = 3
_LEAST_TEXTURE = 3e-3  # 30 times OpenCV's default, which lets a point slide along a straight edge
_MOST_ERROR = 28.0  # in levels, between a point's surroundings before and after
# Limbs and backgrounds make boxes seem to grow and shrink more than they do.
_GROWTH_TRUSTED, _MOST_GROWTH = 0.75, 0.15


def _grid(inset: float) -> Any:
    steps = np.linspace(inset, 1 - inset, 4, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)


_INSIDE, _OUTLINE = _grid(0.12), _grid(0)


@jit.exact_step
def _median(values: Any, count: int) -> float:
    """Of the first ``count``, which it sorts. There are too few for anything cleverer to pay."""
    for i in range(1, count):
        value, j = values[i], i
        while j and values[j - 1] > value:
            values[j], j = values[j - 1], j - 1
        values[j] = value
    return (values[(count - 1) // 2] + values[count // 2]) / 2


@jit.exact
def _fit(before: Any, after: Any, is_found: Any, errors: Any) -> Any:
    """For each box: its centre's shift across and down, its growth, and its error, which is -1 for too few points."""
    fits, points = np.zeros((len(before), 4)), before.shape[1]
    found, values = np.empty(points, np.intp), np.empty(points * points)
    for box in range(len(before)):
        a, b, count, pairs = before[box], after[box], 0, 0
        for i in range(points):
            if is_found[box, i]:
                found[count], values[count], count = i, errors[box, i], count + 1
        fits[box, 3] = _median(values, count) if count >= _LEAST_POINTS else -1
        if count < _LEAST_POINTS:
            continue
        for m in range(count):
            for n in range(m % 2, m, 2):  # Half of the pairs are enough.
                i, j = found[m], found[n]
                x, y = a[i, 0] - a[j, 0], a[i, 1] - a[j, 1]
                stretched = x * (b[i, 0] - b[j, 0]) + y * (b[i, 1] - b[j, 1])
                values[pairs], pairs = (stretched + 1e-6) / (x * x + y * y + 1e-6) - 1, pairs + 1
        growth = min(max(_median(values, pairs), -_MOST_GROWTH), _MOST_GROWTH)
        for axis in range(2):
            centre = (a[0, axis] + a[points - 1, axis]) / 2
            for m in range(count):
                values[m] = b[found[m], axis] - a[found[m], axis] - growth * (a[found[m], axis] - centre)
            fits[box, axis] = _median(values, count)
        fits[box, 2] = growth * _GROWTH_TRUSTED
    return fits


def _points(boxes: Any, grid: Any, luma: Luma) -> Any:
    """OpenCV counts from the centres of pixels."""
    low, high = boxes[:, None, :2], boxes[:, None, 2:]
    return ((low + grid * (high - low) - luma.window[:2]) / luma.scale - 0.5).astype(np.float32)


def _follow(points: Any, guesses: Any, before: Luma, after: Luma) -> Any:
    expected = (points + guesses[:, None] / before.scale).astype(np.float32)
    moved, is_found, errors = cv2.calcOpticalFlowPyrLK(
        before.pixels,
        after.pixels,
        points.reshape(-1, 2),
        expected.reshape(-1, 2),
        winSize=_WINDOW,
        maxLevel=_LEVELS,
        criteria=_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=_LEAST_TEXTURE,
    )
    return _fit(points, moved.reshape(points.shape), is_found.reshape(len(points), -1), errors.reshape(len(points), -1))


def _change_at(points: Any, before: Luma, after: Luma) -> Any:
    x, y = points.round().astype(int).clip(0, np.array(before.pixels.shape[::-1]) - 1).transpose(2, 0, 1)
    return np.median(np.abs(before.pixels[y, x].astype(int) - after.pixels[y, x]), axis=1)


def box_flow(boxes: Any, guesses: Any, before: Luma, after: Luma) -> tuple[Any, Any, Any]:
    """Each box's shift in picture pixels, its growth, and whether it is lost. The boxes must be inside the window."""
    fits = _follow(points := _points(boxes, _INSIDE, before), guesses, before, after)
    if (is_flat := fits[:, 3] < 0).any():  # Something of one colour can be followed only by its corners.
        fits[is_flat] = _follow(_points(boxes[is_flat], _OUTLINE, before), guesses[is_flat], before, after)
    if (is_flat := fits[:, 3] < 0).any():  # It stays where it is, unless that place has changed.
        fits[is_flat, 3] = _change_at(points[is_flat], before, after)
    is_lost = fits[:, 3] > _MOST_ERROR
    return np.where(is_lost[:, None], guesses, fits[:, :2] * before.scale), fits[:, 2] * ~is_lost, is_lost


def load_flow() -> None:
    """Compile it, or read it from the disk, before the clock starts."""
    blank = Luma(np.zeros((16, 16), np.uint8), (0, 0, 16, 16), 0.0)
    box_flow(np.array([[2.0, 2, 9, 9]]), np.zeros((1, 2)), blank, blank)
