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
from streampipe.preprocess.crops import Cropper, cropper_for, regions_in
from streampipe.preprocess.geometry import Placement, Region
from streampipe.preprocess.gpu.loans import finished

if TYPE_CHECKING:
    import torch

    from streampipe.inference.result import Result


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
        """From tensor pixels to picture pixels: a tensor for a tensor, otherwise an array. Nothing is clipped.

        The last axis holds a box (x1, y1, x2, y2), a point (x, y), or a keypoint (x, y, score).
        """
        rows, columns = self.known_placement()
        is_tensor = hasattr(boxes, "new_tensor")
        boxes = (
            (boxes if boxes.element_size() >= 4 and boxes.is_floating_point() else boxes.float())
            if is_tensor
            else np.asarray(boxes, float)
        )
        if boxes.shape[-1:] not in ((2,), (3,), (4,)):
            if 0 in boxes.shape:
                return boxes.reshape(0, 4)
            raise ConfigError(f"boxes must be N x 4 (x1, y1, x2, y2) and points N x 2, not {tuple(boxes.shape)}")
        points, scores = divmod(boxes.shape[-1], 2)
        scale = [columns.scale, rows.scale] * points + [1.0] * scores
        origin = [columns.origin, rows.origin] * points + [0.0] * scores
        moved = boxes * boxes.new_tensor(scale) + boxes.new_tensor(origin) if is_tensor else boxes * scale + origin
        if points == 2 and (rows.flip or columns.flip):  # Mirroring swaps a box's edges.
            return moved[..., [2 * columns.flip, 1 + 2 * rows.flip, 2 - 2 * columns.flip, 3 - 2 * rows.flip]]
        return moved

    def known_placement(self) -> Placement:
        if isinstance(self.placement, str):
            raise ConfigError(f"boxes cannot be mapped back through {self.placement}, which may have moved the pixels")
        return self.placement

    def __repr__(self) -> str:
        return f"Frame(source={self.source!r}, index={self.index}, time_s={self.time_s:.3f}, size={self.size})"


@dataclass(slots=True, eq=False)
class Batch:
    tensor: "torch.Tensor"  # the caller's to keep and to change
    frames: list[Frame]
    results: "list[Result] | None" = None  # one for each frame, if the pipeline has a model
    clips: list[list[Frame]] | None = None  # with ``clip``: each row's frames, of which ``frames`` has the last

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def device(self) -> "torch.device":
        return self.tensor.device

    def part(self, rows: list[int]) -> "Batch":
        """With these of its frames."""
        if len(rows) == len(self):
            return self
        results, clips = (values and [values[i] for i in rows] for values in (self.results, self.clips))
        return Batch(finished(self.tensor[rows]), [self.frames[i] for i in rows], results, clips)  # type: ignore[arg-type]

    def crops(self, boxes: Any = None, size: Any = 224, **options: Any) -> "Batch":
        """A batch with a row for each box, in order, cut from the full-size pictures.

        ``boxes`` has a ``Result``, or N x 4 boxes in picture pixels, for each frame; by default it is ``results``.
        The options are those of ``Preprocess``, but ``fit`` is ``"stretch"`` unless you say otherwise.
        """
        boxes = self.results if boxes is None else [boxes] if hasattr(boxes, "boxes") else boxes
        if boxes is None or len(boxes) != len(self.frames):
            got = "none" if boxes is None else len(boxes)
            raise ConfigError(f"crops takes one entry of boxes for each frame: got {got} for {len(self.frames)}")
        cropper = cropper_for({"size": size, "fit": "stretch", "device": str(self.device), **options})
        regions = [regions_in(frame.size, each) for frame, each in zip(self.frames, boxes, strict=True)]
        return crop(cropper, self.frames, regions)


def crop(cropper: Cropper, frames: list[Frame], regions: list[list[Region]]) -> Batch:
    """``regions`` has a list for each frame."""
    tensor, placements = cropper.cut([frame.picture for frame in frames], regions)
    owners = [frame for frame, own in zip(frames, regions, strict=True) for _ in own]
    rows = [
        Frame(frame.source, frame.index, frame.time_s, frame.age_ms, frame.picture, placement, frame.timestamp)
        for frame, placement in zip(owners, placements, strict=True)
    ]
    return Batch(tensor, rows)
