"""Answers about a graph. What arithmetic can tell is worked out; for the rest, as little as possible is run."""

from collections.abc import Iterator
from typing import Any

from streamlib._base.bars import bar
from streamlib._base.settings import ErrorSamplesMode
from streamlib._data.block import Block
from streamlib._data.columns import cells
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Joins, Rows, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._ops.take import Take
from streamlib._plan import rewrite

from .execution import peek


def first_rows(node: Node, count: int | None = None) -> list[tuple[Any, ...]]:
    """That many of a pass, or all."""
    blocks = peek(node if count is None else Node(Take(count), (node,)))
    return [row for block in blocks for row in zip(*map(cells, block.columns), strict=True)]


def known_size(node: Node) -> int | None:
    """The rows of one epoch, if no user code has to run to tell."""
    size = _finite(node).size()
    return None if size is None else int(size)


def counted_size(node: Node) -> int:
    """Counting may fill a cache, so what is upstream of one runs as it was written."""
    return _count(rewrite.moved(_finite(node), ErrorSamplesMode.RETURN, into_caches=False))


def check_even(node: Node) -> None:
    """For `len`: a trainer that stops at a length which holds for one epoch only would lose rows in the others."""
    if uneven := [op for op in node.ops() if op.uneven]:
        raise TypeError(
            f"There is no length, as {uneven[0].label} gets other files in each epoch. For shards of one length, "
            "call shard() or pass shard_equal_rows=True."
        )


def may_not_end(node: Node) -> bool:
    """Whether counting would read a generator that nothing cuts short."""
    if not node.inputs:
        return node.op.user_code and bool(node.columns) and node.size() is None
    return node.op.limit is None and any(map(may_not_end, node.inputs))


def _finite(node: Node) -> Node:
    """An endless dataset reports one pass."""
    if not node.endless:
        return node
    return _finite(node.inputs[0]) if node.op.repeats == -1 else node.over(*map(_finite, node.inputs))


def _count(node: Node) -> int:
    """Run only up to the last operator whose size is not a matter of arithmetic."""
    size, op = node.size(), node.op
    # Its input may have no end, or give other rows under its seed, so that cannot be counted alone.
    as_a_whole = not op.reads_all or op.seed is not None
    if size is None and node.inputs and not as_a_whole and op.size(*[0] * len(node.inputs)) is not None:
        size = op.size(*map(_count, node.inputs))
    if size is not None:
        return int(size)
    if as_a_whole and not op.caches:
        paired = op.joins is Joins.PAIRED
        node = node.over(*[_bare(each, str(number * paired)) for number, each in enumerate(node.inputs)])
    elif op.gives_groups:  # so that planned rows need not be read
        node = _bare(node, "0")
    count = 0
    with bar("Counting rows", None, "rows") as shown:
        for rows in map(len, peek(node)):
            count += rows
            shown.update(rows)
    return count


def _bare(node: Node, name: str) -> Node:
    """Without the last steps that change no count, and with one column, which any other input can go with."""
    while node.op.one_to_one and not node.op.reads:
        node = node.inputs[0]
    return Node(_Origins(name), (node,)) if node.columns else node


class _Origins(Step):
    label = "origins"
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    only_columns = any_content = True

    def __init__(self, name: str) -> None:
        self._name = name

    def recipe(self) -> Recipe:
        return Recipe("origins")

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return (self._name,)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        yield block.holding([block.origin])
