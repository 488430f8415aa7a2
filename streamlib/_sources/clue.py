"""The CLUE benchmark's files: one JSON object to a line."""

import os
import re
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache
from streamlib._base.errors import BadRow
from streamlib._data import numerals
from streamlib._data.columns import Bytes, Cells, Column, Text
from streamlib._io.compression import load_codecs
from streamlib._io.filesystem import find_files
from streamlib._io.records import Chunk, Format, Notice
from streamlib._io.text_stream import check_encoding

from .files.dataset import FileDataset
from .files.listing import Shuffle
from .json_lines.records import decode_rows, shown, split_json
from .rounding import rounded

# Each task's keys, with labels (train and eval) and without (test). A column is named by its key's last part.
_SPANS = "target.span1_index target.span1_text target.span2_index target.span2_text"
_KEYS = {
    "AFQMC": ("label sentence1 sentence2", "id sentence1 sentence2"),
    "TNEWS": ("keywords label label_desc sentence", "id keywords sentence"),
    "IFLYTEK": ("label label_des sentence", "id sentence"),
    "CMNLI": ("label sentence1 sentence2", "id sentence1 sentence2"),
    "WSC": (f"idx label {_SPANS} text", f"idx {_SPANS} text"),
    "CSL": ("abst id keyword label", "abst id keyword"),
}
_USAGES = ("train", "eval", "test")

# The characters in an array of strings, once each is padded to the longest.
MAX_ARRAY_CHARACTERS = 32 << 20

_WIDER = "JSONLinesDataset reads it as float64."
_FLOAT32_MOST = numerals.limits(np.dtype(np.float32))[1]


class CLUEDataset(FileDataset):
    """One task of the Chinese Language Understanding Evaluation, from files with one JSON object to a line.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        task: `"AFQMC"`, `"CMNLI"`, `"TNEWS"`, `"IFLYTEK"`, `"WSC"` or `"CSL"`.
        usage: `"train"`, `"eval"` or `"test"`. It picks the columns, not the files.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
        encoding: The name of the files' Python codec.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.
    """

    def __init__(
        self,
        dataset_files: Any,
        task: str = "AFQMC",
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files, reads_empty=True)
        format = CLUEFormat(task, usage, encoding)
        super().__init__(
            files, format, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, index=index
        )
        format.prepare()
        load_codecs(files)


class CLUEFormat(Format):
    kind = "clue"
    by_reference = True

    def __init__(self, task: str = "AFQMC", usage: str = "train", encoding: str = "utf-8") -> None:
        if task not in list(_KEYS):
            raise ValueError(f"task must be one of {list(_KEYS)}, got {task!r}.")
        if usage not in _USAGES:
            raise ValueError(f"usage must be one of {list(_USAGES)}, got {usage!r}.")
        self.task, self.usage = task, usage
        self.keys = tuple(_KEYS[task][usage == "test"].split())
        self.encoding = check_encoding(encoding)

    def settings(self) -> dict[str, Any]:
        return {"keys": self.keys, "encoding": self.encoding}

    def prepare(self) -> None:
        _decoder(self.keys)

    def columns(self) -> tuple[str, ...]:
        return tuple(key.rpartition(".")[2] for key in self.keys)

    def split_settings(self) -> Any:
        return self.encoding

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        return split_json(path, self.encoding, mark)

    def parse(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        decoded, bad = decode_rows(records, self.encoding, _decoder(self.keys).decode, self._explain)
        rows = list(map(attrgetter(*self.keys), decoded))
        for index, row in enumerate(rows):
            if reason := self._unfit(row):
                rows, bad = rows[:index], BadRow(index, reason)
                break
        if rows:
            columns = []
            for name, values in zip(self.columns(), zip(*rows, strict=True), strict=True):
                columns.append(column := _column(values))
                if isinstance(column, Cells):
                    exact = np.array([value if type(value) is float else 0.0 for value in values])
                    yield from rounded(name, exact, numerals.to_array(exact, np.dtype(np.float32)), _WIDER)
            yield columns
        if bad:
            raise bad

    def _unfit(self, row: tuple[Any, ...]) -> str | None:
        """Why one of a row's values cannot be a cell."""
        for key, value in zip(self.keys, row, strict=True):
            kind = type(value)
            if kind is str:
                continue
            if kind is int and not -(2**31) <= value < 2**32:
                return f"key {key!r}: value out of range: {shown(value)} fits neither uint32 nor int32."
            if kind is float and abs(value) > _FLOAT32_MOST:
                return f"key {key!r}: value out of range: {value} does not fit float32."
            if kind is list and len(value) * max(map(len, value), default=0) > MAX_ARRAY_CHARACTERS:
                return f"key {key!r}: padded to one length, its strings pass {MAX_ARRAY_CHARACTERS:,} characters."
        return None

    def _explain(self, error: str, record: bytes) -> str | None:
        if missing := re.match(r"Object missing required field `(\w+)`", error):
            return (
                f"failed to find key: {missing[1]}. task={self.task!r} with usage={self.usage!r} reads "
                f"{', '.join(self.keys)}. Check both; files without labels need usage='test'."
            )
        if error.startswith("Expected") and "$" in error:
            return f"failed to parse JSON: {error}. A column takes a string, a number or an array of strings."
        return None


@cache
def _decoder(keys: tuple[str, ...]) -> Any:
    """A decoder of objects with these keys. It checks the syntax of other keys' values, and builds none of them."""
    import msgspec

    value = str | int | float | list[str]
    fields: list[tuple[str, Any]] = [(key, value) for key in keys if "." not in key]
    if spans := [(key.removeprefix("target."), value) for key in keys if "." in key]:
        fields.append(("target", msgspec.defstruct("Target", spans)))
    return msgspec.json.Decoder(msgspec.defstruct("Record", fields))


def _column(values: tuple[Any, ...]) -> Column:
    """Each value has the dtype that it would have alone, so a column of mixed kinds is kept cell by cell."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return Text.of_strings(values)
    if kinds == {int} and min(values) >= 0:
        return np.array(values, np.uint32)
    return Cells([_cell(value) for value in values])


def _cell(value: Any) -> np.ndarray:
    if isinstance(value, int):
        return np.array(value, np.uint32 if value >= 0 else np.int32)
    return np.array(value, np.float32 if isinstance(value, float) else str)
