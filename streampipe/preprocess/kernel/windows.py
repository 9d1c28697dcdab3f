"""A horizontal filter as byte shuffles, which is how the CPU kernel resizes at any ratio without scalar loads.

Four neighbouring outputs share one 16-byte window of the source row. In one round, a shuffle gives each of them
two samples from the window and a multiply-add weighs the pair. Halving or thirding takes one round;
steeper ratios and longer filters take more.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.preprocess.kernel import jit
from streampipe.preprocess.kernel.simd import LANES, ROUND, WEIGHT_ONE, WINDOW_BYTES
from streampipe.preprocess.taps import Taps

_GROUP = 4
_ALL = -1
_UNWEAVING_ROUNDS = 3  # what it costs to part the components again
_ROUND_BYTES = ROUND.itemsize
_WEIGHTS_AT, _STARTS_AT = ROUND.fields["weights"][1] // 2, ROUND.fields["starts"][1] // 4


@jit.exact_step
def _fill(table: Any, first: Any, weights: Any, step: int, sample_bytes: int, stop: int) -> int:
    """Returns the most rounds that any group took."""
    shorts, words, count = table.view(np.int16), table.view(np.uint32), len(weights)
    waiting, most = np.zeros((_GROUP, count), np.int64), 0
    for group in range(0, len(first), _GROUP):
        block, members, left = group // LANES, min(_GROUP, len(first) - group), 0
        for i in range(members):  # Fixed point, rounded so that each output's weights still add up to one.
            total, before = 0.0, 0
            for t in range(count):
                total += weights[t, group + i]
                waiting[i, t] = round(total * WEIGHT_ONE) - before
                before += waiting[i, t]
                left += waiting[i, t] != 0
        rounds = 0
        while left:
            start = stop * sample_bytes - WINDOW_BYTES
            for i in range(members):
                for t in range(count):
                    if waiting[i, t]:
                        start = min(start, (first[group + i] + t * step) * sample_bytes)
                        break
            words[block, rounds, _STARTS_AT + group % LANES // _GROUP] = start
            for i in range(members):
                slot = 2 * (group % LANES + i)
                for t in range(count):
                    place = (first[group + i] + t * step) * sample_bytes - start
                    if place + sample_bytes > WINDOW_BYTES or slot == 2 * (group % LANES + i + 1):
                        break
                    if waiting[i, t]:  # An 8-bit sample is picked twice, as both bytes of a 16-bit one.
                        table[block, rounds, 2 * slot], table[block, rounds, 2 * slot + 1] = (
                            place,
                            place + sample_bytes - 1,
                        )
                        shorts[block, rounds, _WEIGHTS_AT + slot], waiting[i, t] = waiting[i, t], 0
                        slot, left = slot + 1, left - 1
            rounds += 1
        most = max(most, rounds)
    return most


@jit.exact
def _rounds(first: Any, weights: Any, components: int, step: int, sample_bytes: int, stop: int) -> Any:
    """A (blocks, rounds, bytes) table for one of the ``step`` interleaved components of a row, or for all in turn.

    No window reaches past sample number ``stop``. Compiled, because each photo and each crop needs its own.
    """
    each = _GROUP if components == _ALL else 1
    starts, shares = np.empty(len(first) * each, np.int64), np.empty((len(weights), len(first) * each), np.float32)
    for i in range(len(first)):
        for k in range(each):
            starts[i * each + k] = first[i] * step + (min(k, step - 1) if components == _ALL else components)
            for t in range(len(weights)):
                shares[t, i * each + k] = weights[t, i]
    table = np.zeros((-(-len(starts) // LANES), _GROUP * len(weights), _ROUND_BYTES), np.uint8)
    return table[:, : _fill(table, starts, shares, step, sample_bytes, stop)]


@jit.brief
def samples_read(first: Any, taps: int, columns: int, step: int) -> tuple[int, int]:
    """The range of a row that a filter reads, made at least one vector long."""
    low, high = first[0], first[0]
    for sample in first:
        low, high = min(low, sample), max(high, sample)
    stop = max(min(high + taps, columns) * step, LANES)
    return min(low * step, stop - LANES), stop


def make_tables(taps: Taps, step: int, sample_bytes: int, stop: int) -> list[NDArray[np.uint8]]:
    """A table for each component of a row, or one that gives all four of each pixel, if that is less work.

    When packed RGB shrinks steeply, a window holds one output's samples at most, but holds them for every component.
    """
    first = _rounds(*taps, 0, step, sample_bytes, stop)
    if step >= 3 and step * first.shape[1] > _GROUP * math.ceil(len(taps.weights) / 2) + _UNWEAVING_ROUNDS:
        return [_rounds(*taps, _ALL, step, sample_bytes, stop)]
    return [first, *(_rounds(*taps, k, step, sample_bytes, stop) for k in range(1, step))]
