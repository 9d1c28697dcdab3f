"""What a caller says about a frame, copied out of whatever form it came in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streampipe.errors import ConfigError
from streampipe.frame import Frame
from streampipe.inference.result import Result


class AnnotatedFrame(NamedTuple):
    frame: Frame
    result: Result


def _columns(found: Any) -> dict[str, Any]:
    """Boxes, labels, scores and track IDs, from each form that ``save`` takes."""
    if isinstance(found, Result):
        found = vars(found)
    if isinstance(found, Mapping):  # torchvision's and Hugging Face's detectors
        return {key: found.get(key) for key in ("boxes", "labels", "scores", "track_ids")}
    if hasattr(found, "xyxy"):  # supervision's Detections
        labels = getattr(found, "data", {}).get("class_name", found.class_id)
        return {"boxes": found.xyxy, "labels": labels, "scores": found.confidence, "track_ids": found.tracker_id}
    return {"boxes": found}


def _annotated(frame: Frame, found: Any, labels: Any, scores: Any) -> AnnotatedFrame:
    given = {name: values for name, values in (("labels", labels), ("scores", scores)) if values is not None}
    result = Result(**_columns(found) | given)
    if len(result.boxes) and not isinstance(found, Result):
        with np.errstate(all="ignore"):
            result.boxes = frame.to_source(result.boxes)
    return AnnotatedFrame(frame, result)


def annotate(frames: list[Frame], boxes: Any, labels: Any = None, scores: Any = None) -> list[AnnotatedFrame]:
    """A ``Result`` is in picture pixels, and everything else in tensor pixels."""
    columns = []
    for name, entries in ("boxes", boxes), ("labels", labels), ("scores", scores):
        if entries is None:
            entries = [None] * len(frames)
        elif isinstance(entries, Mapping | Result) or hasattr(entries, "xyxy"):
            entries = [entries]
        if len(entries) != len(frames):
            raise ConfigError(f"save takes one entry of {name} for each frame: got {len(entries)} for {len(frames)}")
        columns.append(entries)
    return [_annotated(*row) for row in zip(frames, *columns, strict=True)]
