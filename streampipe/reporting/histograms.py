"""Latencies in bins 1% wide, from a microsecond to three hours: a fixed size, and percentiles within half a percent."""

from collections.abc import Iterable
from typing import Any

import boost_histogram as bh
import numpy as np
from numpy.typing import NDArray

SHORTEST_MS, RATIO, BINS = 0.001, 1.01, 2320

Counts = NDArray[np.int64]


def centre_ms(bins: Any) -> Any:
    return SHORTEST_MS * RATIO ** (np.asarray(bins) + 0.5)


class Histograms:
    """One histogram for each series number."""

    def __init__(self) -> None:
        times = bh.axis.Regular(BINS, SHORTEST_MS, SHORTEST_MS * RATIO**BINS, transform=bh.axis.transform.log)
        self._histogram: Any = bh.Histogram(times, bh.axis.IntCategory([], growth=True), storage=bh.storage.Int64())

    def add(self, series: NDArray[Any], times_ms: NDArray[Any]) -> None:
        self._histogram.fill(times_ms.clip(centre_ms(0), centre_ms(BINS - 1)), series)

    def counts(self, series: Iterable[int]) -> Counts:
        return self._histogram.view()[:, [self._histogram.axes[1].index(each) for each in series]].sum(axis=1)


def percentiles(counts: Counts, max_ms: float) -> dict[str, float]:
    running = np.cumsum(counts)
    bins = np.searchsorted(running, running[-1] * np.array([0.5, 0.95, 0.99]))
    values = np.minimum(centre_ms(bins), max_ms).round(4).tolist()
    return dict(zip(("p50_ms", "p95_ms", "p99_ms"), values, strict=True)) | {"max_ms": round(max_ms, 4)}


def to_json(counts: Counts) -> dict[str, list[int]]:
    (bins,) = counts.nonzero()
    return {"bins": bins.tolist(), "counts": counts[bins].tolist()}


def from_json(stored: dict[str, list[int]]) -> Counts:
    return (
        np.bincount(stored["bins"], stored["counts"], BINS).astype(np.int64)
        if stored["bins"]
        else np.zeros(BINS, np.int64)
    )
