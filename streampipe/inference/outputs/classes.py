"""Scores for each class: of the whole picture, or of each pixel."""

import cv2
import numpy as np

from streampipe.inference.forms import MOST_CLASSES
from streampipe.inference.masks import Masks
from streampipe.inference.outputs.head import Array, Head, Outputs, Request, best_first, sigmoid, softmax
from streampipe.inference.result import Result

_BACKGROUND = "__background__", "background"


def read_classes(outputs: Outputs, head: Head, request: Request) -> list[Result] | None:
    name = "logits" if "logits" in outputs.shapes else next(iter(outputs.shapes), None)
    if name is None or head.task != "classify" or outputs.shapes[name][:-1] != (request.frames,):
        return None
    table = outputs[name]
    if table.min() < 0 or not np.allclose(table.sum(axis=1), 1, atol=0.02):  # Some networks end in a softmax.
        table = sigmoid(table) if head.uses_sigmoid or table.shape[1] == 1 else softmax(table)
    results = []
    for scores in table:
        classes = best_first(scores, request.wanted.keeps(scores, np.arange(len(scores))), MOST_CLASSES)
        results.append(head.result(classes, scores[classes]))
    return results


def read_class_maps(outputs: Outputs, head: Head, request: Request) -> list[Result] | None:
    """Unless it is named, such a tensor could as well be features or a picture."""
    names = [name for name in outputs.with_axes(4) if name in ("out", "logits") or head.task == "semantic"]
    if not names or outputs.shapes[names[0]][0] != request.frames:
        return None
    return [_regions(logits, head, request) for logits in outputs[names[0]]]


def _regions(logits: Array, head: Head, request: Request) -> Result:
    """A mask for each class that shows. Its score is its pixels' mean probability."""
    is_binary = len(logits) == 1
    logits = np.concatenate([logits, np.zeros_like(logits)]) if is_binary else logits
    winners = logits.argmax(axis=0)
    classes = np.unique(winners)
    totals = np.bincount(winners.ravel(), softmax(logits, 0).max(axis=0).ravel())[classes]
    scores = totals / np.bincount(winners.ravel())[classes]
    is_background = [(is_binary and c == 1) or (head.names or {}).get(c) in _BACKGROUND for c in classes.tolist()]
    rows = best_first(scores, request.wanted.keeps(scores, classes) & ~np.array(is_background))
    enlarged = np.stack([cv2.resize(logits[c], request.size[::-1], interpolation=cv2.INTER_LINEAR) for c in classes])
    shown = enlarged.argmax(axis=0)
    return head.result(classes[rows], scores[rows], masks=Masks.of(request.size, (shown == row for row in rows)))
