"""Batch memory that is used again, because touching fresh memory costs several times the whole kernel."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streampipe.preprocess.kernel import STORAGE
from streampipe.preprocess.lanes import CACHE_LINE

_MOST_IDLE = 8
_SAME_BITS = {"float16": torch.uint16, "bfloat16": torch.int16}


class Pool:
    """A buffer comes back when the last tensor, view or array on it is gone, and never before.

    Pinned memory comes from torch's own allocator, which also waits for copies to the GPU that are under way.
    """

    def __init__(self, *, pinned: bool) -> None:
        self._pinned = pinned
        self._idle: deque[NDArray[np.uint8]] = deque(maxlen=_MOST_IDLE)

    def take(self, shape: tuple[int, ...], dtype: str) -> tuple[torch.Tensor, NDArray[Any]]:
        """The same memory twice: as the caller sees it, and as the kernel does."""
        if self._pinned:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
            return tensor, tensor.view(_SAME_BITS.get(dtype, tensor.dtype)).numpy()
        buffer = self._buffer(math.prod(shape) * np.dtype(STORAGE[dtype]).itemsize + CACHE_LINE)
        array: NDArray[Any] = np.ndarray(shape, STORAGE[dtype], buffer, -buffer.ctypes.data % CACHE_LINE)
        weakref.finalize(array, self._idle.append, buffer).atexit = False  # The tensor's storage holds ``array``.
        tensor = torch.from_numpy(array)
        return tensor.view(getattr(torch, dtype)) if dtype in _SAME_BITS else tensor, array

    def _buffer(self, nbytes: int) -> NDArray[np.uint8]:
        while self._idle:
            if nbytes <= len(buffer := self._idle.pop()) <= 2 * nbytes:
                return buffer
        return np.empty(nbytes, np.uint8)
