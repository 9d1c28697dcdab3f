"""Comparing two pictures cell by cell. At 1080p a cell is 8 x 8 pixels, whose mean hides most noise."""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit

_MOST_LIGHT_LEVELS, _MOST_GAIN = 25, 0.25  # More than this is a lamp that was switched, or something large.
_BLOCK = 16  # cells, over which light is taken to be even
_NOISE_MEANS = 5.5  # A change must also be this many times the mean one, which is 4.4 standard deviations.
_ALONE = 2.5  # and this many times more if no neighbour has changed, as with noise and a codec's pulses
_CELLS_IN_32_BITS = 1 << 15  # So many squared levels can be summed.
F32 = np.float32


@jit.brief
def cells_of(pixels: Any) -> Any:
    cells = np.empty((pixels.shape[0] // 2, pixels.shape[1] // 2), np.uint8)
    for y in range(len(cells)):
        upper, lower, row = pixels[2 * y], pixels[2 * y + 1], cells[y]
        for x in range(len(row)):
            row[x] = (np.uint16(upper[2 * x]) + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2
    return cells


@jit.brief
def count_marked(changed: Any) -> int:
    """NumPy and OpenCV would give up the interpreter lock, and wait for it longer than this takes."""
    count = np.int32(0)
    for mark in changed.reshape(-1):
        count = np.int32(count + mark)
    return int(count)


@jit.step
def _light(cells: Any, reference: Any) -> tuple[float, float]:
    """The gain and the offset that best explain the whole picture's change. Both arrays are flat."""
    total = change = squares = products = np.int64(0)
    for first in range(0, cells.size, _CELLS_IN_32_BITS):
        now, before = cells[first : first + _CELLS_IN_32_BITS], reference[first : first + _CELLS_IN_32_BITS]
        a, b, c, d = np.int32(0), np.int32(0), np.int32(0), np.int32(0)
        for i in range(len(now)):
            level = np.int32(before[i])
            step = np.int32(np.int32(now[i]) - level)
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
def _take_out_local_light(band: Any, least: Any, local: Any) -> None:
    """Leave how far each cell is from its block's mean. ``band`` is one row of blocks."""
    rows, width = band.shape
    for x in range(width):
        local[x] = 0
    for y in range(rows):
        for x in range(width):
            local[x] += min(max(band[y, x], -least), least)
    for left in range(0, width, _BLOCK):
        block, mean = local[left : left + _BLOCK], F32(0)
        for x in range(len(block)):
            mean += block[x]
        mean /= F32(len(block) * rows)
        for x in range(len(block)):
            block[x] = mean
    for y in range(rows):
        for x in range(width):
            band[y, x] = abs(band[y, x] - local[x])


@jit.step
def _mark(changed: Any, levels: Any, above: Any, here: Any, below: Any, alone: Any) -> None:
    """One row. The three rows say which cells are over the threshold, and have a border of zeros."""
    for x in range(len(changed)):
        near = above[x] | above[x + 1] | above[x + 2] | here[x] | here[x + 2] | below[x] | below[x + 1] | below[x + 2]
        changed[x] = here[x + 1] & (near | np.uint8(levels[x] > alone))


@jit.brief
def changed_cells(cells: Any, reference: Any, least_levels: float) -> Any:
    """The loops have no branches, and are flat where they can be, so that they run on whole vectors."""
    (height, width), least = cells.shape, F32(least_levels)
    levels, local = np.empty(cells.shape, F32), np.empty(width, F32)
    now, before, flat = cells.reshape(-1), reference.reshape(-1), levels.reshape(-1)

    gain, offset = _light(now, before)
    scale, shift = F32(1 + gain), F32(offset)
    for i in range(len(flat)):
        flat[i] = F32(now[i]) - scale * F32(before[i]) - shift
    # A cell counts towards a mean only up to ``least``, so that what moves does not hide itself or the next thing.
    for top in range(0, height, _BLOCK):
        _take_out_local_light(levels[top : top + _BLOCK], least, local)
    noise = F32(0)
    for i in range(len(flat)):
        noise += min(flat[i], least)

    threshold = F32(max(least_levels, min(_NOISE_MEANS * float(noise) / len(flat), 2 * least_levels)))
    over, changed = np.zeros((height + 2, width + 2), np.uint8), np.empty(cells.shape, np.uint8)
    for y in range(height):
        for x in range(width):
            over[y + 1, x + 1] = levels[y, x] > threshold
    for y in range(height):
        _mark(changed[y], levels[y], over[y], over[y + 1], over[y + 2], F32(_ALONE * threshold))
    return changed
