"""Running a plan on the CPU."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.options.style import Style
from streampipe.picture import Color, Format, Orientation, Picture
from streampipe.preprocess.color import tone_map
from streampipe.preprocess.geometry import Placement, place
from streampipe.preprocess.kernel.convert import convert
from streampipe.preprocess.kernel.parts import convert_parts
from streampipe.preprocess.kernel.program import KINDS, STORAGE, Program
from streampipe.preprocess.kernel.simd import LANES
from streampipe.preprocess.kernel.windows import lay_out
from streampipe.preprocess.plan import Plan, make_plan, samplings, unflipped

_BYTES = np.dtype(np.uint8)
NO_TONE_MAP = tone_map(Color())._replace(light=np.empty(0, np.float32))


@lru_cache(maxsize=64)
def _padding(columns: int, grey: tuple[float, ...], layout: str) -> NDArray[np.float32]:
    padding = np.tile(np.array(grey, np.float32), (columns + LANES, 1))
    return padding.T.copy() if layout == "chw" else padding.reshape(1, -1)


@lru_cache(maxsize=1024)
def _stored(form: Format) -> tuple[Any, int, int]:
    spare_bits_gain = max(2**15 // (form.color.peak + 1), 1)  # for finer steps than 10 bits have
    return np.array(form.shapes), np.dtype(form.sample).itemsize, spare_bits_gain


class Kernel:
    """A plan, ready to run on the CPU."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._is_narrow = plan.format.shapes[-1][1] < LANES
        self._stored = _stored(plan.format)
        columns = plan.placement.size[1]
        grey = plan.grey
        components, rounds, pitch = lay_out(plan.rows, plan.columns, *self._stored)
        self._program = Program(
            components=components[: max(len(plan.levels), 3)],
            rounds=rounds,
            rows=plan.rows,
            content=plan.content,
            columns=columns,
            transposed=plan.transposed,
            pitch=pitch,
            matrix=plan.matrix,
            tone=plan.tone or NO_TONE_MAP,
            levels=plan.levels,
            grey=grey,
            padding=_padding(columns, tuple(grey.tolist()), plan.style.layout),
            kind=KINDS[plan.style.dtype],
        )

    def bind(self, picture: Picture, out: NDArray[Any]) -> Callable[[], object]:
        """The call that fills ``out``, a contiguous array of ``plan.shape`` in the plan's storage type.

        The picture must be kept until the call has returned.
        """
        if self._is_narrow or (memory := picture.memory()) is None:
            return lambda: self._run_on_copy(picture, out)
        return self._bound(memory, out)

    def _bound(self, memory: tuple[int, ...], out: NDArray[Any]) -> Callable[[], None]:
        target = out if self.plan.style.layout == "chw" else out.reshape(1, len(out), -1)
        return partial(convert, (memory * 3)[:6], self._program, target.view(_BYTES))

    def _run_on_copy(self, picture: Picture, out: NDArray[Any]) -> None:
        copy = self._readable_copy(picture)
        self._bound(copy.memory() or (), out)()

    def _readable_copy(self, picture: Picture) -> Picture:
        """On the host, and with rows no shorter than one vector."""
        planes = [plane if isinstance(plane, np.ndarray) else plane.cpu().numpy() for plane in picture.planes]
        if self._is_narrow:
            planes = [np.ascontiguousarray(np.pad(plane, ((0, 0), (0, LANES), (0, 0)))) for plane in planes]
        return Picture(tuple(planes), picture.format)

    def run_parts(self, picture: Picture, placements: list[Placement], out: NDArray[Any]) -> None:
        """Fill a row of ``out`` for each placement. They must be of this plan's size."""
        if self._is_narrow or picture.memory() is None:
            picture = self._readable_copy(picture)
        spans = np.array([(rows.span, columns.span) for rows, columns in placements])
        target = out if self.plan.style.layout == "chw" else out.reshape(len(out), 1, out.shape[1], -1)
        memory, sampling = picture.memory() or (), samplings(self.plan.format, self.plan.style)
        convert_parts((memory * 3)[:6], self._program, sampling, self._stored, spans, target.view(_BYTES))


@lru_cache(maxsize=256)
def kernel_for(form: Format, placement: Placement, style: Style) -> Kernel:
    return Kernel(make_plan(form, placement, style))


@lru_cache(maxsize=64)
def _program_like(
    color: Color, components: tuple[int, ...], transposed: bool, size: tuple[int, int], style: Style
) -> Program:
    form = Format(LANES, LANES, color, components, orientation=Orientation(transposed))
    return Kernel(make_plan(form, place(form.size, size, "stretch"), style))._program


def bind_once(picture: Picture, placement: Placement, style: Style, out: NDArray[Any]) -> Callable[[], object]:
    """As ``Kernel.bind``, for a plan that no other picture will share. The compiled call makes that plan itself."""
    form, (rows, columns), memory = picture.format, placement, picture.memory()
    stored, transposed = _stored(form), form.orientation.transpose
    if memory is None or rows.via or columns.via or form.width < 4 * LANES:
        return kernel_for(form, placement, style).bind(picture, out)
    sampled = samplings(form, style)
    down, of_rows = unflipped(rows, sampled[transposed])
    across, of_columns = unflipped(columns, sampled[not transposed])
    sampled = (of_columns, of_rows) if transposed else (of_rows, of_columns)
    like = _program_like(form.color, form.plane_components, transposed, placement.size, style)
    target = out[None] if style.layout == "chw" else out.reshape(1, 1, len(out), -1)
    spans = np.array([(down, across)])
    return partial(convert_parts, (memory * 3)[:6], like, sampled, stored, spans, target.view(_BYTES))


def render(picture: Picture, placement: Placement | None = None, style: Style | None = None) -> NDArray[Any]:
    """A new array; by default the whole picture, upright, as HWC uint8 RGB."""
    picture = picture.whole()
    kernel = kernel_for(picture.format, placement or place(picture.format.size, None, "stretch"), style or Style())
    out = np.empty(kernel.plan.shape, STORAGE[kernel.plan.style.dtype])
    kernel.bind(picture, out)()
    return out
