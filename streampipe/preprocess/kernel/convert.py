"""One picture, line by line."""

import numpy as np

from streampipe.preprocess.kernel import jit, simd
from streampipe.preprocess.kernel.mixing import channel_of, tone_map
from streampipe.preprocess.kernel.program import F32, STOP, WOVEN, Array, Memory, Program, Target, address_of, row_of
from streampipe.preprocess.kernel.resizing import resize_line
from streampipe.preprocess.kernel.simd import LANES
from streampipe.preprocess.kernel.writing import copy_row, stage_channel, write_band, write_channel, write_staged

_BAND = 384  # lines of a rotated picture that are turned at a time


@jit.step
def _convert(
    planes: Memory, program: Program, out: Target, lines: Array, blended: Array, staged: Array, band: Array
) -> None:
    top, left, height, width = program.content
    channels, bars = len(program.levels), out.rows - height
    direct = out.planes == channels and width == program.columns and not program.transposed

    # The caller may have written on the last tensor in this memory, so the padding is made anew each time.
    can_hide = direct and not width % LANES and not program.components[0, WOVEN]
    hidden = min(height, bars) if can_hide else 0  # the rows left to ``resize_line``
    for k in range(out.planes):
        for bar in range(hidden if k < len(program.components) else 0, bars):
            position = (k * out.rows + (bar if bar < top else bar + height)) * out.length
            copy_row(out, position, out.length, row_of(program.padding, k))

    for y in range(width if program.transposed else height):
        resize_line(planes, program, y, lines, blended, out, -1 if y >= hidden else y if y < top else y + height)
        if len(program.tone.light):
            tone_map(lines, program.tone)
        for k in range(channels):
            channel = channel_of(lines, program, k)
            if direct:
                write_channel(out, (k * out.rows + top + y) * width, width, channel)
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
    """Fill ``out``: the bytes of a tensor that is (C, H, W), or (1, H, W * C) for channels last."""
    channels, width = len(program.levels), program.content[3]
    lines = np.zeros((10, program.pitch), F32)  # one for each component, four for woven ones, and the spare room
    blended = np.zeros(program.components[0, STOP] + program.components[-1, STOP] + LANES, np.uint16)
    staged = np.empty((8 if program.transposed else 1, channels, program.columns + 2 * LANES), F32)
    for row in range(len(staged)):
        for k in range(channels):
            for x in range(staged.shape[2]):
                staged[row, k, x] = program.grey[k]
    band = np.empty((min(width + 8, _BAND) if program.transposed else 0, channels, program.pitch), F32)
    size = 4 if program.kind == simd.FLOAT32 else 1 if program.kind == simd.UINT8 else 2
    spare = row_of(lines, np.intp(8)) | simd.CACHE_LINE - 4  # off a cache line, so that it is not streamed
    target = Target(address_of(out), len(out), out.shape[1], out.shape[2] // size, program.kind, size, spare)
    _convert(planes, program, target, lines, blended, staged, band)
