"""The rewrite that reads indexable sources late: after the flows that can work on references to their rows.

So a mix of any number of them has one pool, and a shard after it reads only its own rows. Only built-in reads that draw
nothing are moved. No row, task or seek changes, since a step's tasks follow from its positions, and a read passes on
its input's seeks.
"""

from typing import NamedTuple

from streamlib._graph.node import Node
from streamlib._ops.read import Read
from streamlib._ops.references import JoinedRead, ProjectedRead, Shifted


class _Unread(NamedTuple):
    references: Node
    read: Read


def read_late(node: Node) -> Node:
    node = node.over(*map(read_late, node.inputs))
    op, inputs = node.op, [found for each in node.inputs if (found := _unread(each))]
    if not inputs or len(inputs) < len(node.inputs) or len({each.references.columns for each in inputs}) > 1:
        return node
    references, read = inputs[0]
    if planned := op.planned(read):
        return Node(planned[1], (Node(planned[0], (references,)),))
    if not (op.any_rows or op.any_content):
        return node
    if op.is_step:
        return node.over(references)
    if len(inputs) == 1:
        return Node(read, (node.over(references),))
    joined = JoinedRead(op.recipe().kind, [each.read for each in inputs], op.numbers)
    branches = [
        Node(Shifted(first), (each.references,)) if first else each.references
        for each, first in zip(inputs, joined.firsts.tolist(), strict=True)
    ]
    return Node(joined, (node.over(*branches),))


def _unread(node: Node) -> _Unread | None:
    op = node.op
    if op.picks is not None and (found := _unread(node.inputs[0])):
        return found._replace(read=ProjectedRead(found.read, op))
    if isinstance(op, Read) and op.one_to_one and op.draws is None:
        return _Unread(node.inputs[0], op)
    return None
