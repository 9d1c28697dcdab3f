"""Batches made on a GPU: planes are uploaded frame by frame, and one kernel makes the batch."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from streampipe.options.style import Style
from streampipe.options.tensor import SAMPLE_BYTES, check_batch_bytes
from streampipe.picture import Format, Picture
from streampipe.preprocess.buffers import BatchBuffer, Fitter, Preprocessor, as_delivered, without_holes
from streampipe.preprocess.geometry import Placement
from streampipe.preprocess.plan import Plan, make_plan
from streampipe.preprocess.reference import reference
from streampipe.runtime.state import Item, SourceState

_plan = lru_cache(maxsize=256)(make_plan)


class _SideStream:
    """Work beside the caller's.

    A worker waits for its own work alone, so that what it hands on is safe on any stream.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @contextlib.contextmanager
    def timed(self) -> Iterator[list[float]]:
        """On leaving, the work is done, and the list holds its time by CUDA's events, if there are any."""
        seconds: list[float] = []
        if self.stream is None:
            yield seconds
            return
        with torch.cuda.device(self._device), torch.cuda.stream(self.stream):
            began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True, blocking=True)
            began.record()
            yield seconds
            ended.record()
            ended.synchronize()
            seconds.append(began.elapsed_time(ended) / 1000)


class DevicePreprocessor(Preprocessor):
    stages = "transfer", "preprocess"

    def __init__(self, fitter: Fitter, device: torch.device, *, triton: bool) -> None:
        super().__init__(fitter)
        self.device, self.triton, self.takes_gpu_frames = device, triton, device.type == "cuda"
        self.side = _SideStream(device)
        self._warm_up()

    def new_buffer(self, shape: tuple[Style, tuple[int, ...]], capacity: int) -> BatchBuffer:
        check_batch_bytes(capacity, math.prod(shape[1]) * SAMPLE_BYTES[shape[0].dtype])
        return _DeviceBuffer(self, *shape)

    def plan_ahead(self, picture: Picture, placement: Placement, style: Style) -> None:
        _plan(picture.format, placement, style)

    def describe(self) -> dict[str, Any]:
        return {"path": f"{'fused kernel' if self.triton else 'torch'} on {self.device}"}

    def _warm_up(self) -> None:
        """Compile before the clock starts."""
        item = Item(SourceState(""), 0, 0, 0, 0, Picture((np.zeros((32, 32, 3), np.uint8),), Format(32, 32)))
        buffer = self.new_buffer(self.shape(item), 1)  # type: ignore[arg-type]
        buffer.prepare(0, item)()
        buffer.finish([0])


class _DeviceBuffer(BatchBuffer):
    def __init__(self, owner: DevicePreprocessor, style: Style, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._owner, self._style, self._shape = owner, style, shape
        self._frames: dict[int, tuple[list[torch.Tensor], Plan]] = {}
        self._decoded: list[Any] = []  # the events that say when the GPU's own frames are whole

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        fit = self._owner.fitter.fit_of(item)
        self.placements[slot] = fit.placement
        picture, placement, style = fit.kernel_input(item.picture)
        return partial(self._bring, slot, picture, _plan(picture.format, placement, style))

    def _bring(self, slot: int, picture: Picture, plan: Plan) -> None:
        if decoded := getattr(picture, "decoded", None):
            self._decoded.append(decoded)
            self._frames[slot] = list(picture.planes), plan
        else:
            self._frames[slot] = self._uploaded(picture.planes), plan

    def _uploaded(self, planes: tuple[Any, ...]) -> list[torch.Tensor]:
        """The planes as they are, in one copy from pinned memory."""
        side, sizes = self._owner.side, [plane.size for plane in planes]
        with side.timed():
            host = torch.empty(sum(sizes) * planes[0].itemsize, dtype=torch.uint8, pin_memory=side.stream is not None)
            for plane, target in zip(
                planes, np.split(host.numpy().view(planes[0].dtype), np.cumsum(sizes[:-1], dtype=int)), strict=True
            ):
                np.copyto(target.reshape(plane.shape), plane)
            flat = host.to(self._owner.device, non_blocking=side.stream is not None)
        samples = flat.view({1: torch.uint8, 2: torch.int16, 4: torch.float32}[planes[0].itemsize])
        return [part.view(plane.shape) for part, plane in zip(samples.split(sizes), planes, strict=True)]

    def finish(self, slots: list[int]) -> list[list[int]]:
        owner, frames = self._owner, [self._frames[slot] for slot in slots]
        for event in self._decoded:  # not by making the stream wait, which would hold up other batches' uploads
            event.synchronize()
        with owner.side.timed() as seconds:
            self._out = torch.empty(
                (len(slots), *self._shape), dtype=getattr(torch, self._style.dtype), device=owner.device
            )
            if owner.triton:
                from streampipe.preprocess import gpu_kernel

                described = [gpu_kernel.describe(*frame) for frame in frames]
                gpu_kernel.convert(
                    torch.tensor([row for row, _ in described]).to(owner.device), self._out, self._style.layout
                )
            else:
                for target, frame in zip(self._out, frames, strict=True):
                    target.copy_(reference(*frame))
        self.device_s, self._slots, self._frames = next(iter(seconds), None), slots, {}
        return [slots]

    def tensor(self, slots: list[int]) -> torch.Tensor:
        if self._out.is_cuda:  # Its memory must not go back to the side stream while the caller's still reads it.
            self._out.record_stream(torch.cuda.current_stream(self._out.device))
        return as_delivered(without_holes(self._out, [self._slots.index(slot) for slot in slots]), self._style)
