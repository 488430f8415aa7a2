"""Text files: one row to a line."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlib._data.columns import Bytes, Column, Text
from streamlib._io.compression import load_codecs
from streamlib._io.filesystem import find_files
from streamlib._io.lines import CR, LF, split_lines
from streamlib._io.records import Chunk, Format
from streamlib._io.text_stream import check_encoding, valid_part

from .files.dataset import FileDataset
from .files.listing import Shuffle


class TextFileDataset(FileDataset):
    r"""The lines of text files, in the column `text`. Empty lines are skipped, and only the line end is removed.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: Must be None. Call `Dataset.cache` instead.
        encoding: The name of the files' Python codec.

    Example:
        >>> with open("notes.txt", "w") as file:
        ...     print("one", "", " two", sep="\n", file=file)
        >>> [text.item() for (text,) in ds.TextFileDataset("notes.txt", shuffle=False)]
        ['one', ' two']
    """

    def __init__(
        self,
        dataset_files: Any,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        files = find_files(dataset_files, text=True)
        format = TextFormat(encoding)
        super().__init__(files, format, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)
        load_codecs(files)


class TextFormat(Format):
    kind = "text"

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = check_encoding(encoding)

    def settings(self) -> dict[str, Any]:
        return {"encoding": self.encoding}

    def columns(self) -> tuple[str, ...]:
        return ("text",)

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        return split_lines(path, self.encoding, mark)

    def parse(self, records: Bytes) -> Iterator[list[Column]]:
        records, bad = valid_part(records, self.encoding)
        if len(records):
            breaks = (records.values == LF) | (records.values == CR)
            offsets = records.offsets - np.flatnonzero(breaks).searchsorted(records.offsets)
            yield [Text(records.values[~breaks], offsets)]
        if bad:
            raise bad
