"""Batches made on a GPU: planes are staged frame by frame, and one kernel makes the batch."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from streampipe.options.style import Style
from streampipe.options.tensor import check_batch_bytes, tensor_bytes
from streampipe.picture import CardPicture, Picture
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor, as_delivered
from streampipe.preprocess.cpu import Kernel
from streampipe.preprocess.fitting import Fitter
from streampipe.preprocess.geometry import Placement
from streampipe.preprocess.gpu.converter import Packed
from streampipe.preprocess.gpu.loans import finished, lent
from streampipe.preprocess.gpu.self_check import checked_converter
from streampipe.preprocess.plan import Plan, make_plan
from streampipe.runtime.fallbacks import Fallbacks
from streampipe.runtime.state import Item

_plan = lru_cache(maxsize=256)(make_plan)


class DevicePreprocessor(Preprocessor):
    stages = "transfer", "preprocess"
    takes_gpu_frames = True

    def __init__(self, fitter: Fitter, device: torch.device, fallbacks: Fallbacks) -> None:
        super().__init__(fitter, fallbacks)
        self.device, self.converter = device, checked_converter(device, fitter.style, self.fallbacks)

    def new_buffer(self, shape: tuple[Style, tuple[int, ...]], capacity: int) -> BatchBuffer:
        check_batch_bytes(capacity, tensor_bytes(shape[1], shape[0].dtype))
        return _DeviceBuffer(self, shape[0])

    def plan_ahead(self, picture: Picture, placement: Placement, style: Style) -> None:
        _plan(picture.format, placement, style)

    def get_ready_to_render(self, style: Style) -> None:
        checked_converter(self.device, style, self.fallbacks)

    def render(self, picture: Picture, kernel: Kernel) -> Any:
        if not isinstance(picture, CardPicture):
            return super().render(picture, kernel)
        converter = checked_converter(self.device, kernel.plan.style, self.fallbacks)
        return converter.to_host(picture, kernel.plan)

    def describe(self) -> dict[str, Any]:
        return {"path": f"{'fused kernel' if self.converter.triton else 'torch'} on {self.device}"}


class _DeviceBuffer(BatchBuffer):
    def __init__(self, owner: DevicePreprocessor, style: Style) -> None:
        super().__init__()
        self._owner, self._style = owner, style
        self._frames: dict[int, tuple[Picture, Plan]] = {}
        self._staged: dict[Picture, CardPicture | Packed] = {}  # Crops share their picture.

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        fit = self._owner.fitter.fit_of(item)
        self.placements[slot] = fit.placement
        picture, placement, style = fit.kernel_input(item.picture)
        self._frames[slot] = picture, _plan(picture.format, placement, style)
        return partial(self._stage, picture)

    def _stage(self, picture: Picture) -> None:
        if picture not in self._staged:
            self._staged[picture] = self._owner.converter.stage(picture)

    def finish(self, slots: list[int]) -> list[list[int]]:
        frames = [(self._staged[picture], plan) for picture, plan in map(self._frames.get, slots)]  # type: ignore[misc]
        self._out, self.device_s = self._owner.converter.convert(frames)
        self._slots, self._frames, self._staged = slots, {}, {}
        return [slots]

    def tensor(self, slots: list[int]) -> torch.Tensor:
        whole = lent(self._out)
        rows = whole if slots == self._slots else finished(whole[[self._slots.index(slot) for slot in slots]])
        return as_delivered(rows, self._style)
