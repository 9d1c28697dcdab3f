"""Finding a clock that the camera has burnt into its picture.

It is a small place near the top or the bottom that changes sharply again and again, at least once a second, and goes
nowhere. That takes two ticks to see.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from streampipe.motion.cells import count_marked

_BAND = 0.2  # of the height, at the top and at the bottom
_TALLEST, _WIDEST = 0.12, 0.4  # of the picture
_STROKE_LEVELS = 30  # how much a cell changes when a stroke comes or goes
_FASTEST_LEARNING_S, _LONGEST_REST_S = 0.9, 1.3
_FORGOTTEN_S = 5.0
_LONGEST_INTERVAL_S = 0.55  # With frames further apart, whatever moves does so in sharp steps.
_LINE_LENGTHS = 16  # how far a date and time may reach to the left of the seconds, in their own heights
_MOST_PLACES = 16


@dataclass
class _Place:
    x: int
    y: int
    width: int
    height: int
    first_s: float
    last_s: float

    @property
    def is_clock(self) -> bool:
        return self.last_s - self.first_s >= _FASTEST_LEARNING_S

    @property
    def area(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    @property
    def line(self) -> tuple[slice, slice]:
        """All of the text that it may be part of."""
        left, right = self.x - _LINE_LENGTHS * self.height, self.x + self.width + 4 * self.height
        return slice(max(self.y - 1, 0), self.y + self.height + 1), slice(max(left, 0), right)

    def shared_with(self, other: "_Place") -> int:
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        return max(width, 0) * max(min(self.y + self.height, other.y + other.height) - max(self.y, other.y), 0)


def _band_rows(cells: Any) -> int:
    return max(round(len(cells) * _BAND), 1)


def could_be_clocks(changed: Any) -> bool:
    """Whether something has changed, and all of it is where clocks are."""
    band = _band_rows(changed)
    return count_marked(changed[band:-band]) == 0 < count_marked(changed)


class Clocks:
    def __init__(self) -> None:
        self._places: list[_Place] = []

    def ticking_lines(self, changed: Any, step: Any, time_s: float, interval_s: float) -> list[tuple[slice, slice]]:
        """``changed`` marks the cells that differ from the reference. ``step`` is their change in one frame."""
        self._places = [
            place
            for place in self._places
            if time_s - place.last_s < (_FORGOTTEN_S if place.is_clock else _LONGEST_REST_S)
        ]
        band = _band_rows(step)
        for top in (0, len(step) - band) if interval_s <= _LONGEST_INTERVAL_S else ():
            for found in self._sharp_changes(step, top, band, time_s):
                self._note(found)
        return [place.line for place in self._places if place.is_clock and changed[place.area].any()]

    @staticmethod
    def _sharp_changes(step: Any, top: int, rows: int, time_s: float) -> list[_Place]:
        sharp = (step[top : top + rows] >= _STROKE_LEVELS).view(np.uint8)
        if not sharp.any():
            return []
        joined = cv2.morphologyEx(sharp, cv2.MORPH_CLOSE, np.ones((5, 3), np.uint8))  # the strokes of one digit
        boxes = cv2.connectedComponentsWithStats(joined)[2][1:, :4].tolist()
        tallest, widest = _TALLEST * step.shape[0], _WIDEST * step.shape[1]
        small = [(x, y, width, height) for x, y, width, height in boxes if height <= tallest and width <= widest]
        return [_Place(x, top + y, width, height, time_s, time_s) for x, y, width, height in small[:_MOST_PLACES]]

    def _note(self, found: _Place) -> None:
        for place in self._places:
            if 2 * place.shared_with(found) >= min(place.width * place.height, found.width * found.height):
                bottom = max(place.y + place.height, found.y + found.height)
                if (
                    bottom - min(place.y, found.y) <= 2 * max(place.height, found.height)
                    and found.height > place.height
                ):
                    place.y, place.height = min(place.y, found.y), bottom - min(place.y, found.y)  # a taller digit
                place.last_s = found.last_s
                return
        if len(self._places) < _MOST_PLACES:
            self._places.append(found)
