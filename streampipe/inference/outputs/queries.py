"""DETR's layout, and that of its kin: for each query, logits with a box, a mask or both."""

from typing import Any

import cv2
import numpy as np

from streampipe.inference.masks import Masks, Patch
from streampipe.inference.outputs.head import Array, Head, Outputs, Request, best_first, sigmoid, softmax, within
from streampipe.inference.result import Result


def query_outputs(outputs: Outputs) -> tuple[str, str | None, str | None] | None:
    """The names of the logits, the boxes and the masks."""
    shapes = outputs.shapes
    if "class_queries_logits" in shapes and "masks_queries_logits" in shapes:  # MaskFormer
        return "class_queries_logits", None, "masks_queries_logits"
    if "logits" in shapes and "pred_boxes" in shapes:
        return "logits", "pred_boxes", "pred_masks" if "pred_masks" in shapes else None
    tables = outputs.with_axes(3)  # An export may have lost the names, and may have hidden states after these.
    if len(tables) < 2 or shapes[tables[0]][:2] != shapes[tables[1]][:2]:
        return None
    logits, boxes = tables[:2] if shapes[tables[1]][2] == 4 else tables[1::-1]
    is_relative = shapes[boxes][2] == 4 and np.all((outputs[boxes] >= 0) & (outputs[boxes] <= 1))
    return (logits, boxes, None) if is_relative and np.any(outputs[logits] < 0) else None


def has_no_object_class(logits: Array, head: Head) -> bool:
    """DETR's last class is "no object", which most queries choose. Later models score each class by itself."""
    if head.uses_sigmoid is not None:
        return not head.uses_sigmoid
    if head.names:
        return logits.shape[-1] == len(head.names) + 1
    return bool(np.mean((logits.argmax(axis=-1) == logits.shape[-1] - 1) & (logits[..., -1] > 0)) > 0.2)


def read_queries(outputs: Outputs, head: Head, request: Request) -> list[Result] | None:
    if not (names := query_outputs(outputs)) or outputs.shapes[names[0]][0] != request.frames:
        return None
    logits, boxes, masks = outputs[names[0]], *(outputs[name] if name else None for name in names[1:])
    is_exclusive = has_no_object_class(logits, head)
    results = []
    for i, table in enumerate(softmax(logits)[..., :-1] if is_exclusive else sigmoid(logits)):
        if is_exclusive:
            queries, classes = np.arange(len(table)), table.argmax(axis=1)
        else:
            queries, classes = (table >= request.wanted.threshold).nonzero()
        scores = table[queries, classes]
        if boxes is None and masks is not None:
            scores = scores * _certainty(masks[i])[queries]
        rows = best_first(scores, request.wanted.keeps(scores, classes))
        found: dict[str, Any] = {} if boxes is None else {"boxes": within(request.extents[i], boxes[i][queries[rows]])}
        if masks is not None:
            found["masks"] = Masks(request.size, [_mask(masks[i][query], request.size) for query in queries[rows]])
        results.append(head.result(classes[rows], scores[rows], **found))
    return results


def _certainty(logits: Array) -> Array:
    """The mean probability of each mask's pixels. It is zero for an empty one."""
    is_set = logits > 0
    return (sigmoid(logits) * is_set).sum(axis=(1, 2)) / np.maximum(is_set.sum(axis=(1, 2)), 1)


def _mask(logits: Array, size: tuple[int, int]) -> Patch:
    return Patch.around(cv2.resize(logits, size[::-1], interpolation=cv2.INTER_LINEAR) > 0)
