"""Where objects' labels go. In a crowd they move, shrink or give way, to hide no object and no other label."""

from typing import Any, NamedTuple

import numpy as np

from streampipe.saving.lettering import text_mask
from streampipe.saving.surfaces import Image

_SMALLEST_TEXT = 10  # pixels
_MOST_LABELS = 100
_PICTURE_SHARE = 0.04  # All labels together may cover this much of the picture,
_OBJECT_SHARE = 0.1  # and one label this much of another object.
_WIDTH_TO_BOX = 1.5  # A label shrinks until it is about as wide as its box.
_ALWAYS_ROOM_FOR = 3  # labels, whatever their share


class Label(NamedTuple):
    row: int
    mask: Image
    left: int
    top: int


def _text_sizes(wordings: list[tuple[str, str]], pixels: int, room: float) -> list[int]:
    """Beginning with the largest at which all labels would fit."""
    small = max(pixels * 5 // 9, min(_SMALLEST_TEXT, pixels))
    sizes = list(dict.fromkeys([pixels, (pixels + small) // 2, small]))
    area = sum(text_mask(*wording, small).size for wording in wordings) * (len(wordings) > _ALWAYS_ROOM_FOR)
    return [size for size in sizes if area * (size / small) ** 2 <= room] or [small]


def _forms(wording: tuple[str, str], box_width: int, sizes: list[int], is_crowd: bool) -> list[Image]:
    """From the fullest to the smallest."""
    words, score = wording
    masks = [text_mask(words, score, size) for size in sizes]
    masks += [text_mask(words, "", sizes[-1])] if words and score else []
    fitting = [mask for mask in masks if mask.shape[1] <= _WIDTH_TO_BOX * box_width]
    return fitting or masks[-1:] if is_crowd else masks


def _places(mask: Image, box: list[int]) -> list[tuple[int, int, int, int]]:
    """Above the box, below it, and inside it if it is large."""
    (height, width), (x1, y1, x2, y2) = mask.shape, box
    corners = [(x1, y1 + 1 - height), (x2 + 1 - width, y1 + 1 - height), (x1, y2), (x2 + 1 - width, y2)]
    if width * height < 2 * _OBJECT_SHARE * (x2 - x1) * (y2 - y1):
        corners.append((x1, y1))
    return [(x, y, width, height) for x, y in corners]


def _shared_areas(places: Any, boxes: Any) -> Any:
    sides = np.minimum(places[:, None, 2:], boxes[:, 2:]) - np.maximum(places[:, None, :2], boxes[:, :2])
    np.maximum(sides, 0, out=sides)
    return sides[..., 0] * sides[..., 1]


def place_labels(boxes: Any, wordings: list[tuple[str, str]], size: tuple[int, int], pixels: int) -> list[Label]:
    """``boxes`` are whole pixels inside a picture of ``size``. The largest objects choose first."""
    areas = (boxes[:, 2:] + 1 - boxes[:, :2]).prod(axis=1)
    rows = [row for row in np.argsort(-areas, kind="stable").tolist() if any(wordings[row])][:_MOST_LABELS]
    # What a label must keep clear of, and by how many pixels it may fail to: the objects, and then each label so far.
    obstacles = np.vstack([boxes + np.array([0, 0, 1, 1]), np.zeros((len(rows), 4), int)])
    allowed = np.concatenate([_OBJECT_SHARE * areas, np.zeros(len(rows))])
    labels: list[Label] = []
    room, is_crowd = _PICTURE_SHARE * size[0] * size[1], len(rows) > _ALWAYS_ROOM_FOR
    sizes = _text_sizes([wordings[row] for row in rows], pixels, room)
    for row in rows:
        box = boxes[row].tolist()
        masks = _forms(wordings[row], box[2] - box[0], sizes, is_crowd)
        masks = [mask for mask in masks if mask.size <= room or len(labels) < _ALWAYS_ROOM_FOR]
        if not (choices := [(mask, place) for mask in masks for place in _places(mask, box)]):
            continue
        places = np.array([place for _, place in choices])
        places[:, :2] = np.maximum(np.minimum(places[:, :2], size[::-1] - places[:, 2:]), 0)
        places[:, 2:] += places[:, :2]
        is_in_the_way = _shared_areas(places, obstacles) > allowed
        is_in_the_way[:, row] = False
        is_free = ~is_in_the_way.any(axis=1)
        if not (is_crowd or is_free.any()):  # Among a few objects, a label is worth hiding a part of one.
            is_free = ~is_in_the_way[:, len(boxes) :].any(axis=1)
        if is_free[best := int(is_free.argmax())]:
            obstacles[len(boxes) + len(labels)] = places[best]
            labels.append(Label(row, choices[best][0], *places[best, :2].tolist()))
            room -= choices[best][0].size
    return labels
