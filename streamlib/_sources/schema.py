"""`Schema`: the names, types and shapes of a dataset's columns, in MindSpore's JSON form."""

import json
import os
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.dtypes import from_numpy, to_numpy
from streamlib._io.filesystem import find_files, open_file
from streamlib._io.urls import is_url

__all__ = ["Schema"]

# `t_impl` tells MindSpore how to store a column. It has no effect on the values.
_COLUMN_KEYS = ("name", "type", "rank", "shape", "t_impl")
_SCHEMA_KEYS = ("datasetType", "numRows", "columns")


class Field(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] | None = None  # at most one -1. None is 1-D, of any length
    rank: int = 1  # without a shape, 0 makes a scalar of a single value


class Schema:
    """The names, types and shapes of the columns of a `TFRecordDataset`, and an optional cap on its rows.

    Args:
        schema_file: The path or URL of a JSON schema file. Without one, the schema starts empty.

    Example:
        >>> schema = ds.Schema()
        >>> schema.add_column("pixels", ds.float32, shape=[2, 3])
        >>> schema.add_column("label", "int32", shape=[])
    """

    def __init__(self, schema_file: str | os.PathLike[str] | None = None) -> None:
        self._columns: list[Field] = []
        self._num_rows: int | None = None
        self._dataset_type: str | None = None
        if schema_file is None:
            return
        if not isinstance(schema_file, str | os.PathLike):
            raise TypeError(f"schema_file must be the path of a JSON file, got {schema_file!r}.")
        path = os.fspath(schema_file)
        if is_url(path):
            (path,) = find_files(path)
        elif not os.path.isfile(path):
            raise ValueError(f"The schema file {path!r} does not exist or is not a file.")
        try:
            with open_file(path) as file:
                self.from_json(json.load(file))
        except (RuntimeError, TypeError, ValueError) as error:
            raise RuntimeError(f"Failed to parse schema file {path!r}: {error}") from error

    def add_column(self, name: str, de_type: Any, shape: list[int] | tuple[int, ...] | None = None) -> None:
        """Add a column after the others.

        Args:
            name: The feature's name.
            de_type: An integer or float type, `bool` or `string`.
            shape: `[]` is a scalar, and None is 1-D. One size may be -1, and is then inferred row by row. The values
                must fill the shape exactly.
        """
        self._columns = _unique([*self._columns, _field(name, de_type, shape)])

    def parse_columns(self, columns: list[dict[str, Any]] | dict[str, dict[str, Any]]) -> None:
        """Replace the columns.

        Args:
            columns: The `columns` of a schema file. A list keeps its order, and a dict by name is sorted.
        """
        if isinstance(columns, dict):
            named = sorted(columns.items())
        elif isinstance(columns, list | tuple):
            named = [(_required(column, "name", f"column {index}"), column) for index, column in enumerate(columns)]
        else:
            raise TypeError(f"columns must be a list or a dict, got {columns!r}.")
        try:
            self._columns = _unique([_described(name, column) for name, column in named])
        except (TypeError, ValueError) as error:
            raise RuntimeError(str(error)) from error

    def from_json(self, json_obj: dict[str, Any]) -> None:
        """Replace the whole schema.

        Args:
            json_obj: What `json.loads` made of a schema file.
        """
        if not isinstance(json_obj, dict):
            raise TypeError(f"A schema must be a dict, as json.loads gives it, got {json_obj!r}.")
        columns = _required(json_obj, "columns", "the schema")
        _refuse_unknown(json_obj, _SCHEMA_KEYS, "the schema")
        rows = json_obj.get("numRows", 0)
        if type(rows) is not int or rows < 0:
            raise RuntimeError(f"numRows must be a count of rows, or 0 for all of them, got {rows!r}.")
        self.parse_columns(columns)
        self._num_rows = rows or None
        self._dataset_type = json_obj.get("datasetType")

    def to_json(self) -> str:
        """Return the text of a schema file."""
        columns = [
            {"name": name, "type": from_numpy(dtype).name.lower(), "rank": rank}
            | ({} if shape is None else {"shape": list(shape)})
            for name, dtype, shape, rank in self._columns
        ]
        whole = {"datasetType": self._dataset_type, "numRows": self._num_rows, "columns": columns}
        return json.dumps({key: value for key, value in whole.items() if value is not None}, indent=2)


def fields_of(schema: Schema) -> list[Field]:
    return list(schema._columns)  # noqa: SLF001


def row_limit_of(schema: Schema) -> int | None:
    return schema._num_rows  # noqa: SLF001


def as_schema(value: Any) -> Schema:
    """The `schema` argument of a source."""
    if isinstance(value, Schema):
        return value
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"schema must be a Schema or the path of a JSON file, got {value!r}.")
    return Schema(value)


def _field(name: Any, de_type: Any, shape: Any, rank: int = 1) -> Field:
    if not isinstance(name, str):
        raise TypeError(f"A column's name must be a str, got {name!r}.")
    if not name:
        raise ValueError("A column's name must not be empty.")
    try:
        dtype = to_numpy(de_type)
    except TypeError as error:
        raise TypeError(f"The type of column {name!r}: {error}") from None
    if shape is None:
        return Field(name, dtype, None, rank)
    if not isinstance(shape, list | tuple):
        raise TypeError(f"The shape of column {name!r} must be a list of ints, got {shape!r}.")
    sizes = tuple(checks.integer(f"A size in the shape of column {name!r}", size, -1) for size in shape)
    if sizes.count(-1) > 1 or (-1 in sizes and 0 in sizes):
        raise ValueError(f"The shape of column {name!r} may hold one -1, and no 0 beside it, got {list(sizes)}.")
    return Field(name, dtype, sizes, len(sizes))


def _described(name: str, column: Any) -> Field:
    location = f"column {name!r}"
    de_type = _required(column, "type", location)
    _refuse_unknown(column, _COLUMN_KEYS, location)
    rank = checks.integer(f"The rank of {location}", column.get("rank", 1), 0)
    return _field(name, de_type, column.get("shape"), rank)


def _required(described: Any, key: str, location: str) -> Any:
    if not isinstance(described, dict) or key not in described:
        raise RuntimeError(f"{location} must be an object with the key {key!r}, got {described!r}.")
    return described[key]


def _refuse_unknown(described: dict[str, Any], known: tuple[str, ...], location: str) -> None:
    for key in described:
        if key not in known:
            raise RuntimeError(f"{location} has the unknown key {key!r}. The keys are {', '.join(known)}.")


def _unique(fields: list[Field]) -> list[Field]:
    if twice := checks.repeated([field.name for field in fields]):
        raise ValueError(f"The schema holds the duplicate column name {twice[0]!r}.")
    return fields
