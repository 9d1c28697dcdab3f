"""Figures over time in a fixed number of buckets, which double in width as a run grows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BUCKETS = 400
_FIRST_WIDTH_S = 0.125


class History:
    """For each series and bucket: a count, the sum of each column, and the largest value of the first."""

    def __init__(self, columns: int) -> None:
        self.width_s = _FIRST_WIDTH_S
        self.used = 0
        self.sums = np.zeros((1 + columns, 0, BUCKETS))  # the counts come first
        self.peaks = np.zeros((0, BUCKETS))

    def add(self, series: NDArray[np.intp], times_s: NDArray[Any], *columns: NDArray[Any]) -> None:
        if (more := int(series.max()) + 1 - len(self.peaks)) > 0:
            self.sums, self.peaks = (
                np.pad(self.sums, ((0, 0), (0, more), (0, 0))),
                np.pad(self.peaks, ((0, more), (0, 0))),
            )
        while times_s.max() >= self.width_s * BUCKETS:
            self._halve()
        buckets = (times_s.clip(0) / self.width_s).astype(np.intp)
        self.used = max(self.used, int(buckets.max()) + 1)
        cells = series * BUCKETS + buckets
        for sums, values in zip(self.sums, (np.ones(len(cells)), *columns), strict=True):
            np.add.at(sums.reshape(-1), cells, values)
        np.maximum.at(self.peaks.reshape(-1), cells, columns[0])

    def _halve(self) -> None:
        half = BUCKETS // 2
        self.sums[..., :half] = self.sums[..., ::2] + self.sums[..., 1::2]
        self.peaks[:, :half] = np.maximum(self.peaks[:, ::2], self.peaks[:, 1::2])
        self.sums[..., half:], self.peaks[:, half:] = 0, 0
        self.width_s, self.used = 2 * self.width_s, (self.used + 1) // 2

    def curves(self, series: list[int]) -> dict[str, list[float | None]]:
        """The first column's mean and maximum in each bucket, over these series."""
        counts, sums = self.sums[:2, series, : self.used].sum(axis=1)
        curves = {"mean": sums / np.maximum(counts, 1), "max": self.peaks[series, : self.used].max(axis=0)}
        return {
            name: [value if count else None for value, count in zip(curve.round(3).tolist(), counts, strict=True)]
            for name, curve in curves.items()
        }
