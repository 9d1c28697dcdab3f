"""Batch memory that is used again, because touching fresh memory costs several times the whole kernel."""

import math
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streampipe.preprocess.kernel.program import STORAGE
from streampipe.preprocess.kernel.simd import aligned

_MOST_IDLE, _MOST_IDLE_BYTES = 64, 256 << 20
_STORAGE = {name: np.dtype(kind) for name, kind in STORAGE.items()}
_SAME_BITS = {"float16": torch.uint16, "bfloat16": torch.int16}


class _Lease(np.ndarray[Any, Any]):
    """Only a tensor's storage holds this, so it goes when the last tensor, view or array on that storage does."""

    __slots__ = "buffer", "idle"
    buffer: NDArray[np.uint8]
    idle: deque[NDArray[np.uint8]]

    def __del__(self, most_bytes: int = _MOST_IDLE_BYTES) -> None:  # Globals may be gone when the interpreter exits.
        if (len(self.idle) - 2) * self.nbytes < most_bytes:
            self.idle.append(self.buffer)


class Pool:
    """A buffer comes back when the last tensor, view or array on it is gone, and never before.

    Pinned memory comes from torch's own allocator, which also waits for copies to the GPU that are under way.
    """

    def __init__(self, *, pinned: bool) -> None:
        self._pinned = pinned
        self._idle: deque[NDArray[np.uint8]] = deque(maxlen=_MOST_IDLE)

    @staticmethod
    def holds(dtype: str) -> bool:
        return dtype in _STORAGE

    def take(self, shape: tuple[int, ...], dtype: str) -> tuple[torch.Tensor, NDArray[Any]]:
        """The same memory twice: as the caller sees it, and as the kernel does. Keep the first to use the second."""
        if self._pinned:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
            return tensor, tensor.view(_SAME_BITS.get(dtype, tensor.dtype)).numpy()
        storage = _STORAGE[dtype]
        buffer = self._buffer(math.prod(shape) * storage.itemsize)
        array = _Lease(shape, storage, buffer)
        array.buffer, array.idle = buffer, self._idle
        tensor = torch.from_numpy(array)
        return tensor.view(getattr(torch, dtype)) if dtype in _SAME_BITS else tensor, np.ndarray(shape, storage, buffer)

    def _buffer(self, nbytes: int) -> NDArray[np.uint8]:
        while self._idle:
            if nbytes <= len(buffer := self._idle.pop()) <= 2 * nbytes:
                return buffer
        return aligned(nbytes)
