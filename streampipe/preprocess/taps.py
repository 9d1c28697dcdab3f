"""Resampling filters as tables: which stored samples make each output sample, and by what weights.

Cropping, mirroring, pixel aspect and chroma subsampling all fold into these tables,
so the kernels that read them know of none of it.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.preprocess.geometry import Axis
from streampipe.preprocess.kernel import jit

_NO_WEIGHT = 1e-7

Floats = NDArray[np.float64]
Sparse = tuple[NDArray[np.int64], Floats]  # sample numbers and their weights, each (outputs, taps)


class Taps(NamedTuple):
    """``output[i] = sum(weights[t, i] * samples[first[i] + t])``, with two taps at least."""

    first: NDArray[np.uint32]
    weights: NDArray[np.float32]


def _triangle(x: Floats) -> Floats:
    return np.maximum(1 - np.abs(x), 0)


def _cubic(a: float) -> Callable[[Floats], Floats]:
    def weigh(x: Floats) -> Floats:
        x = np.abs(x)
        inner = ((a + 2) * x - (a + 3)) * x * x + 1
        outer = a * (((x - 5) * x + 8) * x - 4)
        return np.where(x < 1, inner, np.where(x < 2, outer, 0))

    return weigh


def _lanczos(lobes: int) -> Callable[[Floats], Floats]:
    return lambda x: np.where(np.abs(x) < lobes, np.sinc(x) * np.sinc(x / lobes), 0)


# (filter, antialias): radius and shape. OpenCV's without antialiasing, Pillow's with it.
_FILTERS = {
    ("bilinear", False): (1, _triangle),
    ("bilinear", True): (1, _triangle),
    ("bicubic", False): (2, _cubic(-0.75)),
    ("bicubic", True): (2, _cubic(-0.5)),
    ("lanczos", False): (4, _lanczos(4)),
    ("lanczos", True): (3, _lanczos(3)),
}


def _within(samples: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    return np.minimum(np.maximum(samples, 0), length - 1)


def _filtered(edges: Floats, step: float, length: int, interpolation: str, antialias: bool) -> Sparse:
    """Taps over ``length`` samples for the outputs that begin at ``edges`` and are ``step`` samples wide."""
    centres = edges[:, None] + step / 2
    if interpolation == "nearest":
        nearest = np.floor(centres if antialias else edges[:, None]).astype(np.int64)
        return np.minimum(nearest, length - 1), np.ones_like(centres)
    if interpolation == "area":
        samples = np.floor(centres - step / 2).astype(np.int64) + np.arange(int(step) + 2)
        weights = (np.minimum(samples + 1, centres + step / 2) - np.maximum(samples, centres - step / 2)).clip(0)
    else:
        radius, weigh = _FILTERS[interpolation, antialias]
        stretch = max(step, 1) if antialias else 1
        reach = int(np.ceil(radius * stretch))
        samples = np.floor(centres - 0.5).astype(np.int64) + np.arange(1 - reach, reach + 1)
        weights = weigh((samples + 0.5 - centres) / stretch)
        if antialias:  # Pillow leaves out what is past the edge, where OpenCV repeats the edge.
            weights = weights * ((samples >= 0) & (samples < length))
    return _within(samples, length), weights / weights.sum(axis=1, keepdims=True)


def _on_chroma(taps: Sparse, factor: int, length: int, smooth: bool) -> Sparse:
    """The same filter, applied to a chroma plane as if it had been enlarged to the luma's size first."""
    samples, weights = taps
    if not smooth:
        return samples // factor, weights
    positions = (samples + 0.5) / factor - 0.5
    if samples.shape[1] == 2:  # One interpolation in place of two keeps bilinear at two taps.
        positions, weights = (positions * weights).sum(axis=1, keepdims=True), np.ones((len(samples), 1))
    below = np.floor(positions).astype(np.int64)
    share = positions - below
    return _within(np.concatenate([below, below + 1], 1), length), np.concatenate(
        [weights * (1 - share), weights * share], 1
    )


@jit.brief
def _dense(samples: Any, weights: Any) -> tuple[Any, Any]:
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
    return first, table


def _packed(taps: Sparse) -> Taps:
    return Taps(*_dense(*taps))


@lru_cache(maxsize=512)
def make_taps(
    axis: Axis,
    *,
    displayed: int,
    stored: int,
    flip: bool,
    subsampling: int,
    smooth_chroma: bool,
    interpolation: str,
    antialias: bool,
) -> tuple[Taps, Taps]:
    """Tables for a full-size plane and for a subsampled one.

    A weight of zero may point past the plane's end; every other tap is inside it.
    """
    # With pixels that are not square, a window's edges may fall inside stored samples.
    low, high = (edge * stored / displayed for edge in (axis.window_start, axis.window_start + axis.window))
    start, step = int(low), (high - low) / axis.resized
    edges = low - start + np.arange(axis.cut, axis.cut + axis.visible) * step
    samples, weights = _filtered(edges, step, math.ceil(high) - start, interpolation, antialias)
    luma = (stored - 1 - start - samples if flip else start + samples), weights
    if subsampling == 1:
        return (_packed(luma),) * 2
    return _packed(luma), _packed(_on_chroma(luma, subsampling, -(-stored // subsampling), smooth_chroma))
