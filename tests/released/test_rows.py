"""A seed gives the rows and draws that it gave in the release, and the release's states give exactly the rest."""

import numpy as np
import pytest
from released.cases import CASES
from released.pins import END, digest, pinned, run, running

ROWS = pinned("rows")
SMALL = [name for name in ROWS if not CASES[name].large]
LARGE = [name for name in ROWS if CASES[name].large]
TOLERANCE = 3  # levels of 255, in the mean of a quarter of an image


def assert_close(rows, expected):
    assert [row if row == END else row[0] for row in rows] == [row if row == END else row[0] for row in expected]
    for row, then in zip(rows, expected, strict=True):
        if row != END:
            np.testing.assert_allclose(row[1:], then[1:], rtol=0, atol=TOLERANCE)


def check(name, resumes=slice(None)):
    case, fixture = CASES[name], ROWS[name]
    for resume in [None, *fixture["resumes"][resumes]]:
        rows, _ = run(case, resume)
        if case.coarse:
            assert_close(rows, fixture["rows"][resume["at"] if resume else 0 :])
        elif resume:
            assert digest(rows) == resume["rest"], f"the state saved after {resume['at']} rows gives other rows"
        else:
            assert digest(rows) == fixture["rows"], "the order or the draws have changed"


@pytest.mark.parametrize("name", SMALL)
def test_rows_and_a_state_in_mid_epoch(name, small_inputs):
    with running(small_inputs):
        check(name, slice(1))


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_rows_with_workers_and_all_states(name, small_inputs):
    with running(small_inputs, workers=True):
        check(name, slice(1))
    with running(small_inputs):
        check(name, slice(1, None))


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_rows_and_states_of_large_inputs(name, large_inputs):
    with running(large_inputs):
        check(name)
