"""The operator's contract: all that the planner and the runtime ever ask of an operator.

An operator is one of four kinds:

    Source   makes a stream: of indices, of a file's raw records, or of a generator's rows
    Step     works on each block alone, so that any worker can run it on any task: parsing, map, filter
    Group    makes one row of several: batches, buckets, token budgets
    Flow     needs its streams as a whole in any other way: shuffle, repeat, zip

It must state `label`, `rows`, `where`, `code` and `recipe`, which have no default. Whatever else it leaves out makes a
pipeline slower, or raises when it is needed, and never changes a row.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamlib._base.randomness import Draw
from streamlib._base.ranks import Rank, Shard
from streamlib._data.block import Block, Cursor

from .context import FlowContext, StepContext
from .recipe import Recipe

if TYPE_CHECKING:
    from .node import Node

Size = float | None  # a number of rows, `math.inf` for endless, or None if only running the pipeline can tell


class Rows(Enum):
    """How many rows an operator makes of each that it is given."""

    ONE = auto()
    FEWER = auto()  # one or none
    MORE = auto()  # any number
    GROUPS = auto()  # one of several


class Where(IntEnum):
    """Where an operator may run. Each is stricter than the one before."""

    ANYWHERE = auto()
    THIS_MACHINE = auto()
    ONE_PROCESS = auto()
    CALLING_THREAD = auto()


class Code(Enum):
    """Whose code an operator runs."""

    BUILT_IN = auto()
    USER = auto()  # it is seeded for each task, and nothing is moved past it
    STATEFUL = auto()  # the user's, and what it gives may depend on all that it has seen


class Joins(Enum):
    """How a flow puts several inputs together."""

    PAIRED = auto()  # row with row
    IN_SEQUENCE = auto()
    INTERLEAVED = auto()


def placing(workers: int | None, local: bool = False) -> tuple[Where, Code]:
    """`where` and `code` for the user's own function. One that is given one process may keep state in it."""
    if local or workers == 1:
        return Where.CALLING_THREAD if local else Where.ONE_PROCESS, Code.STATEFUL
    return Where.ANYWHERE, Code.USER


