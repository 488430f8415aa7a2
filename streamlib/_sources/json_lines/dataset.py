"""JSON lines: one object to a line, one column to a key."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, PipelineError
from streamlib._base.machine_code import load_kernels
from streamlib._data.columns import Bytes, Column, Nullable
from streamlib._io.compression import load_codecs
from streamlib._io.filesystem import find_files, hold_at_least
from streamlib._io.records import Chunk, Format, Notice
from streamlib._io.text_stream import check_encoding, fault
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.files.listing import Shuffle
from streamlib._sources.fills import by_column

from .records import MAX_DEPTH, Decode, decode_rows, shown, split_json
from .spans import KERNELS, Fields, Spans
from .types import OBJECT, TEXT, Type, may_have_rounded, rounded_in, stated, suggested, to_column, with_nulls

# The sample that settles the columns: the first rows, up to whichever of these comes first.
SAMPLE_ROWS = 1000
SAMPLE_BYTES = 8 << 20

KERNEL_BYTES = 2 << 20  # smaller inputs are read before the kernels would have loaded

_SAMPLE_STEP = 128  # after a bad row, so many are checked again
_MOST_LATE = 8  # keys that the sample lacks are looked for until a block has shown this many
_MADE_IN_EACH_PROCESS = "_decode", "_decoder_for", "_column_decoders"


class JSONLinesDataset(FileDataset):
    """Files with one JSON object to a line, with a column for each key.

    The first 1,000 rows, or 8 MiB, are the sample that settles the columns and their types. A value of another type is
    a bad row. So is a null or a missing key, unless `fill_nulls` has an entry for it. Without `columns_list`, a key
    that only later rows have is left out with a warning. There is one too where float32 rounds a whole number.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        columns_list: The keys to read, in this order. The default is all keys of the sample, as they appear.
            `meta.lang` is a key inside an object, unless the sample has a key with that very name. A key that the
            sample lacks needs an entry in `column_types` or `fill_nulls`.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        column_types: `{column: type}`, in place of the sample's type. A type is a dtype, a dtype in a list for lists of
            them, or `object`.
        fill_nulls: `{column: value}`, for a null or a missing key. In a column of lists, a single value stands for each
            null inside a list, and a null list is then empty. None keeps the null: the row's value is None, and a
            list with a null in it is a Python list.
        encoding: The name of the files' Python codec.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.

    Example:
        >>> with open("rows.jsonl", "w") as file:
        ...     print('{"ids": [7, 8], "meta": {"lang": "en"}}', file=file)
        >>> [(ids.tolist(), lang.item()) for ids, lang in ds.JSONLinesDataset("rows.jsonl", ["ids", "meta.lang"])]
        [([7, 8], 'en')]
    """

    def __init__(
        self,
        dataset_files: Any,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        column_types: Mapping[str, Any] | None = None,
        fill_nulls: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files, reads_empty=True)
        format = JSONLinesFormat(files, columns_list, column_types, fill_nulls, encoding)
        super().__init__(files, format, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, index=index)


class Fill(Enum):
    NONE = auto()  # the null is kept


class Key(NamedTuple):
    name: str
    path: tuple[str, ...]  # the keys that lead to it
    type: Type
    fill: Any  # None for no fill, and `Fill.NONE` for the user's None
    or_flat: bool = False  # the sample cannot tell whether the dots are part of the key, so both are looked for

    @property
    def fills_gaps(self) -> bool:
        """Whether the fill stands for a null inside a list. A null in place of the list is then an empty one."""
        return self.type.listed and self.fill is not None and type(self.fill) is not list

    def accepted(self) -> Any:
        return self.type.accepted(self.fills_gaps)


class JSONLinesFormat(Format):
    kind = "json_lines"
    by_reference = True

    def __init__(self, files: list[str], wanted: Any, types: Any, fills: Any, encoding: str) -> None:
        self._files = files
        self._wanted = None if wanted is None else checks.names("columns_list", wanted)
        self._types = {name: stated(name, entry) for name, entry in by_column(types, "column_types").items()}
        self._fills = {name: _plain(name, value) for name, value in by_column(fills).items()}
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
                    column = _column(key, values := _filled(key, decode(spans.json().data)))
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
            values = [_values(rows, key) for key in self._keys]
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
        return lru_cache(32)(lambda others: _decoder(_struct(keys, 0, others)))

    def _pass_over(self, late: dict[str, int], row: int, record: bytes) -> Decode | None:
        """If a record was refused for keys that are no columns: note those, and give a decoder that allows them."""
        if self._wanted or len(late) >= _MOST_LATE or any(map(_is_odd, late)):
            return None
        try:
            found = _decoder(dict)(record)
        except ValueError:
            return None
        known = {*self.columns(), *late}
        if not (new := [name for name in found if name not in known]):
            return None
        late.update(dict.fromkeys(new[:_MOST_LATE], row))
        return self._decoder_for(None if len(late) >= _MOST_LATE or any(map(_is_odd, late)) else tuple(sorted(late)))

    def _explain(self, error: str, record: bytes) -> str | None:
        try:
            row = json.loads(record)
        except ValueError:
            return None
        for key in self._keys if type(row) is dict else ():
            for depth in range(1, len(key.path)):
                if not isinstance(outer := _at(row, key.path[:depth]), dict | None):
                    name = ".".join(key.path[:depth])
                    return (
                        f"key {name!r} holds {shown(outer)}, which is not an object and so has no {key.path[depth]!r}. "
                        f"Name {name!r} itself in columns_list."
                    )
            way_out = f"fill_nulls={{{key.name!r}: ...}}"
            if (value := _at(row, key.path)) is None and key.fill is None:
                return f"key {key.name!r} is null or missing. Pass {way_out}, or leave it out of columns_list."
            if value is not None and not _is_of(key, value):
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
            values = [value for row in rows if (value := _at(row, path)) is not None]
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
            keys.append(_checked(Key(name, path, kind, fill, or_flat)))
        return keys

    def _sample(self) -> list[dict[str, Any]]:
        """Bad rows are passed over here, and reported in their turn."""
        rows: list[dict[str, Any]] = []
        decode, first = _decoder(dict), None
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


def _plain(name: str, fill: Any) -> Any:
    """An entry of `fill_nulls`, as if it had been read from a file."""
    if fill is None:
        return Fill.NONE
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(fill.tolist() if isinstance(fill, np.ndarray | np.generic) else fill))
    raise TypeError(f"fill_nulls[{name!r}] must be a number, a bool, a str, a list, a dict or None, got {fill!r}.")


def _checked(key: Key) -> Key:
    if key.fill is Fill.NONE:
        return key
    value = [key.fill] if key.fills_gaps else key.fill
    with suppress(BadRow):
        if value is None or (_is_of(key, value) and len(to_column(key.name, key.type, [value]))):
            return key
    raise ValueError(f"fill_nulls[{key.name!r}] is {key.fill!r}, which does not fit the column's type, {key.type}.")


def _is_of(key: Key, value: Any) -> bool:
    import msgspec

    try:
        msgspec.convert(value, key.accepted())
    except msgspec.ValidationError:
        return False
    return True


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value


def _attribute(name: str) -> str:
    """A JSON key need not be an identifier."""
    return "_" + name.encode(errors="surrogatepass").hex()


def _is_odd(name: str) -> bool:
    """msgspec has no field for such a key."""
    return any(char in '"\\' or char < " " for char in name)


def _struct(keys: list[Key], depth: int, others: tuple[str, ...] | None = None) -> Any:
    """The type of an object that holds these keys. Other keys' values are checked for syntax, and never built.

    With `others`, it refuses any other keys than those.
    """
    import msgspec

    groups: dict[str, list[Key]] = {}
    for key in keys:
        groups.setdefault(key.path[depth], []).append(key)
    fields: list[Any] = []
    for name, group in groups.items():
        whole = [key for key in group if len(key.path) == depth + 1]
        if whole and len(group) > 1:
            raise ValueError(f"columns_list names both {whole[0].name!r} and a key inside it. Keep one of the two.")
        kind = whole[0].accepted() if whole else _struct(group, depth + 1)
        optional = all(key.fill is not None for key in group)
        fields.append((_attribute(name), kind | None, None) if optional else (_attribute(name), kind))
    if odd := list(filter(_is_odd, groups)):
        raise ValueError(
            f"The key {odd[0]!r} holds a quote, backslash or control character: leave it out of columns_list."
        )
    fields += [(_attribute(name), Any, None) for name in others or ()]
    rename = {_attribute(name): name for name in (*groups, *(others or ()))}
    closed = others is not None
    return msgspec.defstruct("Row", fields, kw_only=True, gc=False, rename=rename, forbid_unknown_fields=closed)


def _decoder(kind: Any) -> Decode:
    import msgspec

    strict = msgspec.json.Decoder(kind).decode

    def decode(record: bytes) -> Any:
        """NaN and Infinity are not JSON, but Python writes them."""
        try:
            return strict(record)
        except msgspec.DecodeError as error:
            if b"NaN" not in record and b"Infinity" not in record:
                raise
            try:
                value = json.loads(record, parse_float=msgspec.json.decode)  # which refuses 1e999
            except ValueError:
                raise error from None
            return msgspec.convert(value, kind)

    return decode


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


def _attributes(rows: list[Any], path: tuple[str, ...]) -> list[Any]:
    for name in path:
        rows = list(map(getattr, rows, repeat(_attribute(name)), repeat(None)))
    return rows


def _values(records: list[Any], key: Key) -> list[Any]:
    rows = _attributes(records, key.path)
    if key.or_flat:
        rows = [flat if row is None else row for row, flat in zip(rows, _attributes(records, (key.name,)), strict=True)]
    return _filled(key, rows)


def _filled(key: Key, rows: list[Any]) -> list[Any]:
    if key.fill is Fill.NONE:
        return rows
    if key.fills_gaps:
        return [
            [key.fill if each is None else each for each in row] if row and None in row else row or [] for row in rows
        ]
    return rows if key.fill is None else [key.fill if value is None else value for value in rows]
