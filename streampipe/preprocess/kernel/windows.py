"""A horizontal filter as byte shuffles, which is how the CPU kernel resizes at any ratio without scalar loads.

Four neighbouring outputs share one 16-byte window of the source row. In one round, a shuffle gives each of them
two samples from the window and a multiply-add weighs the pair. Halving or thirding takes one round;
steeper ratios and longer filters take more.
"""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit
from streampipe.preprocess.kernel.program import PLANE, WOVEN
from streampipe.preprocess.kernel.simd import CACHE_LINE, LANES, ROUND, WEIGHT_ONE, WINDOW_BYTES
from streampipe.preprocess.kernel.taps import Taps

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


@jit.exact_step
def _rounds(first: Any, weights: Any, components: int, step: int, sample_bytes: int, stop: int) -> Any:
    """A (blocks, rounds, bytes) table for one of the ``step`` interleaved components of a row, or for all in turn.

    It comes with the number of rounds that are used. No window reaches past sample number ``stop``.
    """
    each = _GROUP if components == _ALL else 1
    starts, shares = np.empty(len(first) * each, np.int64), np.empty((len(weights), len(first) * each), np.float32)
    for i in range(len(first)):
        for k in range(each):
            starts[i * each + k] = first[i] * step + (min(k, step - 1) if components == _ALL else components)
            for t in range(len(weights)):
                shares[t, i * each + k] = weights[t, i]
    table = np.zeros((-(-len(starts) // LANES), _GROUP * len(weights), _ROUND_BYTES), np.uint8)
    return table, _fill(table, starts, shares, step, sample_bytes, stop)


@jit.exact_step
def _samples_read(first: Any, taps: int, columns: int, step: int) -> tuple[int, int]:
    """The range of a row that a filter reads, made at least one vector long."""
    low, high = first[0], first[0]
    for sample in first:
        low, high = min(low, sample), max(high, sample)
    stop = max(min(high + taps, columns) * step, LANES)
    return min(low * step, stop - LANES), stop


@jit.exact
def lay_out(
    rows: tuple[Taps, Taps], columns: tuple[Taps, Taps], planes: Any, sample_bytes: int, spare_bits_gain: int
) -> tuple[Any, Any, int]:
    """A ``Program``'s components, rounds and pitch. ``planes`` holds each one's rows, columns and components.

    Each component has a table. But when packed RGB shrinks steeply, a window holds one output's samples at most, and
    holds them for every component: one table then gives all four of each pixel.
    """
    components: Any = np.zeros((_GROUP, WOVEN + 1), np.intp)
    tables, count = np.empty(0, np.uint8), np.intp(0)
    for plane in range(min(len(planes), 2)):
        (first, weights), step = columns[plane], planes[plane, 2]
        preblend = len(rows[plane].weights) > 2 or sample_bytes == 4
        gain = 257 if sample_bytes == 1 else 65535 if sample_bytes == 4 else spare_bits_gain if preblend else 1
        start, stop = _samples_read(first, len(weights), planes[plane, 1], step)
        for k in range(step):
            table, rounds = _rounds(first, weights, k, step, 2 if preblend else sample_bytes, stop)
            woven = k == 0 and step >= 3 and step * rounds > _GROUP * ((len(weights) + 1) // 2) + _UNWEAVING_ROUNDS
            if woven:
                table, rounds = _rounds(first, weights, np.intp(_ALL), step, 2 if preblend else sample_bytes, stop)
            for i, value in enumerate(
                (plane, sample_bytes, np.intp(preblend), gain, start, stop, len(tables), rounds, np.intp(woven))
            ):
                components[count, i] = value
            tables, count = _appended(tables, table, rounds), count + 1
            if woven:
                break
    if len(planes) == 3:  # The third is filtered like the second.
        for i in range(WOVEN + 1):
            components[count, i] = 2 if i == PLANE else components[count - 1, i]
        count += 1
    # An odd number of cache lines keeps a band's rows in different sets.
    pitch = (len(columns[0].first) // LANES + 2 | 1) * LANES
    return components[:count], tables, pitch


@jit.exact_step
def _appended(tables: Any, table: Any, rounds: int) -> Any:
    """New memory, beginning on a cache line, with that many rounds of each of the table's blocks added."""
    block_bytes = rounds * _ROUND_BYTES
    size = len(tables) + len(table) * block_bytes
    memory = np.empty(size + CACHE_LINE, np.uint8)
    memory = memory[-np.intp(memory.ctypes.data) % CACHE_LINE :][:size]
    _copy(memory, tables)
    for block in range(len(table)):
        _copy(memory[len(tables) + block * block_bytes :], table[block].ravel()[:block_bytes])
    return memory


@jit.exact_step
def _copy(target: Any, source: Any) -> None:
    """numba takes seconds to compile an assignment to a slice."""
    for i in range(len(source)):
        target[i] = source[i]
