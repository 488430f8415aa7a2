"""A source made of files and a `Format`: one process scans them for records, and the workers parse those.

Under `Shuffle.ROWS` it is indexable instead, and the workers read the records that a sampler's indices name.
"""

import os

from streamlib._api.dataset import Dataset
from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._api.sampling import sampled
from streamlib._base import checks
from streamlib._base.ranks import Shard
from streamlib._graph.node import Node
from streamlib._io.compression import is_compressed
from streamlib._io.records import Format
from streamlib._io.urls import Url
from streamlib._ops.take import Take
from streamlib._sources.indexed import choose_sampler

from .index import Index, is_plain
from .listing import Shuffle, index_folder, not_plain, own_shard, shuffle_mode, with_buffer
from .parse import Parse, ReadRecords
from .scan import Scan


class FileDataset(Dataset):
    """A source whose files a `Format` reads. With `by_file`, shards are whole files where there are enough."""

    def __init__(
        self,
        files: list[str],
        format: Format,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        by_file: bool = False,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        mode, name, folder = shuffle_mode(shuffle), type(self).__name__, index_folder(index)
        workers = checks.workers(num_parallel_workers)
        streams = [path for path in files if isinstance(path, Url) or is_compressed(path)]
        if mode is Shuffle.ROWS:
            if streams or not is_plain(files[0], format):  # counting looks into the others
                raise ValueError(not_plain([*streams, *files][0], format))
            read = ReadRecords(name, Index(files, format, folder, references=True), workers)
            node = Node(read, (sampled(choose_sampler(None, num_samples, mode, num_shards, shard_id), read),))
        else:
            node = Node(Scan(files, format, mode, checks.shard(num_shards, shard_id), by_file, folder))
            if count := checks.sample_count(num_samples):
                node = Node(Take(count), (node,))
            takes_rows = format.by_reference and not streams and format.encoding == "utf-8"
            node = with_buffer(Node(Parse(name, files, format, workers), (node,)), mode, takes_rows=takes_rows)
        super().__init__(with_cache(node, cache))

    def _own_shard(self, part: Shard) -> Node | None:
        return own_shard(self._node, part)
