"""A pipeline as a graph that never changes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from streamlib._base.randomness import SeedWords

from .contract import Joins, Op, Rows, Size

MAX_DEPTH = 150
_SHOWN_INPUTS = 4


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Node, ...] = ()
    seed_words: SeedWords = ()  # set by the planner: what the operator's random keys are mixed from

    def __post_init__(self) -> None:
        self.op.check(len(self.inputs))
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"A pipeline may be {MAX_DEPTH} steps deep, and {self.op.label} would pass that. "
                "One map takes a list of any number of operations."
            )

    def __str__(self) -> str:
        if len(self.inputs) < 2:
            return " → ".join([*map(str, self.inputs), self.op.label])
        more = [f"{len(self.inputs) - _SHOWN_INPUTS} more"] * (len(self.inputs) > _SHOWN_INPUTS)
        return f"[{'; '.join([*map(str, self.inputs[:_SHOWN_INPUTS]), *more])}] → {self.op.label}"

    @cached_property
    def depth(self) -> int:
        return 1 + max((node.depth for node in self.inputs), default=0)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.op.columns(*[node.columns for node in self.inputs])

    @property
    def sharded(self) -> bool:
        return any(op.sharded for op in self.ops())

    @property
    def can_seek(self) -> bool:
        """Whether a row is the same whatever was read before it."""
        return not any(op.has_history for op in self.ops())

    @property
    def endless(self) -> bool:
        return self.op.endless(*[node.endless for node in self.inputs])

    @property
    def holds_groups(self) -> bool:
        """Whether its rows are batches, or are made of them."""
        return self.op.gives_groups or (not self.op.ungroups and any(node.holds_groups for node in self.inputs))

    @property
    def bare(self) -> bool:
        """Whether its rows are still what a `collate_fn` has returned."""
        passes_on = not self.op.is_step and self.op.rows is not Rows.GROUPS and self.op.joins is not Joins.PAIRED
        return self.op.bare or (passes_on and bool(self.inputs) and all(node.bare for node in self.inputs))

    @property
    def locate(self) -> Callable[[int], str] | None:
        """What turns the origins of its rows into words, if they still come from one source."""
        passes_on = self.op.locate is None and len(self.inputs) == 1 and self.op.rows is not Rows.GROUPS
        return self.inputs[0].locate if passes_on else self.op.locate

    def size(self) -> Size:
        """The rows of one pass, as far as arithmetic can tell."""
        stored = self.op.stored_rows()
        return self.op.size(*[node.size() for node in self.inputs]) if stored is None else stored

    def listing_text(self) -> Node:
        """The graph for a reader that turns each array of text into a list of str."""
        if self.op.any_rows or self.op.only_columns:
            return self.over(*[node.listing_text() for node in self.inputs])
        return Node(self.op.listing_text(), self.inputs, self.seed_words)

    def over(self, *inputs: Node) -> Node:
        return Node(self.op, inputs, self.seed_words)

    def ops(self) -> list[Op]:
        """Sources first."""
        return [op for node in self.inputs for op in node.ops()] + [self.op]

    def with_ops(self, change: Callable[[Op], Op]) -> Node:
        """The same graph with each operator changed, in the order of `ops`."""
        inputs = tuple(node.with_ops(change) for node in self.inputs)
        return Node(change(self.op), inputs, self.seed_words)
