"""From a filled buffer to the ``Batch`` that the caller gets."""

from collections.abc import Iterator
from datetime import UTC, datetime

from streampipe.batch.clip_tensors import ClipBuffer
from streampipe.batch.lazy import LazyBatch, LazyBuffer
from streampipe.batch.moving import MovingBatch
from streampipe.errors import ConfigError
from streampipe.frame import Batch, Frame
from streampipe.picture import Picture
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor
from streampipe.preprocess.geometry import Placement
from streampipe.runtime.state import Item, SourceState

_NO_SOURCE = SourceState("image")


def _timestamp(item: Item) -> datetime | None:
    return None if item.captured_s is None else datetime.fromtimestamp(item.captured_s, UTC)


def _frame(item: Item, age_s: float, placement: Placement | str) -> Frame:
    return Frame(item.state.name, item.index, item.time_s, age_s * 1000, item.picture, placement, _timestamp(item))


def make_batch(
    preprocessor: Preprocessor, buffer: BatchBuffer, slots: list[int], items: list[Item], ages_s: list[float]
) -> Batch:
    batch = _where_made(buffer, slots, items, ages_s)
    if preprocessor.destination is None or isinstance(batch, LazyBatch):
        return batch
    return MovingBatch(batch, preprocessor.destination)


def _where_made(buffer: BatchBuffer, slots: list[int], items: list[Item], ages_s: list[float]) -> Batch:
    rows = list(zip(slots, items, ages_s, strict=True))
    if isinstance(buffer, ClipBuffer):
        clips = [
            [
                _frame(frame, age_s + (item.time_s - frame.time_s) * item.state.timed, placement)
                for frame, placement in zip(item.clip, buffer.frame_placements[slot], strict=True)
            ]
            for slot, item, age_s in rows
        ]
        return Batch(buffer.tensor(slots), [clip[-1] for clip in clips], clips=clips)
    frames = [_frame(item, age_s, buffer.placements[slot]) for slot, item, age_s in rows]
    if isinstance(buffer, LazyBuffer):
        return LazyBatch(buffer.preprocessor, items, frames)
    return Batch(buffer.tensor(slots), frames)


def preprocess_now(preprocessor: Preprocessor, pictures: list[Picture], indices: Iterator[int]) -> Batch:
    """One batch on the calling thread, with no pipeline around it."""
    items = [Item(_NO_SOURCE, next(indices), 0.0, 0.0, 0.0, picture) for picture in pictures]
    if buffer := preprocessor.fill_now(items):
        return make_batch(preprocessor, buffer, list(range(len(items))), items, [0.0] * len(items))
    raise ConfigError(
        "a batch needs at least one picture, and all must come out in one size: set size, or pass them singly"
    )
