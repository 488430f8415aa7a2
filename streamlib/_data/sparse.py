"""The value of a sparse slot in a batch. Users know it as `streamlib.slots.Ragged`."""

import operator
from typing import Any, NoReturn

import numpy as np

from streamlib._base import checks


class Ragged:
    """Lists of different lengths, end to end, as a batch holds a sparse slot.

    `len(ragged)` is the number of lists, and `ragged[i]` is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: The values of all the lists.
        offsets: Running totals from 0 to `len(values)`, one more than there are lists, kept as int64. They are Paddle's
            LoD, and what `EmbeddingBag(include_last_offset=True)` takes.

    Example:
        >>> from streamlib.slots import Ragged
        >>> Ragged(np.array([40, 41, 7]), np.array([0, 2, 3])).pad().tolist()
        [[40, 41], [7, 0]]
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: Any) -> None:
        values, offsets = np.asarray(values), np.asarray(offsets)
        if values.ndim == 0 or offsets.ndim != 1 or offsets.dtype.kind not in "iu":
            raise TypeError(f"Ragged takes an array of values and a list of integer offsets, got offsets {offsets!r}.")
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(values) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"offsets must run from 0 to len(values), {len(values)}, and never fall: got {offsets}.")
        self.values: np.ndarray = values
        self.offsets: np.ndarray = offsets.astype(np.int64, copy=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A Ragged is not one array. Use its .values and .offsets, or .pad().")

    @property
    def lengths(self) -> np.ndarray:
        """The length of each list."""
        return np.diff(self.offsets)

    def pad(self, length: int | None = None, value: Any = 0, *, truncate: bool = False) -> np.ndarray:
        """Return an array with a row for each list.

        Args:
            length: The length of a row. The default is that of the longest list.
            value: What fills up the shorter lists.
            truncate: Cut a list that is longer than `length`, which is otherwise an error.
        """
        lengths = self.lengths
        longest = int(lengths.max(initial=0))
        length = longest if length is None else checks.integer("length", length, 0)
        if not checks.flag("truncate", truncate) and length < longest:
            raise ValueError(f"Padding to {length} would cut a list of {longest} values. Pass truncate=True to cut it.")
        padded = np.full((len(self), length, *self.values.shape[1:]), value, self.values.dtype)
        if padded.dtype.kind in "biu" and padded.size and padded.flat[0] != value:
            raise ValueError(f"The pad value {value!r} does not fit the values' type {padded.dtype}.")
        rows, indices = np.nonzero(np.arange(length) < lengths[:, None])
        padded[rows, indices] = self.values[self.offsets[rows] + indices]
        return padded

    def tolist(self) -> list[list[Any]]:
        """Return the lists as Python lists."""
        return [self[row].tolist() for row in range(len(self))]


def unchecked(values: np.ndarray, offsets: np.ndarray) -> Ragged:
    """For arrays that are known to agree."""
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.offsets = values, offsets
    return ragged
