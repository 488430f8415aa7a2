"""The step that reads MindRecord rows by index."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from streamlib._base.errors import BadValue
from streamlib._data.block import Block
from streamlib._data.columns import Column, RaggedColumn, cells
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Where
from streamlib._graph.recipe import Recipe, digest
from streamlib._io.mindrecord import decoding, encoding
from streamlib._io.mindrecord.reading import MindFiles, until_bad
from streamlib._io.mindrecord.schema import NUMBERS, MindField
from streamlib._ops.read import Read


class MindRows(Read):
    """The indices after those of the files' rows are copies of the padded sample."""

    label = "MindDataset"
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(
        self, files: MindFiles, fields: list[MindField], sample: Mapping[str, Any], copies: int, workers: int | None
    ) -> None:
        self._files, self._fields, self._copies = files, fields, copies
        self._padding = [_padding(field, sample[field.name]) for field in fields] if sample else []
        self.names, self.workers = tuple(field.name for field in fields), workers
        self.locate = files.locate

    def __len__(self) -> int:
        return len(self._files) + self._copies

    def recipe(self) -> Recipe:
        files = self._files
        listing = list(zip(map(os.path.basename, files.paths), files.sizes, files.counts, strict=True))
        data = f"{len(files)} rows in {len(listing)} file(s) ({digest(listing)})"
        settings = {"columns": self.names, "num_padded": self._copies or None}
        return Recipe("mindrecord", settings, self._padding, data, files.paths)

    def failure(self, row: int, location: str, reason: str) -> str:
        return f"Failed to parse {location}: {reason}"

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        parts = context.parts(block.origin, self._files.row_bytes)
        for first, columns in until_bad(self._columns, self._runs(parts) if self._copies else parts):
            yield block.holding(columns, first)
            del columns

    def _runs(self, parts: Iterator[tuple[int, np.ndarray]]) -> Iterator[tuple[int, np.ndarray]]:
        """The parts, cut so that each is all padding or has none."""
        for first, indices in parts:
            cuts = np.diff(indices >= len(self._files)).nonzero()[0] + 1
            yield from ((first + a, indices[a:b]) for a, b in pairwise([0, *cuts.tolist(), len(indices)]))

    def _columns(self, indices: np.ndarray) -> list[Column]:
        if indices[0] >= len(self._files):
            return [column[np.zeros_like(indices)] for column in self._padding]
        return self._files.columns(self._fields, indices)

    def row(self, index: int) -> list[Any]:
        (columns,) = self._files.in_order(self._columns, index, index + 1)
        return [cell for column in columns for cell in cells(column)]

    def labels_in(self, name: str) -> np.ndarray:
        classes = {field.name: field for field in self._files.schema.raw_fields}
        if name not in classes:
            raise ValueError(f"PKSampler's class_column must be one of the fields {list(classes)}, got {name!r}.")
        if self._copies:
            raise ValueError("PKSampler cannot draw padded samples. Leave padded_sample out.")
        parts = self._files.in_order(partial(self._files.values, [classes[name]]))
        labels = [label for part in parts for label in part[name]]
        dtype = object if classes[name].type == "string" else classes[name].type
        return np.unique(np.array(labels, dtype), return_inverse=True)[1]


def _padding(field: MindField, value: Any) -> Column:
    """A column of one row, in the field's type."""
    try:
        value = encoding.checked(field, _cast(field, value))
    except BadValue as error:
        raise ValueError(f"padded_sample does not fit the schema: {error}") from None
    if not field.in_blob:
        return decoding.raw_column(field, [value])
    return RaggedColumn.of([value]) if field.shape is None else value[None].copy()


def _cast(field: MindField, value: Any) -> Any:
    """Numbers take the field's type, unless that would do more than round a float."""
    array = np.asarray(value)
    if field.type == "bytes" and array.dtype == np.uint8:
        return array.tobytes()
    if field.type not in NUMBERS or array.dtype.kind not in "biuf":
        return value
    with np.errstate(all="ignore"):
        cast = array.astype(field.type)
    kept = np.isfinite(cast) == np.isfinite(array) if cast.dtype.kind == "f" else cast.astype(object) == array
    return cast if np.all(kept) else value
