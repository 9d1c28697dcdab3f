"""Detections as JSON Lines: one line for each saved frame."""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from streampipe.saving.annotations import Shot
from streampipe.saving.sink import Sink
from streampipe.storage import files


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def record(shot: Shot) -> dict[str, Any]:
    """Boxes are in picture pixels."""
    frame = shot.frame
    with np.errstate(all="ignore"):
        boxes = frame.to_source(shot.boxes).round(2).tolist() if len(shot.boxes) else []
    columns = {
        "labels": shot.labels,
        "scores": shot.scores and [round(s, 5) for s in shot.scores],
        "track_ids": shot.track_ids,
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

    def write(self, shots: list[Shot]) -> None:
        if self._file is None:
            self._file, self.files = files.create(self._path), self.files + 1
        files.append(self._file, "".join(json.dumps(record(shot), default=str) + "\n" for shot in shots).encode())

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
