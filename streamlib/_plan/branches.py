"""Keeps the processes of a mix or a concat from growing with the number of its sources."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from streamlib._graph.contract import Where

from .plan import Plan, ProducerPlan, StagePlan

# Up to these numbers of sources, a branch may have processes of its own.
MOST_SCANNED = 4  # for going through files
MOST_BRANCHES = 16  # for the user's code that needs one process: a generator, or a function that may keep state


def sharing(branches: list[Plan]) -> list[Plan]:
    """The branches with their pools shared, and without the producers that are not needed or are in the way of that.

    Only stages with as many workers share a pool, so that none runs in more processes than it was given.
    """
    plans = [plan for branch in branches for plan in _within(branch)]
    sources = sum(not plan.inputs for plan in plans)
    alike = Counter(plan.pool for plan in plans if isinstance(plan, StagePlan) and _may_share(plan))

    def changed(plan: Plan) -> Plan:
        inputs = list(map(changed, plan.inputs))
        if isinstance(plan, ProducerPlan):
            return replace(plan, inputs=inputs) if _keeps_producer(inputs[0], sources) else inputs[0]
        plan = replace(plan, inputs=inputs, busy=plan.busy or any(each.busy for each in inputs))
        if not (isinstance(plan, StagePlan) and plan.workers):
            return plan
        if _may_share(plan):
            return replace(plan, shared=alike[plan.pool] > 1)
        return replace(plan, workers=0, busy=True) if sources > MOST_BRANCHES else plan

    return list(map(changed, branches))


def _within(plan: Plan) -> Iterator[Plan]:
    yield plan
    for each in plan.inputs:
        yield from _within(each)


def _may_share(stage: StagePlan) -> bool:
    return stage.workers > 0 and all(op.where < Where.ONE_PROCESS for op in stage.ops)


def _keeps_producer(plan: Plan, sources: int) -> bool:
    """Whoever reads a pool feeds it, so all the stages that share one are in one process."""
    plans = list(_within(plan))
    if any(isinstance(each, StagePlan) and each.shared for each in plans):
        return False
    if any(op.user_code for op in plan.all_ops()):
        return sources <= MOST_BRANCHES
    return sources <= MOST_SCANNED and any(each.busy for each in plans if not each.inputs)
