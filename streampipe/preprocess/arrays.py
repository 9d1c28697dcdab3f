"""Pictures from the application's own arrays, tensors and PIL images."""

from typing import Any

import cv2
import numpy as np
from PIL import Image

from streampipe.errors import ConfigError
from streampipe.picture import Color, Format, Orientation, Picture

_PEAKS = {np.uint8: 255, np.uint16: 65535, np.float32: 1}
_SLACK = 0.02  # what an earlier resize may have overshot by


def _readable(array: Any) -> Any:
    """In a known range, and with contiguous rows."""
    if array.dtype.kind == "f":
        array = np.ascontiguousarray(array, np.float32)
        if not cv2.checkRange(array.reshape(len(array), -1), True, -_SLACK, 1 + _SLACK)[0]:
            raise ConfigError(
                f"a float picture must be from 0 to 1, not {array.min():.4g} to {array.max():.4g}: "
                "divide by its range, or give it as uint8 or uint16"
            )
    if array.dtype.type not in _PEAKS:
        raise ConfigError(f"the range of {array.dtype} values is ambiguous: pass uint8, uint16, or floats from 0 to 1")
    if not array[0].flags.c_contiguous or array.strides[0] <= 0 or not array.dtype.isnative:
        return np.ascontiguousarray(array, array.dtype.type)
    return array


def from_array(array: Any, order: Any = "rgb", orientation: Orientation | None = None) -> Picture:
    """An HW or HWC array, without a copy if its rows are contiguous."""
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or not array.size:
        raise ConfigError(f"a picture must be height x width, or height x width x 1 to 4 channels, not {array.shape}")
    if array.shape[2] == 3 and array.strides[2] < 0:  # ``frame[..., ::-1]``
        array, order = array[..., ::-1], "bgr" if order == "rgb" else "rgb"
    if array.shape[2] == 3 and order == "rgb" and array.strides[1] == array.itemsize and not any(orientation or ()):
        return from_planar(array.transpose(2, 0, 1))
    array = _readable(array)
    height, width, components = array.shape
    color = Color(order if components > 2 else "grey", _PEAKS[array.dtype.type])
    return Picture((array,), Format(height, width, color, (components,), orientation=orientation or Orientation()))


def from_planar(array: Any) -> Picture:
    """A CHW array of RGB or grey."""
    if len(array) != 3 or array.strides[2] != array.itemsize or not array.size:
        return from_array(array.transpose(1, 2, 0))
    planes = tuple(_readable(plane[:, :, None]) for plane in array)
    return Picture(
        planes, Format(array.shape[1], array.shape[2], Color("rgb", _PEAKS[planes[0].dtype.type]), (1, 1, 1))
    )


def within_16_bits(array: Any) -> Any:
    """Wider or signed whole numbers as uint16, if they fit. Image files often hold 16-bit samples so."""
    if array.dtype.kind not in "iu" or array.dtype.type in _PEAKS:
        return array
    if array.min() < 0 or array.max() > 65535:
        raise ConfigError(f"its {array.dtype} samples go from {array.min()} to {array.max()}, outside 0 to 65535")
    return array.astype(np.uint16)


def as_array(image: Any) -> Any:
    if isinstance(image, Image.Image):
        if image.mode == "I":  # how Pillow holds some 16-bit files
            return within_16_bits(np.asarray(image))
        plain = image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I;16")
        return np.asarray(image if plain else image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if hasattr(image, "detach"):
        image = image.detach().cpu()
        return (image.float() if image.is_floating_point() else image).numpy()
    if not isinstance(image, np.ndarray):
        raise ConfigError(f"pass a PIL image, an array, a tensor or a list of them, not {type(image).__name__}")
    return image


def from_any(image: Any, *, copy: bool = False, ambiguous_is_hwc: bool = False) -> Picture:
    """A PIL image, or an HW, HWC or CHW array or tensor, in RGB order."""
    array = as_array(image)
    if copy:
        array = array.copy("K")
    if array.ndim == 3 and not isinstance(image, Image.Image):
        first, last = array.shape[0] <= 4, array.shape[2] <= 4
        if first == last and not ambiguous_is_hwc:
            raise ConfigError(
                f"a shape of {array.shape} is ambiguous: pass HW, HWC or CHW with 1 to 4 channels and larger sides, "
                "a batch as NHWC (N x H x W x 1 for grey), or a PIL image"
            )
        if first and not last:
            return from_planar(array)
    return from_array(array)
