"""JSON lines: one object to a line, one column to a key."""

import os
from collections.abc import Mapping
from typing import Any

from streamlib._io.filesystem import find_files
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.files.listing import Shuffle

from .format import JSONLinesFormat


class JSONLinesDataset(FileDataset):
    """Files with one JSON object to a line, with a column for each key.

    The first 1,000 rows, or 8 MiB, are the sample that settles the columns and their types. A value of another type is
    a bad row. So is a null or a missing key, unless `fill_nulls` has an entry for it. Without `columns_list`, a key
    that only later rows have is left out with a warning. There is one too where float32 rounds a whole number.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        columns_list: The keys to read, in this order. The default is all keys of the sample, as they appear.
            `meta.lang` is a key inside an object, unless the sample has a key with that very name. A key that the
            sample lacks needs an entry in `column_types` or `fill_nulls`.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        column_types: `{column: type}`, in place of the sample's type. A type is a dtype, a dtype in a list for lists of
            them, or `object`.
        fill_nulls: `{column: value}`, for a null or a missing key. In a column of lists, a single value stands for each
            null inside a list, and a null list is then empty. None keeps the null: the row's value is None, and a
            list with a null in it is a Python list.
        encoding: The name of the files' Python codec.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.

    Example:
        >>> with open("rows.jsonl", "w") as file:
        ...     print('{"ids": [7, 8], "meta": {"lang": "en"}}', file=file)
        >>> [(ids.tolist(), lang.item()) for ids, lang in ds.JSONLinesDataset("rows.jsonl", ["ids", "meta.lang"])]
        [([7, 8], 'en')]
    """

    def __init__(
        self,
        dataset_files: Any,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        column_types: Mapping[str, Any] | None = None,
        fill_nulls: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files, reads_empty=True)
        format = JSONLinesFormat(files, columns_list, column_types, fill_nulls, encoding)
        super().__init__(files, format, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, index=index)
