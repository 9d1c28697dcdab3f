"""Detections as JSON Lines: one line for each saved frame."""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.sink import Sink
from streampipe.storage import files


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def record(annotated: AnnotatedFrame) -> dict[str, Any]:
    """Boxes are in picture pixels."""
    frame = annotated.frame
    with np.errstate(all="ignore"):
        boxes = frame.to_source(annotated.boxes).round(2).tolist() if len(annotated.boxes) else []
    columns = {
        "labels": annotated.labels,
        "scores": annotated.scores and [round(s, 5) for s in annotated.scores],
        "track_ids": annotated.track_ids,
    }
    return {
        "source": frame.source,
        **({"path": str(frame.path)} if frame.path else {}),
        "index": frame.index,
        "time_s": round(frame.time_s, 6),
        "boxes": [list(map(_finite, box)) for box in boxes],
        **{name: list(map(_finite, values)) for name, values in columns.items() if values is not None},
    }


class LineSink(Sink):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        if self._file is None:
            self._file, self.files = files.create(self._path), self.files + 1
        files.append(
            self._file,
            "".join(json.dumps(record(annotated), default=str) + "\n" for annotated in annotated_frames).encode(),
        )

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
