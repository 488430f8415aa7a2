"""Columns straight from the records' bytes, with no Python object for a row, a text or a number.

`kernels.locate` finds the span of each wanted value. Text and numbers are read from there. Any other column's values
are joined into one JSON array, for msgspec. Each function gives None for whatever it is not sure of.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlib._data import numerals
from streamlib._data.columns import Bytes, Column, RaggedColumn, Text, offsets_of
from streamlib.workers import empty

from .types import Type

KERNELS = "streamlib._sources.json_lines.kernels"

# A field is a key that is wanted, or that leads to one. This is its row in `Fields`' table.
PARENT, NAME_START, NAME_SIZE, HAS_FIELDS = range(4)
TOP = -1  # the parent of a record's own keys

# What is noted of a field in each record. STOP is 0 if it is null or missing. SIZE is the bytes of a string's text, or
# else the numbers, bools and nulls in the value.
START, STOP, SIZE = range(3)


class Fields:
    """With `closed`, records have no other keys at their top than these paths begin with."""

    def __init__(self, paths: Sequence[tuple[str, ...]], closed: bool) -> None:
        every = dict.fromkeys(path[: depth + 1] for path in paths for depth in range(len(path)))
        numbers = {path: number for number, path in enumerate(every)}
        names = Text.of_strings(path[-1] for path in numbers)
        self._wanted, self._names, self._closed = [numbers[path] for path in paths], names.values, closed
        self._table = np.ones((len(numbers), 4), np.int64)
        self._table[:, PARENT] = [numbers.get(path[:-1], TOP) for path in numbers]
        self._table[:, NAME_START], self._table[:, NAME_SIZE] = names.offsets[:-1], np.diff(names.offsets)
        self._table[self._wanted, HAS_FIELDS] = False

    def locate(self, kernels: Any, records: Bytes) -> "list[Spans] | None":
        """One for each path."""
        data, offsets = np.ascontiguousarray(records.values), np.ascontiguousarray(records.offsets)
        data = data if len(data) >= kernels.PADDING else np.pad(data, (0, kernels.PADDING))
        spans = np.zeros((len(self._table), 3, len(records)), np.int64)
        if kernels.locate(data, offsets, self._names, self._table, self._closed, np.empty_like(self._names), spans):
            return [Spans(kernels, data, spans[field]) for field in self._wanted]
        return None


class Spans:
    """One key's values in some records."""

    def __init__(self, kernels: Any, data: np.ndarray, spans: np.ndarray) -> None:
        self._kernels, self._data, self._spans = kernels, data, spans
        self.present = spans[STOP] > 0

    def without_absent(self) -> "Spans":
        return Spans(self._kernels, self._data, np.ascontiguousarray(self._spans[:, self.present]))

    def text(self, fill: str = "") -> Text | None:
        filler = Text.of_strings([fill]).values
        offsets = offsets_of(np.where(self.present, self._spans[SIZE], len(filler)))
        values = empty((int(offsets[-1]),), np.uint8)
        if not self._kernels.copy_text(self._data, self._spans, offsets, values):
            return None
        if fill:
            values[offsets[:-1][~self.present, None] + np.arange(len(filler))] = filler
        return Text(values, offsets)

    def numbers(self, kind: Type) -> Column | None:
        """A list that is absent is empty. Single values must all be present."""
        offsets = offsets_of(self._spans[SIZE]) if kind.listed else None
        count, floats = len(self.present) if offsets is None else int(offsets[-1]), kind.dtype.kind == "f"
        wide = np.dtype(np.float64 if floats else np.int64)
        numbers = (empty if kind.dtype == wide else np.empty)((count,), wide)
        array = (self if self.present.all() else self.without_absent()).json(self._kernels.PADDING)
        if not self._kernels.read_numbers(array, 1 + kind.listed, floats, numbers.view(np.int64)):
            return None
        if kind.dtype != wide:
            least, most = numerals.limits(kind.dtype)
            if numbers.min(initial=0).item() < least or numbers.max(initial=0).item() > most:
                return None
            numbers = numerals.to_array(numbers, kind.dtype)
        return numbers if offsets is None else RaggedColumn(numbers, offsets)

    def json(self, padding: int = 0) -> np.ndarray:
        """The bytes of an array of the values, with null for each that is absent, between so many zeros."""
        sizes = np.where(self.present, self._spans[STOP] - self._spans[START], len("null"))
        end = padding + int(sizes.sum()) + max(len(sizes), 1) + 1
        array = np.empty(end + padding, np.uint8)
        array[:padding] = array[end:] = 0
        self._kernels.copy_values(self._data, self._spans, array[padding:end])
        return array
