"""Detections as JSON Lines: one line for each saved frame."""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.sink import Sink
from streampipe.storage import files


def plain(value: Any) -> Any:
    """As JSON can hold it, which is without arrays and NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _rounded(numbers: Any, digits: Any) -> Any:
    if numbers is None:
        return None
    with np.errstate(all="ignore"):
        numbers = numbers.round(digits)
    return numbers.tolist() if np.isfinite(numbers).all() else plain(numbers)


def record(annotated: AnnotatedFrame) -> dict[str, Any]:
    """Everything is in picture pixels."""
    frame, result = annotated
    optional = {
        "labels": plain(result.labels),
        "scores": _rounded(result.scores, 5),
        "class_ids": plain(result.class_ids),
        "track_ids": plain(result.track_ids),
        "keypoints": _rounded(result.keypoints, 3),
        "masks": masks.run_lengths() if (masks := result.mask_patches) else None,
        "extra": plain(result.extra),
        "carried": result.carried or None,
    }
    return {
        "source": frame.source,
        **({"path": str(frame.path)} if frame.path else {}),
        "index": frame.index,
        "time_s": round(frame.time_s, 6),
        **({"timestamp": frame.timestamp.isoformat(timespec="microseconds")} if frame.timestamp else {}),
        "boxes": _rounded(result.boxes, 2),
        **{name: value for name, value in optional.items() if value is not None},
    }


class LineSink(Sink):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        if self._file is None:
            self._file = files.reopen(self._path) if self.files else files.create(self._path)
            self._path, self.files = Path(self._file.name), 1
        files.append(
            self._file,
            "".join(json.dumps(record(annotated), default=str) + "\n" for annotated in annotated_frames).encode(),
        )

    def finish(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
