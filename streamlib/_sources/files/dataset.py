"""A source made of files and a `Format`: one process scans them for records, and the workers parse those."""

from collections.abc import Iterator

from streamlib._api.dataset import Dataset
from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._base import checks
from streamlib._base.ranks import Shard
from streamlib._data.block import Block
from streamlib._data.columns import Bytes
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Rows, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._io.records import Format, Notice
from streamlib._ops.take import Take

from .listing import Shuffle, own_shard, shuffle_mode, with_buffer
from .scan import Scan
from .warner import Warner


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
    ) -> None:
        mode, name = shuffle_mode(shuffle), type(self).__name__
        node = Node(Scan(files, format, mode, checks.shard(num_shards, shard_id), by_file))
        if count := checks.sample_count(num_samples):
            node = Node(Take(count), (node,))
        parse = Parse(name, files, format, checks.workers(num_parallel_workers))
        super().__init__(with_cache(with_buffer(Node(parse, (node,)), mode), cache))

    def _own_shard(self, part: Shard) -> Node | None:
        return own_shard(self._node, part)


class Parse(Step):
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    reads = True

    def __init__(self, name: str, files: list[str], format: Format, workers: int | None) -> None:
        self.label = name
        self._files = files
        self._format = format
        self._warner = Warner(files, format)
        self.workers = workers

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._format.columns()

    def recipe(self) -> Recipe:
        return Recipe(self._format.kind, {"columns": self._format.columns()} | self._format.settings())

    def prepared(self, paired: bool) -> Op:
        return self.replace(_warner=Warner(self._files, self._format))

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        (records,), first = block.columns, 0
        assert isinstance(records, Bytes)
        for part in self._format.parse(records):
            if isinstance(part, Notice):
                self._warner.warn(context, part, int(block.origin[part.at]))
            elif rows := len(part[0]):
                yield block.holding(part, first)
                first += rows

    def failure(self, row: int, location: str, reason: str) -> str:
        return f"Failed to parse {location}: {reason}"
