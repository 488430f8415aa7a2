"""From the user's values to a column, in two steps.

Each value is *frozen* as it arrives, because user code may refill the same array or dict for the next row. Then
`column_of` finds the tightest form for all of them. A frozen value is one of:

    None, a number, str, bytes     itself
    (bytes, dtype, shape)          a small array
    LargeArray                     a large one
    FrozenRecord, _List            a branch of a tree, with frozen values in it
    _Pickle, _SparseRow            any other object

At the top of a column, numbers, text and even lists become arrays. Inside a tree, each value stays what it is.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadValue

from . import objects, sparse
from .arrays import as_array, without_tensors
from .columns import Bytes, Cells, Column, Lists, Nullable, Pickled, RaggedColumn, Records, Scalars, Sparse, Text
from .slabs import slab_with
from .tensor import Tensor
from .trees import ATOMS, Structure, fields_of

LARGE_BYTES = 8 << 10  # an array from this size is copied straight to its row of the column
DEEPEST = 32  # levels of a tree. A deeper value counts as one object

NUMBERS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
NUMBERS |= {np.dtype(code).type: code for code in "?bBhHiIlLqQefdFD"}
_ATOMS = ATOMS | NUMBERS.keys()


class AsItIs(NamedTuple):
    """A value that must arrive unchanged, with its tensors, and with no list made an array."""

    value: Any


class _Pickle(bytes):
    pass


class _SparseRow(bytes):
    pass


class _List(list[Any]):
    pass


class FrozenRecord:
    __slots__ = ("fields", "structure")

    def __init__(self, structure: Structure, fields: list[Any]) -> None:
        self.structure, self.fields = structure, fields


class LargeArray:
    """It is `rows[row]`."""

    __slots__ = ("row", "rows")

    def __init__(self, rows: np.ndarray, row: int) -> None:
        self.rows, self.row = rows, row


class _TooDeep(Exception):
    pass


_FROZEN: dict[type | None, type[RaggedColumn]] = {bytes: Bytes, _Pickle: Pickled, _SparseRow: Sparse}


class Freezer:
    """Freezes the values of one block, row by row.

    A row's n-th large array goes into the n-th *slab*: room in the ring for a block of arrays like the first row's.
    """

    def __init__(self, *, copies: bool = True) -> None:
        self._copies = copies  # of large arrays
        self.size = 0  # bytes, more or less
        self._row = self._ordinal = 0
        self._first: list[LargeArray] | None = (
            None  # the first row's large arrays, which are not copied until `make_slabs`
        )
        self._slabs: list[np.ndarray] = []

    def begin_row(self, row: int) -> None:
        self._row, self._ordinal, self._first = row, 0, None if row else []

    def make_slabs(self, rows: int) -> None:
        """After the first row. That memory is taken at once."""
        first, self._first = self._first or [], None
        for large in first:
            large.rows = slab_with(large.rows[0, ...], rows)
            self._slabs.append(large.rows)

    def value(self, value: Any) -> Any:
        """At the top of a column."""
        kind = type(value)
        if kind is np.ndarray:
            if value.dtype.hasobject and value.ndim == 0 and type(value.item()) is bytes:
                return self.tree(value.item())
            return self._array(value, True)
        if kind is AsItIs:
            return self._object(value.value)
        if kind is not dict:
            if isinstance(value, str):
                value = "".join(value)  # a plain str, whatever its subclass would print
            elif isinstance(value, bytes | bytearray) and not isinstance(value, np.bytes_):
                value = bytes(value)
            elif isinstance(value, sparse.Ragged):
                if np.asarray(value.values).dtype.kind in "biufc":
                    self.size += len(row := _SparseRow(Sparse.row(value)))
                    return row
            elif (array := as_array(value)) is not None:
                return self.value(array)
        return self.tree(value)

    def tree(self, value: Any) -> Any:
        try:
            return self._tree(value, DEEPEST, True)
        except _TooDeep:
            return self._object(value)

    def _tree(self, value: Any, depth: int, once: bool, keeps_tensors: bool = False) -> Any:
        """`once` says that each row has one such value, as it is in no list."""
        kind = type(value)
        if kind is np.ndarray:
            return self._array(value, once)
        if kind in _ATOMS:
            self.size += len(value) if kind is str or kind is bytes else 8
            return value
        if not depth:
            raise _TooDeep
        if kind is list:
            if NUMBERS.keys() >= set(map(type, value)):
                self.size += 8 * len(value)
                return _List(value)
            if not isinstance(value[0], str | list | tuple | dict):  # many small things are quicker to pickle
                return _List([self._tree(item, depth - 1, False, keeps_tensors) for item in value])
        elif record := fields_of(value):
            structure, fields = record
            keeps_tensors |= structure.kind == "dataclass"  # as its methods may rely on them
            return FrozenRecord(structure, [self._tree(field, depth - 1, once, keeps_tensors) for field in fields])
        if kind is Tensor:
            return self._array(value.view(np.ndarray), once)
        if not keeps_tensors and type(value := without_tensors(value)) is np.ndarray:
            return self._array(value, once)
        return self._object(value)

    def _array(self, array: np.ndarray, once: bool) -> Any:
        if array.dtype.hasobject:
            return self._object(array)
        self.size += (nbytes := array.nbytes)
        if nbytes < LARGE_BYTES:
            return array.tobytes(), array.dtype, array.shape
        if once and self._first is not None:
            self._first.append(large := LargeArray(array[None], 0))
            return large
        if once and self._ordinal < len(self._slabs):
            slab, row = self._slabs[self._ordinal], self._row
            self._ordinal += 1
            if row < len(slab) and array.shape == slab.shape[1:] and array.dtype == slab.dtype:
                slab[row] = array
                return LargeArray(slab, row)
        return LargeArray(array[None].copy() if self._copies else array[None], 0)

    def _object(self, value: Any) -> _Pickle:
        try:
            objects.from_bytes(np.frombuffer(frozen := _Pickle(objects.to_bytes(value)), np.uint8))
        except Exception as error:
            raise BadValue(
                f"a value of type {type(value).__name__} cannot be sent between processes ({error}). "
                "Return arrays, numbers, text or objects that can be pickled."
            ) from error
        self.size += len(frozen)
        return frozen


def freeze(values: Iterable[Any], *, exact: bool = False) -> Column:
    """The column of values that are all there already. With `exact`, each stays what it is, as inside a tree."""
    freezer = Freezer(copies=False)
    frozen = freezer.tree if exact else freezer.value
    return column_of([each if type(each) is str or type(each) in NUMBERS else frozen(each) for each in values], exact)


def column_of(values: list[Any], exact: bool = False) -> Column:
    """The tightest form in which each of these frozen values stays what it would be alone."""
    kinds = set(map(type, values))
    if not kinds:
        return np.empty(0)
    if type(None) in kinds:
        present = [value for value in values if value is not None]
        return Nullable.of(column_of(present, exact), np.array([value is not None for value in values]))
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind is _List:
        return Lists.of(column_of(list(chain.from_iterable(values)), exact=True), list(map(len, values)))
    if kind is FrozenRecord:
        structures = [value.structure for value in values]
        if structures.count(structures[0]) == len(values):
            fields = zip(*[value.fields for value in values], strict=True)
            return Records(structures[0], [column_of(list(field), exact=True) for field in fields])
    elif (leaf := _leaf(kind, values)) is not None:
        return as_kind(kind, leaf, exact)
    return Cells([_thawed(value, exact) for value in values])


def as_kind(kind: type | None, leaf: Column, exact: bool) -> Column:
    """With `exact`, a column of numbers or text notes that its values were scalars of this type."""
    return Scalars("python" if kind in ATOMS else "numpy", [leaf]) if exact and kind in _ATOMS else leaf


def _leaf(kind: type | None, values: list[Any]) -> Column | None:
    if kind is str:
        return Text.of_strings(values)
    if kind in _FROZEN:
        return _FROZEN[kind].of(values)
    if kind in NUMBERS:
        try:
            return np.array(values, NUMBERS[kind])
        except OverflowError:
            return None
    if kind is LargeArray:
        slab = values[0].rows
        in_order = all(value.rows is slab and value.row == row for row, value in enumerate(values))
        return slab[: len(values)] if in_order else None
    return _of_small_arrays(*zip(*values, strict=True)) if kind is tuple else None


def _of_small_arrays(data: Sequence[bytes], dtypes: Sequence[np.dtype], shapes: Sequence[Any]) -> Column | None:
    count, dtype, shape = len(data), dtypes[0], shapes[0]
    one_dtype, one_shape = dtypes.count(dtype) == count, shapes.count(shape) == count
    if one_dtype and one_shape:
        return np.ndarray((count, *shape), dtype, bytearray().join(data))
    if one_dtype and all(each and each[1:] == shape[1:] for each in set(shapes)) and prod(shape[1:]):
        return RaggedColumn.of(data, dtype, shape[1:])
    if one_shape and shape == () and all(each.str.startswith("<U") for each in set(dtypes)):
        strings = [piece.decode("utf-32-le", "surrogatepass") for piece in data]
        if not any(string.endswith("\0") and len(string) > 1 for string in strings):  # none is wider than its text
            return Text.of_strings(string.rstrip("\0") for string in strings)
    return None


def _thawed(value: Any, exact: bool) -> Any:
    kind = type(value)
    if value is None or (exact and kind in _ATOMS):
        return value
    if kind is FrozenRecord:
        return value.structure.build([_thawed(field, True) for field in value.fields])
    if kind is _List:
        return [_thawed(item, True) for item in value]
    if kind is LargeArray:
        return value.rows[value.row, ...]
    if kind in _FROZEN:
        return _FROZEN[kind].of([value]).cells()[0]
    return np.ndarray(value[2], value[1], bytearray(value[0])) if kind is tuple else np.asarray(value)
