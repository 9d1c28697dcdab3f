"""Batch memory that is used again, because touching fresh memory costs several times the whole kernel."""

import math
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streampipe.errors import ConfigError
from streampipe.preprocess.kernel.program import STORAGE
from streampipe.preprocess.kernel.simd import aligned

_MOST_KEPT_BYTES, _LEAST_KEPT = 512 << 20, 4  # Buffers past the newest of these are freed as usual.
_STORAGE = {name: np.dtype(kind) for name, kind in STORAGE.items()}
_SAME_BITS = {"float16": torch.uint16, "bfloat16": torch.int16}


class _Loan(weakref.ref[NDArray[Any]]):
    """Watches the array that only a tensor's storage holds, and so goes with the last tensor, view or array on it."""

    __slots__ = ("buffer",)
    buffer: NDArray[np.uint8]


def _follows(before: torch.Tensor, tensor: torch.Tensor) -> bool:
    return (
        tensor.data_ptr() == before.data_ptr() + before.nbytes
        and tensor.untyped_storage() is before.untyped_storage()
        and (tensor.shape, tensor.stride(), tensor.dtype) == (before.shape, before.stride(), before.dtype)
    )


def _runs(tensors: list[torch.Tensor]) -> Iterator[tuple[int, torch.Tensor]]:
    """Neighbouring rows of a batch as one view, with its first position. Each copy must win back the GIL."""
    starts = [i for i in range(len(tensors)) if not (i and _follows(tensors[i - 1], tensors[i]))]
    for start, stop in pairwise([*starts, len(tensors)]):
        first = tensors[start]
        yield start, first.as_strided((stop - start, *first.shape), (first.numel(), *first.stride()))


class Pool:
    """A buffer comes back when the last tensor, view or array on it is gone, and never before.

    Pinned memory comes from torch's own allocator, which also waits for copies to the GPU that are under way.
    """

    def __init__(self, *, pinned: bool) -> None:
        self._pinned = pinned
        self._loans: OrderedDict[int, _Loan] = OrderedDict()
        self._returned: deque[_Loan] = deque()

    def stacked(self, tensors: list[torch.Tensor], *, keeps_layout: bool = False) -> torch.Tensor:
        """Always a copy: a step may keep what it returns, or return the same tensor again."""
        first = tensors[0]
        dtype = str(first.dtype).removeprefix("torch.")
        if (
            first.device.type != "cpu"
            or first.requires_grad
            or dtype not in _STORAGE
            or not (first.numel() and first.ndim)
        ):
            return torch.stack(tensors)
        is_channels_last = first.ndim == 3 and not first.is_contiguous() and first.permute(1, 2, 0).is_contiguous()
        turns = is_channels_last and keeps_layout
        stack, array = self.take((len(tensors), *(first.permute(1, 2, 0) if turns else first).shape), dtype)
        for start, run in _runs(tensors):  # torch's own copy would set its threads spinning.
            rows = (run.permute(0, 2, 3, 1) if turns else run).view(_SAME_BITS.get(dtype, run.dtype)).numpy()
            np.copyto(array[start : start + len(rows)], rows)
        return stack.permute(0, 3, 1, 2) if turns else stack

    def take(self, shape: tuple[int, ...], dtype: str) -> tuple[torch.Tensor, NDArray[Any]]:
        """The same memory twice: as the caller sees it, and as the kernel does. Keep the first to use the second."""
        if self._pinned:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
            return tensor, tensor.view(_SAME_BITS.get(dtype, tensor.dtype)).numpy()
        storage = _STORAGE[dtype]
        buffer = self._buffer(math.prod(shape) * storage.itemsize)
        array = np.ndarray(shape, storage, buffer)
        self._lend(array, buffer)
        tensor = torch.from_numpy(array)
        return tensor.view(getattr(torch, dtype)) if dtype in _SAME_BITS else tensor, np.ndarray(shape, storage, buffer)

    def clear(self) -> None:
        self._loans.clear()
        self._returned.clear()

    def _lend(self, array: NDArray[Any], buffer: NDArray[np.uint8]) -> None:
        # The callback must be C code: Python drops a KeyboardInterrupt that lands in a finalizer.
        loan = _Loan(array, self._returned.append)
        loan.buffer = buffer
        self._loans[id(loan)] = loan
        while len(self._loans) > _LEAST_KEPT + min(_MOST_KEPT_BYTES // len(buffer), 8192):
            self._loans.popitem(last=False)

    def _buffer(self, nbytes: int) -> NDArray[np.uint8]:
        try:
            while True:
                loan = self._returned.pop()
                self._loans.pop(id(loan), None)
                if nbytes <= len(loan.buffer) <= 2 * nbytes:
                    return loan.buffer
        except IndexError:
            pass
        try:
            return aligned(nbytes)
        except MemoryError:
            raise ConfigError(
                f"there is no memory for a batch of {nbytes / 1e9:,.1f} GB: use a smaller batch_size, size or dtype"
            ) from None
