"""Rewrites of the graph. They decide tasks and draws, so none of them looks at a worker count or at debug mode."""

from collections import Counter
from itertools import count

from streamlib._base.randomness import Draw, SeedWords
from streamlib._base.settings import ErrorSamplesMode
from streamlib._graph.contract import Joins
from streamlib._graph.node import Node
from streamlib._ops.bad_rows import ReplaceBadRows
from streamlib._ops.take import Take


def seeded(root: Node, seed: int | None, entropy: int) -> Node:
    """Give each random operator what its keys are mixed from.

    With a seed, that is its kind, how many of its kind are upstream, and the shard, so like branches of a zip draw
    alike. Without one, each has entropy of its own, except up to a shard, where the ranks must agree. The branches of
    a mix add their number.
    """
    serial = count()

    def visit(node: Node, seed: int | None, outer: Counter[Draw], branch: SeedWords) -> tuple[Node, Counter[Draw], int]:
        op, before = node.op, outer
        if op.seed is not None:  # nothing around it may change what it gives
            seed, before, branch = op.seed, Counter(), ()
        elif op.sharded:
            seed = seed or 0
        inputs, upstream, shard = [], before.copy(), 0
        for number, each in enumerate(node.inputs):
            # The parts of a concat follow one another, so they must not draw alike.
            counted = upstream if op.joins is Joins.IN_SEQUENCE else before
            own = (*branch, number) if op.joins is Joins.INTERLEAVED else branch
            child, drawn, of_shard = visit(each, seed, counted, own)
            inputs.append(child)
            upstream |= drawn
            shard = max(shard, of_shard)
        if op.caches:
            upstream += outer
        seed_words: SeedWords = ()
        if op.draws is not None:
            seed_words = (
                (entropy, next(serial), shard) if seed is None else (seed, int(op.draws), upstream[op.draws], shard)
            )
            seed_words += branch
            upstream[op.draws] += 1
        return Node(op, tuple(inputs), seed_words), upstream, op.shard[1] + 1 if op.shard and op.sharded else shard

    return visit(root, seed, Counter(), ())[0]


def pruned(node: Node) -> Node:
    """Cut off what is upstream of a whole cache. It comes after `seeded`, whose counts must not depend on that."""
    return node.over() if node.op.stands_alone else node.over(*map(pruned, node.inputs))


def moved(node: Node, mode: ErrorSamplesMode, *, into_caches: bool = True) -> Node:
    """Move the flows that only choose rows upstream, to where rows are still indices or raw records."""
    if node.op.caches and not into_caches:
        return node
    return _sunk(node.over(*[moved(each, mode, into_caches=into_caches) for each in node.inputs]), mode)


def _sunk(node: Node, mode: ErrorSamplesMode) -> Node:
    if not node.op.any_rows:
        return node
    below = node.inputs[0]
    if limit := node.op.limit:  # the first rows are the same rows in the same order, so any map can be passed
        if below.op.batch_size:
            return below.over(_sunk(Node(Take(limit * below.op.batch_size), below.inputs), mode))
        if shorter := below.op.first(limit):
            return Node(shorter, below.inputs, below.seed_words)
        passes = _keeps_rows(below, mode)
    else:
        passes = _built_in_since_source(below, mode)
    return below.over(_sunk(node.over(*below.inputs), mode)) if passes else node


def _keeps_rows(node: Node, mode: ErrorSamplesMode) -> bool:
    return node.op.one_to_one and (node.op.only_columns or mode is not ErrorSamplesMode.SKIP)


def _built_in_since_source(node: Node, mode: ErrorSamplesMode) -> bool:
    while _keeps_rows(node, mode):
        if node.op.reads or node.op.user_code:
            return node.op.reads
        node = node.inputs[0]
    return False


def with_bad_rows_handled(node: Node, mode: ErrorSamplesMode) -> Node:
    """Handle the holes after each chain of steps that can fail. They pass through a zip, whose rows so stay paired."""
    if mode is ErrorSamplesMode.RETURN:
        return node
    serial = count()

    def chain(node: Node, zipped: bool, cached: bool) -> tuple[Node, bool]:
        if (pairs := node.op.joins is Joins.PAIRED) or node.op.is_step:
            below = [chain(each, zipped or pairs, cached) for each in node.inputs]
            can_fail = node.op.is_step and not node.op.only_columns
            return node.over(*[each for each, _ in below]), can_fail or any(holes for _, holes in below)
        return node.over(*[closed(each, zipped, cached or node.op.caches) for each in node.inputs]), False

    def closed(node: Node, zipped: bool, cached: bool) -> Node:
        node, can_fail = chain(node, zipped, cached)
        replace = mode is ErrorSamplesMode.REPLACE
        return Node(ReplaceBadRows(next(serial), replace, zipped, cached), (node,)) if can_fail else node

    return closed(node, False, False)


def tuned(node: Node) -> Node:
    """Let each operator choose a faster way to the same rows."""
    return node.op.tuned(node.over(*map(tuned, node.inputs)))


def prepared(node: Node, paired: bool = False) -> Node:
    """The graph for one runner. `paired` says that a zip comes later."""
    inputs = tuple(prepared(each, paired or node.op.joins is Joins.PAIRED) for each in node.inputs)
    return Node(node.op.prepared(paired), inputs, node.seed_words)
