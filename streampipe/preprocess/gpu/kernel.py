"""The fused pass in Triton: one launch for a batch, whose frames may differ in size, depth and orientation.

Each program makes a block of one frame's tensor. It finds that frame's planes and plan through a row of addresses.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from streampipe.picture import Format
from streampipe.preprocess.color import TABLE_STEPS
from streampipe.preprocess.plan import Plan

_BLOCK = 256

# A frame's row: its plan's two tables, the bytes in a sample, and four components' addresses, strides and steps.
_ROW = tl.constexpr(15)
# A plan's whole numbers: the content's top, left, height and width, whether it is transposed, and where its tone map
# is (0 for none). Then for luma and chroma, for rows and columns: where the first samples are, where the weights are,
# and how many taps there are. Its floats start with a row for each of four channels: matrix, scale, shift, padding.
_TAPS, _CHANNEL = tl.constexpr(6), tl.constexpr(7)
_TABLE = tl.constexpr(TABLE_STEPS + 1)


@lru_cache(maxsize=256)
def _tables(plan: Plan, device: torch.device) -> tuple[torch.Tensor, int, int]:
    """Both in one tensor, and the address of each."""
    channels = np.zeros((4, _CHANNEL.value), np.float32)
    channels[: len(plan.matrix)] = np.column_stack([plan.matrix, plan.levels, plan.grey])
    floats: list[Any] = [channels.ravel()]
    header = [*plan.content, plan.transposed, channels.size if plan.tone else 0]
    if tone := plan.tone:
        floats += [table.ravel() for table in (tone.to_rgb, tone.gamut, tone.light, tone.gain, tone.signal)]
    firsts: list[Any] = []
    for taps in plan.rows[0], plan.columns[0], plan.rows[1], plan.columns[1]:
        header += [_TAPS.value + 12 + sum(map(len, firsts)), sum(map(len, floats)), len(taps.weights)]
        firsts.append(taps.first)
        floats.append(taps.weights.T.ravel())
    wholes = np.concatenate([header, *firsts]).astype(np.int32)
    both = torch.from_numpy(np.concatenate([wholes, np.concatenate(floats).astype(np.float32).view(np.int32)])).to(
        device
    )
    return both, both.data_ptr(), both.data_ptr() + wholes.nbytes


@lru_cache(maxsize=256)
def _components(form: Format) -> tuple[int, list[tuple[int, int, int]]]:
    """The bytes in a sample; and for three colours and an extra, the plane, the first byte and the step."""
    size = np.dtype(form.sample).itemsize
    stored = [
        (plane, offset * size, count * size)
        for plane, count in enumerate(form.plane_components)
        for offset in range(count)
    ]
    return size, [*(stored[:3] if len(stored) >= 3 else stored[:1] * 3), stored[-1]]


def describe(memory: Sequence[int], plan: Plan, device: torch.device) -> tuple[list[int], Any]:
    """A frame's row, and what must be kept until the kernel has run. ``memory`` is as in ``Picture``."""
    (tables, wholes, floats), (size, components) = _tables(plan, device), _components(plan.format)
    row = [wholes, floats, size]
    for plane, offset, step in components:
        row += memory[2 * plane] + offset, memory[2 * plane + 1], step
    return row, tables


@triton.jit
def _resized(
    component: tl.tensor,
    size: tl.tensor,
    taps: tl.tensor,
    wholes: tl.tensor,
    floats: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
) -> tl.tensor:
    address, stride, step = tl.load(component), tl.load(component + 1), tl.load(component + 2)
    row_taps, column_taps = tl.load(taps + 2), tl.load(taps + 5)
    top = tl.load(wholes + tl.load(taps) + y, inside, 0).to(tl.int64)
    left = tl.load(wholes + tl.load(taps + 3) + x, inside, 0).to(tl.int64)
    row_weights, column_weights = (
        floats + tl.load(taps + 1) + y * row_taps,
        floats + tl.load(taps + 4) + x * column_taps,
    )
    peak = tl.where(size == 1, 255.0, tl.where(size == 2, 65535.0, 1.0))
    total = tl.zeros(y.shape, tl.float32)
    j = 0
    while j < column_taps:
        across = tl.load(column_weights + j, inside, 0.0)
        column = tl.zeros(y.shape, tl.float32)
        i = 0
        while i < row_taps:
            down = tl.load(row_weights + i, inside, 0.0)
            at = address + (top + i) * stride + (left + j) * step
            used = (down != 0) & (across != 0)  # An unused tap may lie outside.
            if size == 1:
                samples = tl.load(at.to(tl.pointer_type(tl.uint8)), used, 0).to(tl.float32)
            elif size == 2:
                samples = tl.load(at.to(tl.pointer_type(tl.uint16)), used, 0).to(tl.float32)
            else:
                samples = tl.load(at.to(tl.pointer_type(tl.float32)), used, 0.0)
            column += down * samples
            i += 1
        total += across * tl.minimum(tl.maximum(column, 0.0), peak)
        j += 1
    return total


