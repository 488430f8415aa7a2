"""CSV files."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache
from streamlib._base import checks
from streamlib._base.errors import PipelineError
from streamlib._data import arrow, numerals
from streamlib._data.columns import Bytes, Column
from streamlib._io.filesystem import find_files
from streamlib._io.lines import EmptyRecords, OpenQuote, empty_line, split_lines, without
from streamlib._io.records import Chunk, Format, Notice
from streamlib._io.text_stream import check_encoding, decode, fault
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.files.listing import Shuffle

from .dialect import Dialect
from .header import SAMPLE, Header, Line, read_header
from .rows import KERNELS, RowReader

_BOOLS = {"True": "1", "true": "1", "TRUE": "1", "False": "0", "false": "0", "FALSE": "0"}
_EMPTY_ROW = (
    "a record of only empty fields is skipped, as a spreadsheet's empty row. To make it a row of the defaults, pass "
    "keep_empty_lines=True."
)
_EMPTY_LINE = (
    "an empty line is skipped, though in a table of one column it may be a missing number. To make it a row of the "
    "default, pass keep_empty_lines=True."
)


class CSVDataset(FileDataset):
    r"""The records of CSV files, with a scalar column for each field.

    Empty lines are skipped. So is a record of only empty fields, with a warning, if some column is of numbers. There is
    also a warning for an empty line in a single column of numbers, and where float32 rounds a whole number.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        field_delim: The ASCII character between fields.
        column_defaults: By position, each column's type and the value of its empty fields. An int or a bool makes
            int32, a float float32, and a NumPy scalar such as `np.int64(0)` its own dtype. A str, or no entry, makes
            text exactly as written, in which an empty field is always `""`. Where the default is a bool, `True`, `true`
            and `TRUE` are read as 1, and the like spellings of `False` as 0.
        column_names: The columns' names. By default they are each file's first record, spaces included, which all files
            must share. With names every record is data, so add `skip_rows=1` to replace a header.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
        encoding: The name of the files' Python codec.
        skip_rows: Lines to pass over at the top of each file. Empty lines count, and quotes in them mean nothing.
        decimal_point: `"."` or `","`. The other one is then never part of a number.
        quote_char: The ASCII character that quotes a field. None turns quoting off.
        null_values: Words that stand for a missing number, such as `["NA"]`. They take the column's default, as an
            empty field does. Columns of text keep them.
        keep_empty_lines: Make a row of the defaults from each empty line, and each record of only empty fields, below
            the header.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.

    Example:
        >>> with open("items.csv", "w") as file:
        ...     print("name,count", "nail,3", "screw,", sep="\n", file=file)
        >>> dataset = ds.CSVDataset("items.csv", column_defaults=["", -1], shuffle=False)
        >>> [(name.item(), count.item()) for name, count in dataset]
        [('nail', 3), ('screw', -1)]
    """

    def __init__(
        self,
        dataset_files: Any,
        field_delim: str = ",",
        column_defaults: list[Any] | None = None,
        column_names: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
        skip_rows: int = 0,
        decimal_point: str = ".",
        quote_char: str | None = '"',
        null_values: list[str] | None = None,
        keep_empty_lines: bool = False,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files, reads_empty=True)
        dialect = Dialect(field_delim, quote_char)
        format = CSVFormat(
            files,
            dialect,
            column_defaults,
            column_names,
            encoding,
            skip_rows,
            decimal_point,
            null_values,
            keep_empty_lines,
        )
        super().__init__(
            files, format, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, index=index
        )
        format.prepare()


class CSVFormat(Format):
    """A mark is [offset, line, the header's line or 0]."""

    kind = "csv"
    by_reference = True

    def __init__(
        self, files: list[str], dialect: Dialect, defaults: Any, names: Any, encoding: str, skip: int, point: str,
        nulls: Any = None, keep_empty: bool = False,
    ) -> None:  # fmt: skip
        if point not in (".", ","):
            raise ValueError(f"decimal_point must be '.' or ',', got {point!r}.")
        if not isinstance(defaults, list | tuple | None):
            raise TypeError(f"column_defaults must be a list with a value for each column, got {defaults!r}.")
        self.files, self.dialect, self.point = files, dialect, point
        self.defaults = [_default(value) for value in defaults or ()]
        self.names = None if names is None or names in ([], ()) else checks.names("column_names", names)
        self.encoding = check_encoding(encoding)
        self.skip = checks.integer("skip_rows", skip, 0)
        self.bools = [isinstance(value, bool | np.bool_) for value in defaults or ()]
        self.nulls = _null_words(nulls, self.defaults)
        self.keep_empty = checks.flag("keep_empty_lines", keep_empty)
        if self.names and len(self.defaults) > len(self.names):
            raise RuntimeError(self._too_many_defaults(self.names))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    def settings(self) -> dict[str, Any]:
        return {
            "field_delim": self.dialect.delimiter,
            "quote_char": self.dialect.quote,
            "defaults": [None if value is None else [value.dtype.name, value.item()] for value in self.defaults],
            "column_names": self.names,
            "encoding": self.encoding,
            "skip_rows": self.skip,
            "decimal_point": self.point,
            "null_values": self.nulls or None,
            "keep_empty_lines": self.keep_empty,
        }

    def prepare(self) -> None:
        if not KERNELS.for_files(self.files):
            arrow.load()

    def columns(self) -> tuple[str, ...]:
        return self._header.names

    def parse(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        return self._reader.read(records)

    def split_settings(self) -> Any:
        """With the first file's header, which `split` holds every other against."""
        return [self.settings(), self._header]

    def mark_near(self, data: Any, start: int, stop: int) -> Any:
        return [*super().mark_near(data, start, stop), 1]  # as if the header were the first line

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        header_line = mark[2] if mark else 0
        empty = self._empty_records()
        try:
            for chunk in self._chunks(path, mark and mark[:2]):
                if not self.names and not header_line:
                    if not (found := self._find_header(path, chunk)):
                        continue
                    header_line = self._matching_header(path, *found)
                start = int(chunk.locations.searchsorted(header_line, "right"))
                if start < len(chunk.records):
                    records = chunk.records[start:] if start else chunk.records
                    rows = Chunk(records, chunk.locations[start:], [*chunk.mark, header_line], (), chunk.end)
                    dropped = empty.find(rows) if empty else []
                    notices = self._shifts(chunk, header_line) + self._told(rows, dropped)
                    if (kept := without(rows, dropped)) or notices:
                        yield (kept or Chunk(records[:0], rows.locations[:0], rows.mark))._replace(notices=notices)
        except OpenQuote as open_quote:
            try:
                self._reader.row(open_quote.record)
            except ValueError as error:
                raise fault(path, open_quote.line, str(error)) from None
            raise

    def _chunks(self, path: str, mark: list[int] | None) -> Iterator[Chunk]:
        quotes, keep = self.dialect.quotes, self.keep_empty
        notes = self.paired or (len(self.defaults) == 1 and self.defaults[0] is not None)
        return split_lines(path, self.encoding, mark, skip=self.skip, quotes=quotes, keep_empty=keep, paired=notes)

    def _shifts(self, chunk: Chunk, header_line: int) -> list[Notice]:
        """Outside a zip, an empty line matters only in a single column, where polars and DuckDB write a null as one."""
        found = [each for each in chunk.notices if each.at > header_line]
        if self.paired:
            return found
        empty = [each for each in found if each == empty_line(each.at) and self._header.width == 1]
        return [each._replace(message=_EMPTY_LINE) for each in empty]

    def _told(self, chunk: Chunk, dropped: list[int]) -> list[Notice]:
        """Of the first empty record that is dropped. One of only spaces counts as an empty line."""
        spaces = self.dialect.space_lines().pattern if dropped else None
        for row in dropped:
            if spaces and not spaces.fullmatch(chunk.records[row : row + 1].values.tobytes()):
                return [Notice("empty row", _EMPTY_ROW, int(chunk.locations[row]))]
        return [empty_line(int(chunk.locations[row])) for row in dropped[:1] if self.paired]

    def _empty_records(self) -> EmptyRecords | None:
        """In a table of text, empty fields make a row. Beside a number they are a spreadsheet's empty row."""
        if self.keep_empty:
            return None
        if any(default is not None for default in self.defaults):
            return self.dialect.empty_rows()
        return self.dialect.space_lines() if self._header.width > 1 else None

    @cached_property
    def _reader(self) -> RowReader:
        KERNELS.for_files(self.files)  # a worker that was not forked has not seen `prepare`
        words = [_BOOLS if is_bool else {} for is_bool in self.bools]
        return RowReader(
            self.dialect, self._header, self.defaults, self.point, self.encoding, words, self.nulls, self.keep_empty
        )

    @cached_property
    def _header(self) -> Header:
        if self.names:
            return Header(self.names, len(self.names))
        for path in self.files:
            try:
                found = next(filter(None, (self._find_header(path, chunk) for chunk in self._chunks(path, None))), None)
            except OpenQuote as error:
                raise fault(path, error.line, "the file ends inside the quotes of its header.") from None
            if found:
                line, header = found
                if len(self.defaults) > len(header.names):
                    raise fault(
                        path, line, self._too_many_defaults(header.names) + " If it is a title, pass skip_rows."
                    )
                return header
        after = f" after skip_rows={self.skip}" if self.skip else ""
        raise PipelineError(f"CSVDataset can't read the data file: there is no header{after} in {self.files[:3]}.")

    def _find_header(self, path: str, chunk: Chunk) -> tuple[int, Header] | None:
        """The chunk's first record that is not an empty row, as a header, and its line."""
        lines: list[Line] = []
        empty = self.dialect.empty_rows().pattern
        values, offsets = chunk.records.values, chunk.records.offsets
        for row in range(len(chunk.records)):
            record, number = values[offsets[row] : offsets[row + 1]].tobytes(), int(chunk.locations[row])
            if empty.fullmatch(record):
                continue
            try:
                lines.append(Line(number, decode(record, self.encoding)))
            except ValueError as error:
                if not lines:
                    raise fault(path, number, str(error)) from None
            if len(lines) > SAMPLE:
                break
        return (lines[0].number, read_header(path, self.dialect, lines[0], lines[1:])) if lines else None

    def _matching_header(self, path: str, line: int, header: Header) -> int:
        if header != self._header:
            found, first = (list(names) + [""] * (width - len(names)) for names, width in (header, self._header))
            reason = f"the header {_shown(found)} differs from the first file's, {_shown(first)}."
            raise fault(path, line, f"{reason} If only the names differ, pass column_names with skip_rows={line}.")
        return line

    def _too_many_defaults(self, names: tuple[str, ...]) -> str:
        return f"column_defaults has {len(self.defaults)} entries, but the columns are only {_shown(list(names))}."


def _default(value: Any) -> Any:
    """An entry of `column_defaults` as a NumPy scalar of the column's dtype, or None for text."""
    if isinstance(value, str):
        return None
    if isinstance(value, np.generic) and value.dtype.kind in "iuf" and value.dtype.itemsize <= 8:
        return value
    if not isinstance(value, int | float | np.bool_):
        raise TypeError(
            f"column type in column_defaults is invalid: got {value!r}. "
            "Each entry is a value such as 0, 0.0, '' or numpy.int64(0)."
        )
    dtype, wider = (np.dtype(np.float32), "float64") if isinstance(value, float) else (np.dtype(np.int32), "int64")
    least, most = numerals.limits(dtype)
    if (value < least or value > most) and abs(value) != np.inf:
        raise ValueError(f"column_defaults holds {value}, which does not fit {dtype}: pass numpy.{wider}({value}).")
    return dtype.type(value)


def _null_words(nulls: Any, defaults: list[Any]) -> list[str]:
    if not isinstance(nulls, list | tuple | None) or not all(isinstance(word, str) for word in nulls or ()):
        raise TypeError(f"null_values must be a list of words, such as ['NA', '-999'], got {nulls!r}.")
    if nulls and all(default is None for default in defaults):
        raise ValueError(
            "null_values applies to columns of numbers, and column_defaults makes none. Pass a number there."
        )
    return sorted({word.strip() for word in nulls or ()} - {""})


def _shown(names: list[str]) -> str:
    return numerals.shorten(repr(names))
