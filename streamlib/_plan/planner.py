"""Decides where each operator runs: fuses steps into stages, sizes their pools, and puts flows into producers."""

from dataclasses import replace

from streamlib._base.settings import ErrorSamplesMode, Settings, cpu_count
from streamlib._graph.contract import Joins, Op, Rows, Source, Where
from streamlib._graph.node import Node
from streamlib._graph.tasks import Tasks

from . import rewrite
from .branches import MOST_BRANCHES, sharing
from .late_reads import read_late
from .plan import ChainPlan, FlowPlan, Plan, PlannedOp, ProducerPlan, RayStagePlan, StagePlan

WAITING_WORKERS = 4  # at least, by default, for a step that waits for a server


def plan(node: Node, settings: Settings, entropy: int) -> Plan:
    node = rewrite.pruned(rewrite.seeded(node, settings.seed, entropy))
    node = rewrite.with_bad_rows_handled(rewrite.moved(node, settings.error_samples), settings.error_samples)
    return _apart(_build(_with_cpus(read_late(rewrite.tuned(node)), settings), settings), settings)


def _with_cpus(node: Node, settings: Settings) -> Node:
    """The heavy sources get equal shares."""
    sources = sum(op.heavy and isinstance(op, Source) for op in node.ops())
    if settings.debug or not sources:
        return node
    cpus = settings.workers_or_default() // sources
    return node.with_ops(lambda op: op.with_cpus(cpus))


def _build(node: Node, settings: Settings) -> Plan:
    if node.op.is_step or _fuses(node):
        return _stages(node, settings)
    paired = node.op.joins is Joins.PAIRED
    crowded = paired and len(node.inputs) > MOST_BRANCHES  # then all run in one producer
    inputs = [_build(each, replace(settings, debug=True) if crowded else settings) for each in node.inputs]
    if len(inputs) > 1 and not crowded:  # side by side, not one after the other
        inputs = [_apart(each, settings) for each in inputs]
        inputs = inputs if paired else sharing(inputs)
    return FlowPlan(inputs, [PlannedOp.of(node, Tasks())], crowded or _heavy(node) or any(each.busy for each in inputs))


def _heavy(node: Node) -> bool:
    """Whether a flow has enough to do here to be worth a process and a ring. One that works on indices has not."""
    return bool(node.columns) and node.op.is_heavy_after(node.inputs[0].op) if node.inputs else node.op.heavy


def _apart(plan: Plan, settings: Settings) -> Plan:
    stays = plan.on_calling_thread or plan.uses_ray or settings.debug
    return ProducerPlan([plan], [], busy=False) if plan.busy and not stays else plan


def _chain(node: Node) -> tuple[list[Node], Node]:
    """The steps that end at this node, first to last, and the flow that feeds them."""
    steps: list[Node] = []
    while node.op.is_step and not (steps and node.op.expands):
        steps.insert(0, node)
        node = node.inputs[0]
    return steps, node


def _fuses(node: Node) -> bool:
    """Whether this is a batch whose rows one task can make."""
    steps = [each.op for each in _chain(node.inputs[0])[0]] if node.op.batch_size else []
    return all(op.one_to_one for op in steps) and not all(op.only_columns for op in steps)


def _stages(node: Node, settings: Settings) -> Plan:
    """Tasks are fixed for the whole chain first. Only then is it divided among processes."""
    steps, head = _chain(node)
    if _fuses(head):
        before, below = _chain(head.inputs[0])
        planned = [PlannedOp.of(each, Tasks(head.op.batch_size)) for each in [*before, head]]
        head, tasks = below, Tasks(1)
    else:
        large = node.op.expands or head.holds_groups
        planned, tasks = [], Tasks(1) if large else Tasks()
    planned += [PlannedOp.of(each, tasks) for each in steps]
    plan = _build(head, settings)
    if not all(each.op.only_columns for each in planned):
        plan = _apart(plan, settings)
    for group in _sharing_a_process(planned):
        plan = _stage(group, plan, settings)
    filtered = any(each.op.rows is not Rows.ONE for each in steps)
    # Steps that draw nothing may start at any row. They must: a seek from before they were moved here holds for no
    # earlier one.
    anywhere = not filtered and all(each.op.draws is None for each in steps)
    return ChainPlan([plan], [], plan.busy, Tasks(1) if anywhere else tasks, filtered)


def _sharing_a_process(planned: list[PlannedOp]) -> list[list[PlannedOp]]:
    """Neighbours do, unless they need different homes."""
    groups: list[list[PlannedOp]] = [[]]
    home = None
    for each in planned:
        needed = _home(each.op)
        if needed and home and needed != home:
            groups.append([])
        home = needed or home
        groups[-1].append(each)
    return groups


def _home(op: Op) -> Where | None:
    """`ANYWHERE` stands for a pool, and None for wherever its neighbours are."""
    if op.where >= Where.ONE_PROCESS:
        return op.where
    return None if not op.is_step or op.only_columns or op.workers == 1 else Where.ANYWHERE


def _stage(steps: list[PlannedOp], source: Plan, settings: Settings) -> StagePlan:
    ops, holes = [each.op for each in steps], settings.error_samples is not ErrorSamplesMode.RETURN
    asked = max(op.workers or 1 for op in ops)
    workers = 0 if settings.debug else _workers(ops, asked, settings)
    if workers and settings.backend == "ray" and _goes_to_ray(ops, asked):
        count = asked if asked > 1 else settings.workers
        return RayStagePlan([source], steps, source.busy, holes, count or 1, asked=bool(count))
    return StagePlan([source], steps, source.busy, holes, workers)


def _goes_to_ray(ops: list[Op], asked: int) -> bool:
    """What was given one process has it here, where no lost node takes its state."""
    from streamlib.workers.ray import reachable

    wide = asked > 1 or Where.ANYWHERE in map(_home, ops)
    return wide and all(op.where is Where.ANYWHERE for op in ops) and reachable()


def _workers(ops: list[Op], asked: int, settings: Settings) -> int:
    homes = set(map(_home, ops))
    if Where.CALLING_THREAD in homes or all(op.only_columns for op in ops):
        return 0
    if Where.ONE_PROCESS in homes:
        return 1
    waits = any(op.waits for op in ops)
    if asked == 1:
        default = settings.workers or max(settings.workers_or_default(), WAITING_WORKERS * waits)
        return default if Where.ANYWHERE in homes else 1
    return asked if waits or any(op.user_code for op in ops) else min(asked, cpu_count())
