"""Resampling filters as tables: which stored samples make each output sample, and by what weights.

Cropping, mirroring, pixel aspect and chroma subsampling all fold into these tables,
so the kernels that read them know of none of it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.preprocess.kernel import jit

_NO_WEIGHT = 1e-7
_AVERAGING = 0.5  # A box of width 1 has the variance of a triangle whose radius is the root of this.
_NEAREST, _AREA, _BILINEAR, _BICUBIC, _LANCZOS = range(5)
FILTERS = {"nearest": _NEAREST, "area": _AREA, "bilinear": _BILINEAR, "bicubic": _BICUBIC, "lanczos": _LANCZOS}

Sparse = tuple[Any, Any]  # sample numbers and their weights, each (outputs, taps)


class Taps(NamedTuple):
    """``output[i] = sum(weights[t, i] * samples[first[i] + t])``, with two taps at least."""

    first: NDArray[np.uint32]
    weights: NDArray[np.float32]


class Sampling(NamedTuple):
    """How one stored axis of a picture is read, whichever part of it is wanted."""

    displayed: int
    stored: int
    flip: bool
    subsampling: int
    smooth_chroma: bool
    kind: int  # from ``FILTERS``
    antialias: bool
    is_averaged: bool = False  # Each sample is the mean of the pixels that it stands for.


@jit.exact_inline
def _radius(kind: int, antialias: bool) -> int:
    """The filters are OpenCV's without antialiasing, and Pillow's with it."""
    return 1 if kind == _BILINEAR else 2 if kind == _BICUBIC else 3 if antialias else 4


@jit.exact_inline
def _weight(x: float, kind: int, antialias: bool) -> float:
    radius = _radius(kind, antialias)
    if x >= radius:
        return 0.0
    if kind == _BILINEAR:
        return 1 - x
    if kind == _BICUBIC:
        a = -0.5 if antialias else -0.75
        return ((a + 2) * x - (a + 3)) * x * x + 1 if x < 1 else a * (((x - 5) * x + 8) * x - 4)
    angle = math.pi * x
    return radius * math.sin(angle) * math.sin(angle / radius) / (angle * angle) if x > _NO_WEIGHT else 1.0


@jit.exact_step
def _filtered(outputs: tuple[int, int], shift: float, step: float, length: int, sampling: Sampling) -> Sparse:
    """Taps over ``length`` samples, for a range of outputs. Output i begins at ``shift + i * step``."""
    kind, antialias = sampling.kind, sampling.antialias
    stretch = max(step, 1.0) if antialias else 1.0
    if sampling.is_averaged and kind == _BILINEAR:  # A narrower triangle, so that the two blurs add up to the one.
        stretch = math.sqrt(max(stretch * stretch - _AVERAGING, 1.0))
    reach = math.ceil(_radius(kind, antialias) * stretch)
    shape = outputs[1] - outputs[0], 1 if kind == _NEAREST else int(step) + 2 if kind == _AREA else 2 * reach
    samples, weights = np.empty(shape, np.int64), np.empty(shape, np.float64)
    for i in range(shape[0]):
        edge = shift + (outputs[0] + i) * step
        centre, total = edge + step / 2, 0.0
        for t in range(shape[1]):
            if kind == _NEAREST:
                sample, weight = math.floor(centre if antialias else edge), 1.0
            elif kind == _AREA:
                sample = math.floor(edge) + t
                weight = max(min(sample + 1.0, edge + step) - max(float(sample), edge), 0.0)
            else:
                sample = math.floor(centre - 0.5) + 1 - reach + t
                weight = _weight(abs(sample + 0.5 - centre) / stretch, kind, antialias)
                if antialias and not 0 <= sample < length:  # Pillow leaves these out, where OpenCV repeats the edge.
                    weight = 0.0
            samples[i, t], weights[i, t], total = min(max(sample, 0), length - 1), weight, total + weight
        if total != 1:
            for t in range(shape[1]):
                weights[i, t] /= total
    return samples, weights


@jit.exact_step
def _on_smooth_chroma(taps: Sparse, factor: int, length: int) -> Sparse:
    """The same filter, applied to a chroma plane as if it had been interpolated to the luma's size first."""
    luma, luma_weights = taps
    is_bilinear = luma.shape[1] == 2  # One interpolation in place of two keeps it at two taps.
    shape = len(luma), 2 if is_bilinear else 2 * luma.shape[1]
    samples, weights = np.empty(shape, np.int64), np.empty(shape, np.float64)
    for i in range(shape[0]):
        for t in range(shape[1] // 2):
            sample, weight = float(luma[i, t]), luma_weights[i, t]
            if is_bilinear:
                sample, weight = sample * weight + luma[i, 1] * luma_weights[i, 1], 1.0
            position = (sample + 0.5) / factor - 0.5
            below = math.floor(position)
            samples[i, 2 * t], samples[i, 2 * t + 1] = max(below, 0), min(below + 1, length - 1)
            weights[i, 2 * t], weights[i, 2 * t + 1] = weight * (below + 1 - position), weight * (position - below)
    return samples, weights


@jit.exact_step
def _dense(samples: Any, weights: Any) -> Taps:
    """Consecutive taps from scattered ones, which may name a sample twice."""
    first, count = np.empty(len(samples), np.uint32), 2
    for i in range(len(samples)):
        low, high = 1 << 30, 0
        for t in range(samples.shape[1]):
            if abs(weights[i, t]) > _NO_WEIGHT:
                low, high = min(low, samples[i, t]), max(high, samples[i, t])
        first[i], count = low, max(count, high - low + 1)
    table = np.zeros((count, len(samples)), np.float32)
    for i in range(len(samples)):
        for t in range(samples.shape[1]):
            if abs(weights[i, t]) > _NO_WEIGHT:
                table[samples[i, t] - first[i], i] += weights[i, t]
    return Taps(first, table)


@jit.exact
def make_taps(span: Any, sampling: Sampling) -> tuple[Taps, Taps]:
    """Tables for a full-size plane and for a subsampled one. ``span`` is an ``Axis.span``.

    A weight of zero may point past the plane's end; every other tap is inside it. Compiled, because each photo and each
    crop needs tables of its own.
    """
    window_start, window, resized, cut, visible, _ = span
    displayed, stored, flip, subsampling, smooth_chroma = sampling[:5]
    # With pixels that are not square, a window's edges may fall inside stored samples.
    low, high = window_start * stored / displayed, (window_start + window) * stored / displayed
    start, step = int(low), (high - low) / resized
    samples, weights = _filtered((cut, cut + visible), low - start, step, math.ceil(high) - start, sampling)
    for i in range(samples.shape[0]):
        for t in range(samples.shape[1]):
            samples[i, t] = stored - 1 - start - samples[i, t] if flip else start + samples[i, t]
    luma = _dense(samples, weights)
    if subsampling == 1:
        return luma, luma
    if smooth_chroma:
        samples, weights = _on_smooth_chroma((samples, weights), subsampling, -(-stored // subsampling))
    else:
        for i in range(samples.shape[0]):
            for t in range(samples.shape[1]):
                samples[i, t] = samples[i, t] >> 1 if subsampling == 2 else samples[i, t] // subsampling
    return luma, _dense(samples, weights)


@jit.exact
def composed(first: Taps, then: Taps) -> Taps:
    """One filter that does what two do in turn."""
    inner, outer = len(first.weights), len(then.weights)
    shape = len(then.first), outer * inner
    samples, weights = np.empty(shape, np.int64), np.empty(shape, np.float64)
    for i in range(shape[0]):
        for t in range(outer):
            between = min(then.first[i] + t, len(first.first) - 1)
            for u in range(inner):
                samples[i, t * inner + u] = first.first[between] + u
                weights[i, t * inner + u] = then.weights[t, i] * first.weights[u, between]
    return _dense(samples, weights)
