"""shard: one rank's part of a stream."""

import os
import sys
import warnings
from copy import copy
from typing import Any, NamedTuple, Self

from streamlib._base import checks
from streamlib._base.errors import PipelineWarning
from streamlib._graph.contract import Flow, Node, Step

from .round_robin import RoundRobin, can_seek


class Shard(NamedTuple):
    shards: int
    number: int
    tail: str  # what happens to the rows that do not divide evenly: "pad", "drop" or "keep"


def asked(num_shards: Any, shard_id: Any, tail: Any) -> Shard:
    tail = checks.choice("tail", tail, ["pad", "drop", "keep"])
    return Shard(*(checks.shard(num_shards, shard_id) or _of_this_process()), tail)


def _of_this_process() -> tuple[int, int]:
    size, rank = os.environ.get("WORLD_SIZE"), os.environ.get("RANK")
    if size is None and rank is None:
        group = sys.modules.get("torch.distributed")  # ranks that were started without torchrun
        joined = group is not None and group.is_available() and group.is_initialized()
        return (group.get_world_size(), group.get_rank()) if group and joined else (1, 0)
    if not (size and rank and size.strip().isdecimal() and rank.strip().isdecimal() and int(rank) < int(size)):
        size, rank = ("not set" if text is None else repr(text) for text in (size, rank))
        raise ValueError(
            f"shard() needs whole numbers with 0 <= RANK < WORLD_SIZE in the environment, but WORLD_SIZE is {size} and "
            f"RANK is {rank}. Set both as torchrun does, or pass num_shards and shard_id."
        )
    return int(size), int(rank)


class RankShard(RoundRobin):
    """What `shard` makes of a stream. Its numbers are not in its identity, as ranks.py decides who may load a state."""

    def __init__(self, part: Shard, *, seeks: bool) -> None:
        super().__init__(part.shards, part.number, padded=part.tail == "pad", dropped=part.tail == "drop", seeks=seeks)
        self.part = part
        self.label = f"shard({part.number} of {part.shards}, tail={part.tail})"

    @property
    def sharded(self) -> bool:
        """Even as the only one, so that the order of an epoch is the same for any number of ranks."""
        return True

    def identity(self) -> str:
        return f"shard(tail={self.part.tail})"

    def prepared(self) -> Self:
        return copy(self)


def sharded(node: Node, part: Shard) -> Node:
    """The shard goes before the source's reading and the built-in steps after it, which so draw differently by rank.

    It never passes a user's map. One that keeps state must see every row, and passing only the others would make the
    draws depend on `num_parallel_workers`.
    """
    order, steps = _unread(node) or (node, [])
    if users := [step.op for step in steps[1:] if step.op.user_code]:
        if part.shards > 1 and not any(op.keeps_state for op in users):
            warnings.warn(
                f"Each of the {part.shards} ranks will read all rows and run {users[0].label} on them, only to keep "
                "its own part. Call shard() before that map.",
                PipelineWarning,
                stacklevel=3,
            )
        order, steps = node, []
    node = Node(RankShard(part, seeks=can_seek(order)), (order,))
    for step in steps:
        node = step.over(node)
    return node


def _unread(node: Node) -> tuple[Node, list[Node]] | None:
    """The same stream as indices or raw records, and the steps that make its rows of those, if there is such a form."""
    op = node.op
    if isinstance(op, Step) and op.one_to_one and op.reads:
        return node.inputs[0], [node]
    passes = op.one_to_one if isinstance(op, Step) else isinstance(op, Flow) and op.any_rows
    if not passes or not (found := _unread(node.inputs[0])):
        return None
    order, steps = found
    return (order, [*steps, node]) if isinstance(op, Step) else (node.over(order), steps)
