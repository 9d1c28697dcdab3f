"""Batches whose tensor is made only if someone reads it, for runs in which the model skips most frames."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import torch

from streampipe.frame import Batch, Frame
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor
from streampipe.runtime.state import Item


class LazyBatch(Batch):
    __slots__ = "_items", "_preprocessor", "_tensor"

    def __init__(self, preprocessor: Preprocessor, items: list[Item], frames: list[Frame]) -> None:
        self._preprocessor, self._items, self.frames, self.results = preprocessor, items, frames, None
        self.clips = None
        self._tensor: torch.Tensor | None = None

    @property
    def tensor(self) -> torch.Tensor:
        if self._tensor is None:
            items = [copy.copy(item) for item in self._items]
            for item in items:
                item.picture = item.picture if item.picture.fitted else item.picture.whole()
            buffer = self._preprocessor.fill_now(items)
            assert buffer is not None
            self._tensor = self._preprocessor.moved(buffer.tensor(list(range(len(items)))))
        return self._tensor

    @tensor.setter
    def tensor(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    @property
    def device(self) -> torch.device:
        return self._preprocessor.destination or self._preprocessor.device

    def part(self, rows: list[int]) -> Batch:
        if len(rows) == len(self) or self._tensor is not None:
            return super().part(rows)
        part = self.unmade(rows)
        part.results = self.results and [self.results[i] for i in rows]
        return part

    def unmade(self, rows: list[int]) -> "LazyBatch":
        return LazyBatch(self._preprocessor, [self._items[i] for i in rows], [self.frames[i] for i in rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.tensor, self.frames, self.results)


class LazyBuffer(BatchBuffer):
    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.preprocessor = preprocessor

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        self.placements[slot] = self.preprocessor.fitter.fit_of(item).placement
        return lambda: None


class LazyPreprocessor(Preprocessor):
    """A transform that does not fold is still run on every frame: only it knows its shape and its placement."""

    def __init__(self, eager: Preprocessor) -> None:
        super().__init__(eager.fitter, eager.fallbacks)
        self._eager, self.destination = eager, eager.destination
        self.workers_per_core, self.chunk, self.serial = eager.workers_per_core, eager.chunk, eager.serial

    def shape(self, item: Item) -> Hashable:
        return self._eager.shape(item)

    def new_buffer(self, shape: Any, capacity: int) -> BatchBuffer:
        return LazyBuffer(self._eager) if shape else self._eager.new_buffer(shape, capacity)
