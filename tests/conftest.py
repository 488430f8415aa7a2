import dataclasses
import gc

import pytest
from support import children

from streamlib import settings


@pytest.fixture(autouse=True)
def clean_slate():
    """Every test starts from the default settings, and must leave no process behind."""
    before = dataclasses.replace(settings.current)
    yield
    vars(settings.current).update(vars(before))
    if children():
        gc.collect()  # a caught exception's traceback may hold an iterator in a cycle
    assert children() == []
