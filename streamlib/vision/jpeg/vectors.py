"""The decoder's arithmetic, as LLVM's vector operations, which check no bounds."""

from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

# For each size of the result: how much each of the 8 frequencies adds to the first half of the pixels, in fixed point,
# and the position of the point. The other half mirrors them. These are the products of libjpeg's "islow" factors, whose
# rounding decides the last bit of a pixel.
_WEIGHTS = {
    8: (
        [
            (8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260),
            (8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436),
            (8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633),
            (8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363),
        ],
        13,
    ),
    4: (
        [(16384, 20995, 15137, 7373, 0, -4926, -6270, -4176), (16384, 8697, -15137, -17799, 0, 11893, 6270, -1730)],
        14,
    ),
    2: ([(32768, 29692, 0, -10426, 0, 6967, 0, -5906)], 15),
    1: ([(8192, 0, 0, 0, 0, 0, 0, 0)], 13),
}

# Where a file puts the coefficient of each row and column: it runs to and fro along the diagonals.
_ZIGZAG = sorted(range(64), key=lambda at: (diagonal := at // 8 + at % 8, at if diagonal % 2 else -at))
_PLACES = [_ZIGZAG.index(at) for at in range(64)]

PIXELS = 32  # that `to_rgb` makes at a time

_intrinsic: Any = intrinsic(prefer_literal=True)


class _Lanes:
    """A vector of integers in the code that is being built."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __len__(self) -> int:
        return int(self.value.type.count)

    def _do(self, operation: str, other: "_Lanes | int | list[int]") -> "_Lanes":
        return _Lanes(self.builder, getattr(self.builder, operation)(self.value, self._like(other)))

    def _like(self, other: "_Lanes | int | list[int]") -> Any:
        """A number is for every lane, and a list is repeated."""
        if isinstance(other, _Lanes):
            return other.value
        numbers = other if isinstance(other, list) else [other]
        return ir.Constant(self.value.type, numbers * (len(self) // len(numbers)))

    __add__ = partialmethod(_do, "add")
    __sub__ = partialmethod(_do, "sub")
    __mul__ = partialmethod(_do, "mul")
    __rshift__ = partialmethod(_do, "ashr")

    def pick(self, lanes: Sequence[int], more: "_Lanes | int" = 0) -> "_Lanes":
        order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
        return _Lanes(self.builder, self.builder.shuffle_vector(self.value, self._like(more), order))

    def cast(self, operation: str, bits: int) -> "_Lanes":
        kind = ir.VectorType(ir.IntType(bits), len(self))
        return _Lanes(self.builder, getattr(self.builder, operation)(self.value, kind))

    def dot(self, first: int, second: int) -> "_Lanes":
        """Each pair of int16 to the int32 sum of its products with these. On x86 that is one instruction."""
        if first == 1 << 15:  # which is no int16
            return self.dot(-first, -second) * -1
        products = self.cast("sext", 32) * [first, second]
        return products.pick(range(0, len(self), 2)) + products.pick(range(1, len(self), 2))

    def clipped(self, least: int, most: int) -> "_Lanes":
        value = self.value
        for comparison, limit in ("<", self._like(least)), (">", self._like(most)):
            value = self.builder.select(self.builder.icmp_signed(comparison, value, limit), limit, value)
        return _Lanes(self.builder, value)

    def beyond(self, limit: "_Lanes | int") -> Any:
        """Whether any lane's magnitude is larger."""
        truths = self.builder.icmp_unsigned(
            ">", (self + limit).value, (_Lanes(self.builder, self._like(limit)) * 2).value
        )
        bits = self.builder.bitcast(truths, ir.IntType(len(self)))
        return self.builder.icmp_unsigned("!=", bits, bits.type(0))


class _Memory:
    """An array in the code that is being built, as flat. A place in it is a sum of numbers."""

    def __init__(self, builder: Any, data: Any) -> None:
        self.builder, self.data = builder, data

    def _pointer(self, kind: Any, place: tuple[Any, ...]) -> Any:
        pointer = self.data
        for part in place:
            pointer = self.builder.gep(pointer, [ir.IntType(64)(part) if isinstance(part, int) else part])
        return self.builder.bitcast(pointer, kind.as_pointer())

    def read(self, count: int, bits: int, *place: Any) -> _Lanes:
        pointer = self._pointer(ir.VectorType(ir.IntType(bits), count), place)
        return _Lanes(self.builder, self.builder.load(pointer, align=1))

    def write(self, lanes: _Lanes, *place: Any) -> None:
        self.builder.store(lanes.value, self._pointer(lanes.value.type, place), align=1)


def _emitted(result: Any, types: tuple[Any, ...], body: Callable[..., Any]) -> tuple[Any, Any]:
    """`body` gets the builder, each array as `_Memory`, and each number as an int64."""
    kept = numba.types.Array, numba.types.IntegerLiteral  # numba finds the code for a call by its signature
    signature = result(*(kind if isinstance(kind, kept) else numba.int64 for kind in types))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            _Memory(builder, context.make_array(kind)(context, builder, value).data)
            if isinstance(kind, numba.types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return body(builder, *given) or context.get_dummy_value()

    return signature, emit


def _joined(parts: list[_Lanes]) -> _Lanes:
    while len(parts) > 1:
        parts = [left.pick(range(2 * len(left)), right) for left, right in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _interleaved(*parts: _Lanes) -> _Lanes:
    length, padded = len(parts[0]), [*parts, parts[0]][: len(parts) + len(parts) % 2]
    return _joined(padded).pick([part * length + lane for lane in range(length) for part in range(len(parts))])


def _transformed(lanes: _Lanes, lines: list[Sequence[int]], size: int, shift: int) -> _Lanes:
    """The 8 frequencies at each of `lines` to `size` pixels, over `2**shift`: first every line's first pixel."""
    weights, point = _WEIGHTS[size]
    shift += point
    made = {}
    for pixel, factors in enumerate(weights):
        outer, inner, low, high = (
            lanes.pick([line[each] for line in lines for each in pair]).dot(*(factors[each] for each in pair))
            for pair in ((0, 4), (2, 6), (1, 3), (5, 7))
        )
        even, odd = outer + (1 << shift - 1) + inner, low + high
        made[pixel], made[size - 1 - pixel] = even + odd, even - odd
    return _joined([made[pixel] >> shift for pixel in range(size)]).clipped(-(1 << 15), (1 << 15) - 1).cast("trunc", 16)


@_intrinsic
def idct(typing: Any, size: Any, coefficients: Any, steps: Any, plane: Any, at: Any, stride: Any) -> Any:
    """Write a block's `size` rows of `size` pixels into `plane`, from `at` on.

    `steps` has the 64 steps of quantisation, and then the largest coefficient for each. It returns whether a value was
    so large that libjpeg-turbo's result would depend on the processor. No encoder makes those from a picture.
    """
    side = size.literal_value

    def body(builder: Any, _: Any, coefficients: _Memory, steps: _Memory, plane: _Memory, at: Any, stride: Any) -> Any:
        given = coefficients.read(64, 16)
        halfway = _transformed(given * steps.read(64, 16), [_PLACES[column::8] for column in range(8)], side, -2)
        whole = _transformed(halfway, [range(8 * row, 8 * row + 8) for row in range(side)], side, 5)
        pixels = (whole + 128).clipped(0, 255).cast("trunc", 8)
        for row in range(side):
            plane.write(pixels.pick(range(row, side * side, side)), at, *[stride] * row)
        return builder.or_(given.beyond(steps.read(64, 16, 64)), builder.or_(halfway.beyond(8191), whole.beyond(511)))

    return _emitted(numba.boolean, (size, coefficients, steps, plane, at, stride), body)


@_intrinsic
def to_rgb(
    typing: Any, shares: Any, planes: Any, y: Any, cb: Any, cr: Any, far: Any, reach: Any, rgb: Any, at: Any
) -> Any:
    """Make `PIXELS` pixels of those at `y`, `cb` and `cr` in the planes.

    Where 2 or 4 pixels share a sample of colour, each takes a quarter from the next one, which is `reach` to its side,
    and a quarter from the line that is `far` away.
    """
    sharing = shares.literal_value

    def body(
        builder: Any, _: Any, planes: _Memory, y: Any, cb: Any, cr: Any, far: Any, reach: Any, rgb: _Memory, at: Any
    ) -> None:
        def levels(count: int, *place: Any) -> _Lanes:
            return planes.read(count, 8, *place).cast("zext", 16)

        def colour(start: Any) -> _Lanes:
            if sharing == 1:
                return levels(PIXELS, start) - 128
            before, own, after = (
                levels(PIXELS // 2, start, aside) * 3 + levels(PIXELS // 2, start, aside, far)
                for aside in (builder.neg(reach), 0, reach)
            )
            halves = [8, 7] if sharing == 4 else [4, 8]  # libjpeg rounds up and down in turn
            return (_interleaved(own * 3 + before, own * 3 + after) + halves >> 4) - 128

        def part(pairs: _Lanes, of_blue: int, of_red: int) -> _Lanes:
            return (pairs.dot(of_blue, of_red) + (1 << 15) >> 16).cast("trunc", 16)

        luma, blue, red = levels(PIXELS, y), colour(cb), colour(cr)
        pairs = _interleaved(blue, red)  # JFIF's factors in 16 bits after the point, less their nearest whole numbers
        made = red + part(pairs, 0, 26345), part(pairs, -22554, 18734) - red, blue * 2 + part(pairs, -14942, 0)
        rgb.write(_interleaved(*((luma + each).clipped(0, 255).cast("trunc", 8) for each in made)), at)

    return _emitted(numba.void, (shares, planes, y, cb, cr, far, reach, rgb, at), body)


@_intrinsic
def widen(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Copy 8 int8 to as many int16."""

    def body(builder: Any, source: _Memory, start: Any, target: _Memory, at: Any) -> None:
        target.write(source.read(8, 8, start).cast("sext", 16), at)

    return _emitted(numba.void, (source, start, target, at), body)


@_intrinsic
def big_endian(typing: Any, data: Any, at: Any) -> Any:
    """Eight bytes as one number, with the first one highest."""

    def body(builder: Any, data: _Memory, at: Any) -> Any:
        return builder.bswap(builder.bitcast(data.read(8, 8, at).value, ir.IntType(64)))

    return _emitted(numba.uint64, (data, at), body)
