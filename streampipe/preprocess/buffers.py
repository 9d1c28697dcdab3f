"""Batches made by the fused CPU kernel, and the base for the other ways of making one."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from streampipe.frame import Batch, Frame
from streampipe.options.pipeline import TensorOptions
from streampipe.options.style import Style
from streampipe.picture import Format, Picture
from streampipe.preprocess.cpu import compile_kernel, kernel_for
from streampipe.preprocess.geometry import Placement, Region, place
from streampipe.preprocess.plan import tensor_shape
from streampipe.preprocess.pool import Pool
from streampipe.runtime.state import Item, Track


class Layout(NamedTuple):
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


class Fitting:
    """Where pictures land and how they become numbers, by the plain options."""

    def __init__(self, options: TensorOptions) -> None:
        self._options = options
        self.layout = lru_cache(maxsize=256)(self._layout)
        self.dtype = options.dtype
        # All that decides what a cache holds.
        self.key = repr((options.size, options.fit, options.interpolation, options.antialias, options.channels))

    def _layout(self, form: Format, region: Region | None) -> Layout:
        placement, style = self._fit(form, region)
        return Layout(placement, style, tensor_shape(form, placement, style))

    def _fit(self, form: Format, region: Region | None) -> tuple[Placement, Style]:
        return place(form.size, self._options.size, self._options.fit, region), self._options.style


class Canvas:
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
            frames.append(Frame(item.track.name, item.index, item.time_s, age_s * 1000, item.payload, placement))
        return Batch(self.tensor(slots), frames)


def without_holes(tensor: torch.Tensor, slots: list[int]) -> torch.Tensor:
    """Move these slots to the front, where frames between them were dropped."""
    for position, slot in enumerate(slots):
        if position != slot:
            tensor[position] = tensor[slot]
    return tensor if len(slots) == tensor.shape[0] else tensor[: len(slots)]


class Preprocessor:
    workers_per_core = 0.34  # The fused pass takes a fraction of the time that decoding does.
    bunch = 8
    serial = False
    stages = "preprocess", "transfer"
    device = torch.device("cpu")
    takes_gpu_frames = False

    def __init__(self, fitting: Fitting) -> None:
        self.fitting = fitting

    def shape(self, item: Item) -> Hashable:
        return self.fitting.layout(item.payload.format, item.track.roi)[1:]

    def foresee(self, picture: Picture, track: Track) -> None:
        """Make the plan for a picture, which ``prepare`` would otherwise make."""

    def canvas(self, shape: Any, capacity: int) -> Canvas:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """For the report."""
        raise NotImplementedError


class CpuPreprocessor(Preprocessor):
    def __init__(self, fitting: Fitting, *, pinned: bool) -> None:
        super().__init__(fitting)
        self.pool = Pool(pinned=pinned)
        compile_kernel(fitting.dtype)

    def foresee(self, picture: Picture, track: Track) -> None:
        kernel_for(picture.format, *self.fitting.layout(picture.format, track.roi)[:2])

    def canvas(self, shape: tuple[Style, tuple[int, ...]], capacity: int) -> Canvas:
        return _CpuCanvas(self.fitting, *self.pool.take((capacity, *shape[1]), shape[0].dtype))

    def describe(self) -> dict[str, Any]:
        return {"path": "fused kernel on cpu"}


class _CpuCanvas(Canvas):
    def __init__(self, fitting: Fitting, tensor: torch.Tensor, array: Any) -> None:
        super().__init__()
        self._fitting, self._tensor, self._array, self.nbytes = fitting, tensor, array, array.nbytes

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        layout = self._fitting.layout(item.payload.format, item.track.roi)
        self.drawn[slot] = item, layout.placement
        picture, placement, style = layout.job(item.payload)
        return kernel_for(picture.format, placement, style).bind(picture, self._array[slot])

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return without_holes(self._tensor, slots)
