"""From the value lists of `Example` features to columns of a schema's types and shapes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data.columns import Bytes, Cells, Column, RaggedColumn, Text, cells, offsets_of
from streamlib._data.stack import PADDED_TEXT_BYTES, stack_cells
from streamlib._sources.fills import WholeFill, fitted, is_sequence, with_fill
from streamlib._sources.schema import Field

from .example import BYTES, FLOATS, INTS, KIND_NAMES, NO_KIND, Feature

# What each kind of list holds, which is also its column's type when there is no schema.
DTYPES: dict[int, np.dtype] = {BYTES: np.dtype(np.uint8), FLOATS: np.dtype(np.float32), INTS: np.dtype(np.int64)}
ANY = np.dtype(np.void)  # of a column whose first records show no type: each row then has its own

Value = Feature | list[Feature]  # a feature, or the steps of a sequence


class ValueLists(NamedTuple):
    """One feature of consecutive records, all of one kind. Record i has `values[offsets[i]:offsets[i + 1]]`."""

    kind: int
    values: Any  # an array of numbers, or `Bytes`. Of a sequence, `ValueLists` with a row for each step
    offsets: np.ndarray
    absent: np.ndarray | None = None  # the rows that have no list

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "ValueLists":
        """From a `Value` for each row."""
        absent = np.array([isinstance(row, Feature) and row.kind == NO_KIND for row in rows], bool)
        if not all(isinstance(row, Feature) for row in rows):
            sequences = [row if isinstance(row, list) else [] for row in rows]
            steps = cls.of([step for sequence in sequences for step in sequence])
            return cls(steps.kind, steps, offsets_of(list(map(len, sequences))), absent)
        kind = max([feature.kind for feature in rows], default=NO_KIND)
        if kind in (BYTES, NO_KIND):
            strings = Bytes.of([piece for feature in rows for piece in feature.pieces])
            return cls(kind, strings, offsets_of([len(feature.pieces) for feature in rows]), absent)
        numbers = RaggedColumn.of([b"".join(feature.pieces) for feature in rows], DTYPES[kind])
        return cls(kind, numbers.values, numbers.offsets, absent)

    @property
    def has_steps(self) -> bool:
        return isinstance(self.values, ValueLists)

    def head(self, rows: int) -> "ValueLists":
        values = self.values.head(self.offsets[rows]) if self.has_steps else self.values[: self.offsets[rows]]
        absent = None if self.absent is None else self.absent[:rows]
        return ValueLists(self.kind, values, self.offsets[: rows + 1], absent)

    def first_with_list(self) -> int | None:
        if self.has_steps:
            return None if (step := self.values.first_with_list()) is None else self.row_of(step)
        return self.first_present()

    def first_present(self) -> int | None:
        if self.absent is None:
            return 0
        return None if self.absent.all() else int(self.absent.argmin())

    def row_of(self, value: int) -> int:
        return int(np.searchsorted(self.offsets, value, "right")) - 1


class Run(NamedTuple):
    """Consecutive records whose features agree in kind."""

    rows: int
    lists: list[ValueLists]  # one for each column
    with_others: Sequence[int]  # records with features or sequences that are no columns: at least one of each sort


class _Misshapen(BadRow):
    pass


def filler(field: Field, value: Any) -> Any:
    """A value of `fill_nulls`, checked: a `WholeFill`, bytes, or else an array of one value of the column's type."""
    with suppress(BadRow):
        if value is None:
            return WholeFill(None)
        if isinstance(value, bytes) and field.dtype in (np.uint8, np.int8):
            _filled(field, value)
            return value
        if (array := fitted(value, _own_dtype(field))) is not None:
            if not is_sequence(value):
                return array
            shape = _shape(field, array.size, 0) if field.shape is not None else (0,) * field.rank
            if field.shape is not None and (array.ndim == 1 or array.shape == shape):
                return WholeFill(array.reshape(shape))
            if field.shape is None and array.ndim <= 2:
                return WholeFill(array if array.size or not shape else array.reshape(shape))
    shaped = "" if field.shape is None else f" and whose shape is {list(field.shape)}"
    kind = "string" if field.dtype.kind == "U" else "unknown" if field.dtype == ANY else field.dtype
    raise ValueError(f"fill_nulls: {value!r} does not fit column {field.name!r}, whose type is {kind}{shaped}.")


def _own_dtype(field: Field) -> np.dtype:
    """For a value that has no list to take one from."""
    return DTYPES[FLOATS] if field.dtype == ANY else field.dtype


def _filled(field: Field, fill: Any) -> np.ndarray | None:
    """What a row without a list holds. With one value, each axis whose size may vary is empty."""
    if isinstance(fill, WholeFill):
        return fill.value  # type: ignore[no-any-return]
    if isinstance(fill, bytes) and not (field.shape is None and field.rank > 1):
        return np.frombuffer(fill, field.dtype).reshape(_shape(field, len(fill), 0))
    shape = (0,) * field.rank if field.shape is None else [max(size, 0) for size in field.shape]
    return np.empty(shape, field.dtype) if isinstance(fill, bytes) else np.full(shape, fill)


