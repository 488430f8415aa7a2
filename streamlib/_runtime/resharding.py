"""Whether a state that another rank has saved, or another number of ranks, says exactly where this rank is.

Ranks are taken to make their steps together, so each has received as many rows as the one that saved the state.
"""

from math import prod
from typing import NamedTuple

from streamlib._base.settings import ErrorSamplesMode
from streamlib._graph.contract import Op
from streamlib._graph.node import Node

WAY_OUT = (
    "The form that resumes on any ranks calls shard() once and last, with only maps and batch after it, as in "
    "source.filter(f).shuffle(n).repeat().shard().batch(n). A file source with shard() right after it needs "
    "shuffle=Shuffle.ROWS, or a step in between, as in files.batch(n).shard(). In place of "
    "ErrorSamplesMode.SKIP, use REPLACE."
)


class Ranks(NamedTuple):
    """What a pipeline's calls of `shard` mean for its states. An empty reason means that nothing is in the way."""

    shards: list[list[int]]  # [num_shards, shard_id] of each
    step_rows: int  # how many of the shard's rows make one that the iterator yields, if that is fixed
    batches: list[int]  # the indices, among the operators, of the batches after the shard
    not_elastic: str  # why the number of ranks cannot change
    not_shared: str  # why each rank needs its own state
    not_shared_unseeded: str  # why it does within an epoch, if there is no seed
    shares_seek: bool  # whether a state's seek is the shard's own, which holds for every rank

    @classmethod
    def of(cls, root: Node, mode: ErrorSamplesMode) -> "Ranks | None":
        ops = root.ops()
        if not (parts := [part for op in ops if (part := op.rank_shard)]):
            return None
        below, after = _around_shards(root)
        batches = {index: op.batch_size for index, op in enumerate(ops) if op.batch_size and op in after}
        not_elastic = _uneven(after, mode) or _not_elastic(below, after, len(parts))
        deciding = _deciding_steps(root)
        uneven = _uneven([op for op in deciding if op in after], mode)
        if not_elastic and any(op.rank_shard and op.rank_shard.tail == "keep" for op in deciding):
            uneven = uneven or "with tail='keep' the ranks make different numbers of steps"
        drawn = [op.label for op in after if not op.is_step and op.draws is not None]
        return cls(
            [[part.shards, part.number] for part in parts],
            prod(batches.values()),
            list(batches),
            not_elastic,
            uneven,
            f"without config.set_seed each rank has an order of its own in {drawn[0]}" if drawn else "",
            not not_elastic and mode is ErrorSamplesMode.RETURN,
        )


def _around_shards(node: Node) -> tuple[list[Node], list[Op]]:
    """The last shards, and the operators that are not before one."""
    if node.op.rank_shard:
        return [node], []
    found = list(map(_around_shards, node.inputs))
    return [each for below, _ in found for each in below], [op for _, after in found for op in after] + [node.op]


def _deciding_steps(node: Node) -> list[Op]:
    """The operators on which the number of steps depends: none before an endless `repeat`."""
    if node.op.repeats == -1:
        return []
    return [op for each in node.inputs for op in _deciding_steps(each)] + [node.op]


def _uneven(after: list[Op], mode: ErrorSamplesMode) -> str:
    for op in after:
        if not op.states_size:
            return f"{op.label} after the shard leaves each rank its own number of rows"
        if mode is ErrorSamplesMode.SKIP and op.is_step and not op.only_columns:
            return "ErrorSamplesMode.SKIP leaves each rank its own number of rows"
    return ""


def _not_elastic(below: list[Node], after: list[Op], shards: int) -> str:
    if shards > 1:
        return "it has more than one shard"
    if not below[0].op.rotates:
        return "each rank reads its own run of the files"
    others = [op for op in after if not (op.batch_size or op.one_to_one)]
    return f"it has {others[-1].label} after the shard" if others else ""
