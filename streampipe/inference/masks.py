"""Masks, each kept as the patch that holds its pixels. A hundred whole ones at 1080p would take 200 MB."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
Point = tuple[float, float]  # x, y


class Patch(NamedTuple):
    top: int
    left: int
    pixels: NDArray[np.bool_]  # never changed, so patches may be shared

    @classmethod
    def around(cls, pixels: NDArray[np.bool_], top: int = 0, left: int = 0) -> "Patch":
        """The smallest that holds all that is set."""
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(pixels).view(np.uint8)) if pixels.size else [0] * 4
        return cls(top + y, left + x, pixels[y : y + height, x : x + width].copy())

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    @property
    def area(self) -> tuple[slice, slice]:
        x1, y1, x2, y2 = self.box
        return slice(y1, y2), slice(x1, x2)

    def moved(self, scale: Point, origin: Point, bounds: tuple[int, int, int, int]) -> "Patch":
        """Where a point goes to ``point * scale + origin``, cut to the box ``bounds``."""
        edges = [edge * scale[i % 2] + origin[i % 2] for i, edge in enumerate(self.box)]
        x1, y1 = (max(math.floor(edges[i]), bounds[i]) for i in (0, 1))
        x2, y2 = (min(math.ceil(edges[i]), bounds[i]) for i in (2, 3))
        if not self.pixels.size or x2 <= x1 or y2 <= y1:
            return EMPTY
        # OpenCV counts from the centres of pixels.
        shift_x, shift_y = edges[0] - x1 + (scale[0] - 1) / 2, edges[1] - y1 + (scale[1] - 1) / 2
        matrix = np.array([[scale[0], 0, shift_x], [0, scale[1], shift_y]])
        levels = cv2.warpAffine(self.pixels * np.uint8(255), matrix, (x2 - x1, y2 - y1), flags=cv2.INTER_LINEAR)
        return Patch.around(levels > 127, y1, x1)


EMPTY = Patch(0, 0, np.zeros((0, 0), bool))


def union(patches: list[Patch]) -> Patch:
    if not (patches := [patch for patch in patches if patch.pixels.size]):
        return EMPTY
    boxes = np.array([patch.box for patch in patches])
    (left, top), (right, bottom) = boxes[:, :2].min(axis=0).tolist(), boxes[:, 2:].max(axis=0).tolist()
    pixels = np.zeros((bottom - top, right - left), bool)
    for patch in patches:
        pixels[Patch(patch.top - top, patch.left - left, patch.pixels).area] |= patch.pixels
    return Patch(top, left, pixels)


class Masks(NamedTuple):
    size: Size
    patches: list[Patch]

    @classmethod
    def of(cls, size: Size, whole_masks: Iterable[Any]) -> "Masks":
        """From arrays or tensors. A float counts from 0.5 up."""
        patches = []
        for mask in whole_masks:
            is_set = mask if str(mask.dtype).endswith("bool") else mask >= 0.5
            patches.append(Patch.around(is_set.cpu().numpy() if hasattr(is_set, "cpu") else is_set))
        return cls(size, patches)

    def whole(self) -> NDArray[np.bool_]:
        masks = np.zeros((len(self.patches), *self.size), bool)
        for mask, patch in zip(masks, self.patches, strict=True):
            mask[patch.area] = patch.pixels
        return masks

    def moved(
        self, scale: Point, origin: Point, size: Size, bounds: tuple[int, int, int, int] | None = None
    ) -> "Masks":
        return Masks(size, [patch.moved(scale, origin, bounds or (0, 0, *size[::-1])) for patch in self.patches])

    def stretched(self, size: Size) -> "Masks":
        return self if size == self.size else self.moved((size[1] / self.size[1], size[0] / self.size[0]), (0, 0), size)

    def run_lengths(self) -> list[dict[str, Any]]:
        """In COCO's compressed form."""
        return [{"size": list(self.size), "counts": _as_text(_runs(patch, *self.size))} for patch in self.patches]


def _runs(patch: Patch, height: int, width: int) -> NDArray[np.int64]:
    """Down each column in turn, beginning with the pixels that are not set."""
    columns, rows = np.diff(patch.pixels.T, axis=1, prepend=False, append=False).nonzero()
    changes, times = np.unique((columns + patch.left) * height + rows + patch.top, return_counts=True)
    # A run that goes on from the foot of one column to the head of the next has no change there.
    return np.diff(changes[(times == 1) & (changes < height * width)], prepend=0, append=height * width)


def _as_text(runs: NDArray[np.int64]) -> str:
    """From the fourth on, each is stored as its difference from the one two before, in signed groups of five bits."""
    values = np.concatenate([runs[:3], runs[3:] - runs[1:-2]])[:, None]
    rests = values >> 5 * np.arange(7)
    has_more = (rests < -16) | (rests > 15)
    is_written = np.concatenate([np.ones_like(has_more[:, :1]), has_more[:, :-1]], axis=1)
    return ((rests & 31) + 32 * has_more + 48)[is_written].astype(np.uint8).tobytes().decode()
