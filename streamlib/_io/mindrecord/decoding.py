"""Records into values. Each function raises `BadRow` for some bad row, which need not be the first."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from streamlib._base.errors import BadRow
from streamlib._data.columns import Cells, Column, RaggedColumn, Text, offsets_of

from .packing import unpack
from .schema import MindField, MindSchema
from .spans import RowSpans, refuse

_RAW_TYPES: dict[str, Any] = {
    "int32": Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)],
    "int64": Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    "float32": float,
    "float64": float,
    "string": str,
}


def raw_values(records: RowSpans, fields: list[MindField]) -> dict[str, list[Any]]:
    """These fields of raw records, as Python's numbers and strings."""
    rows: list[Any] = []
    try:
        rows.extend(map(_decoder(tuple(fields)), records.pieces()))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRow(len(rows), f"its raw record is no MessagePack map that fits the schema: {error}.") from None
    return {field.name: list(map(attrgetter(f"f{number}"), rows)) for number, field in enumerate(fields)}


@lru_cache(64)
def _decoder(fields: tuple[MindField, ...]) -> Callable[[memoryview], Any]:
    types = [(f"f{number}", _RAW_TYPES[field.type]) for number, field in enumerate(fields)]
    names = {f"f{number}": field.name for number, field in enumerate(fields)}  # which may begin with a digit
    return msgspec.msgpack.Decoder(msgspec.defstruct("RawRecord", types, rename=names, gc=False)).decode


def raw_column(field: MindField, values: list[Any]) -> Column:
    name = field.name
    if field.type == "string":
        text = Text.of_strings(values)
        if not text.values.all():
            ends_in_nul = np.array([value.endswith("\0") for value in values])
            refuse(ends_in_nul, lambda row: f"field {name!r} ends in NUL, which NumPy would drop. FileReader keeps it.")
        return text
    if field.type != "float32":
        return np.array(values, field.type)
    with np.errstate(all="ignore"):
        column = (exact := np.array(values, np.float64)).astype(np.float32)
    too_large = np.isinf(column) & np.isfinite(exact)
    refuse(too_large, lambda row: f"field {name!r} holds {values[row]}, which does not fit float32.")
    return column


def blob_columns(records: RowSpans, schema: MindSchema, fields: list[MindField]) -> dict[str, Column]:
    """These fields of blob records. `bytes` come as uint8."""
    spans = _by_field(records, [field.name for field in schema.blob_fields])
    return {field.name: _blob_column(spans[field.name], field, schema.packs(field)) for field in fields}


def _by_field(records: RowSpans, names: list[str]) -> dict[str, RowSpans]:
    if len(names) == 1:
        return {names[0]: records}
    found, at, stops = {}, records.starts, records.starts + records.sizes
    for name in names:
        found[name] = _sized(records, at, stops, name)
        at = found[name].starts + found[name].sizes
    refuse(at != stops, lambda row: f"its blob record has {stops[row] - at[row]:,} bytes after its last field.")
    return found


def _sized(records: RowSpans, at: np.ndarray, stops: np.ndarray, name: str) -> RowSpans:
    """The field whose length is at these places."""
    left = stops - at - 8
    refuse(left < 0, lambda row: f"its blob record ends before field {name!r}.")
    sizes = records.at_each_byte(">u8")[at]
    refuse(
        sizes > left.astype(np.uint64),
        lambda row: f"field {name!r} claims {sizes[row]:,} bytes, but its blob record has {left[row]:,} left.",
    )
    return RowSpans(records.data, at + 8, sizes.astype(np.int64))


def _blob_column(spans: RowSpans, field: MindField, packed: bool) -> Column:
    if field.shape is None:
        return RaggedColumn(spans.joined(), offsets_of(spans.sizes))
    values, counts = _unpacked(spans, field) if packed else _plain(spans, field)
    refuse(field.misfits(counts), lambda row: f"field {field.name!r} has {counts[row]:,} values, but is {field}.")
    shape, offsets = field.shape, offsets_of(counts)
    if counts[0] and (counts == counts[0]).all():
        return values.reshape(len(counts), *shape)
    if shape[0] == -1:
        return RaggedColumn(values.reshape(shape), offsets // int(np.prod(shape[1:])))
    return Cells([row.reshape(shape) for row in RaggedColumn(values, offsets).cells()])


def _unpacked(spans: RowSpans, field: MindField) -> tuple[np.ndarray, np.ndarray]:
    stored, counts = unpack(spans, field.name, field.type)
    values = stored.astype(field.type, copy=False)
    if values.itemsize < stored.itemsize and (changed := values != stored).any():
        at = int(changed.argmax())
        row = int(counts.cumsum().searchsorted(at, "right"))
        raise BadRow(row, f"field {field.name!r} holds {stored[at]}, which does not fit {field.type}.")
    return values, counts


def _plain(spans: RowSpans, field: MindField) -> tuple[np.ndarray, np.ndarray]:
    counts, rest = np.divmod(spans.sizes, np.dtype(field.type).itemsize)
    refuse(
        rest != 0,
        lambda row: f"field {field.name!r} has {spans.sizes[row]:,} bytes, which are no whole {field.type} values.",
    )
    return spans.joined().view(field.type), counts
