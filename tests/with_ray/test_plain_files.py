"""Reading by reference on a cluster."""

import shutil

import pytest
from recordfiles import read, source
from support import exact, rows

import streamlib as ds

pytestmark = pytest.mark.usefixtures("cluster")


def on_ray(dataset):
    assert "Ray" in dataset.explain()
    return [repr(exact(row)) for row in rows(dataset)]


@pytest.mark.parametrize(("kind", "kept"), [("csv", False), ("tar", True)])
def test_nodes_read_the_records_of_a_full_shuffle(kind, kept, tmp_path):
    ds.config.set_seed(1)
    make = source(tmp_path, kind, 60, 70)
    dataset = make(shuffle=ds.Shuffle.ROWS, index=tmp_path / "index" if kept else None).shard(2, 1)
    assert on_ray(dataset) == read(dataset, epoch=0)


def test_a_node_that_lacks_the_index_builds_it(tmp_path):
    dataset = source(tmp_path, "txt", 60, 70)(shuffle=ds.Shuffle.ROWS, index=tmp_path / "index")
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        shutil.rmtree(tmp_path / "index", ignore_errors=True)
        assert len({text.item() for (text,) in iterator}) == 130


def test_the_default_shuffle_needs_no_file_on_the_nodes(tmp_path):
    """Only this process finds a file by that path."""
    (path,) = source(tmp_path, "txt", 40, pad=3000).paths
    ds.config.set_seed(1)
    with open(path) as file:
        dataset = ds.TextFileDataset(f"/proc/self/fd/{file.fileno()}")
        assert on_ray(dataset) == read(dataset)
