"""`MindDataset`: MindSpore's own files, read without MindSpore."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._api.samplers import DistributedSampler
from streamlib._base import checks, settings
from streamlib._graph.node import Node
from streamlib._ops.frozen import Frozen
from streamlib._runtime.execution import peek
from streamlib._sources.files.listing import Shuffle
from streamlib._sources.indexed import IndexedDataset

from .order import FileSampler

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class MindDataset(IndexedDataset):
    """MindRecord files of version 2.0 or 3.0, on this machine. It is indexable, and needs no `.db`.

    A number or a string comes as a 0-d array, and `bytes` as 1-D uint8. The headers are read at the call.
    `dataset[i]` reads one row on the calling thread, as a list of arrays. It counts in the sampler's first pass, under
    the seed that is set at the call, or 0.

    Args:
        dataset_files: One data file, which stands for its whole set, or a list of just the files to read.
        columns_list: The fields to read, in this order. The default is all, sorted by name.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: By default, unless there is a sampler, each pass is a new permutation of all rows. `Shuffle.ROWS` gives
            one that takes no memory. `Shuffle.FILES` permutes only the files, and `Shuffle.INFILE` the rows of each.
        num_shards: Deal the rows in rotation to this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        padded_sample: A row, as a dict with a value for each name in `columns_list`. Numbers take the schema's types.
        num_padded: How many copies of `padded_sample` follow the last row, before shuffling and sharding. They must
            make the rows a multiple of `num_shards`.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        cache: A `DatasetCache`, to make these rows only once.
        dataset_file: The name of `dataset_files` in MindSpore 1.

    Example:
        >>> ds.NumpySlicesDataset({"ids": [[1, 2], [3, 4]], "label": [0, 1]}, shuffle=False).save("a.mindrecord")
        >>> [(ids.tolist(), int(label)) for ids, label in ds.MindDataset("a.mindrecord", shuffle=False)]
        [([1, 2], 0), ([3, 4], 1)]
    """

    def __init__(
        self,
        dataset_files: Files | None = None,
        columns_list: Sequence[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Shuffle | bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        padded_sample: Mapping[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: DatasetCache | None = None,
        *,
        dataset_file: Files | None = None,
    ) -> None:
        from streamlib._io.mindrecord.reading import MindFiles

        from .read import MindRows

        if (dataset_files is None) == (dataset_file is None):
            raise TypeError("MindDataset needs either dataset_files, or the same under its old name dataset_file.")
        files = MindFiles.named("dataset_files", dataset_file if dataset_files is None else dataset_files)
        fields = files.fields("columns_list", columns_list)
        copies = _copies(padded_sample, num_padded, columns_list and [field.name for field in fields])
        self._read = MindRows(files, fields, padded_sample or {}, copies, checks.workers(num_parallel_workers))
        self._seed = settings.current.seed or 0  # of `dataset[i]`, on which all processes must agree
        self._indexed: tuple[Node, np.ndarray] | None = None
        if sampler is None and (shuffle is Shuffle.FILES or shuffle is Shuffle.INFILE):
            sampler = _by_file(files.counts + [copies] * bool(copies), shuffle, num_samples, num_shards, shard_id)
            num_samples = shuffle = num_shards = shard_id = None
        elif shuffle is Shuffle.BLOCKS:
            raise ValueError("MindDataset can shuffle all its rows, so it has no Shuffle.BLOCKS. Pass Shuffle.ROWS.")
        super().__init__(self._read, sampler, num_samples, shuffle, num_shards, shard_id)
        if copies and (shard := self._node.inputs[0].op.shard) and len(self._read) % shard[0]:
            raise RuntimeError(
                f"The {len(files)} rows and num_padded={copies} are not divisible by num_shards={shard[0]}. Pass "
                f"num_padded={-len(files) % shard[0]}."
            )
        self._become(with_cache(self._node, cache))

    def __getitem__(self, index: int) -> list[np.ndarray]:
        if not self._indexed or self._indexed[0] is not self._node:
            node = self._node
            while not node.op.reads:
                node = node.inputs[0]
            origins = [block.origin for block in peek(Node(Frozen(self._seed), node.inputs))]
            self._indexed = self._node, np.concatenate([np.empty(0, np.int64), *origins])
        order = self._indexed[1]
        if checks.integer("index", index, 0) >= len(order):
            raise IndexError(f"index {index} is out of range for {len(order)} rows.")
        return self._read.row(int(order[index]))


def _copies(sample: Any, count: Any, names: Sequence[str] | None) -> int:
    if sample is None:
        if count:
            raise RuntimeError("num_padded is specified but padded_sample is not.")
        return 0
    if not isinstance(sample, Mapping):
        raise TypeError(f"padded_sample must be a dict, got {sample!r:.80}.")
    if count is None or not names:
        raise RuntimeError("padded_sample is specified and requires num_padded and columns_list as well.")
    if missing := [name for name in names if name not in sample]:
        raise ValueError(f"padded_sample has no value for {missing[0]!r}, which is in columns_list.")
    return checks.integer("num_padded", count, 0)


def _by_file(counts: list[int], shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Any:
    if not (shard := checks.shard(num_shards, shard_id)):
        return FileSampler(counts, shuffle, num_samples)
    sampler = DistributedSampler(*shard, False, num_samples)
    sampler.add_child(FileSampler(counts, shuffle, None))
    return sampler
