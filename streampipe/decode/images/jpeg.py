"""JPEG: as YUV planes where libturbojpeg is installed, and otherwise by OpenCV."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import av
import cv2
import numpy as np

from streampipe.decode.container import new_packet
from streampipe.decode.images.exif import orientation_in
from streampipe.picture import Color, DeferredPicture, Format, Orientation, Picture
from streampipe.preprocess.arrays import from_array

ReductionFor = Callable[[tuple[int, int]], int]  # from a picture's displayed size to how much smaller it may be decoded

_REDUCED = {2: cv2.IMREAD_REDUCED_GRAYSCALE_2, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 8: cv2.IMREAD_REDUCED_GRAYSCALE_8}
_END_MARK = b"\xff\xd9"
_last_decode = threading.local()


@cache
def turbojpeg() -> Any | None:
    import turbojpeg

    class Quiet(turbojpeg.TurboJPEG):
        def _TurboJPEG__report_error(self, handle: int) -> None:
            """The library's private hook, which would print a warning also for the harmless oddities of cameras."""
            if self._TurboJPEG__get_error_code(handle) != turbojpeg.TJERR_WARNING:
                raise OSError("libturbojpeg cannot decode it")
            _last_decode.warned = True

    try:
        return Quiet()
    except (RuntimeError, OSError):
        return None


def _as_planes(data: bytes, header: Any, orientation: Orientation) -> Picture | None:
    """None for a JPEG that does not hold plain YCbCr or grey."""
    decoder, components = turbojpeg(), [layer[0] for layer in header.layer]
    is_rgb = header.info.get("adobe_transform") == 0 or components == list(b"RGB")
    if decoder is None or len(components) not in (1, 3) or (is_rgb and len(components) == 3):
        return None
    try:
        planes = decoder.decode_to_yuv_planes(data)
    except (OSError, ValueError):  # damage, or a subsampling that it has no name for
        return None
    height, width = header.height, header.width
    subsampling = round(planes[0].shape[0] / planes[-1].shape[0]), round(planes[0].shape[1] / planes[-1].shape[1])
    color = Color("yuv" if len(planes) == 3 else "grey")
    form = Format(height, width, color, (1,) * len(planes), subsampling, smooth_chroma=True, orientation=orientation)
    return Picture((planes[0][:height, :width, None], *(plane[:, :, None] for plane in planes[1:])), form)


def _lacks_data(data: bytes) -> bool:
    """libjpeg makes up what is missing. FFmpeg can be told to fail instead, but it also fails on some rare kinds."""

    def decodes(options: dict[str, str]) -> bool:
        context: Any = av.CodecContext.create("mjpeg", "r")
        context.options, context.thread_count = options, 1
        try:
            return bool(context.decode(new_packet(data)))
        except av.error.FFmpegError:
            return False

    return not decodes({"err_detect": "explode"}) and decodes({})


def _by_opencv(data: bytes, header: Any, reduction: int) -> Any:
    kind = cv2.IMREAD_GRAYSCALE if header.mode == "L" else cv2.IMREAD_COLOR
    flags = cv2.IMREAD_UNCHANGED if reduction == 1 else _REDUCED[reduction] | kind | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def decode_jpeg(data: bytes, header: Any, reduction_for: ReductionFor | None = None) -> tuple[Picture, str]:
    """Raises ValueError if some of the picture is missing. One that lacks only its end mark is whole."""
    orientation, lacks_mark = orientation_in(header), data.rfind(_END_MARK) < header.fp.tell()
    data = data + _END_MARK if lacks_mark else data
    size = (header.width, header.height) if orientation.transpose else (header.height, header.width)
    reduction = reduction_for(size) if reduction_for and header.mode in ("RGB", "L") else 1
    _last_decode.warned = False
    if reduction == 1 and (picture := _as_planes(data, header, orientation)):
        library, is_suspect = "libturbojpeg", _last_decode.warned
    elif (array := _by_opencv(data, header, reduction)) is not None:
        picture, library = from_array(array, "bgr", orientation), "opencv"
        # What is missing of a baseline picture comes out mid-grey. A progressive one shows no such sign.
        is_suspect = header.mode == "CMYK" or "progressive" in header.info or bool(np.all(array[-1, -1] == 128))
    else:
        raise ValueError
    if (is_suspect or lacks_mark) and _lacks_data(data):
        raise ValueError
    if reduction == 1:
        return picture, library
    form = picture.format._replace(height=header.height, width=header.width)
    whole = DeferredPicture(form, lambda: decode_jpeg(data, header)[0], None)
    whole.reduced = Picture(picture.planes, picture.format._replace(reduction=reduction))
    whole.nbytes = picture.nbytes + len(data)
    return whole, library
