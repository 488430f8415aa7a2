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
    """The lines of text files, as the string column `text`. Empty lines are skipped, and nothing is stripped."""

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
        files = find_files(dataset_files)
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
