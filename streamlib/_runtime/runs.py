"""Runs: the consecutive tasks that travel to one worker together."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamlib._data.block import Block
from streamlib._graph.tasks import Tasks
from streamlib.workers import Pending


class Run(NamedTuple):
    """Consecutive whole tasks, which travel to one worker together. No result depends on how runs are cut."""

    blocks: list[Block]
    cut_short: bool = False  # a fault upstream came before its last task was whole


def runs(
    items: Iterator[Block | Pending], tasks: Tasks, wanted: Callable[[], int], ahead: int = 0, shares: int = 0
) -> Iterator[Run | Pending]:
    """Cut a stream into runs of at most `wanted()` rows, or one task. It never waits to make a run longer.

    From a stream that says `Pending` wherever it would wait, a run may gather up to `ahead` bytes that are ready.

    With `shares`, a stream of indices is read ahead by that many runs, or blocks. Once its end is known, a run is at
    most that share of the rest, down to a quarter of its usual size, so that the workers end together.
    """
    held: list[Block] = []

    def whole(gathering: bool, ended: bool = False) -> Iterator[Run]:
        while held:
            first, known, rows = held[0].key(0), held[-1].key(len(held[-1]) - 1) + 1, wanted()
            if known - first < shares * rows and not held[0].columns:
                if ended:
                    rows = max((known - first) // shares, rows // 4)
                elif len(held) <= shares:
                    return
            stop = max(tasks.start(min(first + rows, known)), tasks.stop(first))
            if stop > known or (gathering and known < first + rows and _may_grow(held, ahead)):
                return
            yield Run(split_off(held, stop))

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
    if shares:
        yield from whole(False, ended=True)
    if held:
        yield Run(held)


def _may_grow(held: list[Block], size: int) -> bool:
    return len(held) < 16 and sum(block.nbytes for block in held) < size


def split_off(held: list[Block], stop: int) -> list[Block]:
    """Take out the rows whose keys are below `stop`."""
    taken = []
    while held and (count := held[0].rows_before(stop)):
        if count == len(held[0]):
            taken.append(held.pop(0))
        else:
            taken.append(held[0][:count])
            held[0] = held[0][count:]
    return taken
