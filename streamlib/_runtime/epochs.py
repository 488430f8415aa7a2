"""What a dataset remembers from one runner to the next."""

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
        return self._next

    def finish(self, epoch: int) -> None:
        self._next = max(self._next, epoch + 1)
