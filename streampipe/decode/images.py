"""Still images: JPEG as YUV planes where libturbojpeg is installed, HEIC through libheif, the rest by OpenCV."""

import io
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from streampipe.decode.container import HEIC_BRANDS, describe
from streampipe.errors import SourceError
from streampipe.picture import Color, Format, Orientation, Picture, check_size
from streampipe.preprocess.arrays import from_array

_ORIENTATION_TAG = 0x0112
_EXIF_ORIENTATIONS = {
    2: Orientation(False, False, True),
    3: Orientation(False, True, True),
    4: Orientation(False, True, False),
    5: Orientation(True, False, False),
    6: Orientation(True, False, True),
    7: Orientation(True, True, True),
    8: Orientation(True, True, False),
}


@cache
def turbojpeg() -> Any | None:
    import turbojpeg

    class Quiet(turbojpeg.TurboJPEG):
        def _TurboJPEG__report_error(self, handle: int) -> None:
            """The library's private hook. It warns of harmless oddities that many cameras write, such as padding."""
            if self._TurboJPEG__get_error_code(handle) != turbojpeg.TJERR_WARNING:
                raise OSError("libturbojpeg cannot decode it")

    try:
        return Quiet()
    except (RuntimeError, OSError):
        return None


@cache
def _header_readers() -> list[Any]:
    """Pillow's readers are used directly, as ``Image.open`` has a size limit of its own for the whole process."""
    Image.init()
    return [
        Image.OPEN[name] for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF") if name in Image.OPEN
    ]


def _header(data: bytes, name: str) -> Any:
    for reader, accepts in _header_readers():
        if accepts(data[:16]) is True:
            try:
                return reader(io.BytesIO(data))
            except Exception:  # Pillow's parsers raise whatever their input leads to.
                raise SourceError(f"{name}: the image's header is damaged") from None
    raise SourceError(f"{name}: {'not an image' if data else 'the file is empty'}")


def _orientation(header: Any) -> Orientation:
    """OpenCV turns a TIFF itself. For a PNG, ``getexif`` would decode the whole picture."""
    if header.format == "TIFF" or "exif" not in header.info:
        return Orientation()
    exif = Image.Exif()
    try:
        exif.load(header.info["exif"])
        return _EXIF_ORIENTATIONS.get(exif.get(_ORIENTATION_TAG, 1), Orientation())
    except Exception:  # Broken metadata does not keep a viewer from showing the picture.
        return Orientation()


def _jpeg_planes(data: bytes, header: Any, orientation: Orientation) -> Picture | None:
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


def _is_heic(head: bytes) -> bool:
    """AVIF may begin with the same general brand."""
    return (
        head[4:8] == b"ftyp"
        and head[8:12].decode("latin-1") in HEIC_BRANDS
        and b"avif" not in head[: int.from_bytes(head[:4])]
    )


def _heic(data: bytes, name: str) -> Picture:
    """libheif joins a phone's tiles, and turns the picture upright."""
    import pillow_heif

    try:
        image = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
        check_size(name, *image.size[::-1])
        return from_array(np.asarray(image))
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError):
        raise SourceError(f"{name}: the image is damaged or cut short") from None


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"{path}: {describe(error)}") from None


def decode_image(data: bytes, path: Path) -> tuple[Picture, str]:
    """With the name of the library that decoded it."""
    picture, library = (_heic(data, str(path)), "libheif") if _is_heic(data) else _decoded(data, str(path))
    picture.path = path
    return picture, library


def _decoded(data: bytes, name: str) -> tuple[Picture, str]:
    header = _header(data, name)
    check_size(name, header.height, header.width)
    orientation = _orientation(header)
    if header.format == "JPEG":
        if data.rfind(b"\xff\xd9") < header.fp.tell():  # Decoders would make up the rest in grey.
            raise SourceError(f"{name}: the image is cut short")
        if picture := _jpeg_planes(data, header, orientation):
            return picture, "libturbojpeg"
    try:
        array = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        array = None
    if array is None:
        raise SourceError(f"{name}: the image is damaged or cut short")
    if array.dtype not in (np.uint8, np.uint16, np.float32):
        raise SourceError(f"{name}: its samples are {array.dtype}; uint8, uint16 and float32 are supported")
    if array.dtype == np.float32:  # What is brighter than white is shown as white.
        array = np.nan_to_num(array).clip(0, 1)
    return from_array(array, "bgr", orientation), "opencv"
