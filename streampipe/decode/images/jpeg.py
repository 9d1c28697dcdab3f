"""JPEG: as YUV planes by FFmpeg. OpenCV decodes the rare kinds, and those that are wanted small."""

import threading
from collections.abc import Callable
from typing import Any

import av
import cv2
import numpy as np

from streampipe.decode.container import new_packet
from streampipe.decode.images.exif import orientation_in
from streampipe.decode.images.jpeg_header import JpegHeader, read_header
from streampipe.decode.pictures import FramePicture
from streampipe.picture import Color, DeferredPicture, Format, Orientation, Picture, check_size
from streampipe.preprocess.arrays import from_array

ReductionFor = Callable[[tuple[int, int]], int]  # from a picture's displayed size to how much smaller it may be decoded

_REDUCED = {2: cv2.IMREAD_REDUCED_GRAYSCALE_2, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 8: cv2.IMREAD_REDUCED_GRAYSCALE_8}
_END_MARK = b"\xff\xd9"
_BEGIN_MARK = b"\xff\xd8"
_STRICT = {"err_detect": "explode"}
_idle = threading.local()  # Each thread keeps its decoder.


def _new_context(options: dict[str, str]) -> Any:
    context: Any = av.CodecContext.create("mjpeg", "r")
    context.options, context.thread_count = dict(options), 1
    return context


def _as_planes(data: bytes, header: JpegHeader, orientation: Orientation) -> Picture | None:
    """None if it may be damaged. FFmpeg is not shown comments, as some would make it flip the picture."""
    context = (header.has_tables and vars(_idle).pop("context", None)) or _new_context(_STRICT)
    try:
        (frame,) = context.decode(new_packet(b"".join([_BEGIN_MARK, *header.essentials, data[header.scan_at :]])))
    except (av.error.FFmpegError, ValueError):
        return None
    _idle.context = context
    color, planes = Color("yuv" if header.components == 3 else "grey"), (1,) * header.components
    form = Format(header.height, header.width, color, planes, header.subsampling, True, orientation)
    return FramePicture(frame, form, form.nbytes)


def _lacks_data(data: bytes) -> bool:
    """libjpeg makes up what is missing. FFmpeg can be told to fail instead, but it also fails on some rare kinds."""

    def decodes(options: dict[str, str]) -> bool:
        try:
            return bool(_new_context(options).decode(new_packet(data)))
        except av.error.FFmpegError:
            return False

    return not decodes(_STRICT) and decodes({})


def _by_opencv(data: bytes, header: JpegHeader, reduction: int) -> Any:
    kind = cv2.IMREAD_GRAYSCALE if header.components == 1 else cv2.IMREAD_COLOR
    flags = cv2.IMREAD_UNCHANGED if reduction == 1 else _REDUCED[reduction] | kind | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def decode_jpeg(data: bytes, name: str, reduction_for: ReductionFor | None = None) -> tuple[Picture, str]:
    """Raises ValueError if some of the picture is missing. One that lacks only its end mark is whole."""
    header = read_header(data)
    check_size(name, header.height, header.width)
    orientation, lacks_mark = orientation_in(header.exif), data.rfind(_END_MARK) < header.scan_at
    data = data + _END_MARK if lacks_mark else data
    size = (header.width, header.height) if orientation.transpose else (header.height, header.width)
    reduction = reduction_for(size) if reduction_for and header.components in (1, 3) else 1
    is_for_ffmpeg = header.is_usual and reduction == 1
    if is_for_ffmpeg and (picture := _as_planes(data, header, orientation)):
        return picture, "ffmpeg"
    if (array := _by_opencv(data, header, reduction)) is None:
        raise ValueError
    picture, library = from_array(array, "bgr", orientation), "opencv"
    # What is missing of a baseline picture comes out mid-grey. A progressive one shows no such sign.
    is_suspect = header.components == 4 or header.is_progressive or bool(np.all(array[-1, -1] == 128))
    if (is_suspect or is_for_ffmpeg or lacks_mark) and _lacks_data(data):
        raise ValueError
    if reduction == 1:
        return picture, library
    form = picture.format._replace(height=header.height, width=header.width)
    whole = DeferredPicture(form, lambda: decode_jpeg(data, name)[0], None)
    whole.reduced = Picture(picture.planes, picture.format._replace(reduction=reduction))
    whole.nbytes = picture.nbytes + len(data)
    return whole, library
