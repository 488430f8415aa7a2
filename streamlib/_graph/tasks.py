"""Tasks: where a stream may be cut for workers. The cuts depend on positions alone, never on timing or sizes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamlib._base import row_order
from streamlib._data.block import Block
from streamlib.workers import Pending


class Tasks(NamedTuple):
    """A task is named by its first position."""

    # None lets them grow from one row to 64, at about 1/32 of the position, so that ten slow rows still spread out.
    rows: int | None = None

    def _size(self, position: int) -> int:
        return self.rows or 1 << min(
            max(position.bit_length() - row_order.TASK_GROWTH_BITS, 0), row_order.LARGEST_TASK_BITS
        )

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


def runs(
    items: Iterator[Block | Pending], tasks: Tasks, wanted: Callable[[], int], ahead: int = 0
) -> Iterator[Run | Pending]:
    """Cut a stream into runs of at most `wanted()` rows, or one task. It never waits to make a run longer.

    From a stream that says `Pending` wherever it would wait, a run may gather up to `ahead` bytes that are ready.
    """
    held: list[Block] = []

    def whole(gathering: bool) -> Iterator[Run]:
        while held:
            first, known = held[0].key(0), held[-1].key(len(held[-1]) - 1) + 1
            stop = max(tasks.start(min(first + wanted(), known)), tasks.stop(first))
            if stop > known or (gathering and known < first + wanted() and _may_grow(held, ahead)):
                return
            yield Run(_split(held, stop))

    try:
        for item in items:
            if isinstance(item, Pending):
                yield next(whole(False), item)
                continue
            held.append(item)
            del item  # a block that is kept keeps its slot of the ring
            yield from whole(ahead > 0)
    except Exception:
        if held:
            yield Run(held, cut_short=True)
        raise
    if held:
        yield Run(held)


def _may_grow(held: list[Block], size: int) -> bool:
    return len(held) < 16 and sum(block.nbytes for block in held) < size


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
