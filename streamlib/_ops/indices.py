"""How an indexable source runs: samplers make a stream of indices, and a read step turns them into rows."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from typing import Any
from zlib import crc32

import numpy as np

from streamlib._api.samplers import BaseSampler, BuiltinSampler, DistributedSampler, PKSampler, Rows, SubsetSampler
from streamlib._base.errors import BadValue, PipelineError
from streamlib._base.randomness import Draw
from streamlib._data.block import Block, Cursor
from streamlib._data.collect import RowForm
from streamlib._graph.contract import Flow, FlowContext, Node, Size, Step, name_of
from streamlib._runtime import counting

from .iterated import Iterated
from .round_robin import RoundRobin, can_seek
from .take import Take

BLOCK_INDICES = 1 << 16


class Read(Step):
    """`apply` gets a block without columns, whose `origin` holds the indices to read."""

    reads = True
    locate: Callable[[int], str] | None = "source index {}".format
    names: tuple[str, ...]

    def __len__(self) -> int:
        raise NotImplementedError

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self.names

    def identity(self) -> str:
        return f"{self.label} of {', '.join(self.names)}"

    def data(self) -> str:
        return f"{len(self)} rows"

    def labels(self) -> np.ndarray:
        """Each row's class, for `PKSampler`."""
        raise ValueError(
            f"PKSampler is not supported by {self.label}, which has no classes. Use WeightedRandomSampler."
        )


def sampled(sampler: Any, read: Read, *inputs: Node) -> Node:
    """The indices that a sampler chooses, after its children, among the source's rows or those of an input."""
    if isinstance(sampler, BaseSampler) and sampler.get_child() is not None:
        inputs = (sampled(sampler.get_child(), read, *inputs),)
    if isinstance(sampler, BuiltinSampler) and not hasattr(sampler, "__iter__"):  # a subclass may have its own
        labels = read.labels() if isinstance(sampler, PKSampler) else None
        return Node(Indices(sampler, read, labels), inputs)
    if not hasattr(sampler, "__iter__"):
        raise TypeError(f"sampler must be a sampler or an iterable of indices, got {sampler!r}.")
    flow = OwnSampler(sampler, read)
    return Node(
        flow.first(sampler.num_samples) if isinstance(sampler, BaseSampler) and sampler.num_samples else flow, inputs
    )


def resampled(node: Node, sampler: Any, *, replace: bool) -> Node:
    """The graph with another sampler before its read step."""
    if isinstance(node.op, Read):
        (present,) = node.inputs
        inputs = present.inputs if replace and isinstance(present.op, Indices | OwnSampler) else (present,)
        return node.over(sampled(sampler, node.op, *inputs))
    if isinstance(node.op, Step) and node.op.one_to_one:
        return node.over(resampled(node.inputs[0], sampler, replace=replace))
    if not isinstance(sampler, DistributedSampler) or sampler._shuffle or not sampler._padded or sampler.get_child():
        raise ValueError(
            f"Rows that have been through {node.op.label} cannot be indexed, so the only sampler that they take is "
            "DistributedSampler(num_shards, shard_id, shuffle=False). Give the sampler to the source."
        )
    assert sampler._shard is not None
    inputs = node.inputs if replace and isinstance(node.op, RoundRobin) else (node,)
    dealt = Node(RoundRobin(*sampler._shard, padded=True, seeks=can_seek(node)), inputs)
    return Node(Take(sampler.num_samples), (dealt,)) if sampler.num_samples else dealt


def settled(node: Node) -> Node:
    """The graph with each of the user's samplers, which may give another order every time, read once and for all."""
    if not isinstance(node.op, OwnSampler):
        return node.over(*map(settled, node.inputs))
    order = np.concatenate([np.empty(0, np.int64), *[block.origin for block in counting.peek(node)]])
    return Node(Indices(SubsetSampler(order), node.op.source, None))


def _chosen(context: FlowContext) -> np.ndarray | None:
    """What a sampler's child has chosen."""
    if not context.inputs:
        return None
    return np.concatenate([np.empty(0, np.int64), *[block.origin for block in context.read(Cursor())]])


