"""Puts samplers into a graph."""

from typing import Any

import numpy as np

from streamlib._data.columns import cells
from streamlib._graph.node import Node
from streamlib._graph.sampler import BaseSampler, BuiltinSampler
from streamlib._ops.cache.sampled import FilledCache
from streamlib._ops.concat import Concat
from streamlib._ops.indices import Indices
from streamlib._ops.read import Read
from streamlib._ops.round_robin import RoundRobin
from streamlib._ops.take import Take
from streamlib._ops.user_sampler import UserBatchSampler, UserSampler
from streamlib._runtime.execution import peek

from .sampled_concat import as_one_source, interleaved, unsampled
from .samplers import DistributedSampler, PKSampler, RandomSampler, SubsetSampler


def sampled(sampler: Any, read: Read, *inputs: Node) -> Node:
    """The indices that a sampler chooses, after its children, among the source's rows or those of an input."""
    if isinstance(sampler, BaseSampler) and sampler.get_child() is not None:
        inputs = (sampled(sampler.get_child(), read, *inputs),)
    if isinstance(sampler, BuiltinSampler) and not hasattr(sampler, "__iter__"):  # a subclass may have its own
        labels = read.labels_in(sampler.class_column) if isinstance(sampler, PKSampler) else None
        return Node(Indices(sampler, read, labels), inputs)
    if np.isscalar(sampler) or not (hasattr(sampler, "__iter__") or hasattr(sampler, "__getitem__")):
        raise TypeError(f"sampler must be a sampler or an iterable of indices, got {sampler!r}.")
    flow = UserSampler(sampler, read)
    return Node(
        flow.first(sampler.num_samples) if isinstance(sampler, BaseSampler) and sampler.num_samples else flow, inputs
    )


def resampled(node: Node, sampler: Any, *, replace: bool) -> Node:
    """The graph with another sampler before its read step."""
    if isinstance(node.op, Read) and not node.inputs[0].op.gives_groups:
        (present,) = node.inputs
        inputs = present.inputs if replace and isinstance(present.op, Indices | UserSampler) else (present,)
        return node.over(sampled(sampler, node.op, *inputs))
    if node.op.one_to_one and not node.op.reads:
        return node.over(resampled(node.inputs[0], sampler, replace=replace))
    return _sampled_stream(unsampled(node) if replace else node, sampler)


def _sampled_stream(node: Node, sampler: Any) -> Node:
    """Any stream can be dealt to shards, a cache indexed, and a concat shuffled or, if its parts can be, indexed."""
    dealing, is_concat = isinstance(sampler, DistributedSampler), isinstance(node.op, Concat)
    known = (dealing or isinstance(sampler, RandomSampler)) and not sampler.get_child()
    given = sampler._recipe().given if known else {}
    shuffles = not dealing or "shuffle" in given
    plain = known and not ({"offset", "replacement"} & given.keys() or (shuffles and hasattr(sampler, "__iter__")))
    if shuffles or not plain:
        if node.op.caches:
            cached = FilledCache(node, peek)
            return Node(cached, (sampled(sampler, cached),))
        if is_concat and (source := as_one_source(node)):
            joined, indices = source
            return Node(joined, (sampled(sampler, joined, indices),))
    if not plain or (shuffles and not is_concat):
        others = "RandomSampler() and DistributedSampler(num_shards, shard_id)"
        raise ValueError(
            f"Rows that have been through {node.op.label} cannot be indexed, so they take only "
            f"{others if is_concat else 'DistributedSampler(num_shards, shard_id, shuffle=False)'}. "
            f"Give the sampler to the source, {'join the sources before any other step, ' * is_concat}or cache() first."
        )
    if shuffles:
        node = interleaved(node)
    if dealing:
        node = Node(RoundRobin(given["num_shards"], given["shard_id"], padded=True, seeks=node.can_seek), (node,))
    return Node(Take(sampler.num_samples), (node,)) if sampler.num_samples else node


def settled(node: Node) -> Node:
    """The graph with each of the user's samplers, which may give another order every time, read once and for all."""
    if not isinstance(node.op, UserSampler):
        return node.over(*map(settled, node.inputs))
    if isinstance(node.op, UserBatchSampler):
        batches = [indices.tolist() for block in peek(node) for indices in cells(block.columns[0])]
        return Node(UserBatchSampler(batches, node.op.source))
    order = np.concatenate([np.empty(0, np.int64), *[block.origin for block in peek(node)]])
    return Node(Indices(SubsetSampler(order), node.op.source, None))
