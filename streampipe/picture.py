"""A decoded picture: the decoder's own planes, and how to read and show them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from streampipe.errors import SourceError

# Well above 8K video (33 megapixels) and the largest phone photos (200).
MAX_PIXELS = 256_000_000


def check_size(name: str, height: int, width: int) -> None:
    """Refuse a picture by its header, before any memory is taken for it."""
    if height * width > MAX_PIXELS:
        raise SourceError(
            f"{name}: a picture of {height}x{width} is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


class Orientation(NamedTuple):
    """From stored to displayed: transpose first, then reverse the displayed rows or columns."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


class Color(NamedTuple):
    """What a picture's components mean."""

    model: Literal["yuv", "rgb", "bgr", "grey"] = "rgb"
    peak: int = 255  # the largest sample value: 255, 1023, 65535, or 1 for floats
    matrix: str = "bt601"
    full_range: bool = True
    transfer: Literal["sdr", "pq", "hlg"] = "sdr"


class Format(NamedTuple):
    """All that is the same from one picture of a stream to the next, and so the key of every cached plan."""

    height: int  # as stored
    width: int
    color: Color = Color()
    components: int = 3  # those past the colour's own are alpha or depth
    subsampling: tuple[int, int] = (1, 1)  # of the chroma planes: rows, columns
    smooth_chroma: bool = False  # libjpeg interpolates chroma; FFmpeg and OpenCV repeat it
    orientation: Orientation = Orientation()
    pixel_aspect: float = 1.0

    @property
    def size(self) -> tuple[int, int]:
        """Height and width as displayed."""
        width = max(1, round(self.width * self.pixel_aspect))
        return (width, self.height) if self.orientation.transpose else (self.height, width)


@dataclass(slots=True, frozen=True)
class Picture:
    """Planes of shape (rows, columns, components), whose rows may be padded.

    Planar YUV has three planes, NV12 two, packed RGB one. They are NumPy arrays,
    or CUDA tensors when the GPU decoded them.
    """

    planes: tuple[Any, ...]
    format: Format
    path: Path | None = None  # of a still image

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self.planes)
