"""Rows into the tensor: straight, or staged first and then interleaved or turned."""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit, simd
from streampipe.preprocess.kernel.mixing import ChannelMix, value_at
from streampipe.preprocess.kernel.program import Array, Program, Target, address_of, row_of
from streampipe.preprocess.kernel.simd import CACHE_LINE, LANES, Lanes, load, put, splat, store


@jit.inline
def _whole_lines(out: Target, position: int, length: int) -> tuple[Any, Any]:
    """The part of a row that whole vectors cover. Floats' vectors begin on a cache line."""
    start = min(-(out.address // 4 + position) % LANES, length) if out.kind == simd.FLOAT32 else 0
    return start, length - (length - start) % LANES


@jit.step
def _put_first(out: Target, position: int, count: int, vector: Lanes) -> None:
    put(out.spare, out.kind, (vector,))
    simd.copy_bytes(out.address + position * out.item_bytes, out.spare, count * out.item_bytes)


@jit.step
def write_channel(out: Target, position: int, length: int, channel: ChannelMix) -> None:
    (start, stop), row = _whole_lines(out, position, length), out.address + position * out.item_bytes
    for x in range(start, stop, LANES):
        put(row + x * out.item_bytes, out.kind, (value_at(channel, x),))
    if start or stop < length:
        _put_first(out, position, start, value_at(channel, np.intp(0)))
        _put_first(out, position + stop, length - stop, value_at(channel, stop))


@jit.step
def stage_channel(target: int, length: int, channel: ChannelMix) -> None:
    for x in range(0, length, LANES):
        store(target + 4 * x, value_at(channel, x))


@jit.step
def copy_row(out: Target, position: int, length: int, source: int) -> None:
    (start, stop), row = _whole_lines(out, position, length), out.address + position * out.item_bytes
    for x in range(start, stop, LANES):
        put(row + x * out.item_bytes, out.kind, (load(source + 4 * x),))
    if start or stop < length:
        _put_first(out, position, start, load(source))
        _put_first(out, position + stop, length - stop, load(source + 4 * stop))


@jit.inline
def _weave(out: Target, position: int, length: int, rows: Any) -> None:
    """A last vector that is not whole goes by way of the spare room."""
    row, pixel_bytes = out.address + position * out.item_bytes, len(rows) * out.item_bytes
    stop = length // LANES * LANES
    for x in range(0, length, LANES):
        put(row + x * pixel_bytes if x < stop else out.spare, out.kind, simd.load_each(rows, 4 * x))
    if stop < length:
        simd.copy_bytes(row + stop * pixel_bytes, out.spare, (length - stop) * pixel_bytes)


@jit.step
def write_staged(out: Target, y: int, span: tuple[int, int], staged: Array, right: int, grey: Array) -> None:
    """Write columns ``span`` of row ``y`` from a full row of each channel, whose left padding is in place."""
    (start, stop), channels, pitch = span, len(staged), staged.strides[0]
    for k in range(channels):  # The last vector of content ran over into the right padding.
        store(row_of(staged, k) + 4 * right, splat(grey[k]))
    a, position = address_of(staged) + 4 * start, y * out.length + start * channels
    if out.planes == channels:
        for k in range(channels):
            copy_row(out, (k * out.rows + y) * out.length + start, stop - start, a + k * pitch)
    elif channels == 2:
        _weave(out, position, stop - start, (a, a + pitch))
    elif channels == 3:
        _weave(out, position, stop - start, (a, a + pitch, a + 2 * pitch))
    else:
        _weave(out, position, stop - start, (a, a + pitch, a + 2 * pitch, a + 3 * pitch))


@jit.step
def write_band(out: Target, band: Array, first: int, count: int, staged: Array, program: Program) -> None:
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
