"""What a model found in one frame."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.errors import ConfigError
from streampipe.inference.masks import Masks

IN_PICTURE_PIXELS = {"pixels": "picture"}  # in the metadata of ``Detections``


def _as_list(values: Any) -> list[Any] | None:
    """``tolist`` copies from any device and any type, bfloat16 among them."""
    if values is None:
        return None
    if hasattr(values, "tolist") or isinstance(values, str | int | float):
        plain = values.tolist() if hasattr(values, "tolist") else values
        return plain if isinstance(plain, list) else [plain]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _as_numbers(values: Any, what: str) -> NDArray[np.float64]:
    try:
        return np.array(values if isinstance(values, np.ndarray) else _as_list(values), float, ndmin=1)
    except (TypeError, ValueError):
        raise ConfigError(f"{what}, for each frame") from None


def _as_masks(masks: Any) -> Masks | None:
    if masks is None or isinstance(masks, Masks):
        return masks
    if not hasattr(masks, "shape"):
        masks = np.array([mask.cpu() if hasattr(mask, "cpu") else mask for mask in masks])
    if len(masks.shape) == 4 and masks.shape[1] == 1:  # as torchvision gives them
        masks = masks[:, 0]
    if len(masks.shape) != 3 and len(masks):
        raise ConfigError(f"each frame's masks must be N x height x width, not {tuple(masks.shape)}")
    return Masks.of((masks.shape[1], masks.shape[2]), masks) if len(masks.shape) == 3 else None


def _as_keypoints(keypoints: Any) -> NDArray[np.float64] | None:
    if keypoints is None:
        return None
    rule = "keypoints must be N x K x 2 (x, y) or N x K x 3 (x, y, score)"
    points = _as_numbers(keypoints, rule)
    if points.size and (points.ndim != 3 or points.shape[2] not in (2, 3)):
        raise ConfigError(f"each frame's {rule}, not {points.shape}")
    return points if points.ndim == 3 else points.reshape(0, 0, 3)


def _copied(extra: Any) -> Any:
    """With tensors as arrays."""
    if isinstance(extra, Mapping):
        return {key: _copied(value) for key, value in extra.items()}
    if isinstance(extra, list | tuple):
        return [_copied(value) for value in extra]
    if hasattr(extra, "detach"):
        return np.array(extra.tolist())
    return extra.copy() if isinstance(extra, np.ndarray) else extra


def _picked(values: Any, rows: list[int]) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]


class Result:
    """What was found in one frame, in picture pixels. Tensors, arrays and lists are copied.

    ``boxes`` is N x 4 (x1, y1, x2, y2), ``masks`` N x height x width, and ``keypoints`` N x K x 2 or 3. They, and
    ``labels``, ``scores``, ``class_ids`` and ``track_ids``, have one entry for each object, or are None. Labels and
    scores with no boxes are classes of the whole picture. ``extra`` is your own, and is saved with the rest.
    ``carried`` says that the model did not see this frame.
    """

    COLUMNS = ("labels", "scores", "class_ids", "track_ids", "keypoints")

    def __init__(
        self,
        *,
        boxes: Any = None,
        labels: Sequence[Any] | Any = None,
        scores: Sequence[float] | Any = None,
        class_ids: Sequence[int] | Any = None,
        track_ids: Sequence[Any] | Any = None,
        masks: Any = None,
        keypoints: Any = None,
        extra: Any = None,
        carried: bool = False,
    ) -> None:
        self.labels: list[Any] | None = _as_list(labels)
        self.scores = None if scores is None else _as_numbers(scores, "scores must be N numbers").ravel()
        self.class_ids: list[int] | None = _as_list(class_ids)
        self.track_ids: list[Any] | None = _as_list(track_ids)
        self.keypoints, self.extra, self.carried = _as_keypoints(keypoints), _copied(extra), carried
        self._masks: Masks | NDArray[np.bool_] | None = _as_masks(masks)
        boxes = self._boxes_around() if boxes is None else boxes
        corners = _as_numbers([] if boxes is None else boxes, "boxes must be N x 4 numbers (x1, y1, x2, y2)")
        if corners.size and (corners.shape[-1] != 4 or corners.ndim > 2):
            raise ConfigError(f"each frame's boxes must be N x 4 (x1, y1, x2, y2), not {corners.shape}")
        self.boxes: NDArray[np.float64] = corners.reshape(-1, 4)
        self._check_counts(has_boxes=boxes is not None)

    def _boxes_around(self) -> Any:
        if masks := self.mask_patches:
            return [patch.box for patch in masks.patches]
        if self.keypoints is None:
            return None
        return [[*points[:, :2].min(axis=0), *points[:, :2].max(axis=0)] for points in self.keypoints]

    def _check_counts(self, *, has_boxes: bool) -> None:
        counts = {name: len(values) for name in self.COLUMNS if (values := getattr(self, name)) is not None}
        counts = ({"boxes": len(self.boxes)} if has_boxes else {}) | counts
        counts |= {"masks": len(masks.patches)} if (masks := self.mask_patches) else {}
        first = next(iter(counts), "")
        for name, count in counts.items():
            if count != counts[first]:
                raise ConfigError(f"a frame has {counts[first]} {first} but {count} {name}")

    @property
    def masks(self) -> NDArray[np.bool_] | None:
        """Made at full size when first asked for."""
        if isinstance(self._masks, Masks):
            self._masks = self._masks.whole()
        return self._masks

    @masks.setter
    def masks(self, masks: Any) -> None:
        self._masks = _as_masks(masks)

    @property
    def mask_patches(self) -> Masks | None:
        return _as_masks(self._masks)

    @property
    def count(self) -> int:
        """Of objects, or of the whole picture's classes."""
        return max(len(values) for values in (self.boxes, self.labels, self.scores) if values is not None)

    def __getitem__(self, chosen: Any) -> "Result":
        """A copy with some of the objects, as in ``result[result.scores > 0.8]``."""
        count, part = self.count, copy.copy(self)
        rows = np.atleast_1d(np.arange(count)[chosen]).tolist()
        part.boxes = self.boxes[rows if len(self.boxes) else []]
        for name in self.COLUMNS:
            if (values := getattr(self, name)) is not None:
                setattr(part, name, _picked(values, rows))
        if masks := self.mask_patches:
            part._masks = Masks(masks.size, _picked(masks.patches, rows))
        part.extra = _copied(self.extra)
        if isinstance(part.extra, dict):
            part.extra |= {key: _picked(part.extra[key], rows) for key in self.extra_columns()}
        return part

    def extra_columns(self) -> list[Any]:
        """The keys of ``extra`` that have an entry for each object."""
        entries = self.extra.items() if isinstance(self.extra, dict) else ()
        lists = [(key, value) for key, value in entries if isinstance(value, list) or getattr(value, "shape", None)]
        return [key for key, value in lists if len(value) == self.count]

    def to_supervision(self) -> Any:
        """supervision's ``Detections``. ``save`` takes these, and a tracker's copy of them, as picture pixels."""
        try:
            import supervision
        except ImportError:
            raise ConfigError("to_supervision needs supervision: pip install supervision") from None
        if not len(self.boxes) and self.count:  # It has no place for the whole picture's classes.
            return self[:0].to_supervision()
        data: dict[str, Any] = {key: np.array(self.extra[key]) for key in self.extra_columns()}
        if self.labels is not None:
            data["class_name"] = np.array(self.labels, str)
        if self.keypoints is not None:
            data["keypoints"] = self.keypoints.copy()
        return supervision.Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=masks.whole() if (masks := self.mask_patches) else None,
            confidence=None if self.scores is None else self.scores.astype(np.float32),
            class_id=np.array(self.class_ids or list(map(_number_for, self.labels or [0] * self.count)), int),
            tracker_id=None if self.track_ids is None else np.array(self.track_ids, None if self.track_ids else int),
            data=data,
            metadata=dict(IN_PICTURE_PIXELS),
        )

    def __repr__(self) -> str:
        parts = {name: getattr(self, name) for name in ("boxes", *self.COLUMNS, "extra")}
        shown = [f"{name}={value!r}" for name, value in parts.items() if value is not None]
        shown += [f"masks=<{self.count}>"] * (self._masks is not None) + ["carried=True"] * self.carried
        return f"Result({', '.join(shown)})"


def _number_for(label: Any) -> int:
    """supervision's annotators choose colours by class number."""
    return label if isinstance(label, int) else zlib.crc32(ascii(label).encode()) >> 1
