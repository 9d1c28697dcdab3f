"""From lines of components to the values of a channel: colour, tone mapping and normalization."""

from typing import Any

import numpy as np

from streampipe.preprocess.color import TABLE_STEPS, ToneMap
from streampipe.preprocess.kernel import jit, simd
from streampipe.preprocess.kernel.program import F32, Array, Program, address_of, row_of
from streampipe.preprocess.kernel.simd import LANES, Lanes, load, splat, store

ChannelMix = tuple[Any, ...]


@jit.inline
def _mix(row: tuple[float, float, float, float], a: Lanes, b: Lanes, c: Lanes, black: float, white: float) -> Lanes:
    """One row of a colour matrix, clamped."""
    mixed = splat(row[3]) + splat(row[0]) * a + splat(row[1]) * b + splat(row[2]) * c
    return simd.smaller(simd.larger(mixed, splat(black)), splat(white))


@jit.inline
def _row(matrix: Array, k: int) -> tuple[float, float, float, float]:
    return matrix[k, 0], matrix[k, 1], matrix[k, 2], matrix[k, 3]


@jit.inline
def _mix_all(matrix: Array, a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    zero = np.intp(0)  # not a literal, for which numba would compile ``_row`` anew
    return (
        _mix(_row(matrix, zero), a, b, c, F32(0), F32(1)),
        _mix(_row(matrix, zero + 1), a, b, c, F32(0), F32(1)),
        _mix(_row(matrix, zero + 2), a, b, c, F32(0), F32(1)),
    )


@jit.inline
def _through(table: Array, position: Lanes) -> Lanes:
    return simd.look_up(table.ctypes.data, simd.smaller(position, splat(1)) * splat(TABLE_STEPS) + splat(0.5))


@jit.inline
def _between(table: Array, position: Lanes) -> Lanes:
    position = position * splat(TABLE_STEPS)
    below, above = simd.look_up(table.ctypes.data, position), simd.look_up(table.ctypes.data + 4, position)
    return below + simd.fraction(position) * (above + splat(-1) * below)


@jit.step
def tone_map(lines: Array, tone: ToneMap) -> None:
    """Turn the three lines into SDR red, green and blue."""
    pitch = lines.strides[0]
    for x in range(address_of(lines), address_of(lines) + pitch, 4 * LANES):
        r, g, b = _mix_all(tone.to_rgb, load(x), load(x + pitch), load(x + 2 * pitch))
        r, g, b = _mix_all(tone.gamut, _between(tone.light, r), _between(tone.light, g), _between(tone.light, b))
        gain = _through(tone.gain, simd.root(simd.larger(simd.larger(r, g), b)))
        store(x, _through(tone.signal, simd.root(r * gain)))
        store(x + pitch, _through(tone.signal, simd.root(g * gain)))
        store(x + 2 * pitch, _through(tone.signal, simd.root(b * gain)))


@jit.inline
def channel_of(lines: Array, program: Program, k: int) -> ChannelMix:
    """What ``value_at`` needs to make channel ``k``. Alpha or depth is mixed from its own line alone."""
    is_alpha = k == len(program.levels) - 1 and k % 2 == 1
    first, pitch = (row_of(lines, k), 0) if is_alpha else (address_of(lines), lines.strides[0])
    scale, shift = program.levels[k, 0], program.levels[k, 1]
    a, b, c, constant = _row(program.matrix, k)
    return first, pitch, (a * scale, b * scale, c * scale, constant * scale + shift), shift, shift + scale


@jit.inline
def value_at(channel: ChannelMix, x: Any) -> Lanes:
    first, pitch, row, black, white = channel
    at = first + 4 * x
    return _mix(row, load(at), load(at + pitch), load(at + 2 * pitch), black, white)
