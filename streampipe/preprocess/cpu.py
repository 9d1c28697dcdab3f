"""Running a plan on the CPU."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.options.style import Style
from streampipe.picture import Color, Format, Picture
from streampipe.preprocess.color import tone_map
from streampipe.preprocess.geometry import Placement, place
from streampipe.preprocess.kernel.convert import convert
from streampipe.preprocess.kernel.program import STORAGE, Program
from streampipe.preprocess.kernel.simd import LANES, aligned
from streampipe.preprocess.kernel.windows import make_tables, samples_read
from streampipe.preprocess.plan import Plan, make_plan

_NO_TONE_MAP = tone_map(Color())._replace(light=np.empty(0, np.float32))


@lru_cache(maxsize=64)
def _padding(columns: int, grey: tuple[float, ...], layout: str) -> NDArray[np.float32]:
    padding = np.tile(np.array(grey, np.float32), (columns + LANES, 1))
    return padding.T.copy() if layout == "chw" else padding.reshape(1, -1)


class Kernel:
    """A plan, ready to run on the CPU."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._is_narrow = plan.format.shapes[-1][1] < LANES
        length = len(plan.columns[0].first)
        pitch = (length // LANES + 2 | 1) * LANES  # An odd number of cache lines keeps a band's rows in different sets.
        columns = plan.placement.size[1]
        grey = plan.grey
        components, rounds = self._components()
        self._program = Program(
            components=components,
            rounds=rounds,
            rows=plan.rows,
            content=plan.content,
            columns=columns,
            transposed=plan.transposed,
            pitch=pitch,
            matrix=plan.matrix,
            tone=plan.tone or _NO_TONE_MAP,
            levels=plan.levels,
            grey=grey,
            padding=_padding(columns, tuple(grey.tolist()), plan.style.layout),
        )

    def _components(self) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        plan, data = self.plan, bytearray()
        components: list[tuple[int, ...]] = []
        sample_bytes = np.dtype(plan.format.sample).itemsize
        for plane, (_, columns, step) in enumerate(plan.format.shapes):
            if plane == 2:  # It is filtered like the one before.
                components.append((plane, *components[-1][1:]))
                break
            taps, preblend = plan.columns[plane], len(plan.rows[plane].weights) > 2 or sample_bytes == 4
            spare_bits_gain = max(2**15 // (plan.format.color.peak + 1), 1)  # for finer steps than 10 bits have
            gain = {1: 257, 2: spare_bits_gain if preblend else 1, 4: 65535}[sample_bytes]
            start, stop = samples_read(taps.first, len(taps.weights), columns, step)
            tables = make_tables(taps, step, 2 if preblend else sample_bytes, stop)
            for table in tables:
                woven = len(tables) < step
                components.append((plane, sample_bytes, preblend, gain, start, stop, len(data), table.shape[1], woven))
                data += table.tobytes()
        rounds = aligned(len(data))
        rounds[:] = data
        return np.array(components[: max(len(plan.levels), 3)], np.intp), rounds

    def bind(self, picture: Picture, out: NDArray[Any]) -> Callable[[], object]:
        """The call that fills ``out``, a contiguous array of ``plan.shape`` in the plan's storage type.

        The picture must be kept until the call has returned.
        """
        if self._is_narrow or (memory := picture.memory()) is None:
            return lambda: self._run_on_copy(picture, out)
        return self._bound(memory, out)

    def _bound(self, memory: tuple[int, ...], out: NDArray[Any]) -> Callable[[], None]:
        target = out if self.plan.style.layout == "chw" else out.reshape(1, len(out), -1)
        return partial(convert, (memory * 3)[:6], self._program, target)

    def _run_on_copy(self, picture: Picture, out: NDArray[Any]) -> None:
        """On the host, and with rows no shorter than one vector."""
        planes = [plane if isinstance(plane, np.ndarray) else plane.cpu().numpy() for plane in picture.planes]
        if self._is_narrow:
            planes = [np.ascontiguousarray(np.pad(plane, ((0, 0), (0, LANES), (0, 0)))) for plane in planes]
        self._bound(Picture(tuple(planes), picture.format).memory() or (), out)()


@lru_cache(maxsize=256)
def kernel_for(form: Format, placement: Placement, style: Style) -> Kernel:
    return Kernel(make_plan(form, placement, style))


def render(picture: Picture, placement: Placement | None = None, style: Style | None = None) -> NDArray[Any]:
    """A new array; by default the whole picture, upright, as HWC uint8 RGB."""
    picture = picture.whole()
    kernel = kernel_for(picture.format, placement or place(picture.format.size, None, "stretch"), style or Style())
    out = np.empty(kernel.plan.shape, STORAGE[kernel.plan.style.dtype])
    kernel.bind(picture, out)()
    return out


def compile_kernel(dtype: str) -> None:
    """Compile the kernel for one output type, or load it from disk. It serves every input format."""
    render(Picture((np.zeros((2, 2, 3), np.uint8),), Format(2, 2)), style=Style(dtype=dtype))
