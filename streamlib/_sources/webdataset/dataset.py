"""Tar shards in the WebDataset layout: one row to a sample, one column to a file extension."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks, row_order
from streamlib._base.errors import BadRow, PipelineError
from streamlib._data import numerals
from streamlib._data.columns import Bytes, Column, Nullable, Pickled, RaggedColumn, Text
from streamlib._data.freezing import freeze
from streamlib._graph.recipe import digest
from streamlib._io.compression import load_codecs
from streamlib._io.filesystem import find_files
from streamlib._io.records import Chunk, Format, Notice
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.files.listing import Shuffle
from streamlib._sources.fills import by_column, fitted
from streamlib._sources.json_lines.records import MAX_DEPTH, TOO_DEEP, first_too_deep, shown
from streamlib.workers import dumps

from . import samples, tar

KEY = "__key__"

_SAMPLE_ROWS, _SAMPLE_BYTES = 1000, 8 << 20  # of the first shard, in which an array shows the type for its fill
_MOST_VIEWS = 16  # more numbered members than this, with nothing beside them, look like samples
_DOTS = "A key ends at the first dot of a member's name, so rename the members if their keys hold dots."


class WebDataset(FileDataset):
    """Tar shards in the WebDataset layout. Consecutive members with one key are a row, and each extension a column.

    `cls` is an int64, `txt` text, `json` its Python value and `npy` its array. Any other member is its bytes, as 1-D
    uint8. A key ends at the first dot of the base name. There is a warning where dots seem to have merged samples, and,
    without `columns_list`, for a member that the first sample lacks.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those. A name that ends in `.gz`, `.tgz`, `.bz2`,
            `.xz`, `.txz` or `.zst` is unpacked.
        columns_list: The columns, in this order. The default is `__key__` and the first sample's extensions, sorted.
            `"jpg;png"` is a column named `jpg` that takes the first of these that a sample has. Other members are
            ignored.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        shard_equal_rows: Have `num_shards` split by rows. By default it deals whole files where there are enough, so
            the shards' sizes can differ.
        raw_columns: Columns to leave as bytes, whatever their extension.
        fill_nulls: `{column: value}`, for a missing member or a `json` of null, which are otherwise bad rows. The value
            has the column's type, which is `bytes` for one of bytes. With None, the row's value is None.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.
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
        shard_equal_rows: bool = False,
        raw_columns: list[str] | None = None,
        fill_nulls: Mapping[str, Any] | None = None,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files)
        format = WebDatasetFormat(files, columns_list, raw_columns, fill_nulls)
        by_file = not checks.flag("shard_equal_rows", shard_equal_rows)
        super().__init__(
            files,
            format,
            num_samples,
            num_parallel_workers,
            shuffle,
            num_shards,
            shard_id,
            by_file=by_file,
            index=index,
        )


class Rule(NamedTuple):
    """How a member's bytes become a value, and such values a column."""

    read: Callable[[bytes], Any]
    column: Callable[[list[Any]], Column]
    write: Callable[[Any], bytes]  # a fill, as the member that it stands for


def _label(data: bytes) -> float:
    try:
        return numerals.read_number(_text(data), np.dtype(np.int64))
    except ValueError:
        raise ValueError(f"{shown(data[:200])} is not an int64") from None


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _json(data: bytes) -> bytes | None:
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH and first_too_deep(Bytes.of([data])) is not None:
        raise ValueError(TOO_DEEP.rstrip("."))
    return None if (value := json.loads(data)) is None else dumps(value)


def _array(data: bytes) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a bad header raises many kinds
        raise ValueError(str(error)) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _as_json(value: Any) -> bytes:
    return json.dumps(value.tolist() if isinstance(value, np.ndarray | np.generic) else value).encode()


def _as_npy(value: Any) -> bytes:
    np.save(file := io.BytesIO(), value, allow_pickle=False)
    return file.getvalue()


def _like(model: np.ndarray, fill: Any) -> Any:
    """The fill in the type of the column's arrays. One value makes a list empty, as in the other formats."""
    if model.dtype.kind not in "biuf":
        return fill
    if (array := fitted(fill, model.dtype)) is None or (model.ndim > 1 and not array.ndim):
        raise ValueError
    return np.empty(0, model.dtype) if model.ndim and not array.ndim else array


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray) or (getattr(value, "dtype", None) == np.uint8 and value.ndim == 1):
        return bytes(value)
    raise TypeError


_RAW = Rule(memoryview, RaggedColumn.of, _as_bytes)
_RULES = {
    "cls": Rule(_label, freeze, _as_json),
    "txt": Rule(_text, Text.of_strings, str.encode),
    "json": Rule(_json, Pickled.of, _as_json),
    "npy": Rule(_array, freeze, _as_npy),
}


