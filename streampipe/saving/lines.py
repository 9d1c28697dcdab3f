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
    frame, result = annotated
    with np.errstate(all="ignore"):
        boxes = result.boxes.round(2).tolist()
    columns = {
        "labels": result.labels,
        "scores": None if result.scores is None else [round(score, 5) for score in result.scores.tolist()],
        "track_ids": result.track_ids,
    }
    return {
        "source": frame.source,
        **({"path": str(frame.path)} if frame.path else {}),
        "index": frame.index,
        "time_s": round(frame.time_s, 6),
        **({"timestamp": frame.timestamp.isoformat(timespec="microseconds")} if frame.timestamp else {}),
        "boxes": [list(map(_finite, box)) for box in boxes],
        **{name: list(map(_finite, values)) for name, values in columns.items() if values is not None},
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
