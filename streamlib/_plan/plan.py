"""Decides where each operator runs: fuses steps into stages, sizes their pools, and puts flows into producers."""

from collections.abc import Callable
from dataclasses import replace

from streamlib._base.settings import ErrorSamplesMode, Settings, cpu_count
from streamlib._graph.contract import Flow, Node, Op, Step
from streamlib._graph.tasks import Tasks
from streamlib._ops.batch import Batch
from streamlib._ops.compiled_maps import compiled_maps
from streamlib._runtime.ray_stage import RayStage
from streamlib._runtime.stage import ChainEnd, Stage
from streamlib._runtime.streams import FlowStream, Producer, Stream
from streamlib._runtime.work import PlannedStep, Work

from . import rewrite

MOST_BRANCHES = 16  # a concat or zip of more runs them all in one producer, rather than in hundreds of processes


def plan(node: Node, settings: Settings, entropy: int) -> Stream:
    """The streams for a graph. Nothing runs until they are started."""
    node = rewrite.pruned(rewrite.seeded(node, settings.seed, entropy))
    node = rewrite.with_bad_rows_handled(rewrite.moved(node, settings.error_samples), settings.error_samples)
    return _apart(_build(compiled_maps(node), settings), settings)


def _build(node: Node, settings: Settings) -> Stream:
    if isinstance(node.op, Step) or _fuses(node):
        return _stages(node, settings)
    assert isinstance(node.op, Flow)
    if len(node.inputs) > MOST_BRANCHES:
        return FlowStream(node, [_build(each, replace(settings, debug=True)) for each in node.inputs], heavy=True)
    inputs = [_build(each, settings) for each in node.inputs]
    if len(inputs) > 1:  # side by side, not one after the other
        inputs = [_apart(each, settings) for each in inputs]
    return FlowStream(node, inputs, heavy=node.op.heavy and not _light(node))


def _light(node: Node) -> bool:
    """Whether a flow has so little to do here that a process and a ring would cost more."""
    below = node.inputs[0].op if node.inputs else None
    if isinstance(node.op, Batch) and isinstance(below, Step) and node.op.mostly_views(below.dense_rows):
        return True
    return below is not None and not node.columns  # it works on indices


def _apart(stream: Stream, settings: Settings) -> Stream:
    stays = stream.pinned or stream.uses_ray or settings.debug
    return Producer(stream) if stream.busy and not stays else stream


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
        planned = [PlannedStep.of(each, Tasks(head.op.rows), locator_of(each)) for each in [*before, head]]
        head, tasks = below, Tasks(1)
    else:
        large = any(op.batch_size for op in head.ops()) or (isinstance(node.op, Step) and node.op.expands)
        planned, tasks = [], Tasks(1) if large else Tasks()
    planned += [PlannedStep.of(each, tasks, locator_of(each)) for each in steps]
    stream = _build(head, settings)
    if not all(_free(each.op) for each in planned):
        stream = _apart(stream, settings)
    for group in _groups(planned):
        work = Work(group, holes=settings.error_samples is not ErrorSamplesMode.RETURN)
        stream = _stage(work, stream, settings)
    return ChainEnd(stream, tasks, filtered=not all(_one_to_one(each.op) for each in planned))


def locator_of(node: Node) -> Callable[[int], str] | None:
    """What turns the origins of this node's rows into words, if they still come from one source."""
    while node.op.locate is None and len(node.inputs) == 1 and not node.op.batch_size:
        node = node.inputs[0]
    return node.op.locate


def _groups(planned: list[PlannedStep]) -> list[list[PlannedStep]]:
    """Neighbours share a process unless they need different homes."""
    groups: list[list[PlannedStep]] = [[]]
    home = None
    for each in planned:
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


def _stage(work: Work, source: Stream, settings: Settings) -> Stage:
    ops = [each.op for each in work.steps]
    workers = 0 if settings.debug else _workers(ops, settings)
    if workers and settings.backend == "ray" and _travels(ops):
        asked = max(op.workers or 1 for op in ops)
        return RayStage(work, source, asked if asked > 1 else settings.workers)
    return Stage(work, source, workers)


def _travels(ops: list[Step | Batch]) -> bool:
    """Whether a pool may run on Ray. What was given one process has it here, where no lost node takes its state."""
    from streamlib.workers.ray import reachable

    homes = set(map(_home, ops))
    wide = "one process" not in homes and ("pool" in homes or any((op.workers or 1) > 1 for op in ops))
    return wide and reachable() and not any(op.holds_memory for op in ops)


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
