"""`Dataset.save`: a dataset's rows as MindRecord files."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._data.block import BLOCK_BYTES
from streamlib._io.mindrecord.schema import MindField, MindSchema

from .readable import Readable, node_of

_MOST_ROWS = 1000  # that are written at a time

# By NumPy's kind and size: the type that it is stored as.
_STORED_AS = {
    "b1": "int32", "i1": "int32", "i2": "int32", "i4": "int32", "i8": "int64", "u1": "int32", "u2": "int32",
    "u4": "int64", "u8": "int64", "f2": "float32", "f4": "float32", "f8": "float64",
}  # fmt: skip


def save(dataset: Readable, file_name: Any, num_files: Any, file_type: Any, overwrite: Any) -> None:
    from streamlib._io.mindrecord.writing import SetPlan, SetWriter

    checks.choice("file_type", file_type, ["mindrecord"])
    plan = SetPlan.of(file_name, "num_files", num_files, overwrite)
    plan.desc = "mindrecord"
    if node_of(dataset).endless:
        raise ValueError("An endless dataset cannot be saved. Call save() before repeat().")
    names = checks.names("The columns to save", [name.replace("/", "_") for name in dataset.get_col_names()])
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        if (first := next(iterator, None)) is None:
            raise ValueError("The dataset has no rows, so there are no types for a schema.")
        fields = [_typed(name, cell, 0)[0] for name, cell in zip(names, first, strict=True)]
        writer = SetWriter(plan, MindSchema.of(MindSchema(dict(zip(names, fields, strict=True))).content()))
        try:
            for rows in _in_parts(chain([first], iterator), fields):
                writer.write(rows)
            writer.commit()
        finally:
            writer.discard()


def _in_parts(rows: Iterable[Any], fields: list[MindField]) -> Iterator[list[dict[str, Any]]]:
    part: list[dict[str, Any]] = []
    size = 0
    for number, row in enumerate(rows):
        part.append({})
        for field, cell in zip(fields, row, strict=True):
            found, value = _typed(field.name, cell, number)
            if found != field:
                raise _unsaved(field.name, number, f"it is {found}, but in the first row {field}. Make them alike")
            part[-1][field.name] = value
            size += len(value) if isinstance(value, str | bytes) else value.nbytes
        if size >= BLOCK_BYTES or len(part) == _MOST_ROWS:
            yield part
            part, size = [], 0
    yield part


def _typed(name: str, cell: Any, row: int) -> tuple[MindField, Any]:
    """The field that a value asks for, and the value in its type."""
    value = cell.item() if isinstance(cell, np.ndarray) and cell.dtype.kind in "OSU" and not cell.ndim else cell
    if isinstance(value, str | bytes):
        return MindField(name, "string" if isinstance(value, str) else "bytes"), value
    if not isinstance(value, np.ndarray) or not (stored := _STORED_AS.get(f"{value.dtype.kind}{value.itemsize}")):
        shown = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        reason = f"MindRecord holds a string, bytes, a number or an array of numbers, but not {shown}. Convert it"
        raise _unsaved(name, row, reason)
    if value.dtype == np.uint64 and (largest := int(value.max(initial=0))) >= 2**63:
        raise _unsaved(name, row, f"{largest} does not fit int64. Convert it")
    return MindField(name, stored, (-1, *value.shape[1:]) if value.ndim else None), value.astype(stored, copy=False)


def _unsaved(name: str, row: int, reason: str) -> ValueError:
    return ValueError(f"save failed at row {row}, column {name!r}: {reason} in a map.")
