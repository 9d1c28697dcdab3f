"""Telling an image file by its first bytes, counting its pictures, and decoding them."""

import contextlib
import io
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from streampipe.decode.causes import describe
from streampipe.decode.images.exif import orientation_in
from streampipe.decode.images.jpeg import ReductionFor, decode_jpeg
from streampipe.decode.images.signatures import HEAD_BYTES, is_heic, is_tiff, may_be_animated
from streampipe.errors import ConfigError, SourceError
from streampipe.picture import Picture, check_size
from streampipe.preprocess.arrays import as_array, from_array

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "GIF", "AVIF", "JPEG2000")
_JPEG_START = b"\xff\xd8\xff"
_USUAL_DURATION_MS = 100  # for an animation's frame that has none, as in browsers


class DecodedImage(NamedTuple):
    picture: Picture
    library: str
    duration_s: float | None = None  # in an animation


@cache
def _readers() -> list[Any]:
    """Pillow's readers are used directly, as ``Image.open`` has a size limit of its own for the whole process."""
    Image.init()
    return [Image.OPEN[name] for name in _FORMATS if name in Image.OPEN]


def _reader_for(head: bytes) -> Any | None:
    return next((reader for reader, accepts in _readers() if accepts(head[:16]) is True), None)


def can_decode(head: bytes) -> bool:
    return is_tiff(head) or is_heic(head) or _reader_for(head) is not None


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise
    except ConfigError as error:  # Its samples have no known range.
        raise SourceError(f"{name}: {error}") from None
    except Exception as error:  # The libraries' parsers raise whatever their input leads to.
        cause = describe(error) if getattr(error, "errno", None) else "the image is damaged or cut short"
        raise SourceError(f"{name}: {cause}") from None


def _frames_of(header: Any) -> range:
    """An animated PNG may begin with a preview."""
    return range(getattr(header, "default_image", False), getattr(header, "n_frames", 1))


def count_pictures(source: Any) -> int:
    """From its headers. ``source`` has ``open("rb")``. What cannot be read counts as one, and fails when decoded."""
    with contextlib.suppress(Exception), source.open("rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        if is_tiff(head):
            from streampipe.decode.images.tiff import count_pages

            return count_pages(file)
        if may_be_animated(head) and (reader := _reader_for(head)):
            return len(_frames_of(reader(file)))
    return 1


def read_bytes(source: Any, name: str) -> bytes:
    with _explained(name):
        return source.read_bytes()


def decode_image(data: bytes, name: str, reduction_for: ReductionFor | None = None) -> DecodedImage:
    """A file of one picture."""
    first, *others = islice(decode_pictures(io.BytesIO(data), name, reduction_for), 2)
    if others:
        raise SourceError(
            f"{name}: holds several pictures, which its suffix hides here; give it as a source of its own"
        )
    return first


def decode_pictures(file: IO[bytes], name: str, reduction_for: ReductionFor | None = None) -> Iterator[DecodedImage]:
    with _explained(name):
        head = file.read(HEAD_BYTES)
        file.seek(0)
        if head.startswith(_JPEG_START):  # An MPO's other pictures are previews or depth maps.
            yield DecodedImage(*decode_jpeg(file.read(), name, reduction_for))
        elif is_tiff(head):
            from streampipe.decode.images.tiff import decode_pages

            yield from (DecodedImage(*page) for page in decode_pages(file, name))
        elif is_heic(head):
            yield _heic(file, name)
        elif reader := _reader_for(head):
            yield from _opened(file, reader(file), name)
        else:
            raise SourceError(f"{name}: {'not an image' if head else 'the file is empty'}")


def _heic(file: IO[bytes], name: str) -> DecodedImage:
    """libheif joins a phone's tiles, and turns the picture upright."""
    import pillow_heif

    image = pillow_heif.open_heif(file.read(), convert_hdr_to_8bit=False)
    check_size(name, *image.size[::-1])
    return DecodedImage(from_array(np.asarray(image)), "libheif")


def _opened(file: IO[bytes], header: Any, name: str) -> Iterator[DecodedImage]:
    check_size(name, header.height, header.width)
    frames = _frames_of(header)
    if frames.stop == 1 and _is_same_in_opencv(header):
        array = cv2.imdecode(np.frombuffer(_whole(file), np.uint8), cv2.IMREAD_UNCHANGED)
        yield DecodedImage(from_array(array, "bgr", orientation_in(header.info.get("exif"))), "opencv")
    else:
        for number in frames:
            header.seek(number)
            picture = from_array(as_array(header), "rgb", orientation_in(header.info.get("exif")))
            duration_s = (header.info.get("duration") or _USUAL_DURATION_MS) / 1000 if len(frames) > 1 else None
            yield DecodedImage(picture, "pillow", duration_s)


def _whole(file: IO[bytes]) -> bytes:
    position = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(position)
    return data


def _is_same_in_opencv(header: Any) -> bool:
    """OpenCV is quicker, and keeps the 16 bits of a colour picture."""
    if header.format == "PPM":  # It does not scale samples whose largest value is another.
        return header.mode in ("L", "RGB") and (header.tile[0][0] == "raw" or header.tile[0][3][-1] == 65535)
    return header.format in ("PNG", "WEBP") or (header.format == "BMP" and header.tile[0][3][0] == "BGR")
