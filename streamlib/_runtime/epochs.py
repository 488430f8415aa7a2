"""What a dataset remembers from one runner to the next."""

import secrets
from copy import copy

from streamlib._base.nesting import OuterTask, outer_task
from streamlib._base.randomness import key_for
from streamlib._graph.node import Node

from . import counting
from .state import Progress


class Position:
    """Where a runner is. Its dataset may keep this, without keeping the runner and its workers."""

    __slots__ = ("progress", "row", "seek")

    def go_to(self, progress: Progress) -> None:
        self.progress, self.row, self.seek = progress, progress.position, progress.seek

    def now(self) -> Progress:
        return self.progress._replace(position=self.row, seek=self.seek)


class Epochs:
    """The size of a dataset's epochs, and the one with which its next runner starts. Only runners move that on."""

    def __init__(self) -> None:
        self.counted: int | None = None  # the size, once it has taken a run to tell
        self.after_loader = 0  # the epoch after the last that a loader has finished
        self.followed: Position | None = None  # of the last runner whose epochs count
        self.warned: set[str] = set()  # the causes
        self._next = 0
        self._told: int | None = None  # the last answer of `size`
        if task := outer_task.get():
            task.made.add(id(self))

    def size(self, node: Node) -> int:
        size = counting.known_size(node) if self.counted is None else self.counted
        if size is None:
            size = self.counted = counting.counted_size(node)
        self._told = size
        return size

    def next(self) -> int:
        """A loop of `size()` steps has read its epoch to the end, though it never saw the end."""
        if self.followed and self._told and self.followed.row >= self._told:
            self.finish(self.followed.progress.epoch)
        return self._chosen(self._next)

    def next_for_loader(self) -> int:
        return self._chosen(self.after_loader)

    def for_runner(self) -> "Epochs":
        """A runner whose epoch the outer pipeline has chosen moves only a copy on."""
        task = self._outer()
        return copy(self) if task and not task.has_history else self

    def finish(self, epoch: int) -> None:
        self._next = max(self._next, epoch + 1)

    def _outer(self) -> OuterTask | None:
        """The task that is reading this dataset, unless it has also built it."""
        task = outer_task.get()
        return task if task and id(self) not in task.made else None

    def _chosen(self, own: int) -> int:
        """Inside a task, the first loop has the outer pass's number. Each further one has an epoch of its own."""
        if not (task := self._outer()):
            return own
        if task.has_history:
            return max(own, task.pass_number)
        loop = task.loops[id(self)] = task.loops.get(id(self), -1) + 1
        if task.task or (loop and task.pass_number):
            return key_for((task.task, loop), (task.pass_number,)) >> 33
        return task.pass_number + loop


def new_entropy() -> int:
    """For a runner without a seed. Inside a task it follows from the outer pipeline's, which a saved state holds."""
    if not (task := outer_task.get()):
        return secrets.randbits(52)
    task.runners += 1
    return key_for((task.key,), (task.task, task.runners)) >> 12
