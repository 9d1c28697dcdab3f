"""Pictures from arrays."""

from typing import Any

import numpy as np

from streampipe.errors import ConfigError
from streampipe.picture import Color, Format, Orientation, Picture

_PEAKS = {"uint8": 255, "uint16": 65535, "float32": 1}


def from_array(array: Any, order: Any = "rgb", orientation: Orientation | None = None) -> Picture:
    """An HW or HWC array, without a copy if its rows are contiguous."""
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or not array.size:
        raise ConfigError(
            f"a picture must be height x width, or height x width x 1 to 4 channels, not {tuple(array.shape)}"
        )
    if array.dtype.kind == "f":
        array = array.astype(np.float32, copy=False)
    if array.dtype.name not in _PEAKS:
        raise ConfigError(f"the range of {array.dtype} values is ambiguous: pass uint8, uint16, or floats from 0 to 1")
    height, width, components = array.shape
    if not array[0].flags.c_contiguous or array.strides[0] <= 0 or not array.dtype.isnative:
        array = np.ascontiguousarray(array, array.dtype.name)
    color = Color(order if components > 2 else "grey", _PEAKS[array.dtype.name])
    return Picture((array,), Format(height, width, color, components, orientation=orientation or Orientation()))
