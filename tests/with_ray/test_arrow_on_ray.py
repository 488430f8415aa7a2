"""Arrow data, whole caches and unbatch on a cluster."""

import datasets
import numpy as np
import pytest
import ray
from sources.test_arrow import plain, varied, write
from support import debug_mode, numbers, rows

import streamlib as ds

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.mark.parametrize("form", ["table", "file", "dataset"])
def test_arrow_rows_are_read_there(tmp_path, form):
    source = varied(200).select(["x", "ids", "chat"])
    if form != "table":
        source = write(tmp_path / "a.arrow", source)
    if form == "dataset":
        source = datasets.Dataset.from_file(str(source)).shuffle(seed=0)
    ds.config.set_seed(1)
    dataset = ds.ArrowDataset(source, num_parallel_workers=2)
    assert "Ray" in dataset.explain()
    for each in (dataset, dataset.project("ids").unbatch().batch(9), dataset.project("ids").pack(16, "ids")):
        there = plain(rows(each))
        with debug_mode():
            assert there == plain(rows(each)) != []


def test_a_whole_cache_is_read_here_and_the_map_after_it_runs_there():
    cached = numbers(30).cache().shuffle(ds.Shuffle.ROWS)
    got = rows(cached.map(lambda x: (x, ray.get_runtime_context().get_task_id() is not None), "x", ["x", "there"]))
    assert sorted(int(x) for x, _ in got) == list(range(30)) and np.all([there for _, there in got])
