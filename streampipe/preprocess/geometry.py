"""Where a picture lands in a tensor, and the way back."""

import math
from functools import lru_cache
from typing import NamedTuple

from streampipe.errors import ConfigError
from streampipe.options.sizing import Sizing

Region = tuple[int, int, int, int]  # x1, y1, x2, y2 in displayed pixels
Span = tuple[int, int, int, int, int, int]


class Axis(NamedTuple):
    """Along one displayed axis: cut a window, perhaps mirror it, resize it, and lay it on the tensor at an offset."""

    window_start: int
    window: int
    resized: int
    offset: int  # positive leaves padding; negative cuts the resized picture
    side: int
    flip: bool = False
    via: tuple[int, int, int] | None = None  # the start, window and length of an earlier resize, to cut from

    @property
    def padding(self) -> int:
        return max(self.offset, 0)

    @property
    def cut(self) -> int:
        return max(-self.offset, 0)

    @property
    def visible(self) -> int:
        return min(self.resized - self.cut, self.side - self.padding)

    @property
    def span(self) -> Span:
        """As compiled code takes it."""
        return self.window_start, self.window, self.resized, self.cut, self.visible, self.padding

    @property
    def scale(self) -> float:
        """Picture pixels per tensor pixel, negative if it is mirrored."""
        return self.in_picture(1.0) - self.origin if self.flip or self.via else self.window / self.resized

    @property
    def origin(self) -> float:
        """The picture coordinate of the tensor's edge."""
        return self.in_picture(0.0)

    def in_picture(self, position: float) -> float:
        along = (position - self.offset) * (self.window / self.resized)
        at = self.window_start + (self.window - along if self.flip else along)
        return self.via[0] + at * self.via[1] / self.via[2] if self.via else at

    @property
    def bounds(self) -> tuple[int, int]:
        """The part of the picture that was cut out to be resized."""
        start, length = self.via[:2] if self.via else (self.window_start, self.window)
        return start, start + length

    def mirrored(self) -> "Axis":
        """What gives the same tensor, reversed."""
        return Axis(*self[:3], self.side - self.resized - self.offset, self.side, not self.flip, self.via)

    def shifted(self, pixels: int) -> "Axis":
        """For a picture with so many more pixels before its first."""
        if self.via:
            return self._replace(via=(self.via[0] + pixels, *self.via[1:]))
        return self._replace(window_start=self.window_start + pixels)


class Placement(NamedTuple):
    rows: Axis
    columns: Axis

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.side, self.columns.side

    @property
    def window(self) -> Region:
        """The part of the picture that was cut out to be resized."""
        (top, bottom), (left, right) = self.rows.bounds, self.columns.bounds
        return left, top, right, bottom

    def unmirrored(self) -> "Placement":
        return Placement(*(axis.mirrored() if axis.flip else axis for axis in self))

    def without_padding(self) -> "Placement":
        return Placement(*(axis._replace(offset=-axis.cut, side=axis.visible) for axis in self))

    def of_content(self) -> "Placement":
        """For a picture that ``without_padding`` made: it lands on the same pixels."""
        return Placement(*(Axis(0, axis.visible, axis.visible, axis.padding, axis.side) for axis in self))


def window_of(picture: tuple[int, int], region: Region | None) -> tuple[int, int, int, int]:
    """Top, left, height and width of the part of the region that lies inside the picture."""
    height, width = picture
    if region is None:
        return 0, 0, height, width
    x1, y1, x2, y2 = region
    if x1 >= width or y1 >= height:
        raise ConfigError(f"roi {region} (x1, y1, x2, y2) lies outside a picture {width} wide and {height} high")
    return y1, x1, min(y2, height) - y1, min(x2, width) - x1


@lru_cache(maxsize=256)
def place(
    picture: tuple[int, int],
    size: tuple[int, int] | None,
    fit: str | Sizing,
    region: Region | None = None,
    pad_multiple: int | None = None,
) -> Placement:
    top, left, height, width = window_of(picture, region)
    if isinstance(fit, Sizing) and size:
        return _place_for_model(fit.scaled_to(size), top, left, height, width)
    side = size or (height, width)
    if fit == "stretch":
        resized = side
    else:
        scale = (min if fit == "letterbox" else max)(side[0] / height, side[1] / width)
        resized = max(1, round(height * scale)), max(1, round(width * scale))
    if pad_multiple and fit == "letterbox":
        side = math.ceil(resized[0] / pad_multiple) * pad_multiple, math.ceil(resized[1] / pad_multiple) * pad_multiple
    return Placement(
        Axis(top, height, resized[0], int((side[0] - resized[0]) / 2), side[0]),
        Axis(left, width, resized[1], int((side[1] - resized[1]) / 2), side[1]),
    )


def _place_for_model(sizing: Sizing, top: int, left: int, height: int, width: int) -> Placement:
    axes = []
    for i, (start, length, resized) in enumerate(
        zip((top, left), (height, width), sizing.resized(height, width), strict=True)
    ):
        side = sizing.crop[i] if sizing.crop else resized
        padded = max(side, sizing.pad[i]) if sizing.pad else side
        offset = (int if sizing.crop_rounds_down else round)((side - resized) / 2)
        axes.append(Axis(start, length, resized, offset, padded))
    return Placement(*axes)
