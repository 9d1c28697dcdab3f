"""Detections as JSON Lines: one line for each saved frame."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from streampipe.inference.result import Result
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.rolling import Hour, later_name
from streampipe.saving.sink import Sink, SinkContext
from streampipe.storage import files
from streampipe.storage.growing import GrowingFile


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


def place_of(frame: Any) -> dict[str, Any]:
    """Of a ``Frame``, or of what a clip keeps of one."""
    return {
        "source": frame.source,
        **({"path": str(frame.path)} if frame.path else {}),
        "index": frame.index,
        "time_s": round(frame.time_s, 6),
        **({"timestamp": frame.timestamp.isoformat(timespec="microseconds")} if frame.timestamp else {}),
    }


def fields_of(result: Result) -> dict[str, Any]:
    """Everything is in picture pixels."""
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
    return {"boxes": _rounded(result.boxes, 2)} | {name: value for name, value in optional.items() if value is not None}


_ENCODER = json.JSONEncoder(default=str)


def as_text(records: Iterable[dict[str, Any]]) -> str:
    return "".join(_ENCODER.encode(each) + "\n" for each in records)


def _lines(annotated_frames: list[AnnotatedFrame]) -> str:
    return as_text(place_of(each.frame) | fields_of(each.result) for each in annotated_frames)


class LineSink(Sink):
    def __init__(self, path: Path, context: SinkContext) -> None:
        self._path, self._quota = path, context.quota
        self._file: GrowingFile | None = None
        self._hour = Hour()

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        file, first = self._file, annotated_frames[0].frame
        is_over = any([self._hour.is_over_at(each.frame) for each in annotated_frames])  # noqa: C419  It must see all.
        if file is None or is_over or file.is_full or not (file.is_open or file.reopen()):
            self.finish()
            self._file = file = GrowingFile(later_name(self._path, first) if file else self._path, self._quota)
            self._hour, self.files = Hour(), self.files + 1
            self._hour.is_over_at(first)
        file.append(_lines(annotated_frames).encode())

    def finish(self) -> None:
        if self._file:
            self._file.close()


class PrintSink(Sink):
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        with files.writing(Path("standard output")):
            self._file.write(_lines(annotated_frames))
            self._file.flush()
