"""Batches made by the fused CPU kernel, and the base for the other ways of making one."""

from collections.abc import Hashable

import torch

from streampipe.config import TensorOptions
from streampipe.frame import Batch, Frame
from streampipe.picture import Format
from streampipe.preprocess.cpu import compile_kernel, run_plan
from streampipe.preprocess.geometry import Placement, Region, place
from streampipe.preprocess.plan import make_plan, tensor_shape
from streampipe.preprocess.pool import Pool
from streampipe.runtime.item import Item
from streampipe.style import Style


class Fitting:
    """Where pictures land and how they become numbers, by the plain options."""

    def __init__(self, options: TensorOptions) -> None:
        self.style: Style = options.style
        self._size, self._fit = options.size, options.fit

    def place(self, form: Format, region: Region | None) -> Placement:
        return place(form.size, self._size, self._fit, region)


class Canvas:
    def __init__(self) -> None:
        self.drawn: dict[int, tuple[Item, Placement | str]] = {}

    def tensor(self, slots: list[int]) -> torch.Tensor:
        raise NotImplementedError

    def batch(self, slots: list[int], ages_s: list[float]) -> Batch:
        frames = []
        for slot, age_s in zip(slots, ages_s, strict=True):
            item, placement = self.drawn[slot]
            frames.append(Frame(item.track.name, item.index, item.time_s, age_s * 1000, item.payload, placement))
        return Batch(self.tensor(slots), frames)


def without_holes(tensor: torch.Tensor, slots: list[int]) -> torch.Tensor:
    """Move these slots to the front, where frames between them were dropped."""
    for position, slot in enumerate(slots):
        if position != slot:
            tensor[position] = tensor[slot]
    return tensor if len(slots) == len(tensor) else tensor[: len(slots)]


class CpuPreprocessor:
    workers_per_core = 0.34  # The kernel takes a fraction of the time that decoding does.

    def __init__(self, fitting: Fitting, *, pinned: bool) -> None:
        self.fitting, self.pool = fitting, Pool(pinned=pinned)
        self.path = "fused CPU kernel"
        compile_kernel(fitting.style.dtype)

    def shape(self, item: Item) -> Hashable:
        form = item.payload.format
        return tensor_shape(form, self.fitting.place(form, item.track.roi), self.fitting.style)

    def canvas(self, shape: tuple[int, ...], capacity: int) -> Canvas:
        return _CpuCanvas(self, (capacity, *shape))


class _CpuCanvas(Canvas):
    def __init__(self, preprocessor: CpuPreprocessor, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._fitting = preprocessor.fitting
        self._tensor, self._array = preprocessor.pool.take(shape, self._fitting.style.dtype)

    def draw(self, slot: int, item: Item) -> None:
        picture = item.payload
        placement = self._fitting.place(picture.format, item.track.roi)
        run_plan(picture, make_plan(picture.format, placement, self._fitting.style), self._array[slot])
        self.drawn[slot] = item, placement

    def finish(self, slots: list[int]) -> list[list[int]]:
        return [slots]

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return without_holes(self._tensor, slots)
