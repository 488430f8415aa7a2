"""Puts samplers into a graph."""

from typing import Any

import numpy as np

from streamlib._data.columns import cells
from streamlib._graph.node import Node
from streamlib._graph.sampler import BaseSampler, BuiltinSampler
from streamlib._ops.cache.sampled import FilledCache
from streamlib._ops.indices import Indices
from streamlib._ops.read import Read
from streamlib._ops.round_robin import RoundRobin
from streamlib._ops.take import Take
from streamlib._ops.user_sampler import UserBatchSampler, UserSampler
from streamlib._runtime.execution import peek

from .samplers import DistributedSampler, PKSampler, SubsetSampler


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
    given = sampler._recipe().given if isinstance(sampler, DistributedSampler) else {}
    if not given or "shuffle" in given or "offset" in given or sampler.get_child():
        if node.op.caches:
            read = FilledCache(node, peek)
            return Node(read, (sampled(sampler, read),))
        raise ValueError(
            f"Rows that have been through {node.op.label} cannot be indexed, so the only sampler that they take is "
            "DistributedSampler(num_shards, shard_id, shuffle=False). Give the sampler to the source, or cache() first."
        )
    inputs = node.inputs if replace and isinstance(node.op, RoundRobin) else (node,)
    dealt = Node(RoundRobin(given["num_shards"], given["shard_id"], padded=True, seeks=node.can_seek), inputs)
    return Node(Take(sampler.num_samples), (dealt,)) if sampler.num_samples else dealt


def settled(node: Node) -> Node:
    """The graph with each of the user's samplers, which may give another order every time, read once and for all."""
    if not isinstance(node.op, UserSampler):
        return node.over(*map(settled, node.inputs))
    if isinstance(node.op, UserBatchSampler):
        batches = [indices.tolist() for block in peek(node) for indices in cells(block.columns[0])]
        return Node(UserBatchSampler(batches, node.op.source))
    order = np.concatenate([np.empty(0, np.int64), *[block.origin for block in peek(node)]])
    return Node(Indices(SubsetSampler(order), node.op.source, None))
