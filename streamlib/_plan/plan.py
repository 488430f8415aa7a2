"""A plan: which process runs each operator. It is a tree that only describes; the runtime makes streams of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from streamlib._base.randomness import SeedWords
from streamlib._graph.contract import Op, Where
from streamlib._graph.node import Node
from streamlib._graph.tasks import Tasks


class PlannedOp(NamedTuple):
    """An operator with what it needs of the graph around it."""

    op: Op
    seed_words: SeedWords
    names: tuple[str, ...]  # of its columns
    locate: Callable[[int], str] | None
    tasks: Tasks

    @classmethod
    def of(cls, node: Node, tasks: Tasks) -> PlannedOp:
        return cls(node.op, node.seed_words, node.columns, node.locate, tasks)


@dataclass
class Plan:
    inputs: list[Plan]
    steps: list[PlannedOp]
    busy: bool  # reading it is work that should not fall to the trainer's thread

    @property
    def ops(self) -> list[Op]:
        return [planned.op for planned in self.steps]

    @property
    def uses_ray(self) -> bool:
        """Whether it or something upstream needs the calling process's connection, which a producer would lack."""
        return any(plan.uses_ray for plan in self.inputs)

    @property
    def on_calling_thread(self) -> bool:
        """Whether something here or upstream must run there."""
        return any(op.where is Where.CALLING_THREAD for op in self.all_ops())

    def all_ops(self) -> list[Op]:
        return [op for plan in self.inputs for op in plan.all_ops()] + self.ops


class FlowPlan(Plan):
    """One flow, in whichever process reads it."""


class ProducerPlan(Plan):
    """Moves its input into a process of its own."""


@dataclass
class StagePlan(Plan):
    """Steps that share a pool of `workers` processes or, with none, the process that reads them."""

    holes: bool  # whether a bad row leaves a hole, instead of ending the pass
    workers: int
    shared: bool = field(default=False, kw_only=True)  # with the other such stages of this process that have its `pool`

    @property
    def pool(self) -> tuple[object, ...]:
        """What kind of pool it needs."""
        return type(self), self.workers

    @property
    def tasks(self) -> Tasks:
        return self.steps[0].tasks


@dataclass
class RayStagePlan(StagePlan):
    asked: bool  # for that many workers. If not, it gets this trainer's share of the cluster's CPUs

    @property
    def pool(self) -> tuple[object, ...]:
        return *super().pool, self.asked

    @property
    def uses_ray(self) -> bool:
        return True


@dataclass
class ChainPlan(Plan):
    """The end of a chain of stages, where its rows get their positions."""

    tasks: Tasks  # where it can start
    filtered: bool  # whether those differ from the positions at its head


def chain_label(ops: list[Op]) -> str:
    return " → ".join(op.label for op in ops)
