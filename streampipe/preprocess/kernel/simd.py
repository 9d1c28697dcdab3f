"""A vector of sixteen floats for numba code, with loads and stores by address.

numba's own vectoriser gives up on a loop that looks samples up by index, and a resize is such a loop.
These are LLVM's generic vectors, so the same code becomes AVX2, SSE or NEON.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument.

LANES = 16
CACHE_LINE = 64

# One round of a horizontal filter for one vector of outputs; windows.py builds these.
ROUND: Any = np.dtype([("shuffle", "u1", 4 * LANES), ("weights", "i2", 2 * LANES), ("starts", "u4", 8)])
WINDOW_BYTES = 16
WEIGHT_ONE = 2**14
SAMPLE_BIAS = 2**15
FLOAT32, FLOAT16, BFLOAT16, UINT8 = range(4)  # the kinds of tensor

_BYTE, _INT, _FLOAT = ir.IntType(8), ir.IntType(32), ir.FloatType()
_FLOATS, _INTS, _SHORTS = (ir.VectorType(kind, LANES) for kind in (_FLOAT, _INT, ir.IntType(16)))


def aligned(nbytes: int) -> NDArray[np.uint8]:
    """Uninitialised memory that begins on a cache line."""
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:nbytes]


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


Lanes = Any
_LANES, _ADDRESS = _LanesType(), types.intp
_ROWS = types.UniTuple(_ADDRESS, 2)


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba function of one or two arguments from a function that builds its instructions."""

    def define(build: Callable[..., Any]) -> Any:
        typed = result(*arguments), lambda _context, builder, _signature, values: build(builder, *values)
        return intrinsic((lambda _context, a: typed) if len(arguments) == 1 else (lambda _context, a, b: typed))

    return define


def _read(builder: Any, address: Any, kind: Any, skip: int = 0) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, address.type(skip)), kind.as_pointer()), align=1)


def _read_at(builder: Any, address: Any, offset: Any, kind: Any) -> Any:
    return _read(builder, builder.add(address, builder.zext(offset, address.type)), kind)


def _vector(builder: Any, items: list[Any]) -> Any:
    vector = ir.VectorType(items[0].type, len(items))(ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, _INT(lane))
    return vector


def _items(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, _INT(lane)) for lane in range(vector.type.count)]


def _part(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(list(lanes)))


def _joined(builder: Any, low: Any, high: Any) -> Any:
    return builder.shuffle_vector(low, high, ir.VectorType(_INT, 2 * low.type.count)(list(range(2 * low.type.count))))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _operation(_LANES, _LANES, _LANES)(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["fast"])
    )
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")


@_operation(_LANES, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return _vector(builder, [value] * LANES)


@_operation(_LANES, _LANES, _LANES)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(_LANES, _LANES, _LANES)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation(_LANES, _LANES)
def root(builder: Any, value: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, value)


def _fetch(builder: Any, address: Any) -> None:
    """Start bringing a cache line in. The address need not be valid."""
    target = builder.inttoptr(address, _BYTE.as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), target, _INT(0), _INT(2), _INT(1))


prefetch = _operation(types.void, _ADDRESS)(_fetch)


@_operation(_LANES, _ADDRESS)
def load(builder: Any, address: Any) -> Any:
    return _read(builder, address, _FLOATS)


@intrinsic
def load_each(_context: Any, addresses: Any, skip: Any) -> Any:
    """A vector from ``skip`` bytes past each address of a tuple."""
    vectors = types.UniTuple(_LANES, len(addresses))

    def build(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        places = [builder.add(address, values[1]) for address in cgutils.unpack_tuple(builder, values[0])]
        return context.make_tuple(builder, vectors, [_read(builder, place, _FLOATS) for place in places])

    return vectors(addresses, _ADDRESS), build


@_operation(types.UniTuple(_LANES, 4), _ADDRESS)
def load_woven(builder: Any, address: Any) -> Any:
    """Four vectors whose lanes take turns in memory."""
    woven = _read(builder, address, ir.VectorType(_FLOAT, 4 * LANES))
    return cgutils.pack_array(builder, [_part(builder, woven, range(k, 4 * LANES, 4)) for k in range(4)])


@_operation(_LANES, _ADDRESS)
def load_bytes(builder: Any, address: Any) -> Any:
    return builder.sitofp(builder.zext(_read(builder, address, ir.VectorType(_BYTE, LANES)), _INTS), _FLOATS)


@_operation(_LANES, _ADDRESS)
def load_words(builder: Any, address: Any) -> Any:
    return builder.sitofp(builder.zext(_read(builder, address, _SHORTS), _INTS), _FLOATS)


@_operation(types.void, _ADDRESS, _LANES)
def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, _FLOATS.as_pointer()), align=1)