class MemberColumn(NamedTuple):
    name: str
    extensions: tuple[str, ...]  # the first that a sample has is read
    rule: str  # a key of `_RULES`, or "" for bytes


class Member(NamedTuple):
    name: bytes
    kind: int
    start: int
    stop: int


class WebDatasetFormat(Format):
    kind = "webdataset"
    by_reference = True
    unit = "offset"

    def __init__(self, files: list[str], wanted: Any, raw: Any, fills: Any = None) -> None:
        self._files = files
        self._wanted = None if wanted is None else checks.names("columns_list", wanted)
        self._raw = () if raw is None or raw in ([], ()) else checks.names("raw_columns", raw)
        self._fills = self._as_members(fills) if (fills := by_column(fills)) else {}

    def settings(self) -> dict[str, Any]:
        fills = [[name, data if data is None else digest(data)] for name, data in sorted(self._fills.items())]
        return {"fields": list(map(tuple, self._fields)), "fill_nulls": fills or None}

    def prepare(self) -> None:
        load_codecs(self._files)

    def columns(self) -> tuple[str, ...]:
        return tuple(field.name for field in self._fields)

    def split_settings(self) -> Any:
        return None

    def hop(self, data: Any, mark: Any) -> Iterator[int]:
        return samples.hop(data, mark or 0)

    def mark_near(self, data: Any, start: int, stop: int) -> int | None:
        return samples.sample_near(data, start, stop)

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        return samples.chunks(path, mark or 0, row_order.CHUNK_BYTES)

    def parse(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        rows: list[list[Any]] = []
        bad, fields, fills = None, self._fields, self._fills
        seen = {extension for field in fields for extension in field.extensions}
        view = np.ascontiguousarray(records.values).data  # a member's bytes are then copied once, into its column
        for start, stop in pairwise(records.offsets.tolist()):
            key, members = _members(record := view[start:stop])
            if not (rows and members.keys() <= seen):
                yield from self._notices(key, members, len(rows))
                seen.update(members)
            try:
                rows.append([key if field.name == KEY else _value(record, members, field, fills) for field in fields])
            except ValueError as error:
                bad = BadRow(len(rows), f"sample {key!r} {error}")
                break
        if rows:
            yield list(map(_column, fields, zip(*rows, strict=True)))
        if bad:
            raise bad

    def _notices(self, key: str, members: dict[str, list[Member]], row: int) -> Iterator[Notice]:
        read = {extension for field in self._fields for extension in field.extensions}
        if merged := _merged(key, [each for each in members if not (self._wanted and each in read)], list(members)):
            names = " and ".join(repr(_name(members[extension][0].name)) for extension in merged[:2])
            way_out = "If they do belong together, name their extensions in columns_list."
            yield Notice("dots", f"{names} are one sample, {key!r}. {_DOTS} {way_out}", row)
        elif not self._wanted:
            for extension in sorted(members.keys() - read):
                yield Notice(
                    f"late member: {extension}",
                    f"member {_name(members[extension][0].name)!r} is left out, as the first sample has no "
                    f"{extension!r}. To read it, name {extension!r} in columns_list with the others, and pass "
                    f"fill_nulls={{{extension!r}: None}}.{f' {_DOTS}' * ('.' in extension)}",
                    row,
                )

    def _as_members(self, fills: Mapping[str, Any]) -> dict[str, bytes | None]:
        fields = {field.name: field for field in self._fields if field.name != KEY}
        checks.column_indices("fill_nulls", list(fills), list(fields))
        found: dict[str, bytes | None] = dict.fromkeys(fills)
        for name, value in fills.items():
            rule = _RULES.get(fields[name].rule, _RAW)
            model = self._first_array(fields[name]) if fields[name].rule == "npy" and value is not None else None
            try:
                if value is not None:
                    rule.read(data := rule.write(value if model is None else _like(model, value)))
                    found[name] = data
            except (TypeError, ValueError):
                raise ValueError(
                    f"fill_nulls[{name!r}] is {shown(value)}, which does not fit a column that is read as "
                    f"{fields[name].rule or 'bytes'}."
                    + ("" if model is None else f" Its first array is {model.dtype}, of shape {model.shape}.")
                ) from None
        return found

    def _first_array(self, field: MemberColumn) -> np.ndarray | None:
        """A bad sample is passed over here, and reported in its turn."""
        with suppress(PipelineError):
            for chunk in islice(samples.chunks(self._files[0], 0, 1), _SAMPLE_ROWS):
                record = chunk.records.pieces()[0]
                with suppress(ValueError):
                    return np.asarray(_value(record, _members(record)[1], field, {}))
                if chunk.mark > _SAMPLE_BYTES:
                    break
        return None

    @cached_property
    def _fields(self) -> list[MemberColumn]:
        if self._wanted:
            entries = [tuple(entry.split(";")) for entry in self._wanted]
        else:
            entries = [(name,) for name in (KEY, *self._first_extensions())]
        names = checks.names("columns_list", [entry[0] for entry in entries])
        checks.column_indices("raw_columns", self._raw, [name for name in names if name != KEY])
        return [self._field(name, tuple(map(str.lower, entry))) for name, entry in zip(names, entries, strict=True)]

    def _field(self, name: str, extensions: tuple[str, ...]) -> MemberColumn:
        endings = {"txt" if name == KEY else extension.rpartition(".")[2] for extension in extensions}
        rules = {ending if ending in _RULES and name not in self._raw else "" for ending in endings}
        if len(rules) > 1:
            raise ValueError(f"columns_list joins {';'.join(extensions)!r}, which are not read as one type.")
        return MemberColumn(name, extensions, rules.pop())

    def _first_extensions(self) -> list[str]:
        for path in self._files:
            for chunk in samples.chunks(path, 0, 1):
                return sorted(_members(chunk.records[:1].pieces()[0])[1])
        raise PipelineError(
            f"There are no samples in {self._files[:3]}: can't read the data file. Members need names like '001.jpg'."
        )


def _members(record: bytes | memoryview) -> tuple[str, dict[str, list[Member]]]:
    """A sample's key, and its members by extension."""
    members: dict[str, list[Member]] = {}
    at, sample = 0, b""
    while at < len(record):
        kind, name, start, stop, at = tar.member(record, at)
        if (key := samples.key_of(kind, name)) is not None:
            sample = key
            members.setdefault(_name(name[len(key) + 1 :]).lower(), []).append(Member(name, kind, start, stop))
    return _name(sample), members


def _name(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _merged(key: str, unnamed: list[str], extensions: list[str]) -> list[str]:
    """Extensions such as "1.jpg" and "2.jpg", if they seem to number samples, and not the views or frames of one."""
    numbered: dict[str, str] = {}
    for extension in unnamed:
        if re.search(r"\d", middle := extension.rpartition(".")[0]):
            numbered.setdefault(middle, extension)
    if len(numbered) < 2 or not all("." in extension for extension in extensions):
        return []
    return list(numbered.values()) if len(numbered) > _MOST_VIEWS or not re.search(r"\d", os.path.basename(key)) else []


def _filled(rule: Rule, member: bytes | None) -> Any:
    return None if member is None else rule.read(member)


def _column(field: MemberColumn, values: tuple[Any, ...]) -> Column:
    present = [value for value in values if value is not None]
    column = _RULES.get(field.rule, _RAW).column(present)
    return column if len(present) == len(values) else Nullable.of(column, np.array([x is not None for x in values]))


def _value(
    record: bytes | memoryview, members: dict[str, list[Member]], field: MemberColumn, fills: dict[str, bytes | None]
) -> Any:
    """Raises `ValueError` with the rest of a sentence about the sample."""
    rule = _RULES.get(field.rule, _RAW)
    for extension in field.extensions:
        if found := members.get(extension):
            break
    else:
        if field.name in fills:
            return _filled(rule, fills[field.name])
        raise ValueError(
            f"has no {';'.join(field.extensions)!r}, only {sorted(members)}. A sample's members must be consecutive, "
            "as with tar --sort=name. Name in columns_list what every sample has; 'jpg;png' takes either. "
            f"Or pass fill_nulls={{{field.name!r}: ...}}.{f' {_DOTS}' * any('.' in each for each in members)}"
        )
    name, kind, start, stop = found[0]
    if len(found) > 1:
        raise ValueError(f"has {extension!r} twice: {[_name(each.name) for each in found[:2]]}. Keys must differ.")
    if kind != tar.FILE:
        how = "a hard link: pack it with --hard-dereference" if kind == tar.HARD_LINK else "sparse: pack it without -S"
        raise ValueError(f"cannot be read. {_name(name)!r} is {how}.")
    try:
        data: Any = record[start:stop]
        if (value := rule.read(data if rule is _RAW else bytes(data))) is None and field.name not in fills:
            raise ValueError(f"it is null, and fill_nulls has no entry for {field.name!r}")
        return _filled(rule, fills[field.name]) if value is None else value
    except ValueError as error:
        raise ValueError(
            f"has a member {_name(name)!r} that cannot be read as {field.rule}: {error}. "
            f"To get its bytes, pass raw_columns=[{field.name!r}]."
        ) from None
