"""The fused CPU pass: stored planes in; resized, converted and normalized tensor out.

It makes one line at a time, so nothing between the planes and the tensor leaves the cache: each component is
resized straight from its plane, then each channel is mixed, normalized and written. Lines that cannot go
straight to the tensor (channels last, padding at the sides, a rotated picture) are staged as whole rows first.

Touch this file after changing lanes.py, or numba goes on using what it compiled before.
"""

from typing import Any, NamedTuple

import numpy as np

from streampipe.preprocess import jit, lanes
from streampipe.preprocess.color import TABLE_STEPS, ToneMap
from streampipe.preprocess.lanes import CACHE_LINE, LANES, Lanes, load, put, put_first, splat, store
from streampipe.preprocess.taps import Taps

Array = np.ndarray[Any, Any]
Memory = tuple[int, int, int, int, int, int]  # the address and the bytes per row of up to three planes
# The upper row, the bytes to the lower, a row to fetch, the filter's table, the lower row's share, and 1 / GAIN.
Rows = tuple[int, int, int, int, float, float]
Pad = tuple[Array, int, float]  # the tensor, where a row of padding begins in it (or -1), and its value
Channel = tuple[Any, ...]
F32 = np.float32

# The array types that carry each tensor type; see ``lanes.put``.
STORAGE = {"float32": np.float32, "uint8": np.uint8, "float16": np.uint16, "bfloat16": np.int16}

# The columns of ``Program.components``. Samples START to STOP of a row are what the horizontal filter reads,
# as 16-bit numbers that are GAIN times the stored ones. A WOVEN one stands for all four components of a pixel.
PLANE, SAMPLE_BYTES, PREBLEND, GAIN, START, STOP, FIRST_ROUND, ROUNDS, WOVEN = range(9)

_ROUND_BYTES = lanes.ROUND.itemsize
_BAND = 384  # lines of a rotated picture that are turned at a time


class Program(NamedTuple):
    """A plan, laid out for ``convert``."""

    components: Array
    rounds: Array  # the bytes of every component's horizontal filter
    rows: tuple[Taps, Taps]  # for the first plane, and for the others
    content: tuple[int, int, int, int]  # top, left, height, width
    columns: int  # of the tensor
    transposed: bool
    pitch: int  # the floats in a line of scratch memory
    matrix: Array
    tone: ToneMap  # ``light`` is empty for SDR
    levels: Array  # per channel: scale, shift
    grey: Array  # per channel: the padding's value
    padding: Array  # a row of it for each plane of the tensor


@jit.inline
def _address(array: Array) -> Any:
    return np.intp(array.ctypes.data)


@jit.inline
def _at(array: Array, row: Any) -> Any:
    return _address(array) + row * array.strides[0]


@jit.inline
def _samples(address: int, size: int) -> Lanes:
    return lanes.load_bytes(address) if size == 1 else lanes.load_words(address) if size == 2 else load(address)


@jit.inline
def _store_words(address: int, value: Lanes) -> None:
    lanes.store_words(address, lanes.smaller(lanes.larger(value + splat(0.5), splat(0)), splat(65535)))


@jit.inline
def _blend(target: int, rows: tuple[int, int, int], weights: Array, component: Array, size: int) -> None:
    (upper, stride, ahead), last, gain = rows, component[STOP] - LANES, splat(component[GAIN])
    for block in range(component[START], component[STOP], 2 * LANES):
        x, z = min(block, last), min(block + LANES, last)  # The last ones overlap, so nothing is read past the row.
        at_x, at_z, row = splat(0), splat(0), upper
        for t in range(len(weights)):
            at_x = at_x + splat(weights[t]) * _samples(row + x * size, size)
            at_z = at_z + splat(weights[t]) * _samples(row + z * size, size)
            lanes.prefetch(row + ahead + x * size)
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
    (upper, stride, later, table, share, unit), (out, position, grey) = rows, pad
    high, low = splat((1 - share) * unit / lanes.WEIGHT_ONE), splat(share * unit / lanes.WEIGHT_ONE)
    for x in range(0, length, LANES):
        total = splat(lanes.SAMPLE_BIAS * unit)
        for _ in range(rounds):
            total = total + high * lanes.weigh_pairs(upper, table, later)
            if row_count == 2:
                total = total + low * lanes.weigh_pairs(upper + stride, table, later + stride)
            table += _ROUND_BYTES
        store(line + 4 * x, total)
        if position >= 0:
            put(out, position + x, (splat(grey),))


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
        for k, vector in enumerate(lanes.load_woven(source + 16 * x)):
            store(target + k * pitch + 4 * x, vector)


