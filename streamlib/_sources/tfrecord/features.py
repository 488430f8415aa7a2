"""From the value lists of `Example` features to columns of a schema's types and shapes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data.columns import Bytes, Cells, Column, RaggedColumn, Text, offsets_of
from streamlib._data.stack import PADDED_TEXT_BYTES
from streamlib._sources.schema import Field

from .example import BYTES, FLOATS, INTS, KIND_NAMES, Feature

# What each kind of list holds, which is also its column's type when there is no schema.
DTYPES: dict[int, np.dtype] = {BYTES: np.dtype(np.uint8), FLOATS: np.dtype(np.float32), INTS: np.dtype(np.int64)}


class Lists(NamedTuple):
    """One feature of consecutive records, all of one kind. Record i has `values[offsets[i]:offsets[i + 1]]`."""

    kind: int
    values: Any  # an array of numbers, or `Bytes`
    offsets: np.ndarray

    @classmethod
    def of(cls, features: Sequence[Feature]) -> "Lists":
        kind = features[0].kind
        if kind == BYTES:
            strings = Bytes.of([piece for feature in features for piece in feature.pieces])
            return cls(kind, strings, offsets_of([len(feature.pieces) for feature in features]))
        numbers = RaggedColumn.of([b"".join(feature.pieces) for feature in features], DTYPES[kind])
        return cls(kind, numbers.values, numbers.offsets)

    def head(self, rows: int) -> "Lists":
        return Lists(self.kind, self.values[: self.offsets[rows]], self.offsets[: rows + 1])

    def row_of(self, value: int) -> int:
        return int(np.searchsorted(self.offsets, value, "right")) - 1


def to_column(field: Field, lists: Lists) -> Column:
    """Raises `BadRow` for a row that does not fit the field, though not always for the first such row."""
    if lists.kind == BYTES and field.dtype.kind == "U":
        return _text(field, lists)
    if lists.kind == BYTES and field.dtype in (np.uint8, np.int8):
        return _raw(field, lists)
    if lists.kind != BYTES and field.dtype.kind != "U":
        return _shaped(field, _cast(field, lists), lists.offsets)
    declared = "string" if field.dtype.kind == "U" else field.dtype
    fitting = "uint8 or string" if lists.kind == BYTES else DTYPES[lists.kind]
    raise BadRow(
        0,
        f"feature {field.name!r} is {KIND_NAMES[lists.kind]}, which cannot be read as {declared}. "
        f"Declare it as {fitting} in the schema.",
    )


def _cast(field: Field, lists: Lists) -> np.ndarray:
    values, dtype = lists.values, field.dtype
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if dtype.kind == "f":
            fits = np.isfinite(cast) == np.isfinite(values)
        elif dtype.kind == "b":
            fits = cast == values
        else:
            fits = (values >= np.iinfo(dtype).min) & (values < np.iinfo(dtype).max + 1)
            if lists.kind == FLOATS:
                fits &= values == np.trunc(values)
    if not fits.all():
        at = int(fits.argmin())
        raise BadRow(
            lists.row_of(at),
            f"feature {field.name!r} holds {values[at]}, which does not fit {dtype}. "
            f"Declare it as {values.dtype} in the schema.",
        )
    return cast


def _shaped(field: Field, values: np.ndarray, offsets: np.ndarray) -> Column:
    counts = offsets[1:] - offsets[:-1]
    if (counts == counts[0]).all():
        return values.reshape(len(counts), *_shape(field, int(counts[0]), 0))
    shape = (-1,) if field.shape is None and field.rank else field.shape
    if shape and shape[0] == -1 and not (counts % (width := math.prod(shape[1:]))).any():
        return RaggedColumn(values.reshape(-1, *shape[1:]), offsets // width)
    rows = enumerate(pairwise(offsets.tolist()))
    return Cells([values[start:stop].reshape(_shape(field, stop - start, row)) for row, (start, stop) in rows])


def _shape(field: Field, count: int, row: int) -> tuple[int, ...]:
    """The shape that `count` values take."""
    if field.shape is None:
        return () if field.rank == 0 and count == 1 else (count,)
    known = abs(math.prod(field.shape))
    if count % known if -1 in field.shape else count != known:
        raise BadRow(
            row,
            f"feature {field.name!r} holds {count} values, which do not fit the shape {list(field.shape)}. "
            "Declare the shape [-1] to take any number.",
        )
    return tuple(count // known if size == -1 else size for size in field.shape)


def _raw(field: Field, lists: Lists) -> Column:
    """Byte strings as arrays of their bytes."""
    strings: Bytes = lists.values
    data, edges = strings.values.view(field.dtype), strings.offsets[lists.offsets]
    counts = lists.offsets[1:] - lists.offsets[:-1]
    if counts.max() <= 1:
        return _shaped(field, data, edges)
    pieces, cells = strings.pieces(), []
    for row, (first, last) in enumerate(pairwise(lists.offsets.tolist())):
        if last - first > 1 and field.shape in (None, (-1,)):
            cells.append(np.array(pieces[first:last], object))
            continue
        shape = _shape(field, int(edges[row + 1] - edges[row]), row)
        if last - first > 1 and (shape[:1] != (last - first,) or len(set(map(len, pieces[first:last]))) > 1):
            raise BadRow(
                row,
                f"feature {field.name!r} holds {last - first} byte strings, which are not the rows of the shape "
                f"{list(shape)}. They are never padded or joined: declare the shape [-1] to get each as it is.",
            )
        cells.append(data[edges[row] : edges[row + 1]].reshape(shape))
    return Cells(cells)


def _text(field: Field, lists: Lists) -> Column:
    strings = []
    for index, piece in enumerate(lists.values.pieces()):
        try:
            strings.append(piece.decode())
        except UnicodeDecodeError:
            raise _not_text(field, lists.row_of(index), piece, "is not UTF-8") from None
        if piece.endswith(b"\0"):
            raise _not_text(field, lists.row_of(index), piece, "ends in a NUL that a text array would drop")
    scalar = field.rank == 0 if field.shape is None else field.shape == ()
    if scalar and (lists.offsets == np.arange(len(lists.offsets))).all():
        return Text(lists.values.values, lists.values.offsets)
    rows = enumerate(pairwise(lists.offsets.tolist()))
    return Cells([_strings(strings[a:b]).reshape(_shape(field, b - a, row)) for row, (a, b) in rows])


def _strings(strings: list[str]) -> np.ndarray:
    padded = 4 * len(strings) * max(map(len, strings), default=0)
    return np.array(strings, object if len(strings) > 1 and padded > PADDED_TEXT_BYTES else str)


def _not_text(field: Field, row: int, piece: bytes, why: str) -> BadRow:
    shown = f"{piece[:40]!r}{'...' if len(piece) > 40 else ''}"
    return BadRow(row, f"feature {field.name!r} holds {shown}, which {why}. Declare it as uint8 to get its bytes.")
