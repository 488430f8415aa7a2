"""Wide reads and writes for the kernels, which numba does not find by itself. None of them checks any bounds.

They are written as LLVM's vector operations, which it turns into the instructions of whatever processor this is.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from streamlib._base.compiling import helper

BYTES = 64  # that `before`, `equal`, `below` and `high_bits` read
WORDS = 16  # that `move` copies
DIGITS = 32  # that `digits` reads, and one less than `number` does

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")  # of the processor that is compiled for

_intrinsic: Any = intrinsic


def _emitted(result: Any, types: tuple[Any, ...], body: Callable[..., Any]) -> tuple[Any, Any]:
    """`body` gets the builder, each array as a pointer, and each number as an int64."""
    signature = result(*(kind if isinstance(kind, numba.types.Array) else numba.int64 for kind in types))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, numba.types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return body(builder, *given) or context.get_dummy_value()

    return signature, emit


def _lanes(count: int, bits: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _all(kind: Any, value: int) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _pointer(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


def _read(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.load(_pointer(builder, data, at, kind), align=1)


def _spread(builder: Any, byte: Any, count: int) -> Any:
    empty = ir.Constant(_lanes(count, 8), ir.Undefined)
    first = builder.insert_element(empty, builder.trunc(byte, ir.IntType(8)), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _all(_lanes(count, 32), 0))


def _first(builder: Any, truths: Any) -> Any:
    """The number of the first lane that is true, or of lanes."""
    found = builder.cttz(builder.bitcast(truths, ir.IntType(truths.type.count)), ir.IntType(1)(0))
    return builder.zext(found, ir.IntType(64))


def _as_digits(builder: Any, data: Any, at: Any) -> Any:
    kind = _lanes(DIGITS, 8)
    return builder.sub(_read(builder, data, at, kind), _all(kind, ord("0")))


@_intrinsic
def pointer(typing: Any, data: Any) -> Any:
    """To an array's first value. An index of it counts values in memory, so it is not multiplied by any stride."""
    return _emitted(numba.types.CPointer(data.dtype), (data,), lambda builder, data: data)


@_intrinsic
def eight(typing: Any, data: Any, at: Any) -> Any:
    """Eight bytes as one number, with the first one lowest."""
    return _emitted(numba.uint64, (data, at), lambda builder, data, at: _read(builder, data, at, ir.IntType(64)))


@_intrinsic
def before(typing: Any, data: Any, at: Any, byte: Any) -> Any:
    """How many bytes from `at` come before the first with this value."""

    def body(builder: Any, data: Any, at: Any, byte: Any) -> Any:
        found = _read(builder, data, at, _lanes(BYTES, 8))
        return _first(builder, builder.icmp_unsigned("==", found, _spread(builder, byte, BYTES)))

    return _emitted(numba.int64, (data, at, byte), body)


def _compared(operator: str, data: Any, at: Any, byte: Any) -> Any:
    def body(builder: Any, data: Any, at: Any, byte: Any) -> Any:
        found, given = _read(builder, data, at, _lanes(BYTES, 8)), _spread(builder, byte, BYTES)
        return builder.bitcast(builder.icmp_signed(operator, found, given), ir.IntType(BYTES))

    return _emitted(numba.uint64, (data, at, byte), body)


@_intrinsic
def equal(typing: Any, data: Any, at: Any, byte: Any) -> Any:
    """A bit for each byte from `at`, with the first one lowest: whether it has this value."""
    return _compared("==", data, at, byte)


@_intrinsic
def below(typing: Any, data: Any, at: Any, byte: Any) -> Any:
    """As `equal`, for the bytes that are less than this one when read as signed, so also for those from 0x80."""
    return _compared("<", data, at, byte)


@helper(forceinline=True)
def high_bits(data: Any, at: Any) -> Any:
    """The highest bit of each byte from `at`, with the first one lowest."""
    return below(data, at, 0)


@_intrinsic
def ones(typing: Any, bits: Any) -> Any:
    return _emitted(numba.int64, (bits,), lambda builder, bits: builder.ctpop(bits))


@_intrinsic
def lowest(typing: Any, bits: Any) -> Any:
    """The index of the lowest bit that is set."""
    return _emitted(numba.int64, (bits,), lambda builder, bits: builder.cttz(bits, ir.IntType(1)(0)))


@_intrinsic
def leading_zeros(typing: Any, bits: Any) -> Any:
    return _emitted(numba.int64, (bits,), lambda builder, bits: builder.ctlz(bits, ir.IntType(1)(0)))


@_intrinsic
def high_product(typing: Any, one: Any, other: Any) -> Any:
    """The upper 64 bits of the product of two unsigned numbers."""

    def body(builder: Any, one: Any, other: Any) -> Any:
        product = builder.mul(*(builder.zext(factor, ir.IntType(128)) for factor in (one, other)))
        return builder.trunc(builder.lshr(product, product.type(64)), one.type)

    return _emitted(numba.uint64, (one, other), body)


