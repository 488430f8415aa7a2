"""Where an `ArrowDataset`'s rows lie. A worker that is not forked gets a file's name, and maps it anew."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc

from streamlib._base import checks
from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._data import arrow
from streamlib._graph.recipe import Recipe
from streamlib._io.filesystem import find_files
from streamlib._io.urls import is_url
from streamlib._io.watch import watches

from .chunks import Chunks

Wanted = tuple[str, ...] | None

_SECONDS_A_FILE = 1e-4  # between two looks at all the files, so that those take a few percent of the time
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def store_of(source: Any, wanted: Wanted) -> "Store":
    if isinstance(source, pa.Table | pa.RecordBatch):
        return TableStore(source if isinstance(source, pa.Table) else pa.Table.from_batches([source]), wanted)
    if isinstance(source, getattr(sys.modules.get("datasets"), "Dataset", ())):
        return HuggingFaceStore(source, wanted)
    if isinstance(source, Mapping):
        raise TypeError(
            f"source is a dict with the keys {list(source)[:10]}. Of a DatasetDict, pass one split, as in "
            "dataset['train']. Of columns, pass pyarrow.table(columns)."
        )
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise TypeError(
            "source must be a pyarrow.Table, a datasets.Dataset, a folder from save_to_disk or paths of Arrow files, "
            f"got {type(source).__name__}. For anything that can only be iterated, use GeneratorDataset."
        )
    files: list[str] = []
    for entry in map(os.fsdecode, entries):
        if is_url(entry):
            raise ValueError("source names a URL, and only local files can be mapped. Download it first.")
        saved, formatted = _saved(Path(entry)) if os.path.isdir(entry) else (find_files(entry), None)
        files, wanted = files + saved, wanted or formatted
    return FileStore(files, wanted)


def _saved(folder: Path) -> tuple[list[str], Wanted]:
    """The files of a `save_to_disk` folder, and the columns that its format has chosen."""
    try:
        if (splits := folder / "dataset_dict.json").exists():
            names = json.loads(splits.read_bytes())["splits"]
            raise PipelineError(f"Folder {str(folder)!r} has the splits {names}. Pass the subfolder of one of them.")
        state = json.loads((folder / "state.json").read_bytes())
        files = [os.path.abspath(folder / each["filename"]) for each in state["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PipelineError(
            f"Folder {str(folder)!r} is not one that save_to_disk wrote ({error!r}). For its files, add '/*.arrow'."
        ) from None
    if not files:
        raise PipelineError(f"Folder {str(folder)!r} holds a dataset without rows.")
    return files, None if state.get("_output_all_columns") else tuple(state.get("_format_columns") or ()) or None


class Store:
    files: Sequence[str] = ()  # that are mapped
    _order: np.ndarray | None = None  # the table's row for each index, if that is another

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._watches = watches(list(self.files), counted=True, grows=False)
        schema = self.chunks.schema
        self.names = checks.names("The columns", schema.names)
        stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.features: dict[str, Any] = stated.get("info", {}).get("features") or {}  # Hugging Face's, by column

    def _tables(self) -> Iterator[tuple[str, Any]]:
        """Each with its place in words."""
        raise NotImplementedError

    def _recipe(self) -> Recipe:
        """What a cache's key must know beside the files' stamps."""
        return Recipe("arrow_files")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chunks"}

    def __len__(self) -> int:
        return len(self.chunks if self._order is None else self._order)

    @cached_property
    def chunks(self) -> Chunks:
        self.check_unchanged()
        schema, first, batches, places = None, "", [], []
        for place, table in self._tables():
            table = _chosen(table, self._wanted, place)
            if schema is None:
                schema, first = table.schema, place
            elif not table.schema.equals(schema):
                raise _disagreement(first, schema, place, table.schema)
            batches += (own := table.to_batches())
            places += [place] * len(own)
        return Chunks(schema, batches, places)

    def located(self, indices: np.ndarray) -> np.ndarray:
        """The table's rows for these indices, which may then be read."""
        if not 0 <= time.time() - self._checked_at < len(self.files) * _SECONDS_A_FILE:
            self.check_unchanged()
        return indices if self._order is None else self._order[indices]

    def check_unchanged(self) -> None:
        """To read a mapped file that has been cut short would kill the process."""
        self._checked_at = time.time()
        for path, watch in zip(self.files, self._watches, strict=True):
            try:
                watch.check()
            except PipelineError:
                raise PipelineError(
                    f"File {path!r} has changed since the dataset was created. Create it again."
                ) from None


