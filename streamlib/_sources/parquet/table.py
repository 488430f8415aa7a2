"""Many files as one table: which columns it has, their types, and where each file gets them from.

A file's column is its own, or the value of a `name=value` folder above it, or else absent, and then null.
"""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

import numpy as np
import pyarrow as pa

from streamlib._base import checks
from streamlib._base.errors import PipelineError
from streamlib._data import arrow
from streamlib._data.arrow_trees import TEXT
from streamlib._data.columns import Column, Text
from streamlib._sources.fills import dtype_for, fitted

from .footer import Footer
from .leaves import NULL, Faults, Leaf, convert

_HIVE_NULL = b"__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(rb"0|-?[1-9]\d{0,18}")

Wanted = tuple[str, ...] | None
Chosen = dict[str, list[Leaf]]  # a file's leaves, by the name that chooses them


def choose(footer: Footer, wanted: Wanted) -> Chosen:
    """A struct's name stands for all of its fields. A column of only nulls may stand for a struct, with any fields."""
    named: Chosen = {}
    for leaf in footer.leaves:
        for depth in range(len(leaf.path)):
            named.setdefault(".".join(leaf.path[: depth + 1]), []).append(leaf)
    chosen = {name: named.get(name) or _nulls_above(name, footer.leaves) for name in wanted or ()}
    chosen = chosen or {"": footer.leaves}
    if not footer.leaves:
        raise PipelineError(f"File {footer.path!r} has no columns.")
    if twice := checks.repeated([leaf.name for leaf in flat(chosen)]):
        raise PipelineError(f"File {footer.path!r} would give column {twice[0]!r} twice. Choose with columns_list.")
    for leaf in flat(chosen):
        if leaf.dtype is None:
            raise PipelineError(
                f"Column {leaf.name!r} of file {footer.path!r} has the type {leaf.stored}, which makes no array. "
                "Name the other columns in columns_list."
            )
    return chosen


def flat(chosen: Chosen) -> list[Leaf]:
    return [leaf for group in chosen.values() for leaf in group]


def _nulls_above(name: str, leaves: Sequence[Leaf]) -> list[Leaf]:
    return [leaf._replace(name=name) for leaf in leaves if name.startswith(f"{leaf.name}.") and leaf.dtype == NULL][:1]


def _find(name: str, own: Mapping[str, Leaf]) -> Leaf | None:
    return own.get(name) or next(iter(_nulls_above(name, list(own.values()))), None)


def _folders(path: str) -> dict[str, bytes]:
    """The `name=value` folders above a file, without Hive's escapes. Of two with one name, the deeper counts."""
    folders = path.split("/")[:-1]
    if path.lower().startswith(("http://", "https://")):
        folders = [unquote(folder, errors="surrogateescape") for folder in folders]
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    return {unquote(name): unquote_to_bytes(os.fsencode(value)) for name, value in pairs}


class FileSchemas:
    """Gathers what the files hold, and then gives the table's columns."""

    def __init__(self, wanted: Wanted, fills: Mapping[str, Any]) -> None:
        self._wanted, self._fills = wanted, fills
        self._alike: dict[Any, tuple[Chosen, list[str]]] = {}  # the files that have the same leaves
        self._shown: list[str] = []  # all columns of the first file

    def add(self, footer: Footer) -> None:
        own = flat(chosen := choose(footer, self._wanted))
        self._alike.setdefault(tuple((leaf.name, leaf.kind) for leaf in own), (chosen, []))[1].append(footer.path)
        self._shown = self._shown or [leaf.name for leaf in footer.leaves]

    def leaves(self) -> list[Leaf]:
        files = [({leaf.name: leaf for leaf in flat(chosen)}, paths) for chosen, paths in self._alike.values()]
        found = [self._column(name, files) for group in self._wanted or [""] for name in self._names(group)]
        if twice := checks.repeated([leaf.name for leaf in found]):
            raise PipelineError(f"columns_list would give column {twice[0]!r} twice. Name it once.")
        return found

    def _names(self, group: str) -> list[str]:
        leaves = [leaf for chosen, _ in self._alike.values() for leaf in chosen[group]]
        names = list(dict.fromkeys(leaf.name for leaf in leaves))
        untyped = set(names) - {leaf.name for leaf in leaves if leaf.dtype != NULL}
        structs = {name for name in untyped if any(other.startswith(f"{name}.") for other in names)}
        return [name for name in names if name not in structs] or [group]

    def _column(self, name: str, files: list[tuple[dict[str, Leaf], list[str]]]) -> Leaf:
        held: dict[str, Leaf] = {}  # by the path of a file that has it so
        folders: dict[bytes, str] = {}
        lacking = None
        for own, paths in files:
            if leaf := _find(name, own):
                held[paths[0]] = leaf
                continue
            for path in paths:
                if name in (self._wanted or ()) and (value := _folders(path).get(name)) is not None:
                    folders.setdefault(value, path)
                else:
                    lacking = lacking or path
        held |= _of_folders(name, folders, any(leaf.dtype == TEXT for leaf in held.values()))
        if not held:
            raise PipelineError(
                f"columns_list: failed to find column name {name!r} in file {lacking!r}, which has {self._shown}."
            )
        if lacking and name not in self._fills:
            path, leaf = next(iter(held.items()))
            raise PipelineError(
                f"Column {name!r} is {leaf.kind} in file {path!r}, but missing in file {lacking!r}. Give it a value "
                f"there with fill_nulls={{{name!r}: ...}}, or name in columns_list only what all files have."
            )
        if (leaf := _widest(list(held.values()))) is None:
            (there, a), (here, b) = next(
                pair for pair in combinations(held.items(), 2) if _widest([pair[0][1], pair[1][1]]) is None
            )
            raise PipelineError(
                f"Column {name!r} is {b.kind} in file {here!r}, but {a.kind} in file {there!r}, and no type holds all "
                "values of both. Name in columns_list only the columns on which all files agree."
            )
        return _typed_by(leaf, self._fills.get(name)) if leaf.dtype == NULL else leaf


