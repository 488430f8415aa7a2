"""The dataset graph, and the two kinds of operator in it.

A `Step` works on each block alone, so any worker can run it on any task. A `Flow` needs the stream as a whole: it
makes one (a sampler, a file, a generator) or rearranges one (shuffle, repeat, zip).
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from streamlib._base.randomness import Draw, SeedWords
from streamlib._data.block import Block, Cursor

if TYPE_CHECKING:
    from streamlib._runtime.work import StepContext

MAX_DEPTH = 150

Size = float | None  # a number of rows, `math.inf` for endless, or None if only running the pipeline can tell


class Op:
    """An operator never changes, and does not refer to its inputs, so that it can be sent to a worker alone."""

    label: str  # as messages and `explain` show it
    draws: Draw | None = None  # what it needs random numbers for
    shard: tuple[int, int] | None = None
    seed: int | None = None  # replaces the user's, for everything upstream
    batch_size: int | None = None  # if its rows are batches; -1 if their sizes vary
    classes: dict[str, int] | None = None  # a source's labels, by name
    uneven = False  # its `size` holds for the first pass only
    user_code = False
    local = False  # must run on the calling thread
    holds_memory = False  # it reads this machine's memory, so it cannot run on a cluster
    stands_alone = False  # it already has all that its inputs would give, so they are not run
    keeps_state = False  # what it gives may depend on all that it has seen
    # Turns a row's origin into words. Sources set it; it holds until rows are batched or zipped.
    locate: Callable[[int], str] | None = None

    @property
    def sharded(self) -> bool:
        return self.shard is not None and self.shard[0] > 1

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return inputs[0] if inputs else ()

    def size(self, *inputs: Size) -> Size:
        """Its rows in one pass, worked out without running user code."""
        return inputs[0]

    def prepared(self) -> Op:
        """The operator for one iterator, with what it must know or load before the workers start."""
        return self

    def identity(self) -> str:
        """What a saved state must agree on. The text is stored, so it must not change between releases."""
        return self.label

    def data(self) -> str:
        """Likewise for a source's data."""
        return ""


class Step(Op):
    workers: int | None = None  # as the user asked
    one_to_one = True
    free = False  # only rearranges columns, so it is not worth a process and cannot fail
    reads = False  # turns a source's indices or records into rows
    # Makes many rows of each, such as those of a row group, and gives them that row's position as their `keys`.
    # Each row is then a task, and its chain ends with it. It is not `one_to_one`, and reports by `context.hole`.
    expands = False
    dense_rows = 0  # if it expands into plain arrays: about how many rows its smaller blocks have

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        """Yield the result in one or more parts. At a bad row, yield the rows before it and raise `BadRow`."""
        raise NotImplementedError

    def failure(self, row: int, location: str, reason: str) -> str:
        return f"{self.label} failed at row {row}{f' ({location})' if location else ''}: {reason}"


class Flow(Op):
    heavy = False  # enough work that it should overlap with the trainer, in a producer
    any_rows = False  # only chooses and orders rows, so it may run before the steps that make them
    earlier_passes = 0  # `passes_made` when the run began. An iterator sets it on its own copy, from a saved state
    may_stop_early = False  # may leave a pass of its input unfinished

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        """One pass, in blocks that are not empty, from `cursor.position` or any row before it."""
        raise NotImplementedError

    def passes_made(self) -> int:
        """Of a source that keeps state: how many the user's object has made in this process."""
        return 0

    def first(self, count: int) -> Flow | None:
        """For a source that can stop by itself: the one that gives only its first `count` rows."""
        return None


class Pass(NamedTuple):
    """One pass over a stream: an epoch, and within it a round of each `repeat` downstream."""

    path: tuple[int, ...]
    ends: tuple[int, ...]  # where each number of the path stops, or -1 if it never does

    def inner(self, turn: int, count: int) -> Pass:
        return Pass((*self.path, turn), (*self.ends, count))

    def following(self) -> Pass | None:
        """The pass that is expected next, for workers to start on early."""
        for level in reversed(range(len(self.path))):
            if self.path[level] + 1 != self.ends[level]:
                rest = (0,) * (len(self.path) - level - 1)
                return Pass((*self.path[:level], self.path[level] + 1, *rest), self.ends)
        return None


class Input(Protocol):
    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        """One pass, from exactly `cursor.position`. Opening a pass abandons the one before."""


class FlowContext(NamedTuple):
    inputs: list[Input]
    turn: Pass
    key: int  # for its random draws in this pass
    names: tuple[str, ...]  # of its columns
    notify: Callable[[Any], None]
    peeking: bool  # a getter is looking, so the rows will be wanted again

    def read(self, cursor: Cursor) -> Iterator[Block]:
        return self.inputs[0].read(self.turn, cursor)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Node, ...] = ()
    seed_words: SeedWords = ()  # set by the planner: what the operator's random keys are mixed from

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"A pipeline may be {MAX_DEPTH} steps deep, and {self.op.label} would pass that. "
                "One map takes a list of any number of operations."
            )

    @cached_property
    def depth(self) -> int:
        return 1 + max((node.depth for node in self.inputs), default=0)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.op.columns(*[node.columns for node in self.inputs])

    def over(self, *inputs: Node) -> Node:
        return Node(self.op, inputs, self.seed_words)

    def ops(self) -> list[Op]:
        """Sources first."""
        return [op for node in self.inputs for op in node.ops()] + [self.op]


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # functools.partial
    return str(getattr(function, "__name__", type(function).__name__))


def digest(value: Any) -> str:
    """Stands for a long value in a saved state."""
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:12]
