"""What the kernel is told about a plan."""

from typing import Any, NamedTuple

import numpy as np

from streampipe.preprocess.color import ToneMap
from streampipe.preprocess.kernel import jit, simd
from streampipe.preprocess.kernel.taps import Taps

Array = np.ndarray[Any, Any]
Memory = tuple[int, int, int, int, int, int]  # the address and the bytes per row of up to three planes
F32 = np.float32

# The array type that carries each type of tensor, as NumPy has no bfloat16; and what the kernel calls it.
STORAGE = {"float32": np.float32, "uint8": np.uint8, "float16": np.uint16, "bfloat16": np.int16}
KINDS = {"float32": simd.FLOAT32, "uint8": simd.UINT8, "float16": simd.FLOAT16, "bfloat16": simd.BFLOAT16}

# The columns of ``Program.components``. Samples START to STOP of a row are what the horizontal filter reads,
# as 16-bit numbers that are GAIN times the stored ones. A WOVEN one stands for all four components of a pixel.
PLANE, SAMPLE_BYTES, PREBLEND, GAIN, START, STOP, FIRST_ROUND, ROUNDS, WOVEN = range(9)


class Program(NamedTuple):
    """A plan, laid out for ``convert``."""

    components: Array
    rounds: Array  # the bytes of every component's horizontal filter
    rows: tuple[Taps, Taps]  # for the first plane, and for the others
    content: tuple[int, int, int, int]  # top, left, height, width
    columns: int  # of the tensor
    transposed: bool
    pitch: int  # the floats in a line of scratch memory
    matrix: Array
    tone: ToneMap  # ``light`` is empty for SDR
    levels: Array  # per channel: scale, shift
    grey: Array  # per channel: the padding's value
    padding: Array  # a row of it for each plane of the tensor
    kind: int  # from ``KINDS``


class Target(NamedTuple):
    """The tensor that is being written: (C, H, W), or (1, H, W * C) for channels last."""

    address: int
    planes: int
    rows: int
    length: int
    kind: int
    item_bytes: int
    spare: int  # the address of room for four vectors


@jit.inline
def address_of(array: Array) -> Any:
    return np.intp(array.ctypes.data)


@jit.inline
def row_of(array: Array, row: Any) -> Any:
    return address_of(array) + row * array.strides[0]
