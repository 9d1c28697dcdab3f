"""What can be drawn on: an RGB picture, or YUV planes as they are."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streampipe.inference.masks import Patch

Rgb = tuple[int, int, int]
Image = NDArray[np.uint8]
Pixel = tuple[int, int]  # x, y

_TINT = 0.45


class Surface:
    """An HWC picture."""

    def __init__(self, image: Image) -> None:
        self.image = image

    def _layers(self, color: Rgb) -> Iterator[tuple[Image, tuple[float, ...], int]]:
        """Each array to draw on, the colour there, and by how much it is subsampled."""
        yield self.image, color, 1

    def rectangle(self, corners: tuple[int, int, int, int], color: Rgb, thickness: int) -> None:
        for layer, value, step in self._layers(color):
            x1, y1, x2, y2 = (edge // step for edge in corners)
            cv2.rectangle(layer, (x1, y1), (x2, y2), value, max(thickness // step, 1) if thickness > 0 else thickness)

    def line(self, start: Pixel, end: Pixel, color: Rgb, thickness: int) -> None:
        """With round ends, so a line of no length is a dot."""
        for layer, value, step in self._layers(color):
            ends = [(x // step, y // step) for x, y in (start, end)]
            cv2.line(layer, ends[0], ends[1], value, max(thickness // step, 1), cv2.LINE_AA)

    def tint(self, patch: Patch, color: Rgb) -> None:
        """The patch must be inside the picture."""
        for layer, value, step in self._layers(color):
            pixels = patch.pixels[::step, ::step]
            if pixels.size:
                part = layer[Patch(patch.top // step, patch.left // step, pixels).area]
                ink: Any = (*(_TINT * level for level in value), 0, 0, 0)[:4]
                tinted = cv2.add(cv2.convertScaleAbs(part, alpha=1 - _TINT), ink)
                part[:] = cv2.copyTo(tinted, pixels.astype(np.uint8), part.copy())

    def stencil(self, mask: Image, x: int, y: int, *, dark: bool) -> None:
        """Black or white through a mask whose top left corner is inside the picture."""
        patch = self.image[y : y + mask.shape[0], x : x + mask.shape[1]]
        mask = mask[: patch.shape[0], : patch.shape[1]]
        ink: Any = cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB) if patch.ndim == 3 else mask
        patch[:] = cv2.multiply(patch, ~ink, scale=1 / 255) + (0 if dark else ink)


class YuvSurface(Surface):
    """4:2:0 planes, which spares a video frame the way to RGB and back. Text is drawn on the luma alone."""

    def __init__(self, planes: Sequence[Image], from_rgb: NDArray[Any]) -> None:
        super().__init__(planes[0])
        self._planes, self._from_rgb = planes, from_rgb

    def _layers(self, color: Rgb) -> Iterator[tuple[Image, tuple[float, ...], int]]:
        for plane, value, step in zip(self._planes, self._from_rgb @ (*color, 1), (1, 2, 2), strict=True):
            yield plane, (float(value),), step
