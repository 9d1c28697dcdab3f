"""A horizontal filter as byte shuffles, which is how the CPU kernel resizes at any ratio without scalar loads.

Four neighbouring outputs share one 16-byte window of the source row. In one round, a shuffle gives each of them
two samples from the window and a multiply-add weighs the pair. Halving or thirding takes one round;
steeper ratios and longer filters take more.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.preprocess.lanes import LANES, ROUND, WEIGHT_ONE, WINDOW_BYTES
from streampipe.preprocess.taps import Taps

_GROUP = 4


def _whole_weights(weights: NDArray[np.float32]) -> NDArray[Any]:
    """Fixed point, rounded so that each output's weights still add up to one."""
    return np.diff(np.rint(np.cumsum(weights, axis=1, dtype=np.float64) * WEIGHT_ONE).astype(np.int64), prepend=0)


def make_rounds(taps: Taps, component: int, step: int, sample_bytes: int, stop: int) -> NDArray[np.void]:
    """A (blocks, rounds) table that filters one of the ``step`` interleaved components of a row.

    No window reaches past sample number ``stop``.
    """
    spare = -len(taps.first) % LANES
    weights = np.pad(_whole_weights(taps.weights.T), ((0, spare), (0, 0)))
    samples = np.pad(taps.first, (0, spare), "edge")[:, None].astype(np.int64) + np.arange(weights.shape[1])
    weights = weights.reshape(-1, _GROUP, weights.shape[1])
    places = ((samples * step + component) * sample_bytes).reshape(weights.shape)
    last_window = stop * sample_bytes - WINDOW_BYTES

    rounds = []
    while weights.any():
        waiting = weights != 0
        start = np.where(waiting, places, last_window).min(axis=(1, 2)).clip(max=last_window)
        within = places - start[:, None, None]
        reachable = waiting & (within + sample_bytes <= WINDOW_BYTES)
        pair = np.argsort(~reachable, axis=2, kind="stable")[:, :, :2]
        taken = np.take_along_axis(weights * reachable, pair, axis=2)
        low = np.take_along_axis(within * reachable, pair, axis=2)
        table = np.empty(len(start) * _GROUP // LANES, ROUND)
        table["starts"] = start.reshape(len(table), -1)
        table["weights"] = taken.reshape(len(table), -1)
        # An 8-bit sample is picked twice, as both bytes of a 16-bit one.
        table["shuffle"] = np.stack([low, low + sample_bytes - 1], axis=-1).reshape(len(table), -1)
        rounds.append(table)
        np.put_along_axis(weights, pair, np.take_along_axis(weights, pair, axis=2) - taken, axis=2)
    return np.stack(rounds, axis=1)
