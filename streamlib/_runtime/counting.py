"""Answers about a graph. What arithmetic can tell is worked out; for the rest, as little as possible is run."""

import secrets
from collections.abc import Generator
from copy import copy
from dataclasses import replace
from itertools import starmap
from typing import Any

from streamlib._base import settings
from streamlib._base.bars import bar
from streamlib._base.settings import ErrorSamplesMode
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import cells
from streamlib._graph.contract import Flow, Node, Size, Step
from streamlib._ops.cache.step import Cache
from streamlib._ops.concat import Concat, Repeat
from streamlib._ops.mix import Mix
from streamlib._ops.project import Project
from streamlib._ops.take import Take
from streamlib._plan import rewrite

from .execution import Execution
from .notices import Notices
from .state import Progress


def known_size(node: Node) -> int | None:
    """The rows of one epoch, if no user code has to run to tell."""
    size = _arithmetic(_finite(node))
    return None if size is None else int(size)


def check_even(node: Node) -> None:
    """For `len`: a trainer that stops at a length which holds for one epoch only would lose rows in the others."""
    if uneven := [op for op in node.ops() if op.uneven]:
        raise TypeError(
            f"There is no length, as {uneven[0].label} gets other files in each epoch. For shards of one length, "
            "call shard() or pass shard_equal_rows=True."
        )


def counted_size(node: Node) -> int:
    return _count(_as_cached(rewrite.moved(_finite(node), ErrorSamplesMode.RETURN)))


def rows(node: Node, count: int | None = None) -> list[tuple[Any, ...]]:
    """The first rows of a pass, or all."""
    blocks = peek(node if count is None else Node(Take(count), (node,)))
    return [row for block in blocks for row in zip(*map(cells, block.columns), strict=True)]


def _as_cached(node: Node) -> Node:
    """Counting may fill a cache, so what is upstream of one must run as it was written."""
    return node.over(node.op.upstream) if isinstance(node.op, Cache) else node.over(*map(_as_cached, node.inputs))


def _arithmetic(node: Node) -> Size:
    if isinstance(node.op, Cache) and (stored := node.op.stored_rows()) is not None:
        return stored
    return node.op.size(*map(_arithmetic, node.inputs))


def endless(node: Node) -> bool:
    if isinstance(node.op, Repeat) and node.op.count == -1:
        return True
    inputs = list(map(endless, node.inputs))
    reads_all = isinstance(node.op, Concat) or (isinstance(node.op, Mix) and node.op.rule != "stop")
    return any(inputs) and not isinstance(node.op, Take) and (reads_all or all(inputs))


def _finite(node: Node) -> Node:
    """An endless dataset reports one pass."""
    if not endless(node):
        return node
    if isinstance(node.op, Repeat) and node.op.count == -1:
        return _finite(node.inputs[0])
    return node.over(*map(_finite, node.inputs))


def _count(node: Node) -> int:
    """Run only up to the last operator whose size is not a matter of arithmetic."""
    size = _arithmetic(node)
    # Its input may have no end, or give other rows under its seed, so that cannot be counted alone.
    as_a_whole = isinstance(node.op, Flow) and (node.op.may_stop_early or node.op.seed is not None)
    if size is None and node.inputs and not as_a_whole and node.op.size(*[0] * len(node.inputs)) is not None:
        size = node.op.size(*map(_count, node.inputs))
    if size is None:
        size = _count_by_running(_over_bare_inputs(node) if as_a_whole else node)
    return int(size)


def _over_bare_inputs(node: Node) -> Node:
    if isinstance(node.op, Mix):
        mix = copy(node.op)
        mix.checks_types = False  # they may agree only after the steps that are left out
        return Node(mix, tuple(_bare(0, each) for each in node.inputs))
    return node if isinstance(node.op, Cache) else node.over(*starmap(_bare, enumerate(node.inputs)))


def _count_by_running(node: Node) -> int:
    count = 0
    with bar("Counting rows", None, "rows") as shown:
        for rows in map(len, peek(node)):
            count += rows
            shown.update(rows)
    return count


def _bare(number: int, node: Node) -> Node:
    """Without the last steps that change no count, and with one column, named so that a zip has no clash."""
    while isinstance(node.op, Step) and node.op.one_to_one and not node.op.reads:
        node = node.inputs[0]
    return Node(Project("project", [0], [str(number)]), (node,)) if node.columns else node


def peek(node: Node, notices: Notices | None = None, wrap: Any = None) -> Generator[Block, None, None]:
    """One pass that is not one of the user's epochs."""
    progress = Progress(settings.current.seed, secrets.randbits(52), [], 0, 0)
    execution = Execution(
        rewrite.prepared(node), replace(settings.current), progress, notices or Notices(0), peeking=True, wrap=wrap
    )
    try:
        yield from execution.read(0, Cursor(), 0)
    finally:
        execution.close()
