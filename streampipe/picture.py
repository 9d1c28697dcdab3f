"""A decoded picture: the decoder's own planes, and how to read and show them."""

import math
from collections.abc import Callable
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
    plane_components: tuple[int, ...] = (3,)  # (1, 1, 1) for planar YUV, (1, 2) for NV12
    subsampling: tuple[int, int] = (1, 1)  # of the chroma planes: rows, columns
    smooth_chroma: bool = False  # libjpeg interpolates chroma; FFmpeg and OpenCV repeat it
    orientation: Orientation = Orientation()
    pixel_aspect: float = 1.0
    reduction: int = 1  # Each sample stands for so many pixels each way, as in a JPEG that was decoded small.

    @property
    def components(self) -> int:
        """Those past the colour's own are alpha or depth."""
        return sum(self.plane_components)

    @property
    def sample(self) -> str:
        return {255: "uint8", 1: "float32"}.get(self.color.peak, "uint16")

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """Each plane's rows, columns and components."""
        chroma = -(-self.height // self.subsampling[0]), -(-self.width // self.subsampling[1])
        return [(*(chroma if i else (self.height, self.width)), count) for i, count in enumerate(self.plane_components)]

    @property
    def nbytes(self) -> int:
        """Of its planes."""
        return sum(map(math.prod, self.shapes)) * {255: 1, 1: 4}.get(self.color.peak, 2)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width as displayed."""
        height, width = self.height * self.reduction, max(1, round(self.width * self.pixel_aspect)) * self.reduction
        return (width, height) if self.orientation.transpose else (height, width)


class Picture:
    """Planes of ``format.shapes``, whose rows may be padded: NumPy arrays, or CUDA tensors if the GPU decoded them."""

    __slots__ = "_planes", "decode_again", "format", "nbytes", "path"
    fitted: "Picture | None" = None  # what the tensor shows of it, already resized, where a cache has that
    reduced: "Picture | None" = None  # all of it, with no more pixels than the tensor needs

    def __init__(self, planes: tuple[Any, ...], form: Format) -> None:
        self._planes, self.format = planes, form
        self.nbytes: int = sum(plane.nbytes for plane in planes)
        self.path: Path | None = None  # of a still image
        self.decode_again: Callable[[], Picture] | None = None  # If set, the planes go once the tensor is made.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has plain arrays of its own, wherever this one's planes are."""
        whole = self.whole()
        planes = tuple(plane if hasattr(plane, "ctypes") else plane.cpu().numpy() for plane in whole.planes)
        return _restored, (planes, whole.format, self.path)

    @property
    def planes(self) -> tuple[Any, ...]:
        return self._planes

    def whole(self) -> "Picture":
        """The one to draw from at full size."""
        return self

    def memory(self) -> tuple[int, ...] | None:
        """Each plane's address and bytes per row; None unless the CPU kernel can read them there."""
        return tuple(number for plane in self._planes for number in (plane.ctypes.data, plane.strides[0]))


class CardPicture(Picture):
    """One that a GPU decoded. Its ``planes`` are tensors there, which are whole by the time that they are given."""

    __slots__ = ()

    def memory(self) -> None:
        return None

    def card_memory(self) -> tuple[int, ...]:
        """Each plane's address on the card and bytes per row, once it is whole."""
        raise NotImplementedError


class DeferredPicture(Picture):
    """A picture whose full-size planes are fetched only if someone asks for them."""

    __slots__ = "_fetch", "fitted", "reduced"

    def __init__(
        self, form: Format, fetch: Callable[[], Picture], path: Path | None, fitted: Picture | None = None
    ) -> None:
        super().__init__((), form)
        self._fetch, self.path, self.fitted, self.reduced = fetch, path, fitted, None
        self.nbytes = fitted.nbytes if fitted else 0

    def whole(self) -> Picture:
        return self._fetch()


def _restored(planes: tuple[Any, ...], form: Format, path: Path | None) -> Picture:
    picture = Picture(tuple(plane if plane.flags.c_contiguous else plane.copy("C") for plane in planes), form)
    picture.path = path
    return picture
