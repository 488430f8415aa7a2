"""A plan as text: one line for each process or pool, with the rings between them."""

from collections.abc import Iterator
from itertools import count

from .plan import ChainPlan, Plan, ProducerPlan, RayStagePlan, StagePlan, chain_label

CALLER = "calling thread"


def explain(root: Plan) -> str:
    lines, host = _describe(root, CALLER, count(1))
    return "\n".join(_add(lines, host, CALLER, "iterator"))


def _describe(plan: Plan, reader: str, numbers: Iterator[int]) -> tuple[list[str], str]:
    """The lines for a plan that `reader` reads, and the process of the last line."""
    if isinstance(plan, ProducerPlan):
        return _describe(plan.inputs[0], f"producer {next(numbers)}", numbers)
    if isinstance(plan, ChainPlan):
        return _describe(plan.inputs[0], reader, numbers)
    branches = [_describe(each, reader, numbers) for each in plan.inputs]
    labels = chain_label(plan.ops)
    if len(branches) == 1:
        lines, host = branches[0]
    else:
        lines, host = [], ""
        for number, (branch, last) in enumerate(branches, 1):
            lines += [
                f"branch {number}:",
                *(f"    {line}" for line in branch + [f"  ↓ {_way(last)}"] * (last != reader)),
            ]
    if not (isinstance(plan, StagePlan) and plan.workers):
        return _add(lines, host, reader, labels), reader
    pool = f"pool of {plan.workers} worker{'s' * (plan.workers > 1)}"
    if isinstance(plan, RayStagePlan):
        pool = f"{pool if plan.asked else 'pool of one worker for each CPU'} on Ray"
    pool = f"shared {pool}" if plan.shared else pool
    via = "" if host == reader else f", by way of {'the ' * (reader == CALLER)}{reader}"
    return [*lines, f"  ↓ {_way(pool)} to each worker{via}, in {plan.tasks}", f"{pool}: {labels}"], pool


def _way(host: str) -> str:
    return "object store" if host.endswith("on Ray") else "ring"


def _add(lines: list[str], host: str, process: str, labels: str) -> list[str]:
    if host == process:
        return [*lines[:-1], f"{lines[-1]} → {labels}"]
    ring = [f"  ↓ {_way(host)} from each worker" if "pool" in host else "  ↓ ring"] if host else []
    return [*lines, *ring, f"{process}: {labels}"]
