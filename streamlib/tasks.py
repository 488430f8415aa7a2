"""Tasks: where a stream may be cut for workers. The cuts depend on positions alone, never on timing or sizes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .block import Block
from .workers import Pending


class Tasks(NamedTuple):
    """A task is named by its first position."""

    # None lets them grow from one row to 64, at about 1/32 of the position, so that ten slow rows still spread out.
    rows: int | None = None

    def _size(self, position: int) -> int:
        return self.rows or 1 << min(max(position.bit_length() - 6, 0), 6)

    def start(self, position: int) -> int:
        return position - position % self._size(position)

    def stop(self, position: int) -> int:
        return self.start(position) + self._size(position)

    def __str__(self) -> str:
        return f"tasks of {self.rows or '1 to 64'} row{'' if self.rows == 1 else 's'}"


class Run(NamedTuple):
    """Consecutive whole tasks, which travel to one worker together. No result depends on how runs are cut."""

    blocks: list[Block]
    cut_short: bool = False  # a fault upstream came before its last task was whole


def runs(items: Iterator[Block | Pending], tasks: Tasks, wanted: Callable[[], int]) -> Iterator[Run | Pending]:
    """Cut a stream into runs of at most `wanted()` rows, or one task. It never waits to make a run longer."""
    held: list[Block] = []
    try:
        for item in items:
            if isinstance(item, Pending):
                yield item
                continue
            held.append(item)
            del item  # a block that is kept keeps its slot of the ring
            while held:
                first, known = held[0].key(0), held[-1].key(len(held[-1]) - 1) + 1
                stop = max(tasks.start(min(first + wanted(), known)), tasks.stop(first))
                if stop > known:
                    break
                yield Run(_split(held, stop))
    except Exception:
        if held:
            yield Run(held, cut_short=True)
        raise
    if held:
        yield Run(held)


def _split(held: list[Block], stop: int) -> list[Block]:
    """Take out the rows whose keys are below `stop`."""
    taken = []
    while held and (count := held[0].rows_before(stop)):
        if count == len(held[0]):
            taken.append(held.pop(0))
        else:
            taken.append(held[0][:count])
            held[0] = held[0][count:]
    return taken
