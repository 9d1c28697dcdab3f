"""Batches that are made on the CPU for Apple's GPU, where two threads at once can abort the process."""

from typing import Any

import torch

from streampipe.frame import Batch


class MovingBatch(Batch):
    """Its tensor goes to the device when it is first read, and so on the reader's own thread."""

    __slots__ = "_device", "_tensor"
    _tensor: torch.Tensor

    def __init__(self, batch: Batch, device: torch.device) -> None:
        super().__init__(batch.tensor, batch.frames, batch.results, batch.clips)
        self._device = device

    @property
    def tensor(self) -> torch.Tensor:
        self._tensor = self._tensor.to(self._device)
        return self._tensor

    @tensor.setter
    def tensor(self, tensor: torch.Tensor) -> None:
        self._tensor, self._device = tensor, tensor.device

    @property
    def device(self) -> torch.device:
        return self._device

    def part(self, rows: list[int]) -> Batch:
        unmoved = Batch(self._tensor, self.frames, self.results, self.clips)
        return self if len(rows) == len(self) else MovingBatch(unmoved.part(rows), self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.tensor, self.frames, self.results, self.clips)