@_intrinsic
def digits(typing: Any, data: Any, at: Any) -> Any:
    """How many bytes from `at` are digits."""

    def body(builder: Any, data: Any, at: Any) -> Any:
        found = _as_digits(builder, data, at)
        return _first(builder, builder.icmp_unsigned(">", found, _all(found.type, 9)))

    return _emitted(numba.int64, (data, at), body)


@_intrinsic
def number(typing: Any, data: Any, end: Any, count: Any, decimals: Any) -> Any:
    """What the `count` digits before `end` spell, if they are at most 24: its quotient by 10**16, and the rest.

    The byte before the last `decimals` of them is a point, and is passed over. With `DIGITS` decimals there is none.
    """

    def body(builder: Any, data: Any, end: Any, count: Any, decimals: Any) -> Any:
        def last(count: Any, these: Any, others: Any) -> Any:
            from_end = ir.Constant(these.type, list(reversed(range(DIGITS))))
            return builder.select(builder.icmp_signed("<", from_end, _spread(builder, count, DIGITS)), these, others)

        found, shifted = (_as_digits(builder, data, builder.sub(end, end.type(DIGITS + gap))) for gap in (0, 1))
        found = last(count, last(decimals, found, shifted), _all(found.type, 0))
        for bits, scale in ((8, 10), (16, 100)):  # neighbours are joined into pairs, fours and eights
            kind = _lanes(DIGITS * 4 // bits, 2 * bits)
            found = builder.mul(builder.bitcast(found, kind), _all(kind, scale << bits | 1))
            found = builder.lshr(found, _all(kind, bits))
        found = builder.bitcast(found, kind := _lanes(DIGITS // 8, 64))
        first = builder.mul(builder.and_(found, _all(kind, 2**32 - 1)), _all(kind, 10000))
        found = builder.add(first, builder.lshr(found, _all(kind, 32)))
        high, middle, low = (builder.extract_element(found, ir.IntType(32)(lane)) for lane in (1, 2, 3))
        return cgutils.pack_array(builder, [high, builder.add(builder.mul(middle, end.type(10**8)), low)])

    return _emitted(numba.types.UniTuple(numba.uint64, 2), (data, end, count, decimals), body)


@_intrinsic
def varints(typing: Any, data: Any, start: Any, places: Any, first: Any, target: Any, at: Any) -> Any:
    """Write eight int64, each made of the low seven bits of four bytes, lowest first. It needs AVX2.

    The 32 `places` from `first` on say which bytes those are, of the 16 from `start`. The place 128 gives a zero.
    """

    def body(builder: Any, data: Any, start: Any, places: Any, first: Any, target: Any, at: Any) -> None:
        window, kind = _read(builder, data, start, _lanes(16, 8)), _lanes(32, 8)
        twice = builder.shuffle_vector(window, window, ir.Constant(_lanes(32, 32), [*range(16)] * 2))
        look_up = builder.module.declare_intrinsic("llvm.x86.avx2.pshuf.b", (), ir.FunctionType(kind, [kind] * 2))
        found = builder.call(look_up, [builder.and_(twice, _all(kind, 127)), _read(builder, places, first, kind)])
        for bits in 8, 16:  # close the gaps between neighbours, and then between pairs
            found = builder.bitcast(found, kind := _lanes(128 // bits, 2 * bits))
            high = builder.shl(builder.lshr(found, _all(kind, bits)), _all(kind, bits * 7 // 8))
            found = builder.or_(builder.and_(found, _all(kind, 2**bits - 1)), high)
        builder.store(builder.zext(found, kind := _lanes(8, 64)), _pointer(builder, target, at, kind), align=1)

    return _emitted(numba.void, (data, start, places, first, target, at), body)


@_intrinsic
def move(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    def body(builder: Any, source: Any, start: Any, target: Any, at: Any) -> None:
        kind = _lanes(WORDS, 32)
        builder.store(_read(builder, source, start, kind), _pointer(builder, target, at, kind), align=1)

    return _emitted(numba.void, (source, start, target, at), body)


def _prefetched(locality: int, data: Any, at: Any) -> Any:
    def body(builder: Any, data: Any, at: Any) -> None:
        pointer, word = _pointer(builder, data, at, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, [pointer, *map(word, (0, locality, 1))])

    return _emitted(numba.void, (data, at), body)


@_intrinsic
def prefetch(typing: Any, data: Any, at: Any) -> Any:
    """Have this address fetched into the cache. Any address is safe."""
    return _prefetched(3, data, at)


@_intrinsic
def prefetch_once(typing: Any, data: Any, at: Any) -> Any:
    """As `prefetch`, for what will be read only once, and so need push nothing else out of the cache."""
    return _prefetched(0, data, at)
