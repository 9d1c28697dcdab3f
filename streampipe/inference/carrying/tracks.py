"""One result's objects, followed from frame to frame, forwards or backwards."""

import copy
from typing import Any

import numpy as np

from streampipe.inference.carrying.flow import box_flow
from streampipe.inference.masks import Masks
from streampipe.inference.result import Result
from streampipe.motion.luma import Luma

_AT_THE_EDGE = 2  # luma pixels
_LONGEST_GUESS = 3  # times the last step. Pushed frames come in bursts, so their times can mislead.


class Tracks:
    def __init__(self, found: Result, luma: Luma) -> None:
        self.found, self.seen_s, self.luma = found[:], luma.time_s, luma  # a copy, as the caller may change the first
        self.boxes = self.found.boxes.copy()
        self.is_lost = np.zeros(len(self.boxes), bool)  # for good: a later match would be with something else
        self._shifts, self._step_s = np.zeros((len(self.boxes), 2)), 0.0  # the last step's pixels and time

    @property
    def clipped(self) -> Any:
        x1, y1, x2, y2 = self.luma.window
        return self.boxes.clip((x1, y1, x1, y1), (x2, y2, x2, y2))

    def followed(self, luma: Luma) -> "Tracks":
        """The same objects in another frame."""
        moved, seconds = copy.copy(self), luma.time_s - self.luma.time_s
        moved.luma, inside = luma, self.clipped
        if not luma.has_view_of(self.luma):
            moved.is_lost = np.ones_like(self.is_lost)
            return moved
        steps_ahead = min(seconds / (self._step_s or np.inf), _LONGEST_GUESS)
        shifts, growths, moved.is_lost = self._shifts * steps_ahead, np.zeros(len(inside)), self.is_lost.copy()
        if (rows := _have_area(inside) & ~self.is_lost).any():
            shifts[rows], growths[rows], moved.is_lost[rows] = box_flow(inside[rows], shifts[rows], self.luma, luma)
        corners, centres = self.boxes.reshape(-1, 2, 2), inside.reshape(-1, 2, 2).mean(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            steps = (shifts[:, None] + (corners - centres) * growths[:, None, None]).reshape(-1, 4)
        # Something that is coming into view is cut off by the picture's edge, and stays so for a while.
        is_at_edge = np.abs(self.boxes - luma.window) < _AT_THE_EDGE * luma.scale[0]
        is_coming = np.tile(shifts, 2) * (1, 1, -1, -1) > 0
        moved.boxes, moved._shifts, moved._step_s = self.boxes + steps * ~(is_at_edge & is_coming), shifts, seconds
        return moved

    def result(self, boxes: Any = None, is_shown: Any = None) -> Result:
        """What is still in view, with its masks and keypoints moved as its box has. ``boxes`` may correct the boxes."""
        found, boxes = self.found, self.clipped if boxes is None else boxes
        is_shown = (~self.is_lost if is_shown is None else is_shown) & _have_area(boxes)
        result = found[is_shown if len(boxes) else slice(None)]
        result.boxes, result.carried = boxes[is_shown], True
        if result.keypoints is None and not result.mask_patches:
            return result
        # Where the picture's edge has cut a box, what it holds has not shrunk.
        before, after = found.boxes[is_shown], (boxes + self.boxes - self.clipped)[is_shown]
        sides = before[:, 2:] - before[:, :2]
        scales = np.divide(after[:, 2:] - after[:, :2], sides, np.ones_like(sides), where=sides > 0)
        origins = after[:, :2] - before[:, :2] * scales
        if result.keypoints is not None:
            result.keypoints[..., :2] = result.keypoints[..., :2] * scales[:, None] + origins[:, None]
        if masks := result.mask_patches:
            moves = zip(masks.patches, scales.tolist(), origins.tolist(), strict=True)
            result.masks = Masks(
                masks.size, [patch.moved(scale, origin, (0, 0, *masks.size[::-1])) for patch, scale, origin in moves]
            )
        return result

    def unchanged(self) -> Result:
        result = self.found[:]
        result.carried = True
        return result


def _have_area(boxes: Any) -> Any:
    """False for NaN, too."""
    return (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