class Op(ABC):
    """An operator never changes, and does not refer to its inputs, so that it can be sent to a worker alone."""

    # What it must state.

    label: str  # as messages and `explain` show it
    rows: Rows
    where: Where
    code: Code

    @abstractmethod
    def recipe(self) -> Recipe:
        """All that decides its rows, and nothing else: no worker count, and nothing that it has noted while running."""

    # What it must state if it applies.

    draws: Draw | None = None  # what it needs random numbers for. User code always does
    joins: Joins | None = None
    seed: int | None = None  # replaces the user's, for everything upstream
    shard: tuple[int, int] | None = None  # (num_shards, shard_id), if it gives one shard's rows

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return inputs[0] if inputs else ()

    def size(self, *inputs: Size) -> Size:
        """Its rows in one pass, worked out without running user code."""
        return sum(rows or 0 for rows in inputs) if self.rows is Rows.ONE and None not in inputs else None

    def endless(self, *inputs: bool) -> bool:
        return any(inputs)

    def prepared(self, paired: bool) -> Op:
        """The operator for one runner, with what it must know or load before the workers start.

        `paired` says that a zip comes later.
        """
        return self

    def resumed(self, epoch: int, consumed: int, passes: Iterator[int]) -> Op:
        """The operator for a run that starts in this epoch, of which another number of ranks has `consumed` rows.

        One that answers `passes_made` takes the next of `passes`: what that was when the run first began.
        """
        return self

    def of_shard(self, shard: Shard) -> Op:
        """Of one that has a `rank_shard`: the operator for another."""
        raise TypeError(f"{type(self).__name__} has a `rank_shard`, so it must state `of_shard`.")

    def after_regrouping(self, *inputs: Node) -> Op:
        """The operator over these inputs, in which a shard has changed. Only one that has looked at them differs."""
        return self

    # What it may offer. Each lets the planner or a getter take a shorter way.

    workers: int | None = None  # as the user asked
    batch_size: int | None = None  # of a group, if that is fixed
    reads = False  # a step that turns a source's indices or records into rows
    waits = False  # a step that spends much of its time waiting for a server, so it gains from more workers than CPUs
    only_columns = False  # a step that only rearranges columns, so it is not worth a process and cannot fail
    picks: Sequence[int] | None = None  # of such a step: which of its input's columns each of its own is
    bare = False  # a step whose one column is handed out by itself, and not in a row
    dense_rows = 0  # a step that expands into plain arrays: about how many rows its smaller blocks have
    any_rows = False  # a flow that only chooses and orders rows, so it may run before the steps that make them
    any_content = False  # it never looks at a row's columns, so references to rows serve it as well
    numbers: Sequence[int] | None = None  # of a join that has left some datasets out: which its inputs are
    heavy = False  # a flow with enough work that it should overlap with the trainer, in a producer
    limit: int | None = None  # a flow that gives this many of its input's first rows
    repeats: int | None = None  # a flow that goes through its input this often, or with -1 for ever
    ungroups = False  # a flow that takes groups apart again
    caches = False  # a flow that stores one pass of its input
    stands_alone = False  # it has all that its inputs would give, so they are not run
    rank_shard: Shard | None = None  # what `Dataset.shard` asked of it, so that other ranks may load its states
    rotates = False  # it deals that shard in rotation, and its seek is [input position, input's seek] on every rank
    found_rank: Rank | None = None  # where those numbers are from, if they were left to a process group to decide
    uneven = False  # its `size` holds for the first pass only
    classes: dict[str, int] | None = None  # a source's labels, by name
    locate: Callable[[int], str] | None = None  # of a source: turns a row's origin into words

    @property
    def refers(self) -> bool:
        """Whether it is a source whose blocks mostly say only where its rows lie in files."""
        return False

    @property
    def knows_size(self) -> bool:
        """False if `size` would have to read files."""
        return True

    def stored_rows(self) -> int | None:
        """Its size, if it knows that without its inputs."""
        return None

    def passes_made(self) -> int | None:
        """Of a source that iterates an object of the user's: how often it has done so in this process."""
        return None

    def first(self, count: int) -> Op | None:
        """Of a source that can stop by itself: the one that gives only its first `count` rows."""
        return None

    def lengths(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        """Of a step that reads indices: the size of a column's first axis in these rows, found without their values.

        It is None, for any indices and for none, unless every row of that column is an array with a first axis, and
        those that are not empty are of one type.
        """
        return None

    def planned(self, read: Any) -> tuple[Flow, Step] | None:
        """Of a group that `lengths` can plan: one over this `Read`'s references, and the step that reads its rows."""
        return None

    def tuned(self, node: Node) -> Node:
        """Its node, or one that gives the same rows sooner."""
        return node

    def with_cpus(self, cpus: int) -> Op:
        """Of a `heavy` source: one that knows how many CPUs its rows can keep busy, and may start helpers to match."""
        return self

    def listing_text(self) -> Op:
        """Of a group: one with the same recipe that may give text as lists of str, and spare making `U` arrays."""
        return self

    def is_heavy_after(self, below: Op) -> bool:
        return self.heavy

    # What follows from the above.

    is_step = False

    @property
    def one_to_one(self) -> bool:
        return self.is_step and self.rows is Rows.ONE

    @property
    def expands(self) -> bool:
        """It reads many rows for each, such as a row group's, and gives them that row's position as their `keys`.

        Each row is then a task, and its chain ends with it. It reports a bad row by `context.hole`.
        """
        return self.reads and self.rows is Rows.MORE

    @property
    def gives_groups(self) -> bool:
        return self.rows is Rows.GROUPS

    @property
    def reads_all(self) -> bool:
        """Whether it finishes every pass of its inputs."""
        return self.is_step or self.rows in (Rows.ONE, Rows.GROUPS)

    @property
    def states_size(self) -> bool:
        return self.rows is Rows.ONE or type(self).size is not Op.size

    @property
    def user_code(self) -> bool:
        return self.code is not Code.BUILT_IN

    @property
    def has_history(self) -> bool:
        """An indexable source is taken to answer by the index alone, whatever its worker count."""
        return self.code is Code.STATEFUL and not self.reads

    @property
    def repeatable(self) -> bool:
        """Whether a pass that is read in vain changes nothing."""
        return self.code is not Code.STATEFUL and self.passes_made() is None

    @property
    def sharded(self) -> bool:
        return self.shard is not None and self.shard[0] > 1

    def replace(self, **attributes: Any) -> Self:
        """A copy with these attributes."""
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def check(self, inputs: int) -> None:
        """Raise if it has left out a part of the contract. Every node calls this."""
        for part, kind in (("label", str), ("rows", Rows), ("where", Where), ("code", Code)):
            self._require(isinstance(getattr(self, part, None), kind), part, f"as a {kind.__name__}")
        self._require(self.draws is not None or not self.user_code, "draws", "as it runs user code")
        self._require(self.joins is not None or inputs < 2, "joins", "as it has several inputs")
        shared = self.code is Code.STATEFUL and self.where < Where.ONE_PROCESS
        self._require(not shared, "where", "as one process or the calling thread, as it keeps state")

    def _require(self, holds: bool, part: str, how: str) -> None:
        if not holds:
            raise TypeError(f"{type(self).__name__} must state `{part}`, {how}: see streamlib/_graph/contract.py.")


class Step(Op):
    is_step = True

    @abstractmethod
    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        """Yield the result in one or more parts. At a bad row, yield the rows before it and raise `BadRow`."""

    def failure(self, row: int, location: str, reason: str) -> str:
        return f"{self.label} failed at row {row}{f' ({location})' if location else ''}: {reason}"


class Flow(Op):
    earlier_passes = 0  # what `resumed` took of `passes`

    @abstractmethod
    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        """One pass, in blocks that are not empty, from `cursor.position` or any row before it."""

    def restores(self, seek: Any) -> bool:
        """Of one that has a history: whether this seek holds all of it, so that no earlier pass is made again."""
        return False


class Source(Flow):
    rows = Rows.MORE
    reads_all = True


class Group(Flow):
    rows = Rows.GROUPS
    heavy = True

    def groups(self, blocks: Iterator[Block], names: tuple[str, ...]) -> Iterator[Block]:
        """With a `batch_size`, it is fused with the one-to-one steps before it, and this is called for `blocks`."""
        raise TypeError(f"{type(self).__name__} has a `batch_size`, so it must state `groups`.")