@_operation(types.void, _ADDRESS, _LANES)
def store_words(builder: Any, address: Any, value: Any) -> None:
    words = builder.trunc(builder.fptosi(value, _INTS), _SHORTS)
    builder.store(words, builder.inttoptr(address, _SHORTS.as_pointer()), align=1)


@_operation(_LANES, _LANES)
def fraction(builder: Any, value: Any) -> Any:
    return builder.fsub(value, builder.sitofp(builder.fptosi(value, _INTS), _FLOATS))


@_operation(_LANES, _ADDRESS, _LANES)
def look_up(builder: Any, table: Any, positions: Any) -> Any:
    """The floats of ``table`` at ``positions``, rounded down."""
    offsets = builder.shl(builder.fptosi(positions, _INTS), _INTS(2))
    return _vector(builder, [_read_at(builder, table, offset, _FLOAT) for offset in _items(builder, offsets)])


@_operation(types.void, _ROWS, _ROWS)
def transpose(builder: Any, source: Any, target: Any) -> None:
    """Copy 8 x 8 floats, rows to columns. Each side is an address and the bytes from one row to the next."""
    kind = ir.VectorType(_FLOAT, 8)

    def addresses(rows: Any) -> list[Any]:
        first, stride = cgutils.unpack_tuple(builder, rows)
        return [builder.add(first, builder.mul(stride, stride.type(row))) for row in range(8)]

    rows = [_read(builder, address, kind) for address in addresses(source)]
    for bit in 4, 2, 1:  # Swap this bit of the row's number with the same bit of the column's.
        low = ir.VectorType(_INT, 8)([8 + lane - bit if lane & bit else lane for lane in range(8)])
        high = ir.VectorType(_INT, 8)([8 + lane if lane & bit else lane + bit for lane in range(8)])
        rows = [builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low) for i in range(8)]
    for row, address in zip(rows, addresses(target), strict=True):
        builder.store(row, builder.inttoptr(address, kind.as_pointer()), align=1)


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _weighed(context: Any, builder: Any, windows: list[Any], shuffle: Any, weights: Any) -> Any:
    """Pick 16-bit samples within each of two windows, and add up each pair's products with its weights.

    LLVM finds the instructions for NEON and SSE, but not AVX2's double ones.
    """
    if is_avx2 := _has(context, "avx2"):
        picked = _call(builder, "llvm.x86.avx2.pshuf.b", shuffle.type, _joined(builder, *windows), shuffle)
    else:
        places = _items(builder, shuffle)
        picked = _vector(
            builder, [builder.extract_element(windows[i // WINDOW_BYTES], at) for i, at in enumerate(places)]
        )
    samples = builder.xor(builder.bitcast(picked, _SHORTS), _SHORTS(-SAMPLE_BIAS))
    if is_avx2:
        return _call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(_INT, LANES // 2), samples, weights)
    products = builder.mul(builder.sext(samples, _INTS), builder.sext(weights, _INTS))
    return builder.add(*(_part(builder, products, range(side, LANES, 2)) for side in (0, 1)))


@intrinsic
def weigh_pairs(_context: Any, row: Any, table: Any, later_row: Any) -> Any:
    """One ``ROUND`` on a row. Samples count as 16 bits less ``SAMPLE_BIAS``, because the multiply-add is signed.

    It also starts to fetch the same samples of a later row.
    """

    def build(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        row, table, later_row = values
        shuffles, weights, starts = (ROUND.fields[name][1] for name in ROUND.names)
        sums = []
        for half in (0, 1):
            offsets = [_read(builder, table, _INT, starts + 8 * half + skip) for skip in (0, 4)]
            _fetch(builder, builder.add(later_row, builder.zext(offsets[0], row.type)))
            windows = [_read_at(builder, row, offset, ir.VectorType(_BYTE, WINDOW_BYTES)) for offset in offsets]
            shuffle = _read(builder, table, ir.VectorType(_BYTE, 2 * WINDOW_BYTES), shuffles + 32 * half)
            sums.append(
                _weighed(context, builder, windows, shuffle, _read(builder, table, _SHORTS, weights + 32 * half))
            )
        return builder.sitofp(_joined(builder, *sums), _FLOATS)

    return _LANES(_ADDRESS, _ADDRESS, _ADDRESS), build


def _round_off(builder: Any, floats: Any, places: int) -> Any:
    """The floats' bits less their last ``places``, rounded half to even."""
    bits = builder.bitcast(floats, _INTS)
    odd = builder.and_(builder.lshr(bits, _INTS(places)), _INTS(1))
    return builder.lshr(builder.add(builder.add(bits, odd), _INTS(2 ** (places - 1) - 1)), _INTS(places))


def _narrowed(context: Any, builder: Any, floats: Any, kind: int) -> Any:
    if kind == FLOAT32:
        return floats
    if kind == FLOAT16 and _has(context, "f16c"):
        return builder.bitcast(builder.fptrunc(floats, ir.VectorType(ir.HalfType(), LANES)), _SHORTS)
    if kind == UINT8:
        return builder.trunc(builder.fptosi(builder.fadd(floats, _FLOATS(0.5)), _INTS), ir.VectorType(_BYTE, LANES))
    if kind == BFLOAT16:
        bits = _round_off(builder, floats, 16)
    else:  # Scaling moves the exponent to float16's bias. LLVM's own conversion does not link on every processor.
        bits = _round_off(builder, builder.fmul(floats, _FLOATS(2.0**-112)), 13)
        bits = builder.or_(bits, builder.and_(builder.lshr(bits, _INTS(3)), _INTS(0x8000)))
    return builder.trunc(bits, _SHORTS)


def _woven(context: Any, builder: Any, vectors: Any, kind: int) -> Any:
    """A lane of each vector in turn, in the tensor's type."""
    parts = [_narrowed(context, builder, each, kind) for each in cgutils.unpack_tuple(builder, vectors)]
    order = [k * LANES + lane for lane in range(LANES) for k in range(len(parts))]
    a, b, c, d = (parts * 4)[:4]
    return _part(builder, _joined(builder, _joined(builder, a, b), _joined(builder, c, d)), order)


def _stream(builder: Any, address: Any, value: Any) -> None:
    """Whole cache lines go past the cache: a tensor would push the decoder's reference frames out of it."""
    target = builder.inttoptr(address, value.type.as_pointer())
    is_aligned = cgutils.is_null(builder, builder.urem(address, address.type(CACHE_LINE)))
    with builder.if_else(is_aligned, likely=True) as (aligned, other):
        with aligned:
            streamed = builder.store(value, target, align=CACHE_LINE)
            streamed.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))
        with other:
            builder.store(value, target, align=1)


@intrinsic
def put(_context: Any, address: Any, kind: Any, vectors: Any) -> Any:
    """Write up to four vectors, interleaved. Choosing their type as it runs lets one compiled kernel serve all."""

    def build(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        address, kind, vectors = values
        done = builder.append_basic_block()
        switch = builder.switch(kind, done)
        for each in FLOAT32, FLOAT16, BFLOAT16, UINT8:
            switch.add_case(each, block := builder.append_basic_block())
            builder.position_at_end(block)
            value = _woven(context, builder, vectors, each)
            if each == FLOAT32:
                _stream(builder, address, value)
            else:
                builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(_ADDRESS, _ADDRESS, vectors), build


@intrinsic
def copy_bytes(_context: Any, target: Any, source: Any, count: Any) -> Any:
    """Keep it out of loops: its call costs them their registers."""

    def build(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(address, _BYTE.as_pointer()) for address in values[:2])
        cgutils.raw_memcpy(builder, target, source, values[2], 1)

    return types.void(_ADDRESS, _ADDRESS, _ADDRESS), build
