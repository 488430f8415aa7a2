"""The SQLite file beside each data file. MindSpore needs it, so it is written, but it is never read here."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import repeat
from math import isfinite
from os.path import basename
from typing import Any

import numpy as np

from .header import MindHeader
from .reading import BLOB, RAW, MindFiles
from .schema import MindField, MindSchema

_PLACE_COLUMNS = (
    "ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END", "ROW_GROUP_ID", "PAGE_ID_BLOB",
    "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END",
)  # fmt: skip
_SQL_TYPES = {"int32": "INTEGER", "int64": "INTEGER", "float32": "REAL", "float64": "REAL", "string": "TEXT"}
MOST_INDEXED = (2000 - len(_PLACE_COLUMNS)) // 2  # SQLite's tables have up to 2000 columns


def indexable(schema: MindSchema, names: list[str]) -> list[str]:
    """Those of these fields that can be columns of the table, where letter case does not count."""
    found: dict[str, str] = {}
    for name in names:
        if name in schema.fields and not (schema.fields[name].in_blob or name[0].isdigit() or name.lower() == "inc"):
            found.setdefault(name.lower(), name)
    return list(found.values())[:MOST_INDEXED]


def read_back_alike(kind: str, values: Iterable[Any]) -> bool:
    """Whether MindSpore would get these values from the table. It looks there first, and reads them as C strings."""
    if kind == "string":
        return not any("\0" in value for value in values)
    if kind == "float64":
        return all(isfinite(value) and float(f"{value:.15g}") == value for value in values)
    return kind != "float32" or all(map(isfinite, values))


def write_database(path: str, header: MindHeader) -> None:
    """For the data file at this path, from its own records."""
    files = MindFiles([path])
    fields = [files.schema.fields[entry.index_field] for entry in header.index_fields or []]
    columns, key = [f"{name} INT NOT NULL" for name in _PLACE_COLUMNS], ["ROW_ID"]
    for number, field in enumerate(fields):
        columns += [f"INC_{number} INT", f"{field.name}_0 {_SQL_TYPES[field.type]}"]
        key.append(f"INC_{number}")
    try:
        with closing(sqlite3.connect(f"{path}.db")) as database:
            database.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL);"
                f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({', '.join(key)}));"
            )
            database.execute("INSERT INTO SHARD_NAME VALUES (?)", [basename(path)])
            for rows in files.in_order(lambda indices: _rows(files, header, fields, indices)):
                database.executemany(f"INSERT INTO INDEXES VALUES ({', '.join('?' * len(columns))})", rows)
            database.commit()
    except sqlite3.OperationalError as error:  # such as a full disk
        raise OSError(f"{basename(path)}.db: {error}") from error


def _rows(files: MindFiles, header: MindHeader, fields: list[MindField], indices: np.ndarray) -> Iterator[Any]:
    columns: list[Any] = []
    for kind in (RAW, BLOB):
        groups, starts, stops = files.places(kind, indices)
        pages, offsets = np.divmod(starts - header.header_size, header.page_size)
        columns += [indices if kind == RAW else groups, pages, offsets, offsets + stops - starts]
    columns = [column.tolist() for column in columns]
    for values in files.values(fields, indices).values():
        columns += [repeat(0), values]
    return zip(*columns, strict=False)
