"""A source made of files and a `Format`: one process scans them for records, and the workers parse those."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from streamlib._api.dataset import Dataset
from streamlib._base import checks
from streamlib._data.block import Block
from streamlib._data.columns import Bytes
from streamlib._graph.contract import Node, Step, digest
from streamlib._io.records import Format
from streamlib._ops.shard import Shard
from streamlib._ops.take import Take

from .listing import Shuffle, origins, own_shard, shuffle_mode, with_buffer
from .scan import Scan

if TYPE_CHECKING:
    from streamlib._runtime.work import StepContext

__all__ = ["FileDataset", "Parse", "Scan", "Shuffle", "origins"]


class FileDataset(Dataset):
    def __init__(
        self,
        files: list[str],
        format: Format,
        num_samples: int | None,
        num_parallel_workers: int | None,
        shuffle: bool | Shuffle | None,
        num_shards: int | None,
        shard_id: int | None,
        cache: None,
        *,
        by_file: bool = False,
    ) -> None:
        checks.no_cache(cache)
        mode, name = shuffle_mode(shuffle), type(self).__name__
        node = Node(Scan(files, format, mode, checks.shard(num_shards, shard_id), by_file))
        if count := checks.sample_count(num_samples):
            node = Node(Take(count), (node,))
        super().__init__(with_buffer(Node(Parse(name, format, checks.workers(num_parallel_workers)), (node,)), mode))

    def _own_shard(self, part: Shard) -> Node | None:
        return own_shard(self._node, part)


class Parse(Step):
    reads = True

    def __init__(self, name: str, format: Format, workers: int | None) -> None:
        self.label = name
        self._format = format
        self.workers = workers

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._format.columns()

    def identity(self) -> str:
        return f"{self.label} with settings {digest([self._format.columns(), self._format.settings()])}"

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        (records,), first = block.columns, 0
        assert isinstance(records, Bytes)
        for columns in self._format.parse(records):
            if rows := len(columns[0]):
                yield block.holding(columns, first)
            first += rows

    def failure(self, row: int, location: str, reason: str) -> str:
        return f"Failed to parse {location}: {reason}"