@jit.inline
def _mix(row: tuple[float, float, float, float], a: Lanes, b: Lanes, c: Lanes, black: float, white: float) -> Lanes:
    """One row of a colour matrix, clamped."""
    mixed = splat(row[3]) + splat(row[0]) * a + splat(row[1]) * b + splat(row[2]) * c
    return lanes.smaller(lanes.larger(mixed, splat(black)), splat(white))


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
    return lanes.look_up(table.ctypes.data, lanes.smaller(position, splat(1)) * splat(TABLE_STEPS) + splat(0.5))


@jit.inline
def _between(table: Array, position: Lanes) -> Lanes:
    position = position * splat(TABLE_STEPS)
    below, above = lanes.look_up(table.ctypes.data, position), lanes.look_up(table.ctypes.data + 4, position)
    return below + lanes.fraction(position) * (above + splat(-1) * below)


@jit.step
def _tone_map(lines: Array, tone: ToneMap) -> None:
    """Turn the three lines into SDR red, green and blue."""
    pitch = lines.strides[0]
    for x in range(_address(lines), _address(lines) + pitch, 4 * LANES):
        r, g, b = _mix_all(tone.to_rgb, load(x), load(x + pitch), load(x + 2 * pitch))
        r, g, b = _mix_all(tone.gamut, _between(tone.light, r), _between(tone.light, g), _between(tone.light, b))
        gain = _through(tone.gain, lanes.root(lanes.larger(lanes.larger(r, g), b)))
        store(x, _through(tone.signal, lanes.root(r * gain)))
        store(x + pitch, _through(tone.signal, lanes.root(g * gain)))
        store(x + 2 * pitch, _through(tone.signal, lanes.root(b * gain)))


@jit.inline
def _channel(lines: Array, program: Program, k: int) -> Channel:
    """What ``_value`` needs to make channel ``k``. Alpha or depth is mixed from its own line alone."""
    is_alpha = k == len(program.levels) - 1 and k % 2 == 1
    first, pitch = (_at(lines, k), 0) if is_alpha else (_address(lines), lines.strides[0])
    scale, shift = program.levels[k, 0], program.levels[k, 1]
    a, b, c, constant = _row(program.matrix, k)
    return first, pitch, (a * scale, b * scale, c * scale, constant * scale + shift), shift, shift + scale


@jit.inline
def _value(channel: Channel, x: int) -> Lanes:
    first, pitch, row, black, white = channel
    at = first + 4 * x
    return _mix(row, load(at), load(at + pitch), load(at + 2 * pitch), black, white)


