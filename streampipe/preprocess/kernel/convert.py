"""One picture, line by line."""

import numpy as np

from streampipe.preprocess.kernel import jit
from streampipe.preprocess.kernel.mixing import channel_of, tone_map
from streampipe.preprocess.kernel.program import F32, STOP, WOVEN, Array, Memory, Program, row_of
from streampipe.preprocess.kernel.resizing import resize_line
from streampipe.preprocess.kernel.simd import LANES
from streampipe.preprocess.kernel.writing import copy_row, stage_channel, write_band, write_channel, write_staged

_BAND = 384  # lines of a rotated picture that are turned at a time


@jit.step
def _convert(
    planes: Memory, program: Program, out: Array, lines: Array, blended: Array, staged: Array, band: Array
) -> None:
    top, left, height, width = program.content
    channels, bars = len(program.levels), out.shape[1] - height
    direct = len(out) == channels and width == program.columns and not program.transposed

    # The caller may have written on the last tensor in this memory, so the padding is made anew each time.
    can_hide = direct and not width % LANES and not program.components[0, WOVEN]
    hidden = min(height, bars) if can_hide else 0  # the rows left to ``resize_line``
    for k in range(len(out)):
        for bar in range(hidden if k < len(program.components) else 0, bars):
            position = (k * out.shape[1] + (bar if bar < top else bar + height)) * out.shape[2]
            copy_row(out, position, out.shape[2], row_of(program.padding, k))

    for y in range(width if program.transposed else height):
        resize_line(planes, program, y, lines, blended, out, -1 if y >= hidden else y if y < top else y + height)
        if len(program.tone.light):
            tone_map(lines, program.tone)
        for k in range(channels):
            channel = channel_of(lines, program, k)
            if direct:
                write_channel(out, (k * out.shape[1] + top + y) * width, width, channel)
            elif program.transposed:
                stage_channel(row_of(band[y % _BAND], k), height, channel)
            else:
                stage_channel(row_of(staged[0], k) + 4 * left, width, channel)
        if not program.transposed and not direct:
            write_staged(out, top + y, (np.intp(0), program.columns), staged[0], left + width, program.grey)
        elif program.transposed and ((y + 1) % _BAND == 0 or y + 1 == width):
            write_band(out, band, y - y % _BAND, y % _BAND + 1, staged, program)


@jit.kernel
def convert(planes: Memory, program: Program, out: Array) -> None:
    """Fill ``out``, which is (C, H, W), or (1, H, W * C) for channels last."""
    channels, width = len(program.levels), program.content[3]
    lines = np.zeros((8, program.pitch), F32)  # one for each component, then room for four woven ones
    blended = np.zeros(program.components[0, STOP] + program.components[-1, STOP] + LANES, np.uint16)
    staged = np.empty((8 if program.transposed else 1, channels, program.columns + 2 * LANES), F32)
    for row in range(len(staged)):
        for k in range(channels):
            for x in range(staged.shape[2]):
                staged[row, k, x] = program.grey[k]
    band = np.empty((min(width + 8, _BAND) if program.transposed else 0, channels, program.pitch), F32)
    _convert(planes, program, out, lines, blended, staged, band)
