import pytest
from support import numbers

import streamlib as ds


def test_a_reader_that_outlives_the_workers_gets_an_error():
    """As a thread does at exit, when the workers are ended behind the runner's back."""
    iterator = numbers(4).map(abs).create_tuple_iterator()
    list(iterator)
    iterator._runner._execution.close()
    with pytest.raises(ds.PipelineError, match="have been ended"):
        for _ in range(3):
            list(iterator)
