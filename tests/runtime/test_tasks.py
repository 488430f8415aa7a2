"""How a stream is cut into runs."""

import numpy as np
import pytest

from streamlib._data.block import Block
from streamlib._graph.tasks import Tasks
from streamlib._runtime.runs import runs
from streamlib.workers import Pending

PENDING = Pending([], None)


def stream(*sizes):
    start = 0
    for size in sizes:
        if isinstance(size, Exception):
            raise size
        yield size if size is PENDING else Block([], np.arange(start, start + size), start)
        start += 0 if size is PENDING else size


def rows(run):
    return "pending" if run is PENDING else sum(map(len, run.blocks))


@pytest.mark.parametrize(
    ("ahead", "expected"),
    [(0, [10, 10, 10, "pending", 20, 10, 10, 10, 2]), (1 << 20, [30, 40, 12]), (150, [20, 10, 20, 20, 12])],
)
def test_a_run_gathers_only_what_is_ready_and_within_its_bounds(ahead, expected):
    found = list(map(rows, runs(stream(12, 12, 12, PENDING, 14, 12, 8, 12), Tasks(10), lambda: 40, ahead)))
    assert sum(each for each in found if each != "pending") == 82
    assert found == expected


def test_the_last_runs_of_indices_are_shorter():
    found = list(map(rows, runs(stream(300, 200), Tasks(10), lambda: 80, shares=4)))
    assert found[:3] == [80, 80, 80] and found[-3:] == [20, 20, 10]
    assert sum(found) == 500 and found == sorted(found, reverse=True)


def test_the_last_runs_are_shorter_where_a_block_is_only_one_run():
    found = list(map(rows, runs(stream(*[80] * 8, 10), Tasks(10), lambda: 80, shares=4)))
    assert found[0] == 80 and max(found[-4:]) == 20 and sum(found) == 650


def test_rows_that_were_gathered_come_before_an_error():
    cut = runs(stream(12, 12, OSError("lost")), Tasks(10), lambda: 40, 1 << 20)
    run = next(cut)
    assert (rows(run), run.cut_short) == (24, True)
    with pytest.raises(OSError, match="lost"):
        next(cut)
