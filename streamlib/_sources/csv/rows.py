"""CSV records to columns.

A run of records is read in the fastest of four ways that can be trusted with it. Each gives the same rows.

1. A compiled kernel, if there is enough data and it is ready.
2. Arrow splits the fields and converts the numbers, where they are all plainly written.
3. Arrow splits the fields, and `numerals` converts whole columns.
4. One record at a time, in Python. This is the definition, and the only way that finds and explains a fault.
"""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow
from streamlib._base.kernel_gate import KernelGate
from streamlib._data import arrow, numerals
from streamlib._data.columns import Bytes, Column, Text
from streamlib._io.records import Notice
from streamlib._io.text_stream import decode
from streamlib._sources.rounding import may_round, rounded
from streamlib.workers import empty

from .dialect import Dialect
from .header import Header
from .kernel_reader import KernelReader

KERNELS = KernelGate("streamlib._sources.csv.kernels")

# For fewer fields than this, a call into Arrow costs more than it saves.
_MANY = 256
# Arrow goes over its text once for each column. So it is given parts that stay in the cache, as long as they have
# enough rows to be worth its price for each column.
_PART_BYTES, _PART_ROWS = 768 << 10, 1024

_INT64, _UINT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.uint64), np.dtype(np.float64)

_WIDER = "Pass numpy.int64(0) for it in column_defaults, or numpy.float64(0) if it has a decimal point."


class _Table(NamedTuple):
    numbers: dict[np.dtype, np.ndarray]  # the columns of each dtype, as the rows of one array. Floats are float64
    texts: list[Text]


