"""Parts of pictures as one tensor, straight from their planes."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from streampipe.errors import ConfigError
from streampipe.options.definition import from_mapping
from streampipe.options.tensor import TensorOptions, check_batch_bytes, tensor_bytes
from streampipe.picture import Format, Picture
from streampipe.preprocess.buffers import CpuPreprocessor, as_delivered
from streampipe.preprocess.cpu import kernel_for
from streampipe.preprocess.devices import make_preprocessor
from streampipe.preprocess.geometry import Placement, Region, place
from streampipe.preprocess.pool import Pool
from streampipe.runtime.cores import usable_cores
from streampipe.runtime.state import Item, SourceState

_BYTES_WORTH_A_THREAD = 3 << 20
_ONE_SIZE = "crops must all come out in one size: set size, and leave out pad_multiple"
_ANY_PICTURE = Picture((np.zeros((32, 32, 3), np.uint8),), Format(32, 32))


def regions_in(size: tuple[int, int], boxes: Any) -> list[Region]:
    """Boxes rounded to whole pixels and clipped. One that would vanish keeps the pixel that is nearest to it."""
    boxes = getattr(boxes, "boxes", getattr(boxes, "xyxy", boxes))
    try:
        corners = np.array(boxes.tolist() if hasattr(boxes, "detach") else [] if boxes is None else boxes, float)
    except (TypeError, ValueError):
        corners = np.zeros(1)
    if corners.size and (corners.ndim > 2 or corners.shape[-1:] != (4,)):
        raise ConfigError("each frame's boxes must be a Result, or N x 4 numbers (x1, y1, x2, y2)")
    if np.isnan(corners).any():
        raise ConfigError("a box to crop holds NaN")
    points, limits = corners.reshape(-1, 2, 2).round(), np.array(size[::-1])
    low = points.min(axis=1).clip(0, limits - 1)
    high = points.max(axis=1).clip(low + 1, limits)
    return list(map(tuple, np.hstack([low, high]).astype(int).tolist()))


class Cropper:
    def __init__(self, options: TensorOptions, threads: int = 1) -> None:
        self._options, self._threads = options, threads
        self._preprocessor, self._count = make_preprocessor(options, None), itertools.count()

    def cut(self, pictures: list[Picture], regions: list[list[Region]]) -> tuple[torch.Tensor, list[Any]]:
        """The tensor, and each row's placement. ``regions`` has a list for each picture."""
        parts = [(picture.whole(), own) for picture, own in zip(pictures, regions, strict=True) if own]
        if not parts:  # The shape and the type are still those of any other batch.
            return self.cut([_ANY_PICTURE], [[(0, 0, 32, 32)]])[0][:0], []
        if isinstance(self._preprocessor, CpuPreprocessor):
            return self._cut_together(self._preprocessor.pool, parts)
        items = [
            Item(SourceState("crop", roi=region), next(self._count), 0, 0, 0, picture)
            for picture, own in parts
            for region in own
        ]
        if not (buffer := self._preprocessor.fill_now(items)):
            raise ConfigError(_ONE_SIZE)
        slots = list(range(len(items)))
        return self._preprocessor.moved(buffer.tensor(slots)), [buffer.placements[slot] for slot in slots]

    def _cut_together(
        self, pool: Pool, parts: list[tuple[Picture, list[Region]]]
    ) -> tuple[torch.Tensor, list[Placement]]:
        options, style = self._options, self._options.style
        placements = [
            place(picture.format.size, options.size, options.fit, region, options.pad_multiple)
            for picture, own in parts
            for region in own
        ]
        size = placements[0].size
        kernels = [
            kernel_for(picture.format, place(picture.format.size, size, "stretch"), style) for picture, _ in parts
        ]
        if any(each.size != size for each in placements) or len({kernel.plan.shape for kernel in kernels}) > 1:
            raise ConfigError(_ONE_SIZE)
        shape = kernels[0].plan.shape
        check_batch_bytes(len(placements), tensor_bytes(shape, style.dtype))
        tensor, array = pool.take((len(placements), *shape), style.dtype)
        starts = [0, *itertools.accumulate(len(own) for _, own in parts)]

        def fill(first: int, last: int) -> None:
            for kernel, (picture, _), (start, stop) in zip(kernels, parts, itertools.pairwise(starts), strict=True):
                if (rows := slice(max(start, first), min(stop, last))).start < rows.stop:
                    kernel.run_parts(picture, placements[rows], array[rows])

        _in_shares(fill, len(placements), min(self._threads, array.nbytes // _BYTES_WORTH_A_THREAD))
        return self._preprocessor.moved(as_delivered(tensor, style)), placements


def _in_shares(fill: Callable[[int, int], None], rows: int, threads: int) -> None:
    if threads < 2:
        return fill(0, rows)
    own, *others = itertools.pairwise(rows * share // threads for share in range(threads + 1))
    with ThreadPoolExecutor(len(others)) as helpers:
        shares = [helpers.submit(fill, *share) for share in others]
        fill(*own)
    for share in shares:
        share.result()


@lru_cache(maxsize=16)
def _cropper(options: TensorOptions) -> Cropper:
    return Cropper(options, usable_cores())


def cropper_for(options: dict[str, Any]) -> Cropper:
    """The same one for the same options, so that its memory is used again."""
    return _cropper(from_mapping(TensorOptions, options))
