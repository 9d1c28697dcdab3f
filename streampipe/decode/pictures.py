"""From PyAV's frames to pictures, without copying wherever the kernels can read the planes as they are."""

import re
from typing import Any, NamedTuple

import numpy as np

from streampipe.picture import Color, Format, Orientation, Picture

# By FFmpeg's numbers, which are ITU-T H.273's.
MATRICES = {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
_TRANSFERS: dict[int, Any] = {16: "pq", 18: "hlg"}
_LIMITED_RANGE, _FULL_RANGE = 1, 2

_SUBSAMPLING = {"420": (2, 2), "422": (1, 2), "444": (1, 1), "440": (2, 1), "411": (1, 4), "410": (4, 4)}


class UnreadableFrame(Exception):
    """The message says why."""


class _Storage(NamedTuple):
    model: Any
    bits: int
    plane_components: tuple[int, ...]
    subsampling: tuple[int, int] = (1, 1)


_PACKED = {
    "nv12": _Storage("yuv", 8, (1, 2), (2, 2)),
    "p010le": _Storage("yuv", 16, (1, 2), (2, 2)),
    "p012le": _Storage("yuv", 16, (1, 2), (2, 2)),
    "p016le": _Storage("yuv", 16, (1, 2), (2, 2)),
    "rgb24": _Storage("rgb", 8, (3,)),
    "rgb48le": _Storage("rgb", 16, (3,)),
    "rgba": _Storage("rgb", 8, (4,)),
    "rgba64le": _Storage("rgb", 16, (4,)),
    "bgr24": _Storage("bgr", 8, (3,)),
    "bgra": _Storage("bgr", 8, (4,)),
}


def storage_of(pixel_format: str) -> _Storage | None:
    """None for a format that FFmpeg has to convert first."""
    if match := re.fullmatch(r"yuv[ja]?(4\d\d)p(?:(\d+)le)?", pixel_format):
        return _Storage("yuv", int(match[2] or 8), (1, 1, 1), _SUBSAMPLING[match[1]])
    if match := re.fullmatch(r"gray(?:(\d+)le)?", pixel_format):
        return _Storage("grey", int(match[1] or 8), (1,))
    return _PACKED.get(pixel_format)


def _nearest_readable(pixel_format: Any) -> str:
    deep, has_alpha = pixel_format.components[0].bits > 8, any(each.is_alpha for each in pixel_format.components)
    if pixel_format.is_rgb or pixel_format.has_palette or len(pixel_format.components) == 2:
        keeps_alpha = has_alpha and not pixel_format.has_palette
        return ("rgba64le" if deep else "rgba") if keeps_alpha else "rgb48le" if deep else "rgb24"
    if len(pixel_format.components) == 1:
        return "gray16le" if deep else "gray"
    return "yuv444p16le" if deep else "yuv422p" if pixel_format.chroma_width(2) == 1 else "yuv444p"


def _samples(plane: Any, shape: tuple[int, ...], sample: Any) -> Any:
    strides = abs(plane.line_size), shape[2] * sample.itemsize, sample.itemsize
    rows = np.ndarray(shape, sample, plane, strides=strides)
    return rows if plane.line_size >= 0 else rows[::-1].copy()  # stored bottom-up, as uncompressed RGB can be


def _check_floats(frame: Any) -> None:
    """Converting would show whatever is above 1 as white."""
    if match := re.search(r"f(16|32)([lb])e$", frame.format.name):
        sample, per_pixel = (
            np.dtype(f"{'<' if match[2] == 'l' else '>'}f{int(match[1]) // 8}"),
            len(frame.format.components),
        )
        for plane in frame.planes:
            shape = plane.height, plane.width, per_pixel // len(frame.planes)
            if (largest := _samples(plane, shape, sample).max()) > 1.02:
                raise UnreadableFrame(f"its float samples go up to {largest:.4g}, and only 0 to 1 can be read")


def orientation_of(frame: Any) -> Orientation:
    """The display matrix takes a stored (x, y) to (a x + c y, b x + d y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)


class FramePicture(Picture):
    """The CPU kernel needs only addresses, so arrays are made when someone asks for them."""

    __slots__ = ("_frame",)

    def __init__(self, frame: Any, form: Format, nbytes: int) -> None:
        self._frame, self.format, self.nbytes = frame, form, nbytes
        self.path = self.decode_again = None

    @property
    def planes(self) -> tuple[Any, ...]:
        sample, planes = np.dtype(self.format.sample), self._frame.planes
        return tuple(_samples(plane, shape, sample) for plane, shape in zip(planes, self.format.shapes, strict=False))

    def memory(self) -> tuple[int, ...] | None:
        """None for a bottom-up frame: versions of PyAV differ in which of its rows they give the address of."""
        memory = tuple([number for plane in self._frame.planes for number in (plane.buffer_ptr, plane.line_size)])
        return memory if memory[1] > 0 else None


class PictureMaker:
    """One decoder's frames. The description is worked out again only when the stream changes."""

    def __init__(self, color_matrix: str | None, orientation: Orientation | None = None) -> None:
        self._color_matrix, self._orientation = color_matrix, orientation
        self._key: tuple[Any, ...] = ()

    def format_of(self, frame: Any, pixel_aspect: float) -> Format:
        key = (
            (frame.sw_format or frame.format).name,
            frame.height,
            frame.width,
            frame.colorspace,
            frame.color_range,
            frame.color_trc,
            pixel_aspect,
        )
        if key != self._key:
            self._describe(frame, pixel_aspect)
            self._key = key
        return self._format

    def wrap(self, frame: Any, pixel_aspect: float) -> Picture:
        form = self.format_of(frame, pixel_aspect)
        if self._convert_to:
            _check_floats(frame)
            frame = frame.reformat(format=self._convert_to, threads=1)  # A fork after a threaded one hangs.
        return FramePicture(frame, form, self._nbytes)

    def _describe(self, frame: Any, pixel_aspect: float) -> None:
        pixel_format = frame.sw_format or frame.format
        self._convert_to = None if storage_of(pixel_format.name) else _nearest_readable(pixel_format)
        storage = storage_of(self._convert_to or pixel_format.name)
        assert storage is not None
        if storage.model == "yuv":
            full_range = frame.color_range == _FULL_RANGE or pixel_format.name.startswith("yuvj")
        else:
            full_range = storage.model != "grey" or frame.color_range != _LIMITED_RANGE
        transfer: Any = _TRANSFERS.get(frame.color_trc, "sdr") if storage.model != "grey" else "sdr"
        matrix = self._color_matrix or MATRICES.get(frame.colorspace, "bt601" if transfer == "sdr" else "bt2020")
        self._format = Format(
            frame.height,
            frame.width,
            Color(storage.model, 2**storage.bits - 1, matrix, full_range, transfer),
            storage.plane_components,
            storage.subsampling,
            orientation=self._orientation or orientation_of(frame),
            pixel_aspect=pixel_aspect if 0.1 <= pixel_aspect <= 10 else 1.0,
        )
        self._nbytes = self._format.nbytes
