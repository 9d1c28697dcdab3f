"""What a model found in one frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.errors import ConfigError


def _as_list(values: Any) -> list[Any] | None:
    """``tolist`` copies from any device and any type, bfloat16 among them."""
    if values is None:
        return None
    if hasattr(values, "tolist") or isinstance(values, str | int | float):
        plain = values.tolist() if hasattr(values, "tolist") else values
        return plain if isinstance(plain, list) else [plain]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


class Result:
    """One frame's detections, in picture pixels. Tensors, arrays and lists are copied.

    ``boxes`` is N x 4 (x1, y1, x2, y2). ``labels``, ``scores`` and ``track_ids`` have one entry for each box, or are
    None.
    """

    def __init__(
        self,
        *,
        boxes: Any = None,
        labels: Sequence[Any] | Any = None,
        scores: Sequence[float] | Any = None,
        track_ids: Sequence[Any] | Any = None,
    ) -> None:
        try:
            corners = np.array(_as_list(boxes) or [], float)
            numbers = None if scores is None else np.array([float(score) for score in _as_list(scores) or []])
        except (TypeError, ValueError):
            raise ConfigError(
                "boxes must be N x 4 numbers (x1, y1, x2, y2) and scores N numbers, for each frame"
            ) from None
        if corners.size and (corners.shape[-1] != 4 or corners.ndim > 2):
            raise ConfigError(f"each frame's boxes must be N x 4 (x1, y1, x2, y2), not {corners.shape}")
        self.boxes: NDArray[np.float64] = corners.reshape(-1, 4)
        self.labels: list[Any] | None = _as_list(labels)
        self.scores: NDArray[np.float64] | None = numbers
        self.track_ids: list[Any] | None = _as_list(track_ids)
        for name in "labels", "scores", "track_ids":
            if (values := getattr(self, name)) is not None and len(values) != len(self.boxes):
                raise ConfigError(f"a frame has {len(self.boxes)} boxes but {len(values)} {name}")

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value!r}' for name, value in vars(self).items() if value is not None)})"
