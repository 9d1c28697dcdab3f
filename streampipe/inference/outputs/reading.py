"""From whatever a model returns to a ``Result`` for each frame, in picture pixels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampipe.errors import ConfigError
from streampipe.frame import Frame
from streampipe.inference.forms import as_result, is_in_picture_pixels, is_one_frames, move_to_picture
from streampipe.inference.outputs.classes import read_class_maps, read_classes
from streampipe.inference.outputs.head import Head, Outputs, Request
from streampipe.inference.outputs.queries import read_queries
from streampipe.inference.outputs.yolo import read_yolo
from streampipe.inference.result import Result

_LAYOUTS = read_classes, read_queries, read_class_maps, read_yolo
_HOW_TO_WRAP = (
    "Wrap it in a function that takes the batch tensor and returns a dict for each frame, in tensor pixels:\n"
    "    def find(tensor):\n"
    "        return [{'boxes': ..., 'scores': ..., 'labels': ...} for output in network(tensor)]\n"
    "A dict may also have 'masks', 'keypoints' and 'extra'. A classifier's has only 'labels' and 'scores'"
)


def _is_boxes(entry: Any) -> bool:
    if isinstance(entry, list | tuple):
        return not entry or all(_is_boxes(box) for box in entry) or (len(entry) == 4 and all(map(_is_number, entry)))
    shape = tuple(getattr(entry, "shape", ()))
    return shape == (0,) or (len(shape) in (1, 2) and shape[-1] == 4)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or getattr(value, "shape", None) == ()


def _frame_by_frame(output: Any, count: int) -> Any:
    """Its entries, if it is what ``save`` takes."""
    if output is None:
        return [None] * count
    if isinstance(output, Mapping) and len(getattr(output.get("boxes"), "shape", ())) == 3:
        return [{key: value[i] for key, value in output.items()} for i in range(len(output["boxes"]))]
    if is_one_frames(output):
        return [output]
    if isinstance(output, list | tuple):
        return output if all(each is None or is_one_frames(each) or _is_boxes(each) for each in output) else None
    return output if len(getattr(output, "shape", ())) > 1 and len(output) and _is_boxes(output[0]) else None


def _shapes(output: Any) -> str:
    if isinstance(output, Mapping):
        return "{" + ", ".join(f"{key}: {_shapes(value)}" for key, value in list(output.items())[:8]) + "}"
    if isinstance(output, list | tuple):
        return "[" + ", ".join([_shapes(each) for each in output[:4]] + ["..."] * (len(output) > 4)) + "]"
    return str(tuple(output.shape)) if hasattr(output, "shape") else type(output).__name__


def _clip(result: Result, frame: Frame) -> None:
    x1, y1, x2, y2 = frame.known_placement().window
    result.boxes = result.boxes.clip([x1, y1] * 2, [x2, y2] * 2)


def read_output(
    output: Any, frames: list[Frame], head: Head, request: Request, *, model: str, are_tiles: bool
) -> list[Result]:
    """A network's boxes are clipped to the picture. Those of a user's own code are left as ``save`` leaves them."""
    entries = None if head.task == "classify" else _frame_by_frame(output, len(frames))
    is_raw = entries is None
    if is_raw:
        outputs = Outputs(output)
        entries = next((found for read in _LAYOUTS if (found := read(outputs, head, request)) is not None), None)
    if entries is None or len(entries) != len(frames):
        raise ConfigError(
            f"the output of the model {model} is not understood: for {len(frames)} frame{'s' * (len(frames) > 1)} of "
            f"{request.size[0]} x {request.size[1]} it gave {_shapes(output)}. {_HOW_TO_WRAP}"
        )
    results = []
    for entry, frame in zip(entries, frames, strict=True):
        result = entry if is_raw else request.wanted.part_of(_named(as_result(entry), head))
        if is_raw or are_tiles or not is_in_picture_pixels(entry, frame):
            move_to_picture(result, frame)
        if (is_raw or head.task) and len(result.boxes):
            _clip(result, frame)
        results.append(result)
    return results


def _named(result: Result, head: Head) -> Result:
    """For labels that are class numbers, as torchvision's are."""
    if head.task and result.labels is not None and all(isinstance(label, int | np.integer) for label in result.labels):
        result.class_ids = result.labels
        result.labels = [(head.names or {}).get(label, label) for label in result.labels]
    return result
