"""Pictures and their plans to one tensor on a device: in the Triton kernel, or in plain torch."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from streampipe.picture import CardPicture, Format, Picture
from streampipe.preprocess.gpu.streams import beside_caller
from streampipe.preprocess.plan import Plan
from streampipe.preprocess.reference import reference

_SAMPLES = {"uint8": torch.uint8, "uint16": torch.int16, "float32": torch.float32}


@lru_cache(maxsize=256)
def _packing(form: Format) -> tuple[list[tuple[int, int]], int]:
    """With the planes end to end: each one's first byte and bytes per row, and the bytes in all."""
    planes, at, size = [], 0, np.dtype(form.sample).itemsize
    for rows, columns, components in form.shapes:
        planes.append((at, columns * components * size))
        at += rows * columns * components * size
    return planes, at


class Packed(NamedTuple):
    """A picture's planes end to end, so that one copy takes them to the card."""

    data: torch.Tensor
    format: Format

    def card_memory(self) -> list[int]:
        address = self.data.data_ptr()
        return [number for first, stride in _packing(self.format)[0] for number in (address + first, stride)]

    @property
    def planes(self) -> list[torch.Tensor]:
        shapes = self.format.shapes
        parts = self.data.view(_SAMPLES[self.format.sample]).split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


class Converter(NamedTuple):
    device: torch.device
    triton: bool
    pins: bool

    def stage(self, picture: Picture) -> CardPicture | Packed:
        """The part of a picture's way to the device that needs no CUDA call."""
        if isinstance(picture, CardPicture):
            return picture
        packing, nbytes = _packing(picture.format)
        host = torch.empty(nbytes, dtype=torch.uint8, pin_memory=self.pins)
        memory = host.numpy()
        for plane, (first, _) in zip(picture.planes, packing, strict=True):
            np.copyto(np.ndarray(plane.shape, plane.dtype, memory, first), plane)
        return Packed(host, picture.format)

    def convert(self, frames: Sequence[tuple[CardPicture | Packed, Plan]]) -> tuple[torch.Tensor, float | None]:
        """A finished tensor with a row for each, and how long the card took over it."""
        plan = frames[0][1]
        # Asking for these waits for the decoder. Had the stream to wait instead, it would hold up other batches.
        memories = {id(each): each.card_memory() for each, _ in frames if isinstance(each, CardPicture)}
        with beside_caller(self.device, "preprocess") as seconds:
            out = torch.empty((len(frames), *plan.shape), dtype=getattr(torch, plan.style.dtype), device=self.device)
            on_device = {key: self._uploaded(each) for key, each in {id(each): each for each, _ in frames}.items()}
            if self.triton:
                from streampipe.preprocess.gpu import kernel

                described = [
                    kernel.describe(memories.get(id(each)) or on_device[id(each)].card_memory(), own, self.device)
                    for each, own in frames
                ]
                rows = torch.from_numpy(np.array([row for row, _ in described], np.int64))
                kernel.convert(rows.to(self.device, non_blocking=True), out, plan.style.layout)
            else:
                for row, (each, own) in zip(out, frames, strict=True):
                    row.copy_(reference(list(on_device[id(each)].planes[: len(own.format.shapes)]), own))
        return out, next(iter(seconds), None)

    def to_host(self, picture: CardPicture, plan: Plan) -> Any:
        """One picture's tensor, as an array."""
        tensor, _ = self.convert([(picture, plan)])
        with beside_caller(self.device, "download"):
            return tensor[0].cpu().numpy()

    def _uploaded(self, staged: CardPicture | Packed) -> Any:
        if isinstance(staged, CardPicture):
            return staged
        return Packed(staged.data.to(self.device, non_blocking=True), staged.format)