def first_rounded(field: Field, lists: ValueLists) -> tuple[int, int] | None:
    """The first row with a whole number that the field's type of float cannot hold, and that number."""
    if lists.kind != INTS or field.dtype.kind != "f":
        return None
    if lists.has_steps:
        found = first_rounded(field, lists.values)
        return found and (lists.row_of(found[0]), found[1])
    values, exact = lists.values, 2 << np.finfo(field.dtype).nmant
    if values.min(initial=0) >= -exact and values.max(initial=0) <= exact:
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(field.dtype).astype(np.float64)
        rounded = np.flatnonzero((cast.astype(np.int64) != values) | (cast >= 2.0**63))
    return (lists.row_of(rounded[0]), int(values[rounded[0]])) if len(rounded) else None


def to_column(field: Field, lists: ValueLists, fill: Any = None) -> Column:
    """Raises `BadRow` for a row that does not fit the field, though not always for the first such row."""
    if lists.absent is not None and lists.absent.any():
        rows = np.flatnonzero(~lists.absent)
        present = ValueLists(lists.kind, lists.values, lists.offsets[np.append(0, rows + 1)])
        try:
            column = to_column(field, present, fill) if len(rows) else Cells([])
        except BadRow as bad:
            raise type(bad)(int(rows[bad.index]), str(bad)) from None
        return with_fill(column, lists.absent, _filled(field, fill))
    if lists.has_steps:
        return _sequences(field, lists, fill)
    if field.dtype == ANY:
        field = field._replace(dtype=DTYPES[lists.kind])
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


def _sequences(field: Field, lists: ValueLists, fill: Any) -> Column:
    """The first axis counts the steps. Steps that differ in shape make a list of arrays."""
    steps, counts = lists.values, np.diff(lists.offsets)
    shape = None if field.shape is None else field.shape[1:]
    step = Field(field.name, field.dtype, shape, min(field.rank, 1) if shape is None else len(shape))

    def misshapen(row: int) -> BadRow:
        return BadRow(
            row,
            f"sequence {field.name!r} does not fit the shape {list(field.shape or ())}, whose first size counts the "
            "steps, and whose others are those of a step. Declare no shape to take any.",
        )

    if field.shape is not None and field.shape[:1] != (-1,) and (wrong := counts != (field.shape or [-1])[0]).any():
        raise misshapen(int(wrong.argmax()))
    if steps.absent.any() and (fill is None or (isinstance(fill, WholeFill) and fill.value is not None)):
        raise BadRow(
            lists.row_of(steps.absent.argmax()),
            f"a step of sequence {field.name!r} holds no list, not even an empty one. "
            f"Give it one value with fill_nulls={{{field.name!r}: ...}}, or None to keep it.",
        )
    inner = (0,) * step.rank if shape is None else tuple(max(size, 0) for size in shape)
    try:
        column = to_column(step, steps, fill) if counts.any() else Cells([])
    except BadRow as bad:
        row = lists.row_of(bad.index)
        raise (misshapen(row) if isinstance(bad, _Misshapen) else BadRow(row, str(bad))) from None
    if isinstance(column, np.ndarray) and all(column.shape[1:]) and (counts.all() or column.shape[1:] == inner):
        return RaggedColumn(column, lists.offsets)
    items = list(cells(column))
    edges = pairwise(lists.offsets.tolist())
    return Cells([_stacked(items[a:b]) if a < b else np.empty((0, *inner), _own_dtype(field)) for a, b in edges])


def _stacked(steps: list[Any]) -> Any:
    forms = {None if step is None else (step.shape, step.dtype.kind) for step in steps}
    return stack_cells(steps) if len(forms) == 1 and None not in forms else steps


def _cast(field: Field, lists: ValueLists) -> np.ndarray:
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
        raise _Misshapen(
            row,
            f"feature {field.name!r} holds {count} values, which do not fit the shape {list(field.shape)}. "
            "Declare the shape [-1] to take any number.",
        )
    return tuple(count // known if size == -1 else size for size in field.shape)


def _raw(field: Field, lists: ValueLists) -> Column:
    """Byte strings as arrays of their bytes."""
    strings: Bytes = lists.values
    data, edges = strings.values.view(field.dtype), strings.offsets[lists.offsets]
    counts = lists.offsets[1:] - lists.offsets[:-1]
    if counts.max() <= 1:
        return _shaped(field, data, edges)
    pieces, found = strings.pieces(), []
    for row, (first, last) in enumerate(pairwise(lists.offsets.tolist())):
        if last - first > 1 and field.shape in (None, (-1,)):
            found.append(np.array(pieces[first:last], object))
            continue
        shape = _shape(field, int(edges[row + 1] - edges[row]), row)
        if last - first > 1 and (shape[:1] != (last - first,) or len(set(map(len, pieces[first:last]))) > 1):
            raise _Misshapen(
                row,
                f"feature {field.name!r} holds {last - first} byte strings, which are not the rows of the shape "
                f"{list(shape)}. They are never padded or joined: declare the shape [-1] to get each as it is.",
            )
        found.append(data[edges[row] : edges[row + 1]].reshape(shape))
    return Cells(found)


def _text(field: Field, lists: ValueLists) -> Column:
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
