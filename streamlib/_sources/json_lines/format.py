"""JSON lines as a `Format`: a sample settles the keys, and records are parsed by column or by row."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any

from streamlib._base import checks
from streamlib._base.errors import BadRow, PipelineError
from streamlib._base.machine_code import load_kernels
from streamlib._data.columns import Bytes, Column, Nullable
from streamlib._io.compression import load_codecs
from streamlib._io.filesystem import hold_at_least
from streamlib._io.records import Chunk, Format, Notice
from streamlib._io.text_stream import check_encoding, fault
from streamlib._sources.fills import by_column

from .keys import Fill, Key, checked, decoder, filled, is_odd, is_of, plain_fill, row_type, value_at, values_of
from .records import MAX_DEPTH, Decode, decode_rows, shown, split_json
from .spans import KERNELS, Fields, Spans
from .types import OBJECT, TEXT, may_have_rounded, rounded_in, stated, suggested, to_column, with_nulls

# The sample that settles the columns: the first rows, up to whichever of these comes first.
SAMPLE_ROWS = 1000
SAMPLE_BYTES = 8 << 20

KERNEL_BYTES = 2 << 20  # smaller inputs are read before the kernels would have loaded

_SAMPLE_STEP = 128  # after a bad row, so many are checked again
_MOST_LATE = 8  # keys that the sample lacks are looked for until a block has shown this many
_MADE_IN_EACH_PROCESS = "_decode", "_decoder_for", "_column_decoders"


class JSONLinesFormat(Format):
    kind = "json_lines"
    by_reference = True

    def __init__(self, files: list[str], wanted: Any, types: Any, fills: Any, encoding: str) -> None:
        self._files = files
        self._wanted = None if wanted is None else checks.names("columns_list", wanted)
        self._types = {name: stated(name, entry) for name, entry in by_column(types, "column_types").items()}
        self._fills = {name: plain_fill(name, value) for name, value in by_column(fills).items()}
        self.encoding = check_encoding(encoding)
        self._is_large = hold_at_least(files, KERNEL_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _MADE_IN_EACH_PROCESS}

    def settings(self) -> dict[str, Any]:
        return {
            "keys": [(key.path, str(key.type), None if key.fill is Fill.NONE else key.fill) for key in self._keys],
            "encoding": self.encoding,
            "nullable": [key.name for key in self._keys if key.fill is Fill.NONE] or None,
        }

    def prepare(self) -> None:
        load_codecs(self._files)
        self._decode, self._column_decoders  # noqa: B018
        self._kernels()

    def columns(self) -> tuple[str, ...]:
        return tuple(key.name for key in self._keys)

    def split_settings(self) -> Any:
        return self.encoding

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        return split_json(path, self.encoding, mark)

    def parse(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        return self._by_row(records) if (parts := self._by_column(records)) is None else iter(parts)

    def _by_column(self, records: Bytes) -> list[list[Column] | Notice] | None:
        """What `_by_row` would give. None if it has anything to say but of rounding, or if that is not certain."""
        import msgspec

        if not (len(records) and (kernels := self._kernels()) and (found := self._fields.locate(kernels, records))):
            return None
        columns: list[Column] = []
        notices: list[Notice] = []
        for key, spans, decode in zip(self._keys, found, self._column_decoders, strict=True):
            if (column := _copied(key, spans)) is None:
                try:
                    column = _column(key, values := filled(key, decode(spans.json().data)))
                except (msgspec.DecodeError, BadRow):
                    return None
                notices += _rounded(key, column, values)
            columns.append(column)
        return [*notices, columns]

    def _by_row(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        late: dict[str, int] = {}
        rows, bad = decode_rows(records, self.encoding, self._decode, self._explain, partial(self._pass_over, late))
        for name, row in late.items():
            way_out = f"To read it, name it in columns_list with the others, and pass fill_nulls={{{name!r}: None}}."
            yield Notice(f"late key: {name}", f"key {name!r} is left out, as the first rows lack it. {way_out}", row)
        while rows:  # each column finds its own first fault
            values = [values_of(rows, key) for key in self._keys]
            try:
                columns = list(map(_column, self._keys, values))
            except BadRow as misfit:
                rows, bad = rows[: misfit.index], misfit
            else:
                yield from chain.from_iterable(map(_rounded, self._keys, columns, values))
                yield columns
                break
        if bad:
            raise bad

    def _kernels(self) -> Any:
        usual = not any(key.or_flat or len(key.path) > MAX_DEPTH // 2 for key in self._keys)
        return load_kernels(KERNELS) if self._is_large and usual else None

    @cached_property
    def _fields(self) -> Fields:
        return Fields([key.path for key in self._keys], closed=not self._wanted)

    @cached_property
    def _column_decoders(self) -> list[Any]:
        """For each key, of a JSON array of its values."""
        import msgspec

        kinds = [key.accepted() if key.fill is None else key.accepted() | None for key in self._keys]
        return [msgspec.json.Decoder(list[kind]).decode for kind in kinds]  # type: ignore[valid-type]

    @cached_property
    def _decode(self) -> Decode:
        return self._decoder_for(None if self._wanted else ())

    @cached_property
    def _decoder_for(self) -> Callable[[tuple[str, ...] | None], Decode]:
        """Given the keys to pass over, or None for all others. Refusing the rest costs nothing, unlike looking."""
        keys = self._keys + [key._replace(path=(key.name,)) for key in self._keys if key.or_flat]
        return lru_cache(32)(lambda others: decoder(row_type(keys, 0, others)))

    def _pass_over(self, late: dict[str, int], row: int, record: bytes) -> Decode | None:
        """If a record was refused for keys that are no columns: note those, and give a decoder that allows them."""
        if self._wanted or len(late) >= _MOST_LATE or any(map(is_odd, late)):
            return None
        try:
            found = decoder(dict)(record)
        except ValueError:
            return None
        known = {*self.columns(), *late}
        if not (new := [name for name in found if name not in known]):
            return None
        late.update(dict.fromkeys(new[:_MOST_LATE], row))
        return self._decoder_for(None if len(late) >= _MOST_LATE or any(map(is_odd, late)) else tuple(sorted(late)))

    def _explain(self, error: str, record: bytes) -> str | None:
        try:
            row = json.loads(record)
        except ValueError:
            return None
        for key in self._keys if type(row) is dict else ():
            for depth in range(1, len(key.path)):
                if not isinstance(outer := value_at(row, key.path[:depth]), dict | None):
                    name = ".".join(key.path[:depth])
                    return (
                        f"key {name!r} holds {shown(outer)}, which is not an object and so has no {key.path[depth]!r}. "
                        f"Name {name!r} itself in columns_list."
                    )
            way_out = f"fill_nulls={{{key.name!r}: ...}}"
            if (value := value_at(row, key.path)) is None and key.fill is None:
                return f"key {key.name!r} is null or missing. Pass {way_out}, or leave it out of columns_list."
            if value is not None and not is_of(key, value):
                if key.type.listed and type(value) is list and None in value and not key.fills_gaps:
                    return f"key {key.name!r} has a null in its list. Pass one value for such: {way_out}."
                better = suggested([value]) if type(value) is float or key.type.listed else OBJECT
                source = "" if key.name in self._types else ", as the first rows suggest"
                return (
                    f"key {key.name!r} holds {shown(value)}, but its column is {key.type}{source}. "
                    f"Mend the row, or state the type, as in column_types={{{key.name!r}: {better}}}."
                )
        return f"failed to parse JSON: {error}." if type(row) is dict else None

    @cached_property
    def _keys(self) -> list[Key]:
        rows = self._sample()
        seen = list(dict.fromkeys(name for row in rows for name in row))
        names = self._wanted or checks.names("The JSON keys, which columns_list can choose among,", seen)
        checks.column_indices("column_types", list(self._types), names)
        checks.column_indices("fill_nulls", list(self._fills), names)
        keys = []
        for name in names:
            path = (name,) if name in seen else tuple(name.split("."))
            values = [value for row in rows if (value := value_at(row, path)) is not None]
            if not (values or name in seen or name in self._types or name in self._fills):
                raise PipelineError(
                    f"columns_list: failed to find key {name!r} in the first {len(rows):,} rows, which have "
                    f"{shown(seen)}. If only later rows have it, give it an entry in fill_nulls."
                )
            fill = self._fills.get(name)
            in_list = type(fill) is not list and any(type(value) is list for value in values)
            kind = self._types.get(name) or suggested(
                values if fill is Fill.NONE else [*values, [fill] if in_list else fill]
            )
            or_flat = len(path) > 1 and path[0] not in seen and fill is not None
            keys.append(checked(Key(name, path, kind, fill, or_flat)))
        return keys

    def _sample(self) -> list[dict[str, Any]]:
        """Bad rows are passed over here, and reported in their turn."""
        rows: list[dict[str, Any]] = []
        decode, first = decoder(dict), None
        try:
            for path, line, records in self._first_records():
                while len(records):
                    found, bad = decode_rows(records, self.encoding, decode, lambda *_: None)
                    rows += filter(None, found)
                    reason = "the object has no keys to take the columns from." if found else str(bad)
                    first, records = first or fault(path, line, reason), records[len(found) + 1 :]
        except PipelineError as error:
            if not rows or (isinstance(error.__cause__, OSError) and error.__cause__.errno):
                raise  # a failure that may pass must not decide the types
        if not rows:
            raise first or PipelineError(f"There are no rows in {self._files[:3]}: can't read the data file.")
        return rows

    def _first_records(self) -> Iterator[tuple[str, int, Bytes]]:
        """Those of the sample, a few at a time, with the line of the first of those."""
        rows, size = SAMPLE_ROWS, SAMPLE_BYTES
        for path in self._files:
            for chunk in self.split(path):
                records = chunk.records[: min(rows, int(chunk.records.offsets.searchsorted(size)))]
                for row in range(0, len(records), _SAMPLE_STEP):
                    yield path, int(chunk.locations[row]), records[row : row + _SAMPLE_STEP]
                rows, size = rows - len(records), size - len(records.values)
                if min(rows, size) <= 0:
                    return


def _copied(key: Key, spans: Spans) -> Column | None:
    """A column of text or numbers, if its values fit, its fill is simple, and nothing calls for a notice."""
    whole = spans.present.all()
    if not whole and key.fill is Fill.NONE:
        column = _copied(key, spans.without_absent())
        return None if column is None else Nullable.of(column, spans.present)
    if key.type == TEXT and (whole or key.fill is not None):
        return spans.text("" if whole else key.fill)
    column = spans.numbers(key.type) if key.type.dtype.kind in "iuf" and (whole or key.fills_gaps) else None
    return None if column is None or may_have_rounded(key.type, column) else column


def _column(key: Key, values: list[Any]) -> Column:
    return (with_nulls if key.fill is Fill.NONE else to_column)(key.name, key.type, values)


def _rounded(key: Key, column: Column, values: list[Any]) -> Iterable[Notice]:
    return rounded_in(key.name, key.type, values) if may_have_rounded(key.type, column) else ()
