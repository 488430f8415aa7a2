"""shard: one rank's part of a stream."""

import warnings
from collections.abc import Iterator

from streamlib._base.errors import PipelineWarning
from streamlib._base.ranks import Rank, Shard
from streamlib._graph.contract import Code, Op
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe

from .round_robin import RoundRobin


class RankShard(RoundRobin):
    """What `shard` makes of a stream. Its recipe lacks its numbers, as resharding.py decides who may load a state."""

    rank_shard: Shard
    rotates = True

    def __init__(self, part: Shard, *, seeks: bool) -> None:
        super().__init__(part.shards, part.number, padded=part.tail == "pad", dropped=part.tail == "drop", seeks=seeks)
        self.rank_shard = part
        self.label = f"shard({part.number} of {part.shards}, tail={part.tail})"

    @property
    def sharded(self) -> bool:
        """Even as the only one, so that the order of an epoch is the same for any number of ranks."""
        return True

    def recipe(self) -> Recipe:
        return Recipe("shard", {"tail": self.rank_shard.tail})

    def of_shard(self, shard: Shard) -> Op:
        return RankShard(shard, seeks=self._seeks)

    def resumed(self, epoch: int, consumed: int, passes: Iterator[int]) -> Op:
        return self.replace(_consumed=(epoch, consumed))


def sharded(node: Node, part: Shard) -> Node:
    """The shard goes before the source's reading and the built-in steps after it, which so draw differently by rank.

    It never passes a user's map. One that keeps state must see every row, and passing only the others would make the
    draws depend on `num_parallel_workers`.
    """
    order, steps = _unread(node) or (node, [])
    if users := [step.op for step in steps[1:] if step.op.user_code]:
        if part.shards > 1 and not any(op.code is Code.STATEFUL for op in users):
            warnings.warn(
                f"Each of the {part.shards} ranks will read all rows and run {users[0].label} on them, only to keep "
                "its own part. Call shard() before that map.",
                PipelineWarning,
                stacklevel=3,
            )
        order, steps = node, []
    node = Node(RankShard(part, seeks=order.can_seek), (order,))
    for step in steps:
        node = step.over(node)
    return node


def following_group(node: Node, part: Shard, rank: Rank | None) -> Node:
    """Mark the shard that was just made for this rank, so that `regrouped` finds it."""
    return node.with_ops(lambda op: op.replace(found_rank=rank) if op.rank_shard is part else op) if rank else node


def regrouped(node: Node, rank: Rank | None) -> Node:
    """The graph for a process group that was made after `shard()` was called. It is the same object if that fits."""
    if rank is None:
        return node
    op, inputs = node.op, tuple(regrouped(each, rank) for each in node.inputs)
    if op.rank_shard and op.found_rank not in (None, rank):
        op = op.of_shard(Shard(rank.size, rank.number, op.rank_shard.tail)).replace(found_rank=rank)
    elif inputs == node.inputs:
        return node
    else:
        op = op.after_regrouping(*inputs)
    return Node(op, inputs)


def _unread(node: Node) -> tuple[Node, list[Node]] | None:
    """The same stream as indices or raw records, and the steps that make its rows of those, if there is such a form."""
    op = node.op
    if op.one_to_one and op.reads:
        return node.inputs[0], [node]
    if not (op.one_to_one or op.any_rows) or not (found := _unread(node.inputs[0])):
        return None
    order, steps = found
    return (order, [*steps, node]) if op.is_step else (node.over(order), steps)
