"""EXIF's orientations."""

from typing import Any

from PIL import Image

from streampipe.picture import Orientation

ORIENTATION_TAG = 0x0112
_ORIENTATIONS = {
    2: Orientation(False, False, True),
    3: Orientation(False, True, True),
    4: Orientation(False, True, False),
    5: Orientation(True, False, False),
    6: Orientation(True, False, True),
    7: Orientation(True, True, True),
    8: Orientation(True, True, False),
}


def from_tag(value: Any) -> Orientation:
    return _ORIENTATIONS.get(value, Orientation())


def orientation_in(block: bytes | None) -> Orientation:
    if not block:
        return Orientation()
    exif = Image.Exif()
    try:
        exif.load(block)
        return from_tag(exif.get(ORIENTATION_TAG))
    except Exception:  # Broken metadata does not keep a viewer from showing the picture.
        return Orientation()
