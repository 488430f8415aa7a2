"""What the compiled reader of CSV records is told about a table, and the arrays that it fills."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from streamlib._data import numerals
from streamlib._data.columns import Bytes, Text
from streamlib.workers import empty

from .dialect import Dialect

# So many records are split, and then converted column by column while they are in the cache.
TILE = 64
PADDING = 64  # around a tile, for wide reads

TEXT, FLOAT, SIGNED, UNSIGNED = range(4)
KIND, WIDE, PLACE, MOST, DEFAULT = range(5)  # what the kernel is told of each column

_KINDS = {"f": FLOAT, "i": SIGNED, "u": UNSIGNED}
_WIDE: dict[str, np.dtype] = {"f": np.dtype(np.float64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}
_IN_NUMBERS = "0123456789+-.,eE \t"
_NOT_FINITE = ["nan", "NaN", "NAN", "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity"]


class KernelReader:
    """`groups` has the columns of each dtype, and all others are text.

    `words` has the words that stand for something in each column of numbers. `value` gives what a field means there.
    """

    def __init__(
        self, dialect: Dialect, point: str, width: int, groups: dict[np.dtype, list[int]],
        words: dict[int, dict[str, str]], value: Callable[[int, str], Any],
    ) -> None:  # fmt: skip
        self._syntax = ord(dialect.delimiter), ord(dialect.quote) if dialect.quote else -1, ord(point)
        self._columns = np.zeros((width, 5), np.uint64)
        self._places: dict[np.dtype, tuple[bool, slice]] = {}
        self._heights = [0, 0]  # of the kernel's narrow and wide array

        known = sorted(set(_NOT_FINITE).union(*words.values()))
        spelled = Text.of_strings(known)
        meanings = np.zeros((width, len(known), 2), np.uint64)  # whether a word has a value in a column, and its bits
        self._words = spelled.values, spelled.offsets, any(map(str.isdigit, "".join(known))), meanings
        # The kernel relies on a quote being part of no number and of no word, and on words being valid text.
        quote = dialect.quote
        self._usable = all(map(str.isprintable, known)) and not (quote and quote in "".join([_IN_NUMBERS, *known]))

        for dtype, indices in groups.items():
            wide, whole = dtype.kind == "f" or dtype.itemsize == 8, _WIDE[dtype.kind]
            first, most = self._heights[wide], _bits(numerals.limits(dtype)[1], whole)
            self._heights[wide] += len(indices)
            self._places[dtype] = wide, slice(first, self._heights[wide])
            alike: dict[Any, int] = {}  # a wide table has few kinds of column
            for place, index in enumerate(indices, first):
                default = _bits(value(index, ""), whole)
                self._columns[index] = _KINDS[dtype.kind], wide, place, most, default
                model = alike.setdefault((default, *words[index].items()), index)
                meanings[index] = meanings[model]
                for number, word in enumerate(known if model == index else ()):
                    with suppress(ValueError):
                        meanings[index, number] = 1, _bits(value(index, word), whole)
        self._texts = np.flatnonzero(self._columns[:, KIND] == TEXT)
        self._columns[self._texts, PLACE] = self._heights[True] + 2 * np.arange(len(self._texts))
        self._heights[True] += 2 * len(self._texts)

    def read(self, kernels: Any, records: Bytes) -> tuple[dict[np.dtype, np.ndarray], list[Text]] | None:
        """Each group's columns as the rows of one array, floats as float64, and the text. None if it is in doubt."""
        data, offsets, rows = np.ascontiguousarray(records.values), np.ascontiguousarray(records.offsets), len(records)
        if not self._usable or (len(self._texts) and not _is_utf8(data)):
            return None
        tile = np.empty(np.diff(offsets[::TILE], append=offsets[-1]).max() + 2 * PADDING, np.uint8)
        edges = np.empty((len(self._columns) + 1, TILE + 8), np.int64)  # at 512 bytes, rows would share few cache sets
        work = tile, edges, np.zeros((3, TILE), np.uint64)
        narrow, wide = empty((self._heights[False], rows), np.uint32), np.empty((self._heights[True], rows), np.uint64)
        if not kernels.read(data, offsets, *self._syntax, self._columns, *self._words, *work, narrow, wide):
            return None

        texts = []
        for place in self._columns[self._texts, PLACE].tolist():
            starts, ends = wide[place : place + 2].view(np.int64)
            text, cuts = empty((int(ends.sum() - starts.sum()),), np.uint8), np.empty(rows + 1, np.int64)
            if not kernels.unquote(data, starts, ends, self._syntax[1], text, cuts):
                return None
            texts.append(Text(text[: cuts[-1]], cuts))
        numbers = {}
        for dtype, (is_wide, part) in self._places.items():
            found = (wide if is_wide else narrow)[part]
            numbers[dtype] = found.view(f"{dtype.kind}{found.itemsize}").astype(numerals.arrow_dtype(dtype), copy=False)
        return numbers, texts


def _bits(value: Any, dtype: np.dtype) -> int:
    return int(np.array(value, dtype).view(np.uint64))


def _is_utf8(data: np.ndarray) -> bool:
    try:
        return bool(data.max(initial=0) < 128 or str(data.data, "utf-8"))
    except UnicodeDecodeError:
        return False
