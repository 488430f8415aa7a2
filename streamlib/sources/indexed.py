"""What all indexable sources share: a sampler makes a stream of indices, and a read step turns them into rows."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np

from .. import checks
from ..block import Block, Cursor
from ..collect import RowForm
from ..dataset import Dataset
from ..errors import BadValue
from ..graph import Flow, FlowContext, Node, Size, Step, name_of
from ..randomness import Draw
from ..samplers import BuiltinSampler, DistributedSampler, RandomSampler, Sampler, SequentialSampler
from .files import Shuffle
from .iterated import Iterated

BLOCK_INDICES = 1 << 16


class Read(Step):
    """`apply` gets a block without columns, whose `origin` holds the indices to read."""

    reads = True
    places = "source index {}".format
    names: tuple[str, ...]

    def __len__(self) -> int:
        raise NotImplementedError

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self.names

    def identity(self) -> str:
        return f"{self.label} of {', '.join(self.names)}"

    def data(self) -> str:
        return f"{len(self)} rows"


class SamplerConflict(ValueError, RuntimeError):
    """MindSpore raises the one for Python sources and the other for folders."""


class IndexedDataset(Dataset):
    def __init__(
        self,
        read: Read,
        sampler: Any,
        num_samples: int | None,
        shuffle: bool | None,
        num_shards: int | None,
        shard_id: int | None,
    ) -> None:
        super().__init__(sampled(read, choose_sampler(sampler, num_samples, shuffle, num_shards, shard_id)))


def choose_sampler(sampler: Any, num_samples: Any, shuffle: Any, num_shards: Any, shard_id: Any) -> Any:
    given = {"num_samples": num_samples, "shuffle": shuffle, "num_shards": num_shards, "shard_id": shard_id}
    if sampler is not None:
        if clash := [name for name, value in given.items() if value is not None]:
            raise SamplerConflict(
                f"Conflicting arguments during sampler assignments: sampler and {clash[0]} cannot be specified at "
                f"the same time. Leave {clash[0]} out, and set it on the sampler."
            )
        if not hasattr(sampler, "__iter__") and not isinstance(sampler, BuiltinSampler):
            raise TypeError(f"sampler must be a sampler or an iterable of indices, got {sampler!r}.")
        return sampler
    shuffled = wants_shuffle(shuffle, default=True)
    if shard := checks.shard(num_shards, shard_id):
        return DistributedSampler(*shard, shuffled, num_samples)
    return RandomSampler(False, num_samples) if shuffled else SequentialSampler(0, num_samples)


def wants_shuffle(shuffle: Any, *, default: bool) -> bool:
    if isinstance(shuffle, Shuffle):
        if shuffle not in (Shuffle.GLOBAL, Shuffle.FALSE):
            raise ValueError(f"Shuffle.{shuffle.name} is for file sources. Pass True or False here.")
        return shuffle is Shuffle.GLOBAL
    return default if shuffle is None else checks.flag("shuffle", shuffle)


def sampled(read: Read, sampler: Any) -> Node:
    if isinstance(sampler, BuiltinSampler):
        return Node(read, (Node(Indices(sampler, read)),))
    flow: Flow = OwnSampler(sampler, read)
    if isinstance(sampler, Sampler) and (count := getattr(sampler, "num_samples", None)):
        flow = flow.first(count) or flow
    return Node(read, (Node(flow),))


class Indices(Flow):
    """The indices of a built-in sampler. It needs no seek."""

    draws = Draw.SOURCE_ORDER

    def __init__(self, sampler: BuiltinSampler, source: Any) -> None:
        self._sampler = sampler
        self._source = source  # only its length is asked
        self.label = repr(sampler)
        self.shard = sampler._shard

    def size(self, *inputs: Size) -> Size:
        return self._sampler._count(len(self._source))

    def prepared(self) -> Indices:
        return Indices(copy(self._sampler), range(len(self._source)))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        count = self._sampler._count(len(self._source))
        order = self._sampler._order(len(self._source), context.key)
        for start in range(cursor.position, count, BLOCK_INDICES):
            yield Block([], order(np.arange(start, min(start + BLOCK_INDICES, count))), start)


class OwnSampler(Iterated):
    """The user's sampler, iterated once for each pass, on the calling thread."""

    draws = Draw.SOURCE_ORDER

    def __init__(self, sampler: Any, source: Any) -> None:
        label = f"sampler({name_of(sampler)})"
        super().__init__(label, sampler, (), RowForm(1, (), ""), int, local=True, keeps_state=True)
        self._rows = source

    def size(self, *inputs: Size) -> Size:
        self._tell_size()
        return super().size()

    def prepared(self) -> OwnSampler:
        prepared = copy(self)
        prepared._check = _Bounded(len(self._rows))
        return prepared

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        self._tell_size()
        # A getter looks at a copy, so that a sampler which advances its own seed is not put an epoch ahead.
        flow = self
        if context.peeking and not self._once:
            flow = copy(self)
            flow._source = copy(self._source)
        for block in Iterated.blocks(flow, context, cursor):
            yield Block([], np.asarray(block.columns[0]), block.start)

    def _tell_size(self) -> None:
        if isinstance(self._source, Sampler):
            self._source.dataset_size = len(self._rows)


class _Bounded:
    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __call__(self, item: Any) -> int:
        try:
            index = operator.index(item)
        except TypeError:
            raise BadValue(f"a sampler must yield integers, got {item!r}.") from None
        if not 0 <= index < self._rows:
            raise BadValue(f"the index {index} is out of bound for a source of {self._rows} rows.")
        return index
