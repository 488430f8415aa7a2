"""Text files: one row to a line."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache
from streamlib._base import checks
from streamlib._data.columns import Bytes, Column, Text
from streamlib._io.compression import load_codecs
from streamlib._io.filesystem import find_files
from streamlib._io.lines import CR, LF, ends_lines_with_cr, split_lines
from streamlib._io.records import Chunk, Format
from streamlib._io.text_stream import check_encoding, valid_part

from .files.dataset import FileDataset
from .files.listing import Shuffle


class TextFileDataset(FileDataset):
    r"""The lines of text files, in the column `text`. Empty lines are skipped, and only the line end is removed.

    A line ends at LF, CRLF or a lone CR. Before a `zip`, there is a warning where an empty line or a stray CR shifts
    the rows.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
        encoding: The name of the files' Python codec.
        keep_empty_lines: Make line n row n, as files that are zipped need. An empty line is then `""`, and a lone CR
            stays in the text, unless the file has no LF in its first MiB.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.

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
        cache: DatasetCache | None = None,
        *,
        encoding: str = "utf-8",
        keep_empty_lines: bool = False,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files, reads_empty=True)
        format = TextFormat(encoding, keep_empty_lines)
        super().__init__(
            files, format, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, index=index
        )
        load_codecs(files)


class TextFormat(Format):
    kind = "text"
    by_reference = True

    def __init__(self, encoding: str = "utf-8", keep_empty: bool = False) -> None:
        self.encoding = check_encoding(encoding)
        self.keep_empty = checks.flag("keep_empty_lines", keep_empty)

    def settings(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "keep_empty_lines": self.keep_empty}

    def columns(self) -> tuple[str, ...]:
        return ("text",)

    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        keep = self.keep_empty
        lone_cr = not keep or ends_lines_with_cr(path, self.encoding)
        return split_lines(path, self.encoding, mark, keep_empty=keep, lone_cr=lone_cr, paired=self.paired and not keep)

    def parse(self, records: Bytes) -> Iterator[list[Column]]:
        records, bad = valid_part(records, self.encoding)
        if len(records):
            breaks = _line_ends(records) if self.keep_empty else (records.values == LF) | (records.values == CR)
            offsets = records.offsets - np.flatnonzero(breaks).searchsorted(records.offsets)
            yield [Text(records.values[~breaks], offsets)]
        if bad:
            raise bad


def _line_ends(records: Bytes) -> np.ndarray:
    """Which bytes are the one line end of each record."""
    values, last = records.values, records.offsets[1:] - 1
    ends = np.zeros(len(values), bool)
    ends[last] = True
    ends[last[(values[last] == LF) & (values[last - 1] == CR) & (last > records.offsets[:-1])] - 1] = True
    return ends
