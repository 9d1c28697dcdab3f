"""What is known of a network's outputs before they come, and the batch that they are about."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.inference.result import Result
from streampipe.inference.wanted import Names, Wanted

MOST_OBJECTS = 1000  # in a frame or a tile, as in Ultralytics
Array = NDArray[Any]


@dataclass(frozen=True)
class Head:
    """Whatever is None is told from the outputs' shapes, where it can be."""

    names: Names | None = None
    task: str | None = None  # in Ultralytics' words: detect, segment, pose, obb, classify, semantic
    keypoint_shape: tuple[int, int] | None = None
    has_relative_boxes: bool = False  # Its rows of six are centre, width and height, from 0 to 1.
    uses_sigmoid: bool | None = None  # Otherwise its classes exclude each other.

    def result(self, class_ids: Array, scores: Array, **columns: Any) -> Result:
        numbers = class_ids.astype(int).tolist()
        labels = [self.names.get(number, number) for number in numbers] if self.names else numbers
        return Result(class_ids=numbers, labels=labels, scores=scores, **columns)


class Request(NamedTuple):
    frames: int
    size: tuple[int, int]  # of the tensor
    extents: list[tuple[int, int, int, int]]  # for each frame, the box that relative coordinates are shares of
    wanted: Wanted


class Outputs:
    """A network's tensors by name, or by position where they have none. Each is fetched when it is asked for."""

    def __init__(self, output: Any) -> None:
        named = output.items() if isinstance(output, Mapping) else enumerate(_leaves(output))
        self._tensors = {str(name): value for name, value in named if hasattr(value, "shape")}
        self.shapes = {name: tuple(value.shape) for name, value in self._tensors.items()}

    def __getitem__(self, name: str) -> Array:
        value = self._tensors[name]
        return value.float().cpu().numpy() if hasattr(value, "cpu") else value.astype(np.float32, copy=False)

    def with_axes(self, count: int) -> list[str]:
        return [name for name, shape in self.shapes.items() if len(shape) == count]


def _leaves(output: Any) -> Iterator[Any]:
    """Lists and dicts inside a tuple are left out: they hold what only training needs."""
    for part in output if isinstance(output, tuple | list) else [output]:
        yield from _leaves(part) if isinstance(part, tuple) else [part]


def best_first(scores: Array, is_kept: Array, most: int | None = MOST_OBJECTS) -> Array:
    """The rows that are kept."""
    (rows,) = is_kept.nonzero()
    return rows[np.argsort(-scores[rows], kind="stable")[:most]]


def corners_of(boxes: Array) -> Array:
    """From centre, width and height."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def within(extent: tuple[int, int, int, int], relative: Array) -> Array:
    x1, y1, x2, y2 = extent
    return corners_of(relative) * np.array([x2 - x1, y2 - y1] * 2) + [x1, y1] * 2


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2


def softmax(logits: Array, axis: int = -1) -> Array:
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
