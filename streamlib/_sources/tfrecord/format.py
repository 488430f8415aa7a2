"""How TFRecord files of `Example` messages become rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from streamlib._base import row_order
from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.columns import Bytes, Column
from streamlib._io.filesystem import stamp
from streamlib._io.records import Chunk, Format
from streamlib._io.urls import is_url
from streamlib._sources.schema import Field

from . import frames
from .example import KIND_NAMES, NO_KIND, Feature, Malformed, decode
from .features import DTYPES, Lists, to_column

# Files smaller than this in all are decoded in plain Python, in less time than numba takes to load.
KERNEL_BYTES = 2 << 20

_HEAD_BYTES = 1 << 12


class TFRecordFormat(Format):
    """Without `declared` fields, the columns are the features of the first record."""

    kind = "tfrecord"
    unit = "offset"
    may_be_empty = True

    def __init__(
        self, files: Sequence[str], declared: Sequence[Field], wanted: Sequence[str] | None, compression: str | None
    ) -> None:
        self._files = files
        self._declared = _choose(declared, wanted) if declared else None
        self._wanted = wanted
        self._compression = compression
        self._use_kernels = sum(map(_size, files)) >= KERNEL_BYTES

    def columns(self) -> tuple[str, ...]:
        return tuple(field.name for field in self._fields) or tuple(self._wanted or ())

    def settings(self) -> dict[str, Any]:
        return {"fields": [(name, dtype.name, shape, rank) for name, dtype, shape, rank in self._fields]}

    def prepare(self) -> None:
        if self._use_kernels:
            self._decoder  # noqa: B018

    def seeks(self, path: str) -> bool:
        return not frames.compressed(path)

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        scan = _fast().scan if self._use_kernels else frames.scan
        return frames.chunks(path, self._compression, mark or 0, row_order.CHUNK_BYTES, scan)

    def parse(self, records: Bytes) -> Iterator[list[Column]]:
        done = 0
        try:
            for rows, lists in self._runs(records):
                yield from self._convert(lists)
                done += rows
        except BadRow as bad:
            raise BadRow(done + bad.index, str(bad)) from None

    def _runs(self, records: Bytes) -> Iterator[tuple[int, list[Lists]]]:
        """Each run of records whose lists agree in kind: its length, and one `Lists` a column."""
        if not self._use_kernels:
            yield from self._plain_runs(records)
            return
        done = 0
        while done < len(records):
            rows, lists = self._decoder.decode(records, done)
            yield from [(rows, lists)] if rows else self._plain_runs(records[done : done + 1])
            done += rows or 1

    def _plain_runs(self, records: Bytes) -> Iterator[tuple[int, list[Lists]]]:
        rows, fault = [], None
        try:
            for record in records.pieces():
                rows.append(_select(_example(record), self._fields))
        except BadRow as bad:
            fault = bad
        for _, group in groupby(rows, lambda row: [feature.kind for feature in row]):
            run = list(group)
            yield len(run), [Lists.of(features) for features in zip(*run, strict=True)]
        if fault:
            raise fault

    def _convert(self, lists: list[Lists]) -> Iterator[list[Column]]:
        """Each column finds its own faults, so cut the run at one and try again until the first is known."""
        fault = None
        while fault is None or fault.index:
            try:
                columns = [self._column(field, values) for field, values in zip(self._fields, lists, strict=True)]
            except BadRow as bad:
                fault, lists = bad, [values.head(bad.index) for values in lists]
            else:
                yield columns
                break
        if fault:
            raise fault

    def _column(self, field: Field, lists: Lists) -> Column:
        if self._declared is None and DTYPES[lists.kind] != field.dtype:
            raise BadRow(
                0,
                f"feature {field.name!r} is {KIND_NAMES[lists.kind]}, but the first record made it a column of "
                f"{field.dtype}. Pass a schema with one type for both, or leave it out of columns_list.",
            )
        return to_column(field, lists)

    @cached_property
    def _decoder(self) -> Any:
        return _fast().Decoder([field.name for field in self._fields])

    def __getstate__(self) -> dict[str, Any]:
        """Unpickling must not load numba: a process that was not forked loads it on first use."""
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    @cached_property
    def _fields(self) -> list[Field]:
        if self._declared is not None:
            return self._declared
        for path in self._files:
            for chunk in frames.chunks(path, self._compression, 0, _HEAD_BYTES):
                try:
                    return _infer(_example(chunk.records[:1].pieces()[0]), self._wanted)
                except BadRow as bad:
                    raise frames.fault(path, 0, str(bad)) from None
        return []


def _size(path: str) -> int:
    """A remote file whose size is not told is taken to be large."""
    return stamp(path)[0] or (KERNEL_BYTES if is_url(path) else 0)


def _fast() -> Any:
    from . import fast

    return fast


def _example(record: bytes) -> dict[str, Feature]:
    payload = record[frames.HEADER : -frames.FOOTER]
    if frames.checksum(payload) != int.from_bytes(record[-frames.FOOTER :], "little"):
        raise BadRow(0, "the checksum of the record's payload does not match. The file is damaged.")
    try:
        return decode(payload)
    except Malformed as error:
        raise BadRow(0, f"the record cannot be read as a tf.train.Example: {error}.") from None


def _select(example: dict[str, Feature], fields: Sequence[Field]) -> list[Feature]:
    return [_feature(example, field.name) for field in fields]


def _feature(example: dict[str, Feature], name: str) -> Feature:
    if name not in example:
        raise BadRow(
            0,
            f"failed to find column name {name!r} among the record's features {sorted(example)}. "
            "Name in columns_list only the features that every record has.",
        )
    if example[name].kind == NO_KIND:
        raise BadRow(0, f"feature {name!r} holds no list, not even an empty one. Leave it out of columns_list.")
    return example[name]


def _infer(example: dict[str, Feature], wanted: Sequence[str] | None) -> list[Field]:
    if not example:
        raise BadRow(0, "the record has no features to take the columns from.")
    return [Field(name, DTYPES[_feature(example, name).kind]) for name in wanted or sorted(example)]


def _choose(fields: Sequence[Field], wanted: Sequence[str] | None) -> list[Field]:
    by_name = {field.name: field for field in fields}
    for name in wanted or by_name:
        if name not in by_name:
            raise PipelineError(f"columns_list: failed to find column name {name!r} in the schema: {list(by_name)}.")
        if by_name[name].dtype.kind == "c":
            raise ValueError(f"Column {name!r} is {by_name[name].dtype}, but an Example holds no complex numbers.")
    return [by_name[name] for name in wanted or by_name]
