"""`TFRecordDataset`: files of `Example` and `SequenceExample` messages, read without TensorFlow or protobuf."""

import os
from collections.abc import Mapping
from typing import Any

from streamlib._api.dataset_cache import DatasetCache
from streamlib._base import checks
from streamlib._io.filesystem import find_files
from streamlib._sources.files.dataset import FileDataset
from streamlib._sources.files.listing import Shuffle
from streamlib._sources.fills import by_column
from streamlib._sources.schema import Schema, as_schema, fields_of, row_limit_of

from .format import TFRecordFormat


class TFRecordDataset(FileDataset):
    """Files of `tf.train.Example` records, with a row for each. It needs neither TensorFlow nor protobuf.

    A `SequenceExample`'s sequences are read if `columns_list` or the schema names them. The first axis of such a value
    counts the steps, in a schema's shape too, and steps that differ in length make a list of arrays.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        schema: A `Schema`, or the path or URL of its JSON file. Without one, the columns are the first record's
            features, sorted by name, and each value is 1-D. With no `columns_list` either, a feature or sequence that
            is left out gets a warning.
        columns_list: The features and sequences to read, in this order. Every record must have them, unless
            `fill_nulls` names them, and its others are ignored.
        num_samples: At most this many rows a pass, in each shard. Without it, the schema's `numRows` applies.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        shard_equal_rows: Have `num_shards` split by rows. By default it deals whole files where there are enough, so
            the shards' sizes can differ.
        cache: A `DatasetCache`, to make these rows only once.
        compression_type: `"GZIP"` or `"ZLIB"`, in any letter case, insists on that compression. With None or `""` it is
            recognised file by file.
        fill_nulls: `{column: value}`, for a feature that is absent or holds no list, which is otherwise a bad row. None
            keeps the null, and a list or `bytes` stands for the whole value. One value fills the shape that the schema
            fixes. Without a shape it makes a list of one, if the first 1,000 records have only such. Any other list
            becomes empty.
        index: A folder that keeps each file's count and offsets, so that no later run reads it to find those.
    """

    def __init__(
        self,
        dataset_files: Any,
        schema: Schema | str | os.PathLike[str] | None = None,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Shuffle | bool | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: DatasetCache | None = None,
        compression_type: str | None = None,
        *,
        fill_nulls: Mapping[str, Any] | None = None,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        files = find_files(dataset_files, reads_empty=True)
        fields = []
        if schema is not None:
            schema = as_schema(schema)
            fields = fields_of(schema)
            if not fields:
                raise RuntimeError("The schema has no columns. Add them, or leave it out to use the first record's.")
            num_samples = checks.sample_count(num_samples) or row_limit_of(schema)
        wanted = None if columns_list is None else checks.names("columns_list", columns_list)
        format = TFRecordFormat(files, fields, wanted, _compression(compression_type), by_column(fill_nulls))
        by_file = not checks.flag("shard_equal_rows", shard_equal_rows)
        super().__init__(
            files,
            format,
            num_samples,
            num_parallel_workers,
            shuffle,
            num_shards,
            shard_id,
            cache,
            by_file=by_file,
            index=index,
        )


def _compression(name: Any) -> str | None:
    if name is not None and (not isinstance(name, str) or name.upper() not in ("", "GZIP", "ZLIB")):
        raise ValueError(f"compression_type must be 'GZIP', 'ZLIB', or None to have it recognised, got {name!r}.")
    return name.upper() if name else None