class Indices(Flow):
    """The indices of a built-in sampler. It needs no seek."""

    draws = Draw.SOURCE_ORDER

    def __init__(self, sampler: BuiltinSampler, source: Any, labels: np.ndarray | None) -> None:
        self._sampler = copy(sampler)
        self._source = source  # only its length is asked
        self._labels = labels
        self.label = repr(sampler)
        self.shard = sampler._shard

    def size(self, *inputs: Size) -> Size:
        if not inputs:
            return self._sampler._count(Rows(len(self._source), self._labels))
        return None if inputs[0] is None or self._labels is not None else self._sampler._count(Rows(int(inputs[0])))

    def prepared(self) -> Indices:
        prepared = copy(self)
        prepared._source = range(len(self._source))
        return prepared

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        among, rows = _chosen(context), Rows(len(self._source), self._labels)
        if among is not None:
            rows = Rows(len(among), None if self._labels is None else self._labels[among])
        count = self._sampler._count(rows)
        order = self._sampler._order(rows, context.key)
        for start in range(cursor.position, count, BLOCK_INDICES):
            indices = order(np.arange(start, min(start + BLOCK_INDICES, count)))
            yield Block([], indices if among is None else among[indices], start)


class OwnSampler(Iterated):
    """The user's sampler, iterated once for each pass, on the calling thread.

    Its seek is [a number of indices, their checksum], to tell whether a resumed sampler gives the same ones.
    """

    draws = Draw.SOURCE_ORDER

    def __init__(self, sampler: Any, source: Any) -> None:
        label, plain = f"sampler({name_of(sampler)})", isinstance(sampler, list | tuple | range | np.ndarray)
        super().__init__(label, sampler, (), RowForm(1, (), ""), int, local=True, keeps_state=not plain)
        self.source = source

    def size(self, *inputs: Size) -> Size:
        rows = inputs[0] if inputs else len(self.source)
        if rows is None:
            return None
        self._tell_size(int(rows))
        return super().size()

    def prepared(self) -> OwnSampler:
        prepared = super().prepared()
        prepared.source = range(len(self.source))
        return prepared

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        among = _chosen(context)
        flow, rows = copy(self), len(self.source if among is None else among)
        flow._check = _Bounded(rows)
        self._tell_size(rows)
        if context.peeking and not self._once:  # a sampler that advances its own seed must not get an epoch ahead
            flow._source = _stand_in(self._source)
        (checked, expected), checksum, unchecked = cursor.seek or (0, 0), 0, []
        for block in Iterated.blocks(flow, context, cursor):
            indices = np.asarray(block.columns[0], "<i8")
            if (
                block.start < checked <= block.stop
                and crc32(indices[: checked - block.start].data, checksum) == expected
            ):
                checked = 0
            checksum = crc32(indices.data, checksum)
            unchecked.append(
                Block([], indices if among is None else among[indices], block.start, [block.stop, checksum])
            )
            if not checked:
                yield from unchecked
                unchecked.clear()
            elif block.stop >= checked:
                break
        if checked:
            raise PipelineError(
                f"Cannot resume: {self.label} gives other indices than it did when the state was saved. Make the "
                "sampler anew, and set it up as it was then. If it shuffles, it must have a seed of its own or draw "
                "from `random` or `numpy.random`."
            )

    def _tell_size(self, rows: int) -> None:
        if isinstance(self._source, BaseSampler):
            self._source.dataset_size = rows


def _stand_in(sampler: Any) -> Any:
    """A copy with its own counters, index lists and generators. A deep one might copy the whole dataset."""
    twin = copy(sampler)
    for name, value in getattr(twin, "__dict__", {}).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            vars(twin)[name] = deepcopy(value)
        elif isinstance(value, list | dict | set | np.ndarray):
            vars(twin)[name] = copy(value)
    return twin


class _Bounded:
    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __call__(self, item: Any) -> int:
        try:
            index = operator.index(None if isinstance(item, bool) else item)  # type: ignore[arg-type]
        except TypeError:
            raise BadValue(f"a sampler must yield integers, got {item!r}.") from None
        if not 0 <= index < self._rows:
            raise BadValue(f"the index {index} is out of bound for a source of {self._rows} rows.")
        return index