@triton.jit
def _mixed(row: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    value = tl.load(row) * a + tl.load(row + 1) * b + tl.load(row + 2) * c + tl.load(row + 3)
    return tl.minimum(tl.maximum(value, 0.0), 1.0)


@triton.jit
def _through(table: tl.tensor, position: tl.tensor) -> tl.tensor:
    return tl.load(table + (tl.minimum(position, 1.0) * (_TABLE - 1) + 0.5).to(tl.int32))


@triton.jit
def _between(table: tl.tensor, position: tl.tensor) -> tl.tensor:
    steps = position * (_TABLE - 1)
    step = steps.to(tl.int32)
    below = tl.load(table + step)
    return below + (steps - step.to(tl.float32)) * (tl.load(table + step + 1) - below)


@triton.jit(do_not_specialize=["height", "width"])
def _convert(
    rows: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    PLANAR: tl.constexpr,
    ROUND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = rows + tl.program_id(1) * _ROW
    wholes, floats = tl.load(row).to(tl.pointer_type(tl.int32)), tl.load(row + 1).to(tl.pointer_type(tl.float32))
    size = tl.load(row + 2)
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    down, across = pixel // width - tl.load(wholes), pixel % width - tl.load(wholes + 1)
    inside = (down >= 0) & (down < tl.load(wholes + 2)) & (across >= 0) & (across < tl.load(wholes + 3))
    transposed = tl.load(wholes + 4) != 0
    y, x = tl.where(transposed, across, down), tl.where(transposed, down, across)

    luma, chroma = wholes + _TAPS, wholes + _TAPS + 6
    a = _resized(row + 3, size, luma, wholes, floats, y, x, inside)
    b = _resized(row + 6, size, chroma, wholes, floats, y, x, inside)
    c = _resized(row + 9, size, chroma, wholes, floats, y, x, inside)
    if tl.load(wholes + 5) != 0:
        to_rgb = floats + tl.load(wholes + 5)
        gamut, light = to_rgb + 12, to_rgb + 24
        gains, signal = light + _TABLE + 1, light + 2 * _TABLE + 1
        p = _between(light, _mixed(to_rgb, a, b, c))
        q = _between(light, _mixed(to_rgb + 4, a, b, c))
        r = _between(light, _mixed(to_rgb + 8, a, b, c))
        red, green, blue = _mixed(gamut, p, q, r), _mixed(gamut + 4, p, q, r), _mixed(gamut + 8, p, q, r)
        gain = _through(gains, tl.sqrt(tl.maximum(tl.maximum(red, green), blue)))
        a = _through(signal, tl.sqrt(red * gain))
        b = _through(signal, tl.sqrt(green * gain))
        c = _through(signal, tl.sqrt(blue * gain))

    frame = out + tl.program_id(1).to(tl.int64) * CHANNELS * height * width
    for k in tl.static_range(CHANNELS):
        channel = floats + k * _CHANNEL
        if k == CHANNELS - 1 and k % 2 == 1:  # alpha or depth
            extra = _resized(row + 12, size, luma, wholes, floats, y, x, inside)
            value = _mixed(channel, extra, extra, extra)
        else:
            value = _mixed(channel, a, b, c)
        value = tl.where(inside, value * tl.load(channel + 4) + tl.load(channel + 5), tl.load(channel + 6))
        place = k * height * width + pixel if PLANAR else pixel * CHANNELS + k
        tl.store(frame + place, (value + ROUND).to(out.dtype.element_ty), pixel < height * width)


def convert(rows: torch.Tensor, out: torch.Tensor, layout: str) -> None:
    """Fill ``out`` with a frame for each of ``rows``, on the current stream."""
    planar = layout == "chw"
    channels, height, width = out.shape[1:] if planar else (out.shape[3], *out.shape[1:3])
    grid = triton.cdiv(height * width, _BLOCK), len(rows)
    _convert[grid](rows, out, height, width, channels, planar, 0.5 * (out.dtype == torch.uint8), _BLOCK)
