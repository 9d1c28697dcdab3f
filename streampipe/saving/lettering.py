"""Text as a mask. OpenCV draws ASCII; other scripts need one of the system's fonts, and become "?" without."""

import contextlib
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from streampipe.runtime.text import printable

_LONGEST = 80
_FONT = cv2.FONT_HERSHEY_SIMPLEX
# Pillow looks for these names in the system's font folders.
_SYSTEM_FONTS = (
    *(
        "DejaVuSans.ttf",
        "NotoSans-Regular.ttf",
        "NotoSansCJK-Regular.ttc",
        "wqy-microhei.ttc",
        "DroidSansFallbackFull.ttf",
    ),
    *("NotoSansDevanagari-Regular.ttf", "NotoSansThai-Regular.ttf", "FreeSerif.ttf", "unifont.otf"),
    *("Arial Unicode.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),
)


@cache
def _installed() -> list[Any]:
    fonts = []
    for name in _SYSTEM_FONTS:
        with contextlib.suppress(OSError):
            fonts.append(ImageFont.truetype(name, 16))
    return fonts


@lru_cache(maxsize=8192)
def _has(font: Any, letter: str) -> bool:
    """A font draws the same box for every letter that it lacks."""
    return bytes(font.getmask(letter)) != bytes(font.getmask("\U0010fffd"))


@lru_cache(maxsize=64)
def _sized(font: Any, pixels: int) -> Any:
    return font.font_variant(size=pixels)


@lru_cache(maxsize=2048)
def lettered(text: str, pixels: int) -> NDArray[np.uint8]:
    """With a small margin. ``pixels`` is the size of the type."""
    text, height = printable(text[:_LONGEST]), round(pixels * 1.3)
    if not text.isascii() and _installed():
        font = _sized(max(_installed(), key=lambda font: sum(_has(font, letter) for letter in text)), pixels)
        image = Image.new("L", (round(font.getlength(text)) + 4, height))
        ImageDraw.Draw(image).text((2, pixels), text, 255, font, anchor="ls")
        return np.array(image)
    weight = max(round(pixels / 20), 1)
    scale = cv2.getFontScaleFromHeight(_FONT, round(pixels * (0.95 if int(cv2.__version__[0]) >= 5 else 0.75)), weight)
    mask = np.zeros((height, cv2.getTextSize(text, _FONT, scale, weight)[0][0] + 4), np.uint8)
    cv2.putText(mask, text, (2, pixels), _FONT, scale, (255,), weight, cv2.LINE_AA)
    return mask
