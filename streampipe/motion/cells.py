"""Comparing two pictures cell by cell. At 1080p a cell is 8 x 8 pixels, whose mean hides most noise."""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit

_MOST_LIGHT_LEVELS, _MOST_GAIN = 25, 0.25  # More than this is a lamp that was switched, or something large.
_BLOCK = 16  # cells, over which light is taken to be even
_NOISE_MEANS = 5.5  # A change must also be this many times the mean one, which is 4.4 standard deviations.
_ALONE = 2.5  # and this many times more if no neighbour has changed, as with noise and a codec's pulses
F32 = np.float32


@jit.brief
def cells_of(pixels: Any) -> Any:
    cells = np.empty((pixels.shape[0] // 2, pixels.shape[1] // 2), np.uint8)
    for y in range(len(cells)):
        upper, lower, row = pixels[2 * y], pixels[2 * y + 1], cells[y]
        for x in range(len(row)):
            row[x] = (np.uint16(upper[2 * x]) + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2
    return cells


@jit.step
def _light(cells: Any, reference: Any) -> tuple[float, float]:
    """The gain and the offset that best explain the whole picture's change."""
    total = change = squares = products = np.int64(0)
    for y in range(len(cells)):
        a, b, c, d = np.int32(0), np.int32(0), np.int32(0), np.int32(0)
        for x in range(cells.shape[1]):
            level = np.int32(reference[y, x])
            step = np.int32(np.int32(cells[y, x]) - level)
            a, b, c, d = (
                np.int32(a + level),
                np.int32(b + step),
                np.int32(c + level * level),
                np.int32(d + level * step),
            )
        total, change, squares, products = total + a, change + b, squares + c, products + d
    if abs(change) > _MOST_LIGHT_LEVELS * cells.size:
        return 0.0, 0.0
    gain = (products - total * change / cells.size) / (squares - total * total / cells.size + cells.size)
    gain = min(max(gain, -_MOST_GAIN), _MOST_GAIN)
    return gain, (change - gain * total) / cells.size


@jit.step
def _unexplained(cells: Any, reference: Any, least: Any, levels: Any, local: Any) -> float:
    """Fill ``levels`` with each cell's change beyond that of the light, and return their mean.

    A cell counts towards a mean only up to ``least``, so that what moves does not hide itself or the next thing.
    """
    gain, offset = _light(cells, reference)
    scale, shift, (height, width), total = F32(1 + gain), F32(offset), cells.shape, F32(0)
    for top in range(0, height, _BLOCK):
        bottom = min(top + _BLOCK, height)
        for x in range(width):
            local[x] = 0
        for y in range(top, bottom):
            for x in range(width):
                levels[y, x] = level = F32(cells[y, x]) - scale * F32(reference[y, x]) - shift
                local[x] += min(max(level, -least), least)
        for left in range(0, width, _BLOCK):
            block, mean = local[left : left + _BLOCK], F32(0)
            for x in range(len(block)):
                mean += block[x]
            for x in range(len(block)):
                block[x] = mean / (len(block) * (bottom - top))
        for y in range(top, bottom):
            for x in range(width):
                levels[y, x] = level = abs(levels[y, x] - local[x])
                total += min(level, least)
    return total / cells.size


@jit.brief
def changed_cells(cells: Any, reference: Any, least_levels: float) -> Any:
    levels, changed = np.empty(cells.shape, F32), np.zeros(cells.shape, np.uint8)
    mean = _unexplained(cells, reference, F32(least_levels), levels, np.empty(cells.shape[1], F32))
    least, (height, width) = F32(max(least_levels, min(_NOISE_MEANS * mean, 2 * least_levels))), cells.shape
    for y in range(height):
        count = np.int32(0)
        for x in range(width):
            count += np.int32(levels[y, x] > least)
        for x in range(width if count else 0):
            if levels[y, x] > least:
                near = 0
                for row in range(max(y - 1, 0), min(y + 2, height)):
                    for column in range(max(x - 1, 0), min(x + 2, width)):
                        near += levels[row, column] > least
                changed[y, x] = near > 1 or levels[y, x] > _ALONE * least
    return changed
