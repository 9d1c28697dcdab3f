"""Rows into the tensor: straight, or staged first and then interleaved or turned."""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit, simd
from streampipe.preprocess.kernel.mixing import ChannelMix, value_at
from streampipe.preprocess.kernel.program import Array, Program, address_of, row_of
from streampipe.preprocess.kernel.simd import CACHE_LINE, LANES, load, put, put_first, splat, store


@jit.inline
def _whole_lines(out: Array, position: int, length: int) -> tuple[Any, Any]:
    """The part of a row that whole, aligned vectors cover."""
    start = min(-(address_of(out) // simd.item_bytes(out) + position) % LANES, length)
    return start, length - (length - start) % LANES


@jit.step
def write_channel(out: Array, position: int, length: int, channel: ChannelMix) -> None:
    start, stop = _whole_lines(out, position, length)
    for x in range(start, stop, LANES):
        put(out, position + x, (value_at(channel, x),))
    if start or stop < length:
        put_first(out, position, (value_at(channel, np.intp(0)),), start)
        put_first(out, position + stop, (value_at(channel, stop),), length - stop)


@jit.step
def stage_channel(target: int, length: int, channel: ChannelMix) -> None:
    for x in range(0, length, LANES):
        store(target + 4 * x, value_at(channel, x))


@jit.step
def copy_row(out: Array, position: int, length: int, source: int) -> None:
    start, stop = _whole_lines(out, position, length)
    for x in range(start, stop, LANES):
        put(out, position + x, (load(source + 4 * x),))
    if start or stop < length:
        put_first(out, position, (load(source),), start)
        put_first(out, position + stop, (load(source + 4 * stop),), length - stop)


@jit.inline
def _weave(out: Array, position: int, length: int, rows: Any) -> None:
    stop = length - length % LANES
    for x in range(0, stop, LANES):
        put(out, position + x * len(rows), simd.load_each(rows, 4 * x))
    if stop < length:
        put_first(out, position + stop * len(rows), simd.load_each(rows, 4 * stop), length - stop)


@jit.step
def write_staged(out: Array, y: int, span: tuple[int, int], staged: Array, right: int, grey: Array) -> None:
    """Write columns ``span`` of row ``y`` from a full row of each channel, whose left padding is in place."""
    (start, stop), channels, pitch = span, len(staged), staged.strides[0]
    for k in range(channels):  # The last vector of content ran over into the right padding.
        store(row_of(staged, k) + 4 * right, splat(grey[k]))
    a, position = address_of(staged) + 4 * start, y * out.shape[2] + start * channels
    if len(out) == channels:
        for k in range(channels):
            copy_row(out, (k * out.shape[1] + y) * out.shape[2] + start, stop - start, a + k * pitch)
    elif channels == 2:
        _weave(out, position, stop - start, (a, a + pitch))
    elif channels == 3:
        _weave(out, position, stop - start, (a, a + pitch, a + 2 * pitch))
    else:
        _weave(out, position, stop - start, (a, a + pitch, a + 2 * pitch, a + 3 * pitch))


@jit.step
def write_band(out: Array, band: Array, first: int, count: int, staged: Array, program: Program) -> None:
    """Turn ``count`` lines, from line ``first`` on, into columns of the tensor."""
    top, left, height, width = program.content
    span = left + first if first else 0, left + first + count if first + count < width else program.columns
    for x in range(0, height, 8):
        for k in range(band.shape[1]):
            for y in range(0, count, 8):
                source, target = row_of(band[y], k) + 4 * x, row_of(staged[0], k) + 4 * (left + first + y)
                simd.prefetch(source + 2 * CACHE_LINE + (x // 8 % 2 * 4) * band.strides[0])
                simd.transpose((source, band.strides[0]), (target, staged.strides[0]))
        for row in range(min(8, height - x)):
            write_staged(out, top + x + row, span, staged[row], left + width, program.grey)
