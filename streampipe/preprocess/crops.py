"""Parts of pictures as one tensor, straight from their planes."""

import itertools
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from streampipe.errors import ConfigError
from streampipe.options.definition import from_mapping
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Format, Picture
from streampipe.preprocess.devices import make_preprocessor
from streampipe.preprocess.geometry import Placement, Region
from streampipe.runtime.state import Item, SourceState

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
    def __init__(self, options: TensorOptions) -> None:
        self._preprocessor, self._count = make_preprocessor(options, None), itertools.count()

    def cut(self, pictures: list[Picture], regions: list[list[Region]]) -> tuple[torch.Tensor, list[Placement | str]]:
        items = []
        for picture, own in zip(pictures, regions, strict=True):
            whole = picture.whole() if own else picture
            items += [Item(SourceState("crop", roi=region), next(self._count), 0, 0, 0, whole) for region in own]
        if not items:  # The shape and the type are still those of any other batch.
            return self.cut([_ANY_PICTURE], [[(0, 0, 32, 32)]])[0][:0], []
        if not (buffer := self._preprocessor.fill_now(items)):
            raise ConfigError("crops must all come out in one size: set size, and leave out pad_multiple")
        slots = list(range(len(items)))
        return buffer.tensor(slots), [buffer.placements[slot] for slot in slots]


@lru_cache(maxsize=16)
def _cropper(options: TensorOptions) -> Cropper:
    return Cropper(options)


def cropper_for(options: dict[str, Any]) -> Cropper:
    """The same one for the same options, so that its memory is used again."""
    return _cropper(from_mapping(TensorOptions, options))
