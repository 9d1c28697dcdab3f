"""What the caller gets."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streampipe.errors import ConfigError
from streampipe.picture import Picture
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import Placement

if TYPE_CHECKING:
    import torch


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    """Where one picture of a batch came from. It stays usable after the pipeline has closed."""

    source: str
    index: int  # among its source's frames, dropped ones counted
    time_s: float
    age_ms: float  # at hand-over
    picture: Picture
    placement: Placement | str  # or the name of the transform that made it unknowable
    timestamp: datetime | None = None  # when a live source captured it, in UTC

    @property
    def size(self) -> tuple[int, int]:
        """Height and width as displayed."""
        return self.picture.format.size

    @property
    def path(self) -> Path | None:
        """The file of a still image."""
        return self.picture.path

    def image(self) -> NDArray[np.uint8]:
        """The full-size upright picture, as a new HWC RGB array."""
        return render(self.picture)

    def to_source(self, boxes: Any) -> Any:
        """xyxy boxes from tensor pixels to picture pixels: a tensor for a tensor, otherwise an array.

        Nothing is clipped.
        """
        if isinstance(self.placement, str):
            raise ConfigError(f"boxes cannot be mapped back through {self.placement}, which may have moved the pixels")
        rows, columns = self.placement
        scale, origin = [columns.scale, rows.scale] * 2, [columns.origin, rows.origin] * 2
        is_tensor = hasattr(boxes, "new_tensor")
        boxes = (
            (boxes if boxes.element_size() >= 4 and boxes.is_floating_point() else boxes.float())
            if is_tensor
            else np.asarray(boxes, float)
        )
        if 0 in boxes.shape:
            return boxes.reshape(0, 4)
        if boxes.shape[-1:] != (4,):
            raise ConfigError(f"boxes must be N x 4 (x1, y1, x2, y2), not {tuple(boxes.shape)}")
        return boxes * boxes.new_tensor(scale) + boxes.new_tensor(origin) if is_tensor else boxes * scale + origin

    def __repr__(self) -> str:
        return f"Frame(source={self.source!r}, index={self.index}, time_s={self.time_s:.3f}, size={self.size})"


@dataclass(slots=True, eq=False)
class Batch:
    tensor: "torch.Tensor"  # the caller's to keep and to change
    frames: list[Frame]

    def __len__(self) -> int:
        return len(self.frames)
