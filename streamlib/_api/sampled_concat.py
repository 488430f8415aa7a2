"""The two forms in which a `concat` takes a sampler that shuffles."""

from streamlib._graph.node import Node
from streamlib._ops.concat import Concat
from streamlib._ops.mix import Mix
from streamlib._ops.read import Read
from streamlib._ops.references import JoinedRead, ProjectedRead, Shifted
from streamlib._ops.round_robin import RoundRobin
from streamlib._runtime import counting


class ShuffledConcat(Mix):
    """The rows of the parts, merged at random, each part in its own order. MindSpore shuffles every concat so."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__([size or 1 for size in sizes], "continue")


def interleaved(concat: Node) -> Node:
    return Node(ShuffledConcat(list(map(counting.counted_size, concat.inputs))), concat.inputs)


def as_one_source(concat: Node) -> tuple[Read, Node] | None:
    """A read of all the parts, and the indices that give the concat's rows, if each part is an indexable source."""
    parts = [part for node in concat.inputs if (part := _source(node))]
    if len(parts) < len(concat.inputs):
        return None
    joined = JoinedRead("concat", [read for read, _ in parts])
    shifted = (Node(Shifted(first), (part[1],)) for part, first in zip(parts, joined.firsts.tolist(), strict=True))
    return joined, Node(Concat(), tuple(shifted))


def unsampled(node: Node) -> Node:
    """Without the shard and the shuffle that a sampler has put after rows that cannot be indexed."""
    if isinstance(node.op, RoundRobin):
        node = node.inputs[0]
    return Node(Concat(), node.inputs) if isinstance(node.op, ShuffledConcat) else node


def _source(node: Node) -> tuple[Read, Node] | None:
    op = node.op
    if op.picks is not None and (below := _source(node.inputs[0])):
        return ProjectedRead(below[0], op), below[1]
    return (op, node.inputs[0]) if isinstance(op, Read) and not node.inputs[0].columns else None
