"""A ``Result`` from each form in which other libraries, and users, say what is in a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampipe.errors import ConfigError
from streampipe.frame import Frame
from streampipe.inference.masks import Masks
from streampipe.inference.result import IN_PICTURE_PIXELS, Result
from streampipe.preprocess.geometry import Placement, place

MOST_CLASSES = 5  # that a classifier reports
_KEYS = ("boxes", "masks", *Result.COLUMNS)


def _is_ultralytics(found: Any) -> bool:
    return hasattr(found, "orig_shape") and hasattr(found, "names")


def is_one_frames(found: Any) -> bool:
    """Whether it can only be about one frame, unlike an array or a list."""
    if isinstance(found, Mapping):
        return not found or any(key in found for key in (*_KEYS, "extra"))
    return isinstance(found, Result) or hasattr(found, "xyxy") or _is_ultralytics(found)


def _from_mapping(found: Mapping[str, Any]) -> dict[str, Any]:
    """As torchvision's and Hugging Face's detectors give."""
    if not is_one_frames(found):
        raise ConfigError(
            f"a frame's dict needs one of the keys {', '.join(_KEYS)}, but has {', '.join(map(str, found))}"
        )
    others = {key: value for key, value in found.items() if key not in _KEYS}
    if isinstance(others.get("extra"), Mapping):
        others |= others.pop("extra")
    return {key: found.get(key) for key in _KEYS} | {
        "extra": others["extra"] if [*others] == ["extra"] else others or None
    }


def _from_supervision(found: Any) -> dict[str, Any]:
    data = dict(getattr(found, "data", {}))
    return {
        "boxes": found.xyxy,
        "labels": data.pop("class_name", found.class_id),
        "scores": found.confidence,
        "class_ids": found.class_id,
        "track_ids": found.tracker_id,
        "masks": getattr(found, "mask", None),
        "keypoints": data.pop("keypoints", None),
        "extra": data or None,
    }


def _from_ultralytics(found: Any) -> dict[str, Any]:
    if found.probs is not None:
        scores, classes = found.probs.data.topk(min(MOST_CLASSES, len(found.probs.data)))
        columns = {"scores": scores}
    elif (boxes := found.boxes if found.obb is None else found.obb) is not None:
        classes = boxes.cls
        tracks = None if boxes.id is None else [int(track) for track in boxes.id.tolist()]
        points = found.obb.xyxyxyxy if found.obb is not None else getattr(found.keypoints, "data", None)
        columns = {"boxes": boxes.xyxy, "scores": boxes.conf, "track_ids": tracks}
        columns["keypoints"] = points if len(boxes) else None
    else:
        raise ConfigError("these Ultralytics Results have no boxes and no classes: make a streampipe.Result of them")
    if found.masks is not None:  # They are as the network saw the picture: letterboxed.
        masks = Masks.of(tuple(found.masks.data.shape[1:]), found.masks.data)
        columns["masks"] = _unplaced(masks, place(tuple(found.orig_shape), masks.size, "letterbox"), found.orig_shape)
    numbers = [int(number) for number in classes.tolist()]
    return columns | {"class_ids": numbers, "labels": [found.names[number] for number in numbers]}


def as_result(found: Any, **replaced: Any) -> Result:
    """A copy, in the same pixels."""
    if isinstance(found, Result):
        columns = {name: getattr(found, name) for name in (*Result.COLUMNS, "extra", "carried")}
        is_of_whole_picture = found.count and not len(found.boxes)
        columns |= {"boxes": None if is_of_whole_picture else found.boxes, "masks": found.mask_patches}
    elif isinstance(found, Mapping):
        columns = _from_mapping(found)
    elif _is_ultralytics(found):
        columns = _from_ultralytics(found)
    else:
        columns = _from_supervision(found) if hasattr(found, "xyxy") else {"boxes": found}
    return Result(**columns | {name: values for name, values in replaced.items() if values is not None})


def is_in_picture_pixels(found: Any, frame: Frame) -> bool:
    if _is_ultralytics(found):  # It says what it was shown.
        return tuple(found.orig_shape) == frame.size != getattr(frame.placement, "size", None)
    return isinstance(found, Result) or IN_PICTURE_PIXELS.items() <= getattr(found, "metadata", {}).items()


def _unplaced(masks: Masks, placement: Placement, size: tuple[int, int]) -> Masks:
    """Masks that cover the tensor, at any resolution, as masks of the picture."""
    if placement.rows.flip or placement.columns.flip:
        flips = [slice(None, None, -1 if axis.flip else 1) for axis in placement]
        masks, placement = Masks.of(masks.size, masks.whole()[:, flips[0], flips[1]]), placement.unmirrored()
    rows, columns = placement
    scale = columns.scale * columns.side / masks.size[1], rows.scale * rows.side / masks.size[0]
    return masks.moved(scale, (columns.origin, rows.origin), (size[0], size[1]), placement.window)


def move_to_picture(result: Result, frame: Frame) -> None:
    """From the frame's tensor pixels."""
    if masks := result.mask_patches:
        result.masks = _unplaced(masks, frame.known_placement(), frame.size)
    if len(result.boxes):
        with np.errstate(all="ignore"):
            result.boxes = frame.to_source(result.boxes)
            result.keypoints = None if result.keypoints is None else frame.to_source(result.keypoints)
