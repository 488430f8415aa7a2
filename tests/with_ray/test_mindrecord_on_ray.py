"""MindRecord files, read by the nodes of a cluster."""

import numpy as np
import pytest
from mindrecords import write_plain
from support import debug_mode, exact, rows, until_fault

import streamlib as ds

pytestmark = pytest.mark.usefixtures("cluster")

SCHEMA = {"a": {"type": "int32"}, "ids": {"type": "int64", "shape": [-1]}, "t": {"type": "string"}}
ROWS = [{"a": n, "ids": np.arange(n % 7) * n**2, "t": str(n)} for n in range(300)]


def test_the_nodes_give_the_bytes_of_debug_mode(tmp_path):
    ds.config.set_seed(1)
    padding = {"padded_sample": {"a": -1, "ids": [0], "t": ""}, "num_padded": 4}
    dataset = ds.MindDataset(write_plain(tmp_path / "a", SCHEMA, ROWS, group_rows=40), list(SCHEMA), **padding)
    dataset = dataset.padded_batch(16, pad_info={})
    assert "Ray" in dataset.explain()
    with debug_mode():
        expected = rows(dataset)
    assert exact(rows(dataset)) == exact(expected)


def test_a_damaged_record_is_named_after_the_rows_before_it(tmp_path):
    dataset = ds.MindDataset(write_plain(tmp_path / "a", SCHEMA, [*ROWS[:50], (b"", b"")]), shuffle=False)
    got, error = until_fault(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))
    assert got == list(range(50)) and "/a', row 50: " in str(error)
