"""From rows of stored samples to a line of floats for each component."""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit, simd
from streampipe.preprocess.kernel.program import (
    F32,
    FIRST_ROUND,
    GAIN,
    PLANE,
    PREBLEND,
    ROUNDS,
    SAMPLE_BYTES,
    START,
    STOP,
    WOVEN,
    Array,
    Memory,
    Program,
    Target,
    address_of,
    row_of,
)
from streampipe.preprocess.kernel.simd import LANES, Lanes, load, put, splat, store

# The upper row, the bytes to the lower, a row to fetch, the filter's table, the lower row's share, and 1 / GAIN.
Rows = tuple[int, int, int, int, float, float]
Pad = tuple[int, int, int, float]  # the address of a row of padding (or 0), its kind, its bytes an item, and its value
_ROUND_BYTES = simd.ROUND.itemsize


@jit.inline
def _samples(address: int, size: int) -> Lanes:
    return simd.load_bytes(address) if size == 1 else simd.load_words(address) if size == 2 else load(address)


@jit.inline
def _store_words(address: int, value: Lanes) -> None:
    simd.store_words(address, simd.smaller(simd.larger(value + splat(0.5), splat(0)), splat(65535)))


@jit.inline
def _blend(target: int, rows: tuple[int, int, int], weights: Array, component: Array, size: int) -> None:
    (upper, stride, ahead), last, gain = rows, component[STOP] - LANES, splat(component[GAIN])
    for block in range(component[START], component[STOP], 2 * LANES):
        x, z = min(block, last), min(block + LANES, last)  # The last ones overlap, so nothing is read past the row.
        at_x, at_z, row = splat(0), splat(0), upper
        for t in range(len(weights)):
            at_x = at_x + splat(weights[t]) * _samples(row + x * size, size)
            at_z = at_z + splat(weights[t]) * _samples(row + z * size, size)
            simd.prefetch(row + ahead + x * size)
            row += stride
        _store_words(target + 2 * x, at_x * gain)
        _store_words(target + 2 * z, at_z * gain)


@jit.step
def _blend_rows(target: int, rows: tuple[int, int, int], weights: Array, component: Array) -> None:
    """A vertical filter of more than two taps, or on floats: one row of 16-bit samples.

    ``rows`` is the first one, the bytes to the next, and the bytes to the first that the next line reads.
    """
    count = len(weights)
    while weights[count - 1] == 0:
        count -= 1
    if component[SAMPLE_BYTES] == 1:  # The usual case gets a loop with no branch in it.
        _blend(target, rows, weights[:count], component, np.intp(1))
    else:
        _blend(target, rows, weights[:count], component, component[SAMPLE_BYTES])


@jit.inline
def _filter(line: int, length: int, rows: Rows, rounds: Any, row_count: Any, pad: Pad) -> None:
    (upper, stride, later, table, share, unit), (bar, kind, item_bytes, grey) = rows, pad
    high, low = splat((1 - share) * unit / simd.WEIGHT_ONE), splat(share * unit / simd.WEIGHT_ONE)
    for x in range(0, length, LANES):
        total = splat(simd.SAMPLE_BIAS * unit)
        for _ in range(rounds):
            total = total + high * simd.weigh_pairs(upper, table, later)
            if row_count == 2:
                total = total + low * simd.weigh_pairs(upper + stride, table, later + stride)
            table += _ROUND_BYTES
        store(line + 4 * x, total)
        if bar:
            put(bar + x * item_bytes, kind, (splat(grey),))


@jit.step
def _resize(line: int, length: int, rows: Rows, rounds: int, pad: Pad) -> None:
    """Filter one or two rows into a line of floats, in the samples' own units.

    Meanwhile it writes a row of padding, which the arithmetic hides. Each case gets a loop with no branch in it.
    """
    one, two, share = np.intp(1), np.intp(2), rows[4]
    if rounds == 1 and share:
        _filter(line, length, rows, one, two, pad)
    elif rounds == 1:
        _filter(line, length, rows, one, one, pad)
    elif share:
        _filter(line, length, rows, rounds, two, pad)
    else:
        _filter(line, length, rows, rounds, one, pad)


@jit.step
def _unweave(source: int, length: int, target: int, pitch: int) -> None:
    for x in range(0, length, LANES):
        for k, vector in enumerate(simd.load_woven(source + 16 * x)):
            store(target + k * pitch + 4 * x, vector)


@jit.inline
def resize_line(planes: Memory, program: Program, y: int, lines: Array, blended: Array, out: Target, bar: int) -> None:
    """Fill ``lines`` with line ``y`` of each component. Row ``bar`` of the tensor, if any, is padded on the way."""
    components, last = program.components, len(program.rows[0].first) - 1
    for k in range(len(components)):
        component = components[k]
        plane = component[PLANE]
        taps, address, stride = program.rows[min(plane, 1)], planes[2 * plane], planes[2 * plane + 1]
        upper, share = address + taps.first[y] * stride, taps.weights[1, y]
        later = address + taps.first[min(y + 2, last)] * stride
        if component[PREBLEND]:
            if k == 0 or plane != components[k - 1, PLANE]:
                ahead = address + taps.first[min(y + 1, last)] * stride - upper
                _blend_rows(address_of(blended), (upper, stride, ahead), taps.weights[:, y], component)
            upper = later = address_of(blended)
            share = F32(0)
        table = address_of(program.rounds) + component[FIRST_ROUND]
        rows = upper, stride, later, table, share, F32(1) / F32(component[GAIN])
        bar_at = out.address + (k * out.rows + bar) * out.length * out.item_bytes if bar >= 0 and k < out.planes else 0
        length = program.content[2] if program.transposed else program.content[3]
        line, count = (row_of(lines, np.intp(4)), 4 * length) if component[WOVEN] else (row_of(lines, k), length)
        pad = bar_at, out.kind, out.item_bytes, program.grey[min(k, out.planes - 1)]
        _resize(line, count, rows, component[ROUNDS], pad)
        if component[WOVEN]:
            _unweave(line, length, address_of(lines), lines.strides[0])
