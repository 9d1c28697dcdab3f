"""Text as a mask, drawn by Pillow: in its own font for ASCII, and in one of the system's for other scripts."""

import contextlib
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from streampipe.runtime.text import printable

_LONGEST = 80
_MARGIN = 2  # pixels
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
def _own_font() -> Any:
    return ImageFont.load_default(16)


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


def _font_for(text: str) -> Any:
    fonts = [_own_font()] if text.isascii() else [*_installed(), _own_font()]
    return max(fonts, key=lambda font: sum(_has(font, letter) for letter in text)) if len(fonts) > 1 else fonts[0]


@lru_cache(maxsize=2048)
def _drawn(text: str, pixels: int) -> NDArray[np.uint8]:
    font = _sized(_font_for(text), pixels)
    image = Image.new("L", (round(font.getlength(text)), round(pixels * 1.3)))
    ImageDraw.Draw(image).text((0, pixels), text, 255, font, anchor="ls")
    return np.array(image)


@lru_cache(maxsize=2048)
def text_mask(words: str, figures: str, pixels: int) -> NDArray[np.uint8]:
    """``pixels`` is the size of the type. Figures change with every frame, so they are joined from digits."""
    pieces = [_drawn(printable(words[:_LONGEST]), pixels), *(_drawn(digit, pixels) for digit in figures[:_LONGEST])]
    margin = np.zeros((len(pieces[0]), _MARGIN), np.uint8)
    return np.concatenate([margin, *pieces, margin], axis=1)
