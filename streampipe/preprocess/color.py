"""Colour as numbers for the kernels: matrices, and tables for HDR."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampipe.picture import Color

Matrix = NDArray[np.float32]

# Red's and blue's share of luma.
_LUMA_SHARES = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "fcc": (0.30, 0.11),
    "smpte240m": (0.212, 0.087),
}
_GREY = (0.299, 0.587, 0.114)  # as Pillow and OpenCV make it
_BT2020_TO_BT709 = ((1.6605, -0.5876, -0.0728, 0), (-0.1246, 1.1329, -0.0083, 0), (-0.0182, -0.1006, 1.1187, 0))

TABLE_STEPS = 4095
_WHITE_NITS = 203.0  # HDR reference white (ITU-R BT.2408)
_PEAK_NITS = 1000.0  # what HLG assumes, and what most PQ video is mastered for
_KNEE = 0.5  # light below this share of white is shown as it is


def _to_rgb(color: Color) -> NDArray[np.float64]:
    """3 x 4: from the first three components and a constant 1 to RGB in 0..1."""
    level = 1 if color.peak == 1 else (color.peak + 1) / 256  # one 8-bit level, in samples
    black, luma, chroma = (0, color.peak, color.peak) if color.full_range else (16 * level, 219 * level, 224 * level)
    if color.model == "yuv":
        red, blue = _LUMA_SHARES[color.matrix]
        green = 1 - red - blue
        from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
        mix = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
        mix, zero = mix / [luma, chroma, chroma], [black, 128 * level, 128 * level]
    else:
        order = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "grey": [0, 0, 0]}[color.model]
        mix, zero = np.eye(3)[order] / luma, [black] * 3
    return np.column_stack([mix, -mix @ zero])


def from_rgb(color: Color) -> NDArray[np.float64]:
    """3 x 4: from 8-bit RGB and a constant 1 to a picture's components."""
    return np.linalg.inv(np.vstack([_to_rgb(color) * 255, [0, 0, 0, 1]]))[:3]


@cache
def channel_matrix(color: Color, components: int, channels: str) -> Matrix:
    """A row for each wanted channel: from three components and a constant 1 to 0..1.

    The alpha or depth that ``"stored"`` keeps is the last channel, and its row is applied to that component.
    """
    rgb = _to_rgb(color if color.transfer == "sdr" else Color(peak=1))  # Tone mapping has made RGB already.
    if channels == "stored":
        own = 1 if color.model == "grey" else 3
        rows = np.vstack([rgb[:own], *[[1 / color.peak, 0, 0, 0]] * (components - own)])
    else:
        rows = {"grey": np.array([_GREY]) @ rgb, "bgr": rgb[::-1], "rgb": rgb}[channels]
    return np.array(rows, np.float32)


class ToneMap(NamedTuple):
    """From HDR signal to SDR signal. Tables have ``TABLE_STEPS + 1`` entries over 0..1, and ``light`` one spare.

    ``light[signal]``, interpolated, is taken through ``gamut``, multiplied by ``gain[sqrt(its largest channel)]``,
    and encoded by ``signal[sqrt(light)]``. Square roots give the shadows their share of each table.
    """

    to_rgb: Matrix
    light: NDArray[np.float32]
    gamut: Matrix
    gain: NDArray[np.float32]
    signal: NDArray[np.float32]


def _pq_light(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """SMPTE ST 2084, as a share of the peak."""
    power = signal ** (32 / 2523)
    nits = 10000 * (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    return np.minimum(nits / _PEAK_NITS, 1)


def _hlg_light(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """ITU-R BT.2100 scene light."""
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)


@cache
def tone_map(color: Color) -> ToneMap:
    """Keeps shadows and midtones, and rolls highlights off so that the peak lands on SDR white."""
    steps = np.linspace(0, 1, TABLE_STEPS + 1)
    largest = np.maximum(steps**2, 1e-12)
    peak = _PEAK_NITS / _WHITE_NITS
    shown = largest ** (1.2 if color.transfer == "hlg" else 1) * peak  # 1.2 is HLG's system gamma
    excess, most, room = np.maximum(shown - _KNEE, 0), peak - _KNEE, 1 - _KNEE
    rolled = np.minimum(shown, _KNEE) + excess / (1 + excess * (1 / room - 1 / most))
    light = (_hlg_light if color.transfer == "hlg" else _pq_light)(steps)
    signal = steps ** (2 / 2.4)  # the inverse of a BT.1886 display
    tables = _to_rgb(color), np.append(light, light[-1]), _BT2020_TO_BT709, rolled / largest, signal
    return ToneMap(*(np.array(table, np.float32) for table in tables))