@jit.inline
def _whole_lines(out: Array, position: int, length: int) -> tuple[Any, Any]:
    """The part of a row that whole, aligned vectors cover."""
    start = min(-(_address(out) // lanes.item_bytes(out) + position) % LANES, length)
    return start, length - (length - start) % LANES


@jit.step
def _write_channel(out: Array, position: int, length: int, channel: Channel) -> None:
    start, stop = _whole_lines(out, position, length)
    for x in range(start, stop, LANES):
        put(out, position + x, (_value(channel, x),))
    for x, count in (np.intp(0), start), (stop, length - stop):
        if count:
            put_first(out, position + x, (_value(channel, x),), count)


@jit.step
def _stage_channel(target: int, length: int, channel: Channel) -> None:
    for x in range(0, length, LANES):
        store(target + 4 * x, _value(channel, x))


@jit.step
def _copy(out: Array, position: int, length: int, source: int) -> None:
    start, stop = _whole_lines(out, position, length)
    for x in range(start, stop, LANES):
        put(out, position + x, (load(source + 4 * x),))
    for x, count in (np.intp(0), start), (stop, length - stop):
        if count:
            put_first(out, position + x, (load(source + 4 * x),), count)


@jit.inline
def _weave(out: Array, position: int, length: int, rows: Any) -> None:
    stop = length - length % LANES
    for x in range(0, stop, LANES):
        put(out, position + x * len(rows), lanes.load_each(rows, 4 * x))
    if stop < length:
        put_first(out, position + stop * len(rows), lanes.load_each(rows, 4 * stop), length - stop)


@jit.step
def _write_staged(out: Array, y: int, span: tuple[int, int], staged: Array, right: int, grey: Array) -> None:
    """Write columns ``span`` of row ``y`` from a full row of each channel, whose left padding is in place."""
    (start, stop), channels, pitch = span, len(staged), staged.strides[0]
    for k in range(channels):  # The last vector of content ran over into the right padding.
        store(_at(staged, k) + 4 * right, splat(grey[k]))
    a, position = _address(staged) + 4 * start, y * out.shape[2] + start * channels
    if len(out) == channels:
        for k in range(channels):
            _copy(out, (k * out.shape[1] + y) * out.shape[2] + start, stop - start, a + k * pitch)
    elif channels == 2:
        _weave(out, position, stop - start, (a, a + pitch))
    elif channels == 3:
        _weave(out, position, stop - start, (a, a + pitch, a + 2 * pitch))
    else:
        _weave(out, position, stop - start, (a, a + pitch, a + 2 * pitch, a + 3 * pitch))


@jit.step
def _write_band(out: Array, band: Array, first: int, count: int, staged: Array, program: Program) -> None:
    """Turn ``count`` lines, from line ``first`` on, into columns of the tensor."""
    top, left, height, width = program.content
    span = left + first if first else 0, left + first + count if first + count < width else program.columns
    for x in range(0, height, 8):
        for k in range(band.shape[1]):
            for y in range(0, count, 8):
                source, target = _at(band[y], k) + 4 * x, _at(staged[0], k) + 4 * (left + first + y)
                lanes.prefetch(source + 2 * CACHE_LINE + (x // 8 % 2 * 4) * band.strides[0])
                lanes.transpose((source, band.strides[0]), (target, staged.strides[0]))
        for row in range(min(8, height - x)):
            _write_staged(out, top + x + row, span, staged[row], left + width, program.grey)


@jit.inline
def _resize_line(planes: Memory, program: Program, y: int, lines: Array, blended: Array, out: Array, bar: int) -> None:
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
                _blend_rows(_address(blended), (upper, stride, ahead), taps.weights[:, y], component)
            upper = later = _address(blended)
            share = F32(0)
        table = _address(program.rounds) + component[FIRST_ROUND]
        rows = upper, stride, later, table, share, F32(1) / F32(component[GAIN])
        position = (k * out.shape[1] + bar) * out.shape[2] if bar >= 0 and k < len(out) else -1
        length = program.content[2] if program.transposed else program.content[3]
        line, count = (_at(lines, np.intp(4)), 4 * length) if component[WOVEN] else (_at(lines, k), length)
        _resize(line, count, rows, component[ROUNDS], (out, position, program.grey[min(k, len(out) - 1)]))
        if component[WOVEN]:
            _unweave(line, length, _address(lines), lines.strides[0])
    if len(program.tone.light):
        _tone_map(lines, program.tone)


@jit.step
def _convert(
    planes: Memory, program: Program, out: Array, lines: Array, blended: Array, staged: Array, band: Array
) -> None:
    top, left, height, width = program.content
    channels, bars = len(program.levels), out.shape[1] - height
    direct = len(out) == channels and width == program.columns and not program.transposed

    # The caller may have written on the last tensor in this memory, so the padding is made anew each time.
    can_hide = direct and not width % LANES and not program.components[0, WOVEN]
    hidden = min(height, bars) if can_hide else 0  # the rows left to ``_resize_line``
    for k in range(len(out)):
        for bar in range(hidden if k < len(program.components) else 0, bars):
            position = (k * out.shape[1] + (bar if bar < top else bar + height)) * out.shape[2]
            _copy(out, position, out.shape[2], _at(program.padding, k))

    for y in range(width if program.transposed else height):
        _resize_line(planes, program, y, lines, blended, out, -1 if y >= hidden else y if y < top else y + height)
        for k in range(channels):
            channel = _channel(lines, program, k)
            if direct:
                _write_channel(out, (k * out.shape[1] + top + y) * width, width, channel)
            elif program.transposed:
                _stage_channel(_at(band[y % _BAND], k), height, channel)
            else:
                _stage_channel(_at(staged[0], k) + 4 * left, width, channel)
        if not program.transposed and not direct:
            _write_staged(out, top + y, (np.intp(0), program.columns), staged[0], left + width, program.grey)
        elif program.transposed and ((y + 1) % _BAND == 0 or y + 1 == width):
            _write_band(out, band, y - y % _BAND, y % _BAND + 1, staged, program)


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
