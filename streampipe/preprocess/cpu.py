"""Running a plan on the CPU."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.picture import Color, Format, Picture
from streampipe.preprocess.color import tone_map
from streampipe.preprocess.geometry import Placement, place
from streampipe.preprocess.kernel import STORAGE, Program, convert
from streampipe.preprocess.lanes import LANES
from streampipe.preprocess.plan import PADDING, Plan, make_plan
from streampipe.preprocess.windows import make_rounds
from streampipe.style import Style

_NO_TONE_MAP = tone_map(Color())._replace(light=np.empty(0, np.float32))


class _Compiled(NamedTuple):
    program: Program
    pitch: int
    tables: list[NDArray[np.void]]  # kept alive: the program holds only their addresses


def _tile_order(plan: Plan, length: int, pitch: int) -> NDArray[np.uint32]:
    """Where in the tile, whose rows go line by line and channel by channel, the tensor's next values are."""
    channels, planar = len(plan.levels), plan.style.layout == "chw"
    if plan.transposed:
        places = np.arange(0, LANES * channels, channels if planar else 1) * pitch
    elif planar or channels == 1:
        places = np.arange(0)
    else:
        places = np.add.outer(np.arange(length + LANES), np.arange(channels) * pitch).ravel()
    return (4 * places).astype(np.uint32)


@lru_cache(maxsize=256)
def _compile(plan: Plan, sample_bytes: int, shapes: tuple[tuple[int, ...], ...]) -> _Compiled:
    components, tables = [], []
    for plane, (_, columns, step) in enumerate(shapes):
        rows, taps = plan.rows[min(plane, 1)], plan.columns[min(plane, 1)]
        preblend = len(rows.weights) > 2 or sample_bytes == 4
        stop = max(min(int(taps.first.max()) + len(taps.weights), columns) * step, LANES)
        start = min(int(taps.first.min()) * step, stop - LANES)
        for offset in range(step):
            same_as_last = plane == 2
            table = (
                tables[-1] if same_as_last else make_rounds(taps, offset, step, 2 if preblend else sample_bytes, stop)
            )
            tables.append(table)
            components.append((plane, sample_bytes, preblend, start, stop, table.ctypes.data, table.shape[1]))
    if len(components) == 4 and len(plan.levels) < 4:
        components.pop()

    length = len(plan.columns[0].first)
    pitch = (length // LANES + 2 | 1) * LANES  # An odd number of cache lines keeps a tile's rows in different sets.
    padding = np.tile(PADDING * plan.levels[:, 0] + plan.levels[:, 1], (plan.placement.size[1] + LANES, 1))
    program = Program(
        components=np.array(components, np.intp),
        rows=plan.rows,
        content=plan.content,
        transposed=plan.transposed,
        matrix=plan.matrix,
        tone=plan.tone or _NO_TONE_MAP,
        levels=plan.levels,
        padding=padding.T.copy() if plan.style.layout == "chw" else padding.reshape(1, -1),
        order=_tile_order(plan, length, pitch),
    )
    return _Compiled(program, pitch, tables)


def _readable(plane: Any) -> NDArray[Any]:
    """On the host, and with rows no shorter than one vector."""
    array = plane if isinstance(plane, np.ndarray) else plane.cpu().numpy()
    if array.shape[1] >= LANES:
        return array
    return np.ascontiguousarray(np.pad(array, ((0, 0), (0, LANES), (0, 0))))[:, : array.shape[1]]


def run_plan(picture: Picture, plan: Plan, out: NDArray[Any]) -> None:
    """Fill ``out``, a contiguous array of ``plan.shape`` in the plan's storage type."""
    planes = [_readable(plane) for plane in picture.planes]
    compiled = _compile(plan, planes[0].itemsize, tuple(plane.shape for plane in planes))
    addresses = np.array([(plane.ctypes.data, plane.strides[0]) for plane in planes], np.intp)
    convert(
        addresses, compiled.program, compiled.pitch, out if plan.style.layout == "chw" else out.reshape(1, len(out), -1)
    )


def render(picture: Picture, placement: Placement | None = None, style: Style | None = None) -> NDArray[Any]:
    """A new array; by default the whole picture, upright, as HWC uint8 RGB."""
    plan = make_plan(picture.format, placement or place(picture.format.size, None, "stretch"), style or Style())
    out = np.empty(plan.shape, STORAGE[plan.style.dtype])
    run_plan(picture, plan, out)
    return out


def compile_kernel(dtype: str) -> None:
    """Compile the kernel for one output type, or load it from disk. It serves every input format."""
    render(Picture((np.zeros((2, 2, 3), np.uint8),), Format(2, 2)), style=Style(dtype=dtype))
