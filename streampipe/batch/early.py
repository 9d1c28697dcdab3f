"""Making a file's tensors on its decoding threads, while each frame's planes are still in the CPU's cache.

The planes then go straight back to the decoder, which so keeps writing to the same warm memory. The reader knows which
frames will come, and gives each a row of the batch that it is expected to land in. The batcher still decides: a frame
that lands elsewhere has its row copied. With ``clip``, a clip takes the place of the batch.
"""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from streampipe.errors import ConfigError
from streampipe.options.tensor import tensor_bytes
from streampipe.picture import DeferredPicture, Format, Picture
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor
from streampipe.runtime.clock import Clock
from streampipe.runtime.state import Item, SourceState

# What waits for the caller is then tensors, so they must not be much larger than the planes that they stand for.
_MOST_GROWTH = 2
_MOST_BATCH_BYTES = 64 << 20


def _is_worth_making_early(nbytes: int, plane_bytes: int, batch_size: int) -> bool:
    return 0 < nbytes <= min(_MOST_GROWTH * plane_bytes, _MOST_BATCH_BYTES / batch_size)


def _bytes_of(shape: Any) -> int:
    """0 for a frame on which a chain of transforms does not fold whole."""
    return tensor_bytes(shape[1], shape[0].dtype) if shape else 0


class ExpectedBatch:
    """It gets its shape and its memory when its first frame is made."""

    shape: Hashable = None
    buffer: BatchBuffer


class Row(NamedTuple):
    batch: ExpectedBatch
    slot: int


class EarlyTensor(NamedTuple):
    """One frame's, and what is left of its picture."""

    batch: ExpectedBatch
    slot: int
    format: Format
    nbytes: int
    started_s: float
    work_s: float


class EarlyMaker:
    """Once it stops paying, it gives up for the rest of the run, and frames wait as planes."""

    def __init__(self, preprocessor: Preprocessor, batch_size: int, clock: Clock, *, for_clips: bool) -> None:
        self.is_paying, self.for_clips = True, for_clips
        self._preprocessor, self._batch_size, self._clock = preprocessor, batch_size, clock
        self._last = Row(ExpectedBatch(), -1)
        self._lock = threading.Lock()

    def tensor_bytes(self, state: SourceState, size: tuple[int, int], plane_bytes: int) -> int:
        """Roughly, for pictures of this size. It is 0 if theirs will not be made early."""
        try:
            nbytes = _bytes_of(self._preprocessor.shape(Item(state, 0, 0.0, 0.0, 0.0, Picture((), Format(*size)))))
        except ConfigError:
            return 0
        is_worth_it = _is_worth_making_early(nbytes, plane_bytes, self._batch_size)
        return nbytes if is_worth_it and self.is_paying and not state.timed else 0

    def begin_file(self) -> None:
        if self.for_clips:  # No clip has frames of two files.
            self.free_memory()

    def next_row(self) -> Row:
        """For each frame, in the order of delivery. An address that proves to be a file has a reader of its own."""
        with self._lock:
            batch, slot = self._last
            self._last = row = Row(batch, slot + 1) if slot + 1 < self._batch_size else Row(ExpectedBatch(), 0)
        return row

    def make(self, state: SourceState, index: int, picture: Picture, row: Row) -> EarlyTensor | None:
        """None if the tensor is better made later."""
        started_s, (batch, slot), item = self._clock.now(), row, Item(state, index, 0.0, 0.0, 0.0, picture)
        try:
            if not self._has_memory(batch, self._preprocessor.shape(item), picture.nbytes):
                return None
            batch.buffer.prepare(slot, item)()
        except ConfigError:  # The frame filter will say so.
            return None
        nbytes = batch.buffer.nbytes // self._batch_size
        return EarlyTensor(batch, slot, picture.format, nbytes, started_s, self._clock.now() - started_s)

    def without_planes(self, tensor: EarlyTensor, decode_again: Callable[[], Picture], *, keeps: bool) -> Picture:
        """With ``keeps``, it holds its planes once they have been asked for, as any other frame does."""
        return DeferredPicture(tensor.format, partial(self._asked_for, decode_again, [] if keeps else None), None)

    def free_memory(self) -> None:
        with self._lock:
            self._last = Row(ExpectedBatch(), -1)

    def _has_memory(self, batch: ExpectedBatch, shape: Any, plane_bytes: int) -> bool:
        with self._lock:
            if batch.shape is None and _is_worth_making_early(_bytes_of(shape), plane_bytes, self._batch_size):
                batch.buffer, batch.shape = self._preprocessor.new_buffer(shape, self._batch_size), shape
        return shape is not None and shape == batch.shape

    def _asked_for(self, decode_again: Callable[[], Picture], kept: list[Picture] | None) -> Picture:
        """An application that wants one full-size picture will want more."""
        self.is_paying = False
        if kept is None:
            return decode_again()
        if not kept:
            kept.append(decode_again())
        return kept[0]
