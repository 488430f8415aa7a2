"""How TFRecord files of `Example` and `SequenceExample` messages become rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from streamlib._base import checks, row_order
from streamlib._base.errors import BadRow, PipelineError
from streamlib._base.machine_code import load_kernels
from streamlib._data.columns import Bytes, Column
from streamlib._io.filesystem import hold_at_least
from streamlib._io.records import Chunk, Format, Notice
from streamlib._sources.files.warner import MOST_OF_A_KIND
from streamlib._sources.fills import dtype_for, stated
from streamlib._sources.schema import Field

from . import fast, frames
from .example import BYTES, FLOATS, INTS, KIND_NAMES, NO_KIND, Feature
from .features import ANY, DTYPES, Run, Value, ValueLists, filler, first_rounded, to_column
from .record import Record

# Files smaller than this in all are decoded in plain Python, which is not worth a compiler's time.
KERNEL_BYTES = 2 << 20

# Where the first record does not show a column's type, this many are looked at, up to whichever comes first.
SAMPLE_ROWS = 1000
SAMPLE_BYTES = 8 << 20

_HEAD_BYTES = 1 << 12


class TFRecordFormat(Format):
    """Without `declared` fields, the columns are the features of the first record."""

    kind = "tfrecord"
    by_reference = True
    unit = "offset"
    may_be_empty = True

    def __init__(
        self,
        files: Sequence[str],
        declared: Sequence[Field],
        wanted: Sequence[str] | None,
        compression: str | None,
        fill_nulls: Mapping[str, Any],
    ) -> None:
        self._files = files
        self._declared = _choose(declared, wanted) if declared else None
        self._wanted = wanted
        self._compression = compression
        self._use_kernels = hold_at_least(files, KERNEL_BYTES)
        self._warns = not declared and wanted is None  # of what is left out
        self._fills = dict(fill_nulls)
        if fill_nulls:
            checks.column_indices("fill_nulls", list(fill_nulls), self.columns())
            self._fills = {
                each.name: self._filler(each, fill_nulls[each.name]) for each in self._fields if each.name in fill_nulls
            }

    def _filler(self, field: Field, value: Any) -> Any:
        """An `Example` stores a scalar as a list of one. So where the sample has only such, one value makes one too."""
        fill = filler(field, value)
        if field.shape is not None or field.rank != 1 or not isinstance(fill, np.ndarray):
            return fill
        single = all(record.lacks_or_has_one(field) for record in _sample(data for _, data in self._records()))
        return filler(field, [value]) if single else fill

    def columns(self) -> tuple[str, ...]:
        return tuple(field.name for field in self._fields) or tuple(self._wanted or ())

    def settings(self) -> dict[str, Any]:
        fields = [(name, dtype.name, shape, rank) for name, dtype, shape, rank in self._fields]
        return {"fields": fields, "fills": [(name, stated(fill)) for name, fill in self._fills.items()] or None}

    def prepare(self) -> None:
        if self._use_kernels:
            load_kernels(fast.KERNELS)

    def seeks(self, path: str) -> bool:
        return not frames.compressed(path)

    def split_settings(self) -> Any:
        return self._compression

    def hop(self, data: Any, mark: Any) -> Iterator[int]:
        return frames.hop(data, mark or 0)

    def mark_near(self, data: Any, start: int, stop: int) -> int | None:
        return frames.header_near(data, start, stop)

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        scan = fast.scan if self._use_kernels else frames.scan
        return frames.chunks(path, self._compression, mark or 0, row_order.CHUNK_BYTES, scan)

    def parse(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        if len(records) and not self._fields:
            raise PipelineError(
                f"The files {self._files[:3]} had no record to take the columns from, and now have some. "
                "Create the dataset once they are written, or give it a schema."
            )
        done = 0
        try:
            for run in self._runs(records):
                if self._warns:
                    for row in islice(run.with_others, MOST_OF_A_KIND):
                        yield from self._notices(records, done + row)
                yield from self._convert(run.lists, done)
                done += run.rows
        except BadRow as bad:
            raise BadRow(done + bad.index, str(bad)) from None

    def _runs(self, records: Bytes) -> Iterator[Run]:
        if not (self._use_kernels and load_kernels(fast.KERNELS)):
            yield from self._plain_runs(records)
            return
        optional = np.array([field.name in self._fills for field in self._fields], np.uint8)
        done, doubted = 0, 1
        while done < len(records):
            run = self._decoder.decode(records, done, optional)
            yield from [run] if run.rows else self._plain_runs(records[done : done + doubted])
            done += run.rows or doubted
            doubted = 1 if run.rows else 2 * doubted  # where every record is unusual, the runs must still be long

    def _plain_runs(self, records: Bytes) -> Iterator[Run]:
        rows: list[list[Value]] = []
        sorts: list[tuple[int, bool]] = []
        others: dict[frozenset[tuple[str, str]], int] = {}
        columns = set(self.columns())

        def run() -> Iterator[Run]:
            if rows:
                yield Run(len(rows), list(map(ValueLists.of, zip(*rows, strict=True))), list(others.values()))
            rows.clear()
            others.clear()

        for data in records.pieces():
            try:
                record = Record(data)
                row = [record.value(field.name, field.name in self._fills) for field in self._fields]
            except BadRow:
                yield from run()
                raise
            own = list(map(_sort, row))
            if not rows or not (sorts := sorts if own == sorts else _common(sorts, own)):
                yield from run()
                sorts = own
            if self._warns and (names := frozenset(record.left_out(columns))):
                others.setdefault(names, len(rows))
            rows.append(row)
        yield from run()

    def _notices(self, records: Bytes, row: int) -> Iterator[Notice]:
        for noun, name in Record(records[row : row + 1].pieces()[0]).left_out(set(self.columns())):
            reason = (
                "a feature has the same name. To read it, write the files with another"
                if name in self.columns()
                else "the columns are the first record's features. To read it, name it in columns_list, with "
                f"fill_nulls={{{name!r}: None}} if some records lack it"
            )
            message = f"the {noun} {name!r} is left out, as {reason}. Any columns_list ends this warning."
            yield Notice(f"left out: {name}", message, row)

    def _convert(self, lists: list[ValueLists], first: int) -> Iterator[list[Column] | Notice]:
        """Each column finds its own faults, so cut the run at one and try again until the first is known."""
        fault = None
        while fault is None or fault.index:
            try:
                columns = [self._column(field, values) for field, values in zip(self._fields, lists, strict=True)]
            except BadRow as bad:
                fault, lists = bad, [values.head(bad.index) for values in lists]
            else:
                yield from self._roundings(lists, first) if self._declared else ()
                yield columns
                break
        if fault:
            raise fault

    def _roundings(self, lists: list[ValueLists], first: int) -> Iterator[Notice]:
        for field, values in zip(self._fields, lists, strict=True):
            if rounded := first_rounded(field, values):
                row, value = rounded
                message = (
                    f"feature {field.name!r} holds {value}, which {field.dtype} rounds to "
                    f"{int(field.dtype.type(value))}. Declare it as int64 in the schema, or up to 2**53 as float64."
                )
                yield Notice(f"rounded: {field.name}", message, first + row)

    def _column(self, field: Field, lists: ValueLists) -> Column:
        if self._declared is None and field.dtype != ANY:
            _check_like_first(field, lists)
        return to_column(field, lists, self._fills.get(field.name))

    @cached_property
    def _decoder(self) -> fast.Decoder:
        return fast.Decoder(load_kernels(fast.KERNELS), [field.name for field in self._fields])

    def __getstate__(self) -> dict[str, Any]:
        """Machine code stays in its process. One that was not forked loads its own."""
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    @cached_property
    def _fields(self) -> list[Field]:
        if self._declared is not None:
            return self._declared
        sample = self._records()
        for path, data in islice(sample, 1):
            try:
                return self._infer(Record(data), (data for _, data in sample))
            except BadRow as bad:
                raise frames.fault(path, 0, str(bad)) from None
        return []

    def _records(self) -> Iterator[tuple[str, bytes]]:
        for path in self._files:
            for chunk in frames.chunks(path, self._compression, 0, _HEAD_BYTES):
                yield from ((path, data) for data in chunk.records.pieces())

    def _infer(self, first: Record, later: Iterator[bytes]) -> list[Field]:
        names = self._wanted or sorted({*first.features, *self._fills})
        if not names:
            hint = f" Name its sequences in columns_list: {found}." if (found := first.sequence_names()) else ""
            raise BadRow(0, f"the record has no features to take the columns from.{hint}")
        sorts = {name: _sort(first.value(name, name in self._fills)) for name in names}
        seen, sample = {*first.features, *first.sequence_names()}, _sample(later, SAMPLE_ROWS - 1)
        while (untyped := [name for name in names if sorts[name][0] == NO_KIND]) and (record := next(sample, None)):
            with suppress(BadRow):
                seen |= {*record.features, *record.sequence_names()}
                sorts |= {name: max(sorts[name], _sort(record.value(name, True))) for name in untyped}
        return [self._field(name, *sorts[name]) for name in names if self._wanted or name in seen]

    def _field(self, name: str, kind: int, has_steps: bool) -> Field:
        """Without a kind of list in the sample, the fill says which is meant."""
        if kind == NO_KIND and (dtype := dtype_for(self._fills.get(name))) is not None:
            kind = {"O": BYTES, "f": FLOATS, "i": INTS, "u": INTS, "b": INTS}.get(dtype.kind, NO_KIND)
        return Field(name, DTYPES.get(kind, ANY), None, 1 + has_steps)


def _sample(records: Iterator[bytes], rows: int = SAMPLE_ROWS) -> Iterator[Record]:
    """The first of these. A bad one is passed over here, and reported in its turn."""
    size = 0
    try:
        for data in islice(records, rows):
            with suppress(BadRow):
                yield Record(data)
            if (size := size + len(data)) >= SAMPLE_BYTES:
                break
    except PipelineError as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno:
            raise  # a failure that may pass must not decide the types


def _check_like_first(field: Field, lists: ValueLists) -> None:
    way_out = "Pass a schema with one type for both, or leave it out of columns_list."
    if DTYPES.get(lists.kind, field.dtype) != field.dtype and (row := lists.first_with_list()) is not None:
        reason = f"is {KIND_NAMES[lists.kind]}, but the first record made it a column of {field.dtype}"
        raise BadRow(row, f"feature {field.name!r} {reason}. {way_out}")
    if lists.has_steps != (field.rank > 1) and (row := lists.first_present()) is not None:
        raise BadRow(row, f"{field.name!r} is a sequence in some records and a feature in others. {way_out}")


def _sort(value: Value) -> tuple[int, bool]:
    """Its kind of list, and whether it is a sequence."""
    if isinstance(value, Feature):
        return value.kind, False
    return max([step.kind for step in value], default=NO_KIND), True


def _common(sorts: list[tuple[int, bool]], others: list[tuple[int, bool]]) -> list[tuple[int, bool]]:
    """The sorts of a run that holds both, or none if they need runs of their own."""
    pairs = list(map(sorted, zip(sorts, others, strict=True)))
    fit = all(low in (high, (NO_KIND, False), (NO_KIND, high[1])) for low, high in pairs)
    return [high for _, high in pairs] if fit else []


def _choose(fields: Sequence[Field], wanted: Sequence[str] | None) -> list[Field]:
    by_name = {field.name: field for field in fields}
    for name in wanted or by_name:
        if name not in by_name:
            raise PipelineError(f"columns_list: failed to find column name {name!r} in the schema: {list(by_name)}.")
        if by_name[name].dtype.kind == "c":
            raise ValueError(f"Column {name!r} is {by_name[name].dtype}, but an Example holds no complex numbers.")
    return [by_name[name] for name in wanted or by_name]