class FileStore(Store):
    def __init__(self, files: list[str], wanted: Wanted) -> None:
        self.files = files
        super().__init__(wanted)

    def _tables(self) -> Iterator[tuple[str, Any]]:
        with bar("Opening Arrow files", len(self.files), " files") as progress:
            for path in self.files:
                try:
                    table = _mapped(path)
                except (OSError, pa.ArrowException) as error:
                    raise PipelineError(f"Failed to read file {path!r} as Arrow IPC: {error}") from None
                yield f"file {path!r}", table
                progress.update()


def _mapped(path: str) -> Any:
    with pa.memory_map(path) as file:
        content = file.read_buffer()
    head = content[: min(6, len(content))].to_pybytes()
    if head.startswith(b"PAR1"):
        raise pa.ArrowInvalid("it is a Parquet file. Use ParquetDataset.")
    if head == b"ARROW1":
        return pa.ipc.open_file(content, options=_READING, memory_pool=arrow.pool()).read_all()
    stream = pa.BufferReader(content)
    table = pa.ipc.open_stream(stream, options=_READING, memory_pool=arrow.pool()).read_all()
    if stream.tell() < len(content):
        raise pa.ArrowInvalid(f"its stream ends at byte {stream.tell():,} of {len(content):,}. Keep one stream a file.")
    if content[len(content) - 8 :].to_pybytes() != b"\xff\xff\xff\xff\0\0\0\0":
        raise pa.ArrowInvalid("it has no end-of-stream mark, so it was cut short or its writer was not closed.")
    return table


class TableStore(Store):
    def __init__(self, table: Any, wanted: Wanted) -> None:
        self._table = _chosen(table, wanted, "the table")
        super().__init__(wanted)

    def _tables(self) -> Iterator[tuple[str, Any]]:
        yield "the table", self._table

    def _recipe(self) -> Recipe:
        return Recipe("arrow_table", {"sha256": hashlib.sha256(self._stream()).hexdigest()})

    def __getstate__(self) -> dict[str, Any]:
        """A pickle would hold the whole buffer once for each chunk that is a slice of it."""
        return super().__getstate__() | {"_table": self._stream()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _table=pa.ipc.open_stream(state["_table"], options=_READING).read_all())

    def _stream(self) -> Any:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self._table.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
            writer.write_table(self._table)
        return sink.getvalue()


class HuggingFaceStore(Store):
    """Its `data` pickles as the names of its files and the changes since. It has no public form of its order."""

    def __init__(self, dataset: Any, wanted: Wanted) -> None:
        form = dataset.format
        if form["type"] == "custom":
            raise ValueError(
                "source has a transform from set_transform or with_transform, which would not be run. "
                "Pass dataset.with_format(None), and give the function to map."
            )
        self._data, self._fingerprint = dataset.data, dataset._fingerprint  # noqa: SLF001
        self.files = list(dict.fromkeys(os.path.abspath(each["filename"]) for each in dataset.cache_files))
        if (order := dataset._indices) is not None:  # noqa: SLF001
            parts = order.column(0).cast(pa.int64()).chunks
            self._order = np.concatenate(
                [np.empty(0, np.int64), *[arrow.to_array(each, np.dtype("i8")) for each in parts]]
            )
        super().__init__(wanted or (None if form["output_all_columns"] else tuple(form["columns"])))

    def _tables(self) -> Iterator[tuple[str, Any]]:
        yield "the dataset", self._data.table

    def _recipe(self) -> Recipe:
        return Recipe("hugging_face", {"fingerprint": self._fingerprint})


def _chosen(table: Any, wanted: Wanted, place: str) -> Any:
    names = table.schema.names
    if missing := [name for name in wanted or () if name not in names]:
        raise PipelineError(f"columns_list: failed to find column name {missing[0]!r} in {place}, which has {names}.")
    if twice := [name for name in checks.repeated(names) if name in (wanted or names)]:
        raise PipelineError(f"There are two columns {twice[0]!r} in {place}. Name the others in columns_list.")
    return table.select(list(wanted)) if wanted else table


def _disagreement(first: str, schema: Any, place: str, other: Any) -> PipelineError:
    here, there = (
        [f"{field.name}: {field.type}{'' if field.nullable else ' not null'}" for field in each]
        for each in (other, schema)
    )
    return PipelineError(
        f"The columns are {here} in {place}, but {there} in {first}. "
        "Name in columns_list only the columns on which all files agree."
    )
