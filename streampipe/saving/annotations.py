"""What a caller says about a frame, copied out of whatever form it came in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.errors import ConfigError
from streampipe.frame import Frame


class AnnotatedFrame(NamedTuple):
    """A frame to save. Its boxes are in tensor pixels."""

    frame: Frame
    boxes: NDArray[np.float64]
    labels: list[Any] | None = None
    scores: list[float] | None = None
    track_ids: list[Any] | None = None


def _listed(values: Any) -> list[Any] | None:
    """``tolist`` copies from any device and any type, bfloat16 among them."""
    if values is None:
        return None
    if hasattr(values, "tolist") or isinstance(values, str | int | float):
        plain = values.tolist() if hasattr(values, "tolist") else values
        return plain if isinstance(plain, list) else [plain]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _shot(frame: Frame, found: Any, labels: Any, scores: Any) -> AnnotatedFrame:
    own_labels = own_scores = track_ids = None
    if isinstance(found, Mapping):  # torchvision's and Hugging Face's detectors
        found, own_labels, own_scores, track_ids = (
            found.get(key) for key in ("boxes", "labels", "scores", "track_ids")
        )
    elif hasattr(found, "xyxy"):  # supervision's Detections
        own_labels = getattr(found, "data", {}).get("class_name", found.class_id)
        found, own_scores, track_ids = found.xyxy, found.confidence, found.tracker_id
    try:
        boxes = np.array(_listed(found) or [], float)
        scores = _listed(own_scores if scores is None else scores)
        scores = scores and [float(score) for score in scores]
    except (TypeError, ValueError):
        raise ConfigError("boxes must be N x 4 numbers (x1, y1, x2, y2) and scores N numbers, for each frame") from None
    if boxes.size and (boxes.shape[-1] != 4 or boxes.ndim > 2):
        raise ConfigError(f"each frame's boxes must be N x 4 (x1, y1, x2, y2), not {boxes.shape}")
    annotated = AnnotatedFrame(
        frame, boxes.reshape(-1, 4), _listed(own_labels if labels is None else labels), scores, _listed(track_ids)
    )
    for name in "labels", "scores", "track_ids":
        if (values := getattr(annotated, name)) is not None and len(values) != len(annotated.boxes):
            raise ConfigError(f"frame {frame.index} has {len(annotated.boxes)} boxes but {len(values)} {name}")
    if len(annotated.boxes) and isinstance(frame.placement, str):
        frame.to_source(annotated.boxes)  # raises here, in the caller's thread, what it would raise in the background
    return annotated


def annotate(frames: list[Frame], boxes: Any, labels: Any, scores: Any) -> list[AnnotatedFrame]:
    columns = []
    for name, entries in ("boxes", boxes), ("labels", labels), ("scores", scores):
        if entries is None:
            entries = [None] * len(frames)
        elif isinstance(entries, Mapping) or hasattr(entries, "xyxy"):
            entries = [entries]
        if len(entries) != len(frames):
            raise ConfigError(f"save takes one entry of {name} for each frame: got {len(entries)} for {len(frames)}")
        columns.append(entries)
    return [_shot(*row) for row in zip(frames, *columns, strict=True)]
