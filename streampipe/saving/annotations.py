"""What a caller says about a frame, copied out of whatever form it came in."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from streampipe.errors import ConfigError
from streampipe.frame import Frame
from streampipe.inference.forms import as_result, is_in_picture_pixels, is_one_frames, move_to_picture
from streampipe.inference.result import Result
from streampipe.picture import Picture
from streampipe.saving.overlays import Overlay


class Look(NamedTuple):
    overlay: Overlay | None = None
    shows_result: bool = True


class AnnotatedFrame(NamedTuple):
    frame: Frame
    result: Result
    look: Look = Look()

    def picture(self) -> Picture:
        """With the application's own drawing, but without the result."""
        return self.look.overlay.picture() if self.look.overlay else self.frame.picture

    @property
    def shown(self) -> Result:
        return self.result if self.look.shows_result else Result()

    @property
    def nbytes(self) -> int:
        return self.frame.picture.nbytes + 3 * math.prod(self.frame.size) * bool(self.look.overlay)


def _annotated(frame: Frame, found: Any, labels: Any, scores: Any) -> AnnotatedFrame:
    result = as_result(found, labels=labels, scores=scores)
    if not is_in_picture_pixels(found, frame):
        move_to_picture(result, frame)
    elif masks := result.mask_patches:
        result.masks = masks.stretched(frame.size)
    return AnnotatedFrame(frame, result)


def annotate(frames: list[Frame], boxes: Any, labels: Any = None, scores: Any = None) -> list[AnnotatedFrame]:
    """A ``Result`` is in picture pixels, and everything else in tensor pixels."""
    columns = []
    for name, entries in ("boxes", boxes), ("labels", labels), ("scores", scores):
        if entries is None:
            entries = [None] * len(frames)
        elif isinstance(entries, Mapping) or is_one_frames(entries):
            entries = [entries]
        if len(entries) != len(frames):
            raise ConfigError(f"save takes one entry of {name} for each frame: got {len(entries)} for {len(frames)}")
        columns.append(entries)
    return [_annotated(*row) for row in zip(frames, *columns, strict=True)]