class RowReader:
    """Reads records of one shape. `defaults` has each column's default as a NumPy scalar, or None for text.

    `words` has, for each default, the words that stand for a number. `nulls` stand for none in any column of numbers.
    """

    def __init__(
        self,
        dialect: Dialect,
        header: Header,
        defaults: list[Any],
        point: str,
        encoding: str,
        words: list[dict[str, str]],
        nulls: list[str],
        keep_empty: bool,
    ) -> None:
        self.dialect, self.point, self.encoding = dialect, point, encoding
        self.names, self.width = header
        self.defaults = defaults + [None] * (len(self.names) - len(defaults))
        self.numeric = [(index, default) for index, default in enumerate(defaults) if default is not None]
        self.texts = [index for index, default in enumerate(self.defaults) if default is None]
        self.words = {index: words[index] | dict.fromkeys(nulls, "") for index, _ in self.numeric}
        self.has_nulls, self.keep_empty = bool(nulls), keep_empty
        # Columns of one dtype are converted together, as each call has a price.
        self.groups: dict[np.dtype, list[int]] = {}
        for index, default in self.numeric:
            self.groups.setdefault(default.dtype, []).append(index)

    def read(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        kernels = KERNELS.for_block(len(records.values))
        if kernels and (found := self._kernel_reader.read(kernels, records)) and (table := self._named(*found)):
            yield from self._narrowed(table)
            return
        if len(records) * self.width >= _MANY and (table := self._all_at_once(records)):
            yield from self._narrowed(table)
            return
        rows, bad = [], None
        for index, record in enumerate(records.pieces()):
            try:
                rows.append(self.row(record))
            except ValueError as error:
                bad = BadRow(index, str(error))
                break
        if rows:
            columns = list(zip(*rows, strict=True))
            numbers = {
                dtype: np.array([columns[index] for index in indices], numerals.arrow_dtype(dtype))
                for dtype, indices in self.groups.items()
            }
            yield from self._narrowed(_Table(numbers, [Text.of_strings(columns[index]) for index in self.texts]))
        if bad:
            raise bad

    def _narrowed(self, table: _Table) -> Iterator[list[Column] | Notice]:
        """Floats are read as float64, and rounded here."""
        columns: dict[int, Column] = dict(zip(self.texts, table.texts, strict=True))
        for dtype, indices in self.groups.items():
            exact = narrow = table.numbers[dtype]
            if exact.dtype != dtype:
                narrow = empty(exact.shape, dtype)
                with np.errstate(under="ignore"):
                    narrow[:] = exact
                extremes = np.array([np.fmin.reduce(narrow, 1), np.fmax.reduce(narrow, 1)])
                for at in np.flatnonzero(may_round(extremes, dtype).any(0)).tolist():
                    yield from rounded(self.names[indices[at]], exact[at], narrow[at], _WIDER)
            columns.update(zip(indices, narrow, strict=True))
        yield [columns[index] for index in range(len(self.names))]

    @cached_property
    def _kernel_reader(self) -> KernelReader:
        return KernelReader(self.dialect, self.point, self.width, self.groups, self.words, self._value)

    def _named(self, numbers: dict[np.dtype, np.ndarray], texts: list[Text]) -> _Table | None:
        """Without the columns that have no name, unless they hold something."""
        named, unnamed = texts[: len(self.texts)], texts[len(self.texts) :]
        return None if any(len(text.values) for text in unnamed) else _Table(numbers, named)

    @cached_property
    def as_text(self) -> tuple[Any, Any, Any]:
        return self._arrow_options([])

    @cached_property
    def as_numbers(self) -> tuple[Any, Any, Any]:
        return self._arrow_options(self.numeric)

    def _arrow_options(self, numeric: list[tuple[int, Any]]) -> tuple[Any, Any, Any]:
        import pyarrow as pa
        from pyarrow import csv

        delimiter, quote = self.dialect.delimiter, self.dialect.quote
        types = {str(index): pa.large_string() for index in range(self.width)}
        types |= {str(index): pa.from_numpy_dtype(numerals.arrow_dtype(default.dtype)) for index, default in numeric}
        return (
            # One block, because Arrow can misplace a quoted line end at the edge between two.
            csv.ReadOptions(column_names=list(types), use_threads=False, block_size=2**31 - 1),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quote or False,
                newlines_in_values=True,
                ignore_empty_lines=not self.keep_empty,
            ),
            csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=self.point),
        )

    def _all_at_once(self, records: Bytes) -> _Table | None:
        data = records.values.tobytes()
        parts = max(min(len(data) // _PART_BYTES + 1, len(records) // _PART_ROWS), 1)
        rows = [len(records) * part // parts for part in range(parts + 1)]
        edges = records.offsets[rows].tolist()
        # Arrow would drop a U+FEFF from a part's first record, and read "c"d as cd.
        if any(data.startswith(codecs.BOM_UTF8, edge) for edge in edges) or not self.dialect.well_quoted(data):
            return None
        plain = self.numeric and not self.has_nulls and not numerals.misleads_arrow(data)
        for options in (self.as_numbers, self.as_text) if plain else (self.as_text,):
            if (fields := _read_csv(data, edges, rows, options)) and (table := self._table(fields)):
                return table
        return None

    def _table(self, fields: list[Any]) -> _Table | None:
        groups = {}
        for dtype, indices in self.groups.items():
            parts = [_respelled(part, self.words[index]) for index in indices for part in fields[index]]
            if (found := self._numbers(parts, dtype)) is None:
                return None
            numbers, blank = (array.reshape(len(indices), -1) for array in found)
            if blank.any():
                numbers = np.where(blank, np.array([[self.defaults[index]] for index in indices]), numbers)
            groups[dtype] = numbers
        texts = [fields[index] for index in self.texts] + fields[len(self.names) :]
        return self._named(groups, [arrow.to_text(_joined(parts)) for parts in texts])

    def _numbers(self, fields: list[Any], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray] | None:
        """These Arrow arrays end to end as numbers, and which are blank."""
        import pyarrow as pa

        joined, wide = _joined(fields), numerals.arrow_dtype(dtype)
        if joined.type != pa.large_string():
            values, blank = arrow.to_numbers(joined, wide)
            return None if numerals.too_large(values, dtype) else (values, blank)
        found = numerals.read_column(arrow.to_text(joined), wide, self.point)
        return None if found is None or np.isfinite(found[0][numerals.too_large(found[0], dtype)]).any() else found

    def row(self, record: bytes) -> list[Any]:
        """One record's values, or a ValueError that says what is wrong with it."""
        text = decode(record, self.encoding)
        fields, broken = self.dialect.fields(text)
        if self.keep_empty and len(fields) != self.width and not broken and not "".join(fields).strip(" \t"):
            fields = [""] * self.width
        if broken:
            broken = f"{broken} {self.dialect.advice(text) or 'Mend the quotes, or pass quote_char=None.'}"
        elif len(fields) != self.width:
            expected = "1 field" if self.width == 1 else f"{self.width} fields"
            broken = f"expected {expected}, found {len(fields)}. {self._width_advice(text, len(fields))}".strip()
            fields = fields[:-1]  # the last one ends no earlier than the record does
        elif any(fields[len(self.names) :]):
            broken = "a field holds a value, but has no name in the header. Pass column_names, with skip_rows."

        # The first fault in the order of the bytes leads the message.
        row: list[Any] = fields[: len(self.names)]
        for index, _ in self.numeric:
            if index < len(row):
                try:
                    row[index] = self._value(index, row[index])
                except (numerals.NotANumber, numerals.OutOfRange) as error:
                    reason = self._bad_number(index, fields[index], isinstance(error, numerals.OutOfRange))
                    raise ValueError(f"{reason} Also, {broken}" if broken else reason) from None
        if broken:
            raise ValueError(broken)
        return row

    def _value(self, index: int, field: str) -> Any:
        default, token = self.defaults[index], self.words[index].get(token := field.strip(), token)
        return numerals.read_number(token, default.dtype, self.point) if token else default

    def _width_advice(self, text: str, found: int) -> str:
        if advice := self.dialect.advice(text):
            return advice
        if found < self.width:
            return "If this line is a title above the table, pass skip_rows." if found == 1 else ""
        if self.dialect.quote and f"{self.dialect.delimiter} {self.dialect.quote}" in text:
            return "A quote after a space is data: remove the spaces before the opening quotes."
        return (
            f"A value that holds {self.dialect.delimiter!r} must be quoted. "
            "If the lines above are a title, pass skip_rows."
        )

    def _bad_number(self, index: int, field: str, too_large: bool) -> str:
        name, dtype, shown = self.names[index], self.defaults[index].dtype, repr(numerals.shorten(field))
        if too_large:
            reason = f"value out of range: {shown} does not fit {dtype}, which holds {numerals.valid_range(dtype)}"
        else:
            reason = f"type does not match: {shown} is not a number of type {dtype}"
        return f"column {name!r}: {reason}. {self._number_advice(name, field, dtype)}"

    def _number_advice(self, name: str, field: str, dtype: np.dtype) -> str:
        if field.strip().lower() == name.lower():
            return "This line looks like a header: pass skip_rows, or leave column_names out."
        for wider in (_INT64, _UINT64, _FLOAT64):
            if _reads_as(field, wider, self.point) and (wider.kind == "f" or dtype.kind != "f"):
                default = f"numpy.{wider}(0)"
                return f"To read the column as {wider}, pass {default} for it in column_defaults."
        other = "," if self.point == "." else "."
        if _reads_as(field, _FLOAT64, other):
            return f"If {other!r} is the decimal point, pass decimal_point={other!r}. Thousands cannot be separated."
        if re.fullmatch(r"\s*[+-]?\d{1,3}([,.'\s]\d{3})++([,.]\d+)?\s*", field):
            return "Thousands cannot be separated: save the file without that, or read the column as text."
        as_text = "To read the column as text, pass '' for it in column_defaults."
        if field.strip().lower() in ("true", "false"):
            return f"To read True and False as 1 and 0, pass False for it in column_defaults. {as_text}"
        return f"If it stands for a missing number, pass null_values=[{numerals.shorten(field.strip())!r}]. {as_text}"


def _read_csv(data: bytes, edges: list[int], rows: list[int], options: tuple[Any, Any, Any]) -> list[Any] | None:
    """Each column as an Arrow array for each part. None if Arrow finds a fault, such as text that is not valid UTF-8.

    The parts lie between those edges, at which those rows begin.
    """
    import pyarrow as pa
    from pyarrow import csv

    text, parts = pa.py_buffer(data), []
    for (start, end), (first, stop) in zip(pairwise(edges), pairwise(rows), strict=True):
        try:
            batch = csv.read_csv(pa.BufferReader(text[start:end]), *options, memory_pool=arrow.pool()).to_batches()[0]
        except pa.ArrowInvalid:
            return None
        if batch.num_rows != stop - first:
            return None
        parts.append(batch.columns)
    return list(zip(*parts, strict=True))


def _respelled(fields: Any, words: dict[str, str]) -> Any:
    """An Arrow array with each of these words replaced, if it is of text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not words or fields.type != pa.large_string():
        return fields
    old, new = (arrow.from_text(Text.of_strings(each)) for each in (words, words.values()))
    pool = arrow.pool()
    found = pc.index_in(pc.ascii_trim_whitespace(fields, memory_pool=pool), value_set=old, memory_pool=pool)
    return pc.coalesce(pc.take(new, found, memory_pool=pool), fields, memory_pool=pool)


def _joined(arrays: Any) -> Any:
    import pyarrow as pa

    return pa.concat_arrays(arrays, arrow.pool())


def _reads_as(field: str, dtype: np.dtype, point: str) -> bool:
    try:
        numerals.read_number(field, dtype, point)
    except ValueError:
        return False
    return True
