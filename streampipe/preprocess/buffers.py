"""Batches made by the fused CPU kernel, and the base for the other ways of making one."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from streampipe.frame import Batch, Frame
from streampipe.options.style import Style
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Format, Picture
from streampipe.preprocess.cpu import compile_kernel, kernel_for
from streampipe.preprocess.geometry import Placement, Region, place
from streampipe.preprocess.plan import tensor_shape
from streampipe.preprocess.pool import Pool
from streampipe.runtime.state import Item, SourceState


class TensorFit(NamedTuple):
    """What the fused pass does with pictures of one format."""

    placement: Placement
    style: Style
    shape: tuple[int, ...]

    def job(self, picture: Picture) -> tuple[Picture, Placement, Style]:
        """A picture that a cache has resized already only needs laying on the tensor."""
        if picture.fitted is None:
            return picture, self.placement, self.style
        return (
            picture.fitted,
            self.placement.of_content(),
            self.style._replace(interpolation="nearest", channels="stored"),
        )


class Fitter:
    """Where pictures land and how they become numbers, by the plain options."""

    def __init__(self, options: TensorOptions) -> None:
        self._options = options
        self.layout = lru_cache(maxsize=256)(self._layout)
        self.dtype = options.dtype
        self.key = ""  # what decides the resized pixels, beyond the options themselves

    def _layout(self, form: Format, region: Region | None) -> TensorFit:
        placement, style = self._fit(form, region)
        return TensorFit(placement, style, tensor_shape(form, placement, style))

    def _fit(self, form: Format, region: Region | None) -> tuple[Placement, Style]:
        return place(form.size, self._options.size, self._options.fit, region), self._options.style


class BatchBuffer:
    """One batch while it is made; see the assembler."""

    nbytes = 0
    device_s: float | None = None

    def __init__(self) -> None:
        self.drawn: dict[int, tuple[Item, Placement | str]] = {}

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        raise NotImplementedError

    def finish(self, slots: list[int]) -> list[list[int]]:
        return [slots]

    def tensor(self, slots: list[int]) -> torch.Tensor:
        raise NotImplementedError

    def batch(self, slots: list[int], ages_s: list[float]) -> Batch:
        frames = []
        for slot, age_s in zip(slots, ages_s, strict=True):
            item, placement = self.drawn[slot]
            frames.append(Frame(item.state.name, item.index, item.time_s, age_s * 1000, item.picture, placement))
        return Batch(self.tensor(slots), frames)


def without_holes(tensor: torch.Tensor, slots: list[int]) -> torch.Tensor:
    """Move these slots to the front, where frames between them were dropped."""
    for position, slot in enumerate(slots):
        if position != slot:
            tensor[position] = tensor[slot]
    return tensor if len(slots) == tensor.shape[0] else tensor[: len(slots)]


class Preprocessor:
    workers_per_core = 0.34  # The fused pass takes a fraction of the time that decoding does.
    chunk = 8
    serial = False
    stages = "preprocess", "transfer"
    device = torch.device("cpu")
    takes_gpu_frames = False

    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter

    def shape(self, item: Item) -> Hashable:
        return self.fitter.layout(item.picture.format, item.state.roi)[1:]

    def plan_ahead(self, picture: Picture, state: SourceState) -> None:
        """Make the plan for a picture, which ``prepare`` would otherwise make."""

    def new_buffer(self, shape: Any, capacity: int) -> BatchBuffer:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """For the report."""
        raise NotImplementedError


class CpuPreprocessor(Preprocessor):
    def __init__(self, fitter: Fitter, *, pinned: bool) -> None:
        super().__init__(fitter)
        self.pool = Pool(pinned=pinned)
        compile_kernel(fitter.dtype)

    def plan_ahead(self, picture: Picture, state: SourceState) -> None:
        kernel_for(picture.format, *self.fitter.layout(picture.format, state.roi)[:2])

    def new_buffer(self, shape: tuple[Style, tuple[int, ...]], capacity: int) -> BatchBuffer:
        return _CpuBuffer(self.fitter, *self.pool.take((capacity, *shape[1]), shape[0].dtype))

    def describe(self) -> dict[str, Any]:
        return {"path": "fused kernel on cpu"}


class _CpuBuffer(BatchBuffer):
    def __init__(self, fitter: Fitter, tensor: torch.Tensor, array: Any) -> None:
        super().__init__()
        self._fitter, self._tensor, self._array, self.nbytes = fitter, tensor, array, array.nbytes

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        layout = self._fitter.layout(item.picture.format, item.state.roi)
        self.drawn[slot] = item, layout.placement
        picture, placement, style = layout.job(item.picture)
        return kernel_for(picture.format, placement, style).bind(picture, self._array[slot])

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return without_holes(self._tensor, slots)
