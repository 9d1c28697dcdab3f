"""Many parts of one picture in one call. Planned one by one in Python, crops would take longer to plan than to make."""

from typing import Any

from streampipe.preprocess.kernel import jit
from streampipe.preprocess.kernel.convert import convert
from streampipe.preprocess.kernel.program import Array, Memory, Program
from streampipe.preprocess.kernel.taps import Sampling, make_taps
from streampipe.preprocess.kernel.windows import lay_out


@jit.kernel
def convert_parts(
    planes: Memory, like: Program, samplings: tuple[Sampling, Sampling], stored: Any, spans: Array, out: Array
) -> None:
    """``like`` is for any part that gives a tensor of the same size. ``spans`` has each part's rows and columns."""
    for i in range(len(spans)):
        down, across = _span(spans[i, 0]), _span(spans[i, 1])
        rows = make_taps(across if like.transposed else down, samplings[0])
        columns = make_taps(down if like.transposed else across, samplings[1])
        components, rounds, pitch = lay_out(rows, columns, stored[0], stored[1], stored[2])
        program = Program(
            components[: max(len(like.levels), 3)],
            rounds,
            rows,
            (down[5], across[5], down[4], across[4]),
            like.columns,
            like.transposed,
            pitch,
            like.matrix,
            like.tone,
            like.levels,
            like.grey,
            like.padding,
            like.kind,
        )
        convert(planes, program, out[i])


@jit.exact_step
def _span(row: Array) -> tuple[int, int, int, int, int, int]:
    return row[0], row[1], row[2], row[3], row[4], row[5]
