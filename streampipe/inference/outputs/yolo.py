"""YOLO's layouts: a column for each anchor (v8 on), a row for each (v5, v7), or a row for each object after NMS."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from streampipe.inference.masks import EMPTY, Masks, Patch
from streampipe.inference.outputs.head import (
    MOST_OBJECTS,
    Array,
    Head,
    Outputs,
    Request,
    best_first,
    corners_of,
    within,
)
from streampipe.inference.outputs.nms import nms, oriented_nms
from streampipe.inference.result import Result

_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)
_MOST_CANDIDATES = 30_000
_POSE_OF_A_PERSON = 17, 3


class _Objects(NamedTuple):
    boxes: Array  # xyxy; but centre, width and height if they are oriented
    scores: Array
    classes: Array
    rest: Array  # each one's mask coefficients, keypoints or angle


def read_yolo(outputs: Outputs, head: Head, request: Request) -> list[Result] | None:
    tables, prototypes = outputs.with_axes(3), outputs.with_axes(4)
    if len(tables) != 1 or outputs.shapes[tables[0]][0] != request.frames:
        return None
    _, rows, columns = outputs.shapes[tables[0]]
    has_masks = len(prototypes) == 1 and head.task in (None, "segment")
    anchors = {sum(math.ceil(request.size[0] / s) * math.ceil(request.size[1] / s) for s in each) for each in _STRIDES}
    is_person = head.task is None and head.names is None and rows == 5 + math.prod(_POSE_OF_A_PERSON)
    keypoint_shape = _POSE_OF_A_PERSON if is_person and not has_masks else head.keypoint_shape
    rest = outputs.shapes[prototypes[0]][1] if has_masks else math.prod(keypoint_shape or [head.task == "obb"])

    table = outputs[tables[0]]
    if columns in anchors and rows > 4 + rest and (columns != 6 + rest or head.task is None):
        found = [_from_anchors(each, rest, head, request) for each in table]
    elif columns == 6 + rest and _is_after_nms(table):
        found = [
            _from_objects(each, head, request, extent) for each, extent in zip(table, request.extents, strict=True)
        ]
    elif rows in anchors and columns > 4 + rest:
        found = [_from_anchors(each.T, rest, head, request) for each in table]
    elif rows / 3 in anchors and columns > 5 + rest:
        found = [_from_anchors(_with_objectness(each.T, rest), rest, head, request) for each in table]
    else:
        return None
    every_prototype = outputs[prototypes[0]] if has_masks else [None] * len(found)
    return [_result(*each, keypoint_shape, head, request) for each in zip(found, every_prototype, strict=True)]


def _is_after_nms(table: Array) -> bool:
    """Box, score, class. A network with one or two classes has as many columns, but its sixth is a score."""
    scores, classes = table[..., 4], table[..., 5]
    return bool(np.all((classes == classes.round()) & (classes >= 0) & (scores <= 1) & (scores >= 0)))


def _with_objectness(table: Array, rest: int) -> Array:
    end = len(table) - rest
    return np.vstack([table[:4], table[5:end] * table[4], table[end:]])


def _from_anchors(table: Array, rest: int, head: Head, request: Request) -> _Objects:
    end = len(table) - rest
    scores = table[4:end].max(axis=0)
    (likely,) = (scores >= request.wanted.threshold).nonzero()
    scores, classes = scores[likely], table[4:end, likely].argmax(axis=0)
    order = best_first(scores, request.wanted.keeps(scores, classes), _MOST_CANDIDATES)
    likely, scores, classes = likely[order], scores[order], classes[order]
    boxes = table[:4, likely].T
    if head.task == "obb":
        kept = oriented_nms(np.column_stack([boxes, table[-1, likely]]).astype(float), classes, MOST_OBJECTS)
    else:
        boxes = np.ascontiguousarray(corners_of(boxes))
        kept = nms(boxes, classes, MOST_OBJECTS)
    return _Objects(boxes[kept], scores[kept], classes[kept], table[end:, likely[kept]].T)


def _from_objects(table: Array, head: Head, request: Request, extent: tuple[int, int, int, int]) -> _Objects:
    """Rows of zeros fill the table up."""
    table = table[best_first(table[:, 4], request.wanted.keeps(table[:, 4], table[:, 5]) & table[:, :5].any(axis=1))]
    boxes = within(extent, table[:, :4]) if head.has_relative_boxes else table[:, :4]
    return _Objects(boxes, table[:, 4], table[:, 5], table[:, 6:])


def _result(
    objects: _Objects, prototypes: Array | None, keypoint_shape: tuple[int, int] | None, head: Head, request: Request
) -> Result:
    boxes, scores, classes, rest = objects
    if head.task == "obb":
        return head.result(classes, scores, keypoints=_oriented_corners(boxes, rest[:, 0]))
    if keypoint_shape:
        return head.result(classes, scores, boxes=boxes, keypoints=rest.reshape(len(boxes), *keypoint_shape))
    if prototypes is None:
        return head.result(classes, scores, boxes=boxes)
    patches = [_mask(prototypes, *each, request.size) for each in zip(rest, boxes.tolist(), strict=True)]
    result = head.result(classes, scores, boxes=boxes, masks=Masks(request.size, patches))
    return result[np.array([patch.pixels.size > 0 for patch in patches], bool)]


def _oriented_corners(boxes: Array, angles: Array) -> Array:
    cos, sin = np.cos(angles), np.sin(angles)
    along, across = np.stack([cos, sin], 1) * boxes[:, 2:3] / 2, np.stack([-sin, cos], 1) * boxes[:, 3:4] / 2
    return boxes[:, None, :2] + np.stack([along + across, along - across, -along - across, across - along], 1)


def _mask(prototypes: Array, coefficients: Array, box: list[float], size: tuple[int, int]) -> Patch:
    """Only the part inside its box is mixed and enlarged."""
    x1, y1, x2, y2 = (min(max(math.ceil(edge), 0), size[1 - i % 2]) for i, edge in enumerate(box))
    if x2 <= x1 or y2 <= y1:
        return EMPTY
    step = size[0] // prototypes.shape[1]
    top, left = max(y1 // step - 1, 0), max(x1 // step - 1, 0)
    logits: Any = np.einsum("c,chw->hw", coefficients, prototypes[:, top : y2 // step + 2, left : x2 // step + 2])
    logits = cv2.resize(logits, None, fx=step, fy=step, interpolation=cv2.INTER_LINEAR)
    return Patch.around(logits[y1 - top * step : y2 - top * step, x1 - left * step : x2 - left * step] > 0, y1, x1)
