"""How many rows of a step's batch are real on each rank, and not the padding of `shard`."""

from math import prod
from typing import Any, NamedTuple

from streamlib._graph.node import Node
from streamlib._runtime import counting
from streamlib._runtime.runner import Runner


class StepRows(NamedTuple):
    real: list[int]  # by rank. They come first in the batch
    size: int  # of this batch, on every rank
    batch_size: int  # of a whole one
    padded_before: bool  # whether an earlier step had padding


class _Division(NamedTuple):
    rows: int  # that every rank gets
    real: list[int]
    batch_size: int


class RealRows:
    def __init__(self, runner: Runner[Any]) -> None:
        self.warn = runner.warn
        self._runner = runner
        self._found: dict[Node, _Division | None] = {}

    def of_latest(self, ranks: int) -> StepRows | None:
        """None if it cannot be told, with a warning if there may be padding. An earlier filter costs a pass."""
        node, state = self._runner.node, self._runner.state_dict()
        if node not in self._found:
            self._found[node] = _division(node, ranks)
        if (found := self._found[node]) and state["position"] and not state.get("consumed"):
            before = (state["position"] - 1) * found.batch_size
            size = min(found.rows - before, found.batch_size)
            real = [min(max(rows - before, 0), size) for rows in found.real]
            return StepRows(real, size, found.batch_size, min(found.real) < before)
        shards = [op.rank_shard for op in node.ops() if op.rank_shard]
        if not node.endless and any(shard.tail == "pad" and shard.shards > 1 for shard in shards):
            self.warn(
                "padding",
                "gather_for_metrics may count some rows twice, as it cannot be told which of them shard() has padded "
                "with. That takes a source with a length, files that are not shuffled, and only maps and batch after "
                "the shard.",
            )
        return None


def _division(node: Node, ranks: int) -> _Division | None:
    batch_sizes = []
    while not node.op.rank_shard and (node.op.one_to_one or node.op.batch_size):
        batch_sizes.append(node.op.batch_size or 1)
        node = node.inputs[0]
    op, shard = node.op, node.op.rank_shard
    if node.endless:
        return None
    if not shard:
        size = node.size() if ranks == 1 else None
        return _Division(int(size), [int(size)], prod(batch_sizes)) if size else None
    if shard.shards != ranks or (shard.tail == "keep" and ranks > 1) or counting.may_not_end(node):
        return None
    inputs = [counting.known_size(each) or counting.counted_size(each) for each in node.inputs]
    unpadded = [op.of_shard(shard._replace(number=rank, tail="keep")) for rank in range(ranks)]
    sizes: list[Any] = [each.size(*inputs) for each in (op, *unpadded)]
    if None in sizes or op.recipe().settings.get("shuffle") == "blocks":
        return None
    rows, *real = sizes
    if not node.inputs:  # a file source gives each rank one run of its rows, so the last ranks have all the padding
        real = [sum(real) - rank * rows for rank in range(ranks)]
    return _Division(rows, real, prod(batch_sizes))
