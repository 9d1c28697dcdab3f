"""The fused CPU pass: stored planes in; resized, converted and normalized tensor out.

It makes one line at a time, so nothing between the planes and the tensor leaves the cache: each component is
resized straight from its plane, then each channel is mixed, normalized and written. Lines that cannot go
straight to the tensor (channels last, or a rotated picture) pass through a small tile.

numba checks only this file's date to validate its disk cache: touch it after changing lanes.py.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from streampipe.preprocess import lanes
from streampipe.preprocess.color import TABLE_STEPS, ToneMap
from streampipe.preprocess.lanes import CACHE_LINE, LANES, Lanes, load, put, splat, store
from streampipe.preprocess.taps import Taps

Array = np.ndarray[Any, Any]
F32 = np.float32

# The array types that carry each tensor type; see ``lanes.put``.
STORAGE = {"float32": np.float32, "uint8": np.uint8, "float16": np.uint16, "bfloat16": np.int16}

# The columns of ``Program.components``. Samples START to STOP of a row are what the horizontal filter reads.
PLANE, SAMPLE_BYTES, PREBLEND, START, STOP, ROUNDS_ADDRESS, ROUNDS = range(7)

_ROUND_BYTES = lanes.ROUND.itemsize


class Program(NamedTuple):
    """A plan, laid out for ``convert``."""

    components: Array
    rows: tuple[Taps, Taps]  # for the first plane, and for the others
    content: tuple[int, int, int, int]  # top, left, height, width
    transposed: bool
    matrix: Array
    tone: ToneMap  # ``light`` is empty for SDR
    levels: Array  # per channel: scale, shift
    padding: Array  # a row of it for each plane of the tensor
    order: Array  # byte offsets into the tile, in the tensor's order; empty when no tile is needed


_FLAGS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
_INNER: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # no reference counts
_step = numba.njit(**_FLAGS, **_INNER)
_inline = numba.njit(**_FLAGS, **_INNER, forceinline=True)


def _cached(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return numba.njit(**_FLAGS, cache=True)(function)
    except RuntimeError:  # Neither the install nor the home folder is writable: compile in each process.
        return numba.njit(**_FLAGS)(function)


@_inline
def _at(array: Array, row: int) -> int:
    return np.intp(array.ctypes.data) + row * array.strides[0]


@_step
def _blend_rows(target: int, upper: int, stride: int, weights: Array, component: Array) -> None:
    """A vertical filter of more than two taps, or on floats: one row of 16-bit samples."""
    size, start, stop = component[SAMPLE_BYTES], component[START], component[STOP]
    count = len(weights)
    while weights[count - 1] == 0:
        count -= 1
    gain = splat(257 if size == 1 else 1 if size == 2 else 65535)
    for block in range(start, stop, LANES):
        x = min(block, stop - LANES)  # The last block overlaps the one before, so nothing is read past the row.
        total, address = splat(0), upper + x * size
        for t in range(count):
            samples = (
                lanes.load_bytes(address) if size == 1 else lanes.load_words(address) if size == 2 else load(address)
            )
            total = total + splat(weights[t]) * samples
            address += stride
        lanes.prefetch(address)
        lanes.store_words(
            target + 2 * x, lanes.smaller(lanes.larger(total * gain + splat(0.5), splat(0)), splat(65535))
        )


@_step
def _resize(
    line: int, length: int, rows: tuple[int, int, int], share: float, component: Array, pad: tuple[Array, int, float]
) -> None:
    """Filter two rows (``share`` is the lower one's) into a line of floats, in the samples' own units.

    Meanwhile it fetches the next line's rows and writes a row of padding, which the arithmetic hides.
    """
    (upper, stride, ahead), (out, position, grey) = rows, pad
    size, table, rounds = component[SAMPLE_BYTES], component[ROUNDS_ADDRESS], component[ROUNDS]
    unit = 1 / (257 if size == 1 else 1 if size == 2 else 65535)
    high, low = splat((1 - share) * unit / lanes.WEIGHT_ONE), splat(share * unit / lanes.WEIGHT_ONE)
    advance = stride * LANES // length + 1
    for x in range(0, length, LANES):
        lanes.prefetch(ahead)
        lanes.prefetch(ahead + stride)
        ahead += advance
        total = splat(lanes.SAMPLE_BIAS * unit)
        for _ in range(rounds):
            total = total + high * lanes.weigh_pairs(upper, table)
            if share:
                total = total + low * lanes.weigh_pairs(upper + stride, table)
            table += _ROUND_BYTES
        store(line + 4 * x, total)
        if position >= 0:
            put(out, position + x, splat(grey), length - x)


@_inline
def _mix(row: tuple[float, float, float, float], a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """One row of a colour matrix, clamped to 0..1."""
    mixed = splat(row[3]) + splat(row[0]) * a + splat(row[1]) * b + splat(row[2]) * c
    return lanes.smaller(lanes.larger(mixed, splat(0)), splat(1))


@_inline
def _row(matrix: Array, k: int) -> tuple[float, float, float, float]:
    return matrix[k, 0], matrix[k, 1], matrix[k, 2], matrix[k, 3]


@_inline
def _mix_all(matrix: Array, a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    zero = np.intp(0)  # not a literal, for which numba would compile ``_row`` anew
    return (
        _mix(_row(matrix, zero), a, b, c),
        _mix(_row(matrix, zero + 1), a, b, c),
        _mix(_row(matrix, zero + 2), a, b, c),
    )


@_inline
def _through(table: Array, position: Lanes) -> Lanes:
    return lanes.look_up(table.ctypes.data, lanes.smaller(position, splat(1)) * splat(TABLE_STEPS) + splat(0.5))


@_step
def _tone_map(lines: Array, tone: ToneMap) -> None:
    """Turn the three lines into SDR red, green and blue."""
    pitch = lines.strides[0]
    for x in range(np.intp(lines.ctypes.data), np.intp(lines.ctypes.data) + pitch, 4 * LANES):
        r, g, b = _mix_all(tone.to_rgb, load(x), load(x + pitch), load(x + 2 * pitch))
        r, g, b = _mix_all(tone.gamut, _through(tone.light, r), _through(tone.light, g), _through(tone.light, b))
        gain = _through(tone.gain, lanes.root(lanes.larger(lanes.larger(r, g), b)))
        store(x, _through(tone.signal, lanes.root(r * gain)))
        store(x + pitch, _through(tone.signal, lanes.root(g * gain)))
        store(x + 2 * pitch, _through(tone.signal, lanes.root(b * gain)))


@_step
def _write_channel(
    out: Array, position: int, length: int, sources: tuple[int, int], matrix: Array, levels: Array, k: int
) -> None:
    """Mix and normalize channel ``k``. The first block is cut short so that the rest are whole cache lines."""
    (first, pitch), row, scale, shift = sources, _row(matrix, k), splat(levels[k, 0]), splat(levels[k, 1])
    x, count = 0, LANES - (np.intp(out.ctypes.data) // out.itemsize + position) % (CACHE_LINE // 4)
    while x < length:
        address = first + 4 * x
        value = _mix(row, load(address), load(address + pitch), load(address + 2 * pitch))
        put(out, position + x, value * scale + shift, min(count, length - x))
        x, count = x + count, LANES


@_step
def _write_tile(target: int, length: int, sources: tuple[int, int], matrix: Array, levels: Array, k: int) -> None:
    (first, pitch), row, scale, shift = sources, _row(matrix, k), splat(levels[k, 0]), splat(levels[k, 1])
    for x in range(0, 4 * length, 4 * LANES):
        store(
            target + x, _mix(row, load(first + x), load(first + x + pitch), load(first + x + 2 * pitch)) * scale + shift
        )


@_step
def _copy_from_tile(out: Array, position: int, count: int, source: int, order: Array) -> None:
    for i in range(0, count, LANES):
        put(out, position + i, lanes.gather(source, np.intp(order.ctypes.data) + 4 * i), count - i)


@_step
def _pad(out: Array, padding: Array, plane: int, y: int, span: tuple[int, int]) -> None:
    for x in range(span[0], span[1], LANES):
        put(out, (plane * out.shape[1] + y) * out.shape[2] + x, load(_at(padding, plane) + 4 * x), span[1] - x)


@_step
def _convert_lines(planes: Array, program: Program, out: Array, lines: Array, blended: Array, tile: Array) -> None:
    top, left, height, width = program.content
    count, length = (width, height) if program.transposed else (height, width)
    components, channels = program.components, len(program.levels)
    depth, direct = channels // len(out), len(program.order) == 0

    # The caller may have written on the last tensor in this memory, so the padding is made anew each time.
    hidden = min(height, out.shape[1] - height) if direct and width == out.shape[2] else 0  # rows left to ``_resize``
    for plane in range(len(out)):
        for bar in range(hidden if plane < len(components) else 0, out.shape[1] - height):
            _pad(out, program.padding, plane, bar if bar < top else bar + height, (np.intp(0), out.shape[2]))
        for y in range(top, top + height):
            _pad(out, program.padding, plane, y, (np.intp(0), left * depth))
            _pad(out, program.padding, plane, y, ((left + width) * depth, out.shape[2]))

    held = 0  # lines waiting in the tile
    for y in range(count):
        for k in range(len(components)):
            component = components[k]
            plane = component[PLANE]
            taps, address, stride = program.rows[min(plane, 1)], planes[plane, 0], planes[plane, 1]
            upper, share = address + taps.first[y] * stride, taps.weights[1, y]
            if component[PREBLEND]:
                if k == 0 or plane != components[k - 1, PLANE]:
                    _blend_rows(np.intp(blended.ctypes.data), upper, stride, taps.weights[:, y], component)
                upper, share = np.intp(blended.ctypes.data), F32(0)
            bar = (k * out.shape[1] + (y if y < top else y + height)) * width if y < hidden and k < channels else -1
            ahead = address + taps.first[min(y + 1, count - 1)] * stride
            pad = out, bar, program.padding[min(k, len(out) - 1), 0]
            _resize(_at(lines, k), length, (upper, stride, ahead), share, component, pad)
        if len(program.tone.light):
            _tone_map(lines, program.tone)

        for k in range(channels):
            is_alpha = k == channels - 1 and channels % 2 == 0
            sources = (_at(lines, k), 0) if is_alpha else (np.intp(lines.ctypes.data), lines.strides[0])
            if direct:
                position = (k * out.shape[1] + top + y) * out.shape[2] + left
                _write_channel(out, position, length, sources, program.matrix, program.levels, k)
            else:
                _write_tile(_at(tile, held * channels + k), length, sources, program.matrix, program.levels, k)

        if program.transposed:
            held += 1
            if (left + y + 1) % LANES == 0 or y + 1 == count:
                for plane in range(len(out)):
                    for x in range(length):
                        position = (plane * out.shape[1] + top + x) * out.shape[2] + (left + y + 1 - held) * depth
                        _copy_from_tile(out, position, held * depth, _at(tile, plane) + 4 * x, program.order)
                held = 0
        elif not direct:
            position = (top + y) * out.shape[2] + left * depth
            _copy_from_tile(out, position, length * depth, np.intp(tile.ctypes.data), program.order)


@_cached
def convert(planes: Array, program: Program, pitch: int, out: Array) -> None:
    """Fill ``out``, which is (C, H, W), or (1, H, W * C) for channels last.

    ``planes`` holds each plane's address and bytes per row. ``pitch`` is the floats in a line of scratch memory.
    """
    lines = np.zeros((4, pitch), F32)
    blended = np.zeros(program.components[0, STOP] + program.components[-1, STOP] + LANES, np.uint16)
    tile = np.zeros(((LANES if program.transposed else 1) * len(program.levels), pitch), F32)
    _convert_lines(planes, program, out, lines, blended, tile)
