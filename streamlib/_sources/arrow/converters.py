"""How the gathered arrays of a table's fields become columns, whose memory is never the table's."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data import arrow_trees
from streamlib._data.arrow_trees import Blame
from streamlib._data.columns import Bytes, Cells, Column, Nested, Nullable, Records, Scalars, evened, owned
from streamlib._sources import fills
from streamlib._sources.parquet import leaves
from streamlib._sources.parquet.leaves import Faults, Leaf


def converters(schema: Any, features: Mapping[str, Any], fill_nulls: Mapping[str, Any]) -> list["ToArrays | ToTrees"]:
    found: list[ToArrays | ToTrees] = []
    for field in schema:
        if not arrow_trees.makes_tree(field.type):
            raise PipelineError(
                f"Column {field.name!r} has the type {field.type}, which makes no array. "
                "Name the other columns in columns_list."
            )
        leaf, *_ = leaves.leaves([field])
        feature = features.get(field.name)
        if len(leaf.path) > 1 or '"_type": "Json"' in json.dumps(feature):
            found.append(ToTrees(field.name, feature, fill_nulls))
        else:
            found.append(
                ToArrays(leaf, leaves.filler(leaf, fill_nulls[leaf.name]) if leaf.name in fill_nulls else None)
            )
    return found


class ToArrays:
    """For a field without structs, which is read as Parquet's are."""

    def __init__(self, leaf: Leaf, fill: Any) -> None:
        self._leaf, self._fill = leaf._replace(stored=None), fill
        even = bool(leaf.shape) and None not in leaf.shape[1:]
        self.gives_arrays = even and leaf.dtype not in leaves.UNSIZED and not isinstance(fill, fills.WholeFill)
        self.fixed_length = leaf.shape[0] if leaf.shape else None

    def stated(self) -> tuple[str, Any]:
        """Its type and its fill, for a recipe."""
        return self._leaf.kind, fills.stated(self._fill)

    def __call__(self, array: Any, faults: Faults) -> Column:
        return owned(evened(leaves.convert(self._leaf, array, self._fill, faults)))


class ToTrees:
    """For a field with structs or JSON. `feature` is Hugging Face's account of it, if there is one."""

    gives_arrays, fixed_length = False, None

    def __init__(self, name: str, feature: Any, fill_nulls: Mapping[str, Any]) -> None:
        self._name, self._feature = name, feature
        self._fill = fills.WholeFill(deepcopy(fill_nulls[name])) if name in fill_nulls else None

    def stated(self) -> tuple[str, Any]:
        return "tree", fills.stated(self._fill)

    def __call__(self, array: Any, faults: Faults) -> Column:
        def blame(rows: np.ndarray, reason: str) -> None:
            for row in rows.tolist():
                faults.setdefault(row, f"column {self._name!r} {reason}")

        column = arrow_trees.to_tree(array, blame)
        column = owned(_decoded(column, self._feature, blame))
        if not isinstance(column, Nullable):
            return column.parts[0] if isinstance(column, Scalars) else column
        present, absent = column.parts[0], np.diff(column.offsets) == 0
        if self._fill is None:
            way_out = f"Give it a value with fill_nulls={{{self._name!r}: ...}}, or None to keep it"
            blame(np.flatnonzero(absent), f"holds a null. {way_out}, or leave it out of columns_list.")
        value = self._fill and self._fill.value
        present = present.parts[0] if isinstance(present, Scalars) else present
        return fills.with_fill(present, absent, np.array(value, object) if isinstance(value, bytes) else value)


def _decoded(column: Column, feature: Any, blame: Blame) -> Column:
    """The same tree with JSON parsed, and with bytes for each file. Images, audio and the like are {bytes, path}."""
    feature = {"_type": "List", "feature": feature[0]} if isinstance(feature, list) else feature
    if not isinstance(column, Nested) or not isinstance(feature, dict):
        return column
    kind, inner, offsets = feature.get("_type"), feature.get("feature"), column.offsets
    if isinstance(column, Scalars):
        return (
            Cells([_parsed(text, row, blame) for row, text in enumerate(column.cells())]) if kind == "Json" else column
        )
    if not isinstance(column, Records):
        features = [feature if isinstance(column, Nullable) else inner]
    elif not isinstance(kind, str):
        features = list(map(feature.get, column.tag.keys))
    elif isinstance(inner, dict):  # a `Sequence` of a dict is stored as a dict of lists
        features = [[inner.get(key)] for key in column.tag.keys]
    elif column.tag.keys != ("bytes", "path"):
        return column
    elif isinstance(column.parts[0], Scalars):
        return column.parts[0]
    else:
        return Scalars("python", [Bytes.of([_content(file, row, blame) for row, file in enumerate(column.cells())])])

    def blame_owners(indices: np.ndarray, reason: str) -> None:
        blame(indices if offsets is None else arrow_trees.owners(indices, offsets), reason)

    parts = [_decoded(part, own, blame_owners) for part, own in zip(column.parts, features, strict=True)]
    return type(column)(column.tag, parts, offsets)


def _parsed(text: str, row: int, blame: Blame) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        blame(np.array([row]), f"is a Json feature, but holds {text!r:.60}: {error}. Cast it to a string to read it.")
        return None


def _content(file: dict[str, Any], row: int, blame: Blame) -> bytes:
    try:
        return Path(file["path"] or "").read_bytes() if file["bytes"] is None else file["bytes"]
    except (OSError, ValueError) as error:
        way_out = "Only local files are read, and save_to_disk puts any others into the dataset."
        blame(np.array([row]), f"holds no bytes, and its file {file['path']!r} cannot be read: {error}. {way_out}")
        return b""
