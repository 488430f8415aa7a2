"""Decides where each operator runs: fuses steps into stages, sizes their pools, and puts flows into producers."""

from collections.abc import Callable
from dataclasses import replace

from . import rewrite
from .graph import Flow, Node, Op, Step
from .ops.batch import Batch
from .settings import ErrorSamplesMode, Settings, cpu_count
from .stage import Numbered, Stage
from .streams import Flowing, Producer, Stream
from .tasks import Tasks
from .work import Placed, Work

MOST_BRANCHES = 16  # a concat or zip of more runs them all in one producer, rather than in hundreds of processes


def plan(node: Node, settings: Settings, entropy: int) -> Stream:
    """The streams for a graph. Nothing runs until they are started."""
    node = rewrite.salted(node, settings.seed, entropy)
    node = rewrite.mended(rewrite.moved(node, settings.error_samples), settings.error_samples)
    return _apart(_build(node, settings), settings)


def _build(node: Node, settings: Settings) -> Stream:
    if isinstance(node.op, Step) or _fuses(node):
        return _stages(node, settings)
    assert isinstance(node.op, Flow)
    if len(node.inputs) > MOST_BRANCHES:
        return Flowing(node, [_build(each, replace(settings, debug=True)) for each in node.inputs], heavy=True)
    inputs = [_build(each, settings) for each in node.inputs]
    if len(inputs) > 1:  # side by side, not one after the other
        inputs = [_apart(each, settings) for each in inputs]
    on_indices = bool(node.inputs) and not node.columns
    return Flowing(node, inputs, heavy=node.op.heavy and not on_indices)


def _apart(stream: Stream, settings: Settings) -> Stream:
    return Producer(stream) if stream.busy and not stream.pinned and not settings.debug else stream


def _chain(node: Node) -> tuple[list[Node], Node]:
    """The steps that end at this node, first to last, and the flow that feeds them."""
    steps: list[Node] = []
    while isinstance(node.op, Step) and not (steps and node.op.expands):
        steps.insert(0, node)
        node = node.inputs[0]
    return steps, node


def _fuses(node: Node) -> bool:
    """Whether this is a batch whose rows one task can make."""
    steps = [each.op for each in _chain(node.inputs[0])[0]] if isinstance(node.op, Batch) else []
    return all(map(_one_to_one, steps)) and not all(map(_free, steps))


def _stages(node: Node, settings: Settings) -> Stream:
    """Tasks are fixed for the whole chain first. Only then is it divided among processes."""
    steps, head = _chain(node)
    if _fuses(head):
        assert isinstance(head.op, Batch)
        before, below = _chain(head.inputs[0])
        placed = [Placed.of(each, Tasks(head.op.rows), _places(each)) for each in [*before, head]]
        head, tasks = below, Tasks(1)
    else:
        large = any(op.batch_size for op in head.ops()) or (isinstance(node.op, Step) and node.op.expands)
        placed, tasks = [], Tasks(1) if large else Tasks()
    placed += [Placed.of(each, tasks, _places(each)) for each in steps]
    stream = _build(head, settings)
    if not all(_free(each.op) for each in placed):
        stream = _apart(stream, settings)
    for group in _groups(placed):
        work = Work(group, holes=settings.error_samples is not ErrorSamplesMode.RETURN)
        stream = Stage(work, stream, 0 if settings.debug else _workers([each.op for each in group], settings))
    return Numbered(stream, tasks, filtered=not all(_one_to_one(each.op) for each in placed))


def _places(node: Node) -> Callable[[int], str] | None:
    while node.op.places is None and len(node.inputs) == 1 and not node.op.batch_size:
        node = node.inputs[0]
    return node.op.places


def _groups(placed: list[Placed]) -> list[list[Placed]]:
    """Neighbours share a process unless they need different homes."""
    groups: list[list[Placed]] = [[]]
    home = None
    for each in placed:
        needed = _home(each.op)
        if needed and home and needed != home:
            groups.append([])
        home = needed or home
        groups[-1].append(each)
    return groups


def _home(op: Step | Batch) -> str | None:
    if op.local:
        return "calling thread"
    if op.keeps_state:
        return "one process"
    return None if isinstance(op, Batch) or op.free or op.workers == 1 else "pool"


def _workers(ops: list[Step | Batch], settings: Settings) -> int:
    homes = set(map(_home, ops))
    if "calling thread" in homes or all(map(_free, ops)):
        return 0
    if "one process" in homes:
        return 1
    asked = max(op.workers or 1 for op in ops)
    if asked == 1:
        return settings.workers_or_default() if "pool" in homes else 1
    return asked if any(op.user_code for op in ops) else min(asked, cpu_count())


def _one_to_one(op: Op) -> bool:
    return not isinstance(op, Step) or op.one_to_one


def _free(op: Op) -> bool:
    return isinstance(op, Step) and op.free
