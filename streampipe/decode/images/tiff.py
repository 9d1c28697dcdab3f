"""TIFF: by Pillow, and by tifffile where Pillow cannot read a page, or would cut it to 8 bits."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin

from streampipe.decode.images.exif import ORIENTATION_TAG, from_tag
from streampipe.picture import Picture, check_size
from streampipe.preprocess.arrays import as_array, from_array, within_16_bits

_PLAIN = (tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)


def _pictures_in(tiff: Any) -> list[int]:
    """The pages that are neither previews nor masks."""
    return [number for number, page in enumerate(tiff.pages) if not (page.is_reduced or page.is_mask)] or [0]


def count_pages(file: IO[bytes]) -> int:
    with tifffile.TiffFile(file, name="image") as tiff:
        return len(_pictures_in(tiff))


def _by_tifffile(page: Any) -> Picture:
    array = page.asarray(maxworkers=1)
    array = np.moveaxis(array, 0, -1) if page.axes == "SYX" else array
    array = array.astype(np.uint8) * 255 if array.dtype == bool else within_16_bits(array)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and array.dtype == np.uint8:
        array = 255 - array
    if tuple(page.extrasamples) == (tifffile.EXTRASAMPLE.ASSOCALPHA,):  # Its colours were multiplied by it.
        peak, alpha = 1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max, array[..., -1:]
        colours = np.minimum(array[..., :-1] * (peak / np.where(alpha > 0, alpha, peak)), peak)
        array = np.concatenate([colours.astype(array.dtype), alpha], axis=-1)
    return from_array(array, "rgb", from_tag(page.tags.valueof(ORIENTATION_TAG)))


def decode_pages(file: IO[bytes], name: str) -> Iterator[tuple[Picture, str]]:
    """Each with the name of the library that decoded it."""
    with tifffile.TiffFile(file, name="image") as tiff:
        image = None
        for number in _pictures_in(tiff):
            page: Any = tiff.pages[number]
            check_size(name, page.imagelength, page.imagewidth)
            is_large = page.imagelength * page.imagewidth > (Image.MAX_IMAGE_PIXELS or np.inf)  # Pillow would warn.
            is_plain = page.photometric in _PLAIN
            if not (is_plain and (is_large or np.max(page.bitspersample) > 8)):
                try:
                    file.seek(0)
                    image = image or TiffImagePlugin.TiffImageFile(file)
                    image.seek(number)
                    picture = from_array(as_array(image))  # Pillow turns a TIFF upright itself.
                except (OSError, SyntaxError, ValueError):
                    if not is_plain:
                        raise
                else:
                    yield picture, "pillow"
                    continue
            yield _by_tifffile(page), "tifffile"
