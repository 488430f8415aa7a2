import dataclasses
import gc
import os
import signal

import pytest
from support import children

from streamlib._base import row_order, settings

# A shell starts a background job with Ctrl-C ignored, and the tests' scripts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests of large inputs are there to run the kernels, and must not leave their compiler behind.
os.environ["STREAMLIB_WAIT_FOR_KERNELS"] = "1"


@pytest.fixture(autouse=True)
def clean_slate():
    """Every test starts from the default settings, and must leave no process behind."""
    before = dataclasses.replace(settings.current)
    yield
    vars(settings.current).update(vars(before))
    if children():
        gc.collect()  # a caught exception's traceback may hold an iterator in a cycle
        assert children() == []


@pytest.fixture
def shrink(monkeypatch):
    """Sets constants of `row_order`, as in `shrink(CHUNK_BYTES=32)`, so that a small file has many chunks or windows.

    Workers that are not forked keep the real values. `tests/released` runs with those.
    """

    def shrink(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(row_order, name, value)

    return shrink


def pytest_itemcollected(item):
    """`slow_except("a", "b")` leaves only the cases with those ids among the quick tests."""
    if (mark := item.get_closest_marker("slow_except")) and item.callspec.id not in mark.args:
        item.add_marker(pytest.mark.slow)