def _of_folders(name: str, folders: dict[bytes, str], is_text: bool) -> dict[str, Leaf]:
    """Whole numbers only if all are written as Python would write them, so that `007` stays text."""
    values = [value for value in folders if value != _HIVE_NULL]
    whole = all(_WHOLE_NUMBER.fullmatch(value) and -(2**63) <= int(value) < 2**63 for value in values)
    dtype = NULL if not values else np.dtype(np.int64) if whole and not is_text else TEXT
    return {folders[value]: Leaf(name, (name,), -1, dtype, (), None) for value in (values or list(folders))[:1]}


def _typed_by(leaf: Leaf, fill: Any) -> Leaf:
    """A column of only nulls takes the type of its fill."""
    dtype = dtype_for(fill)
    array = fitted(fill, np.dtype(float) if dtype is None else dtype)
    axes = 0 if array is None else array.ndim
    return leaf._replace(dtype=NULL if dtype is None else dtype, shape=leaf.shape + (None,) * (axes - len(leaf.shape)))


def _widest(leaves: list[Leaf]) -> Leaf | None:
    """The leaf that holds every value of these, if there is one."""
    typed = [leaf for leaf in leaves if leaf.dtype != NULL]
    model = typed[0] if typed else max(leaves, key=lambda leaf: len(leaf.shape))
    if all(leaf.kind == model.kind for leaf in leaves):
        return model
    axes = len(model.shape)
    if any(len(leaf.shape) > axes for leaf in leaves) or any(len(leaf.shape) < axes for leaf in typed):
        return None
    sizes = [{leaf.shape[axis] for leaf in leaves if axis < len(leaf.shape)} for axis in range(axes)]
    dtypes: list[Any] = sorted({leaf.dtype for leaf in typed} or {NULL}, key=str)
    kinds = {dtype.kind for dtype in dtypes}
    if len(dtypes) > 1 and not (kinds <= set("iuf") or kinds in ({"M"}, {"m"})):
        return None
    dtype = np.result_type(*dtypes) if len(dtypes) > 1 else dtypes[0]
    if dtype.kind == "f" and any(each.kind in "iu" and each.itemsize == 8 for each in dtypes):
        return None
    return model._replace(dtype=dtype, shape=tuple(size.pop() if len(size) == 1 else None for size in sizes))


class FileColumns:
    """Makes the table's columns of one file's batches."""

    def __init__(self, footer: Footer, wanted: Wanted, leaves: list[Leaf], fills: list[Any]) -> None:
        self.stored = flat(choose(footer, wanted))
        own = {leaf.name: leaf for leaf in self.stored}
        folders = {name: value for name, value in _folders(footer.path).items() if name in (wanted or ())}
        self.fits = True  # unless the file has changed since the table was made
        self._plans: list[tuple[Leaf, Any, bytes | None]] = []  # with the value of a folder, or None for its own column
        for leaf, fill in zip(leaves, fills, strict=True):
            if mine := _find(leaf.name, own):
                self.fits &= mine.kind == leaf.kind or (_widest([leaf, mine]) or mine).kind == leaf.kind
                self._plans.append((leaf._replace(path=mine.path), fill, None))
            else:
                self.fits &= leaf.name in folders or fill is not None
                self._plans.append((leaf, fill, folders.get(leaf.name, _HIVE_NULL)))

    def __call__(self, batch: Any) -> tuple[list[Column], Faults]:
        faults: Faults = {}
        columns = []
        for leaf, fill, folder in self._plans:
            array = batch.column(leaf.path[0]) if folder is None else _repeated(folder, leaf, len(batch))
            columns.append(convert(leaf, array, fill, faults))
        return columns, faults


def _repeated(value: bytes, leaf: Leaf, rows: int) -> Any:
    if value == _HIVE_NULL:
        return pa.nulls(rows)
    if leaf.dtype == TEXT:
        return arrow.from_text(Text.of([value] * rows))
    return pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(np.full(rows, int(value), np.int64))])
