"""MindDataset, on files that the plain writer has made."""

import os
import pickle
import shutil

import numpy as np
import pytest
from mindrecords import as_arrays, packed, random_rows, random_schema, write_plain
from resuming import EPOCHS, check_resume
from support import debug_mode, exact, output_of, rows, values

import streamlib as ds
from streamlib._io.mindrecord import reading

SCHEMA = {"n": {"type": "int64"}, "ids": {"type": "int32", "shape": [-1]}, "kind": {"type": "string"}}
PARTS = [range(3), range(3, 3), range(3, 8), range(8, 10)]


def numbered(numbers):
    return [{"n": n, "ids": np.arange(n % 4, dtype=np.int32) * 200, "kind": "abc"[n % 3]} for n in numbers]


@pytest.fixture
def files(tmp_path):
    """Ten rows in four files, of which one is empty."""
    names = [f"x{part}" for part in range(4)]
    return [
        write_plain(tmp_path / name, SCHEMA, numbered(part), members=names)
        for name, part in zip(names, PARTS, strict=True)
    ]


def order(files, **arguments):
    with debug_mode():
        return values(ds.MindDataset(files, ["n"], **arguments))


def test_the_plain_writer_packs_as_mindspore_does():
    assert packed([1, -2, 300, 70000, 5]) == bytes.fromhex("00000005 0600 01 fe 2c01 70110100 05")


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_random_sets_read_exactly_in_any_order(version, tmp_path, monkeypatch):
    for seed in range(20):
        monkeypatch.setattr(reading, "MOST_KEPT", seed % 2 * 10**6)  # as if every other set were large
        chance = np.random.default_rng(seed)
        given = random_rows(chance, schema := random_schema(chance), 11)
        path, indices = write_plain(tmp_path / str(seed), schema, given, version=version), chance.integers(11, size=30)
        dataset = ds.MindDataset(path, sampler=ds.SubsetSampler(indices))
        assert dataset.get_col_names() == sorted(schema)
        with debug_mode():
            assert exact(got := rows(dataset)) == exact([as_arrays(schema, given[index]) for index in indices])
        assert all(cell.flags.writeable for row in got for cell in row)


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_batches_of_long_arrays_and_large_records(method, tmp_path):
    ds.config.set_multiprocessing_start_method(method)
    chance = np.random.default_rng(0)
    schema = {"data": {"type": "bytes"}, "ids": {"type": "int64", "shape": [2, 64]}}
    given = random_rows(chance, schema, 40, longest=40_000)
    dataset = ds.MindDataset(write_plain(tmp_path / "a", schema, given, group_rows=9), shuffle=False)
    got = rows(dataset.batch(20, ragged=["data"]))
    assert [cell.tobytes() for data, _ in got for cell in data] == [row["data"] for row in given]
    assert exact(np.concatenate([ids for _, ids in got])) == exact(np.stack([row["ids"] for row in given]))


def test_a_group_larger_than_one_read_and_an_array_longer_than_one_slab(tmp_path):
    schema = {"data": {"type": "bytes"}}
    given = random_rows(np.random.default_rng(0), schema, 700, longest=7000)
    path = write_plain(tmp_path / "a", schema, given, group_rows=700)
    assert list(ds.mindrecord.FileReader(path).get_next()) == given
    ids = np.arange(-30_000, 30_001) ** 3 >> np.arange(60_001) % 4 * 13  # most fours are of several widths
    path = write_plain(tmp_path / "b", {"ids": {"type": "int64", "shape": [-1]}}, [{"ids": ids}])
    assert exact(ds.MindDataset(path)[0]) == exact([ids])


def test_one_name_opens_its_whole_set_and_a_list_only_those_files(files):
    assert order(files[2], shuffle=False) == order(str(files[1]), shuffle=False) == list(range(10))
    assert order([files[3], files[0]], shuffle=False) == [8, 9, 0, 1, 2]
    assert order([files[1]]) == []
    assert len(ds.MindDataset(dataset_file=[files[2]])) == 5
    assert ds.MindDataset(files, ["n", "ids"]).get_col_names() == ["n", "ids"]


def test_renamed_files_are_never_taken_for_the_ones_in_their_headers(files, tmp_path):
    write_plain(tmp_path / "one", SCHEMA, numbered([5])).rename(tmp_path / "other")
    write_plain(tmp_path / "one", SCHEMA, numbered([6]))
    assert order(tmp_path / "other") == [5]
    (tmp_path / "link").symlink_to(files[2])
    assert len(order(tmp_path / "link")) == 10
    with pytest.raises(ds.PipelineError, match="renamed, pass a list"):
        ds.MindDataset(shutil.copy(files[0], tmp_path / "y0"))
    assert order([tmp_path / "y0"], shuffle=False) == [0, 1, 2]


def test_files_that_do_not_make_one_set_are_refused(files, tmp_path):
    other = write_plain(tmp_path / "other", {"n": {"type": "int32"}}, [{"n": 1}])
    with pytest.raises(ds.PipelineError, match=r"other' has the schema.*int32.*x0' has"):
        ds.MindDataset([files[0], other])
    write_plain(files[0], SCHEMA, numbered([1]), members=["x0", "x1"])
    with pytest.raises(ds.PipelineError, match="x0' belongs to the set"):
        ds.MindDataset(files[3])
    files[1].unlink()
    with pytest.raises(ds.PipelineError, match="x1' is missing from the set"):
        ds.MindDataset(files[3])


def test_a_member_that_is_a_copy_of_another_is_refused(tmp_path):
    for name in (names := ["x0", "x1"]):
        write_plain(tmp_path / name, SCHEMA, numbered([5]), members=names, change=lambda it: it.update(shard_id=0))
    with pytest.raises(ds.PipelineError, match="x1' should be number 1 of its set, but by its header it is number 0"):
        ds.MindDataset(tmp_path / "x0")
    assert order([tmp_path / name for name in names]) == [5, 5]


def test_shards_are_dealt_in_rotation(files):
    shards = [order(files[0], shuffle=False, num_shards=4, shard_id=rank) for rank in range(4)]
    assert shards == [[0, 4, 8], [1, 5, 9], [2, 6, 0], [3, 7, 1]]


@pytest.mark.parametrize("shuffle", [None, ds.Shuffle.ROWS, ds.Shuffle.FILES, ds.Shuffle.INFILE])
def test_each_shuffle_is_new_in_each_epoch_and_shards_agree_on_it(shuffle, files):
    dealt = [order(files, shuffle=shuffle, num_shards=2, shard_id=rank) for rank in range(2)]
    assert sorted(dealt[0] + dealt[1]) == list(range(10))
    assert len(order(files, shuffle=shuffle, num_samples=4)) == 4
    ds.config.set_seed(1)
    with debug_mode():
        dataset = ds.MindDataset(files, "n", shuffle=shuffle)
        epochs = [[int(n) for (n,) in dataset] for _ in range(4)]
    assert len(set(map(tuple, epochs))) > 1
    for epoch in epochs:
        assert sorted(epoch) == list(range(10))
        if shuffle is ds.Shuffle.FILES:
            assert all(epoch[epoch.index(part[0]) :][: len(part)] == list(part) for part in PARTS if part)
        if shuffle is ds.Shuffle.INFILE:
            assert all(sorted(epoch[part.start : part.stop]) == list(part) for part in PARTS)


def test_padded_samples_follow_the_rows_and_take_the_schemas_types(files):
    padding = {"padded_sample": {"n": -1, "ids": [7.0], "kind": "none", "other": None}, "num_padded": 2}
    with debug_mode():
        last = rows(ds.MindDataset(files, ["ids", "kind", "n"], None, False, 4, 3, **padding))
    expected = [*numbered([3, 7]), {"n": -1, "ids": [7], "kind": "none"}]
    assert exact(last) == exact([as_arrays(SCHEMA, row) for row in expected])
    for shuffle in (True, ds.Shuffle.FILES):
        dealt = [n for rank in range(3) for n in order(files, shuffle=shuffle, num_shards=3, shard_id=rank, **padding)]
        assert sorted(dealt) == [-1, -1, *range(10)]
    with pytest.raises(RuntimeError, match=r"not divisible by num_shards=7\. Pass num_padded=4"):
        order(files, num_shards=7, shard_id=0, **padding)


def test_padded_bytes_and_floats_batch_with_the_rows(tmp_path):
    schema = {"data": {"type": "bytes"}, "w": {"type": "float32", "shape": [2]}}
    path = write_plain(tmp_path / "a", schema, [{"data": b"ab", "w": np.ones(2, np.float32)}])
    dataset = ds.MindDataset(
        path, ["data", "w"], None, False, padded_sample={"data": b"\0\0", "w": [0.1, 0]}, num_padded=1
    )
    with debug_mode():
        assert exact(rows(dataset.batch(2))) == exact([[np.uint8([[97, 98], [0, 0]]), np.float32([[1, 1], [0.1, 0]])]])


def test_pk_sampler_takes_any_single_field_as_the_class(files):
    drawn = order(files, sampler=ds.PKSampler(2, class_column="kind"))
    assert [n % 3 for n in drawn] == [0, 0, 1, 1, 2, 2]
    assert order(files, sampler=ds.PKSampler(1, class_column="n")) == list(range(10))
    with pytest.raises(ValueError, match=r"one of the fields \['kind', 'n'\], got 'label'"):
        order(files, sampler=ds.PKSampler(1))


def test_an_index_counts_in_the_samplers_order_on_which_all_processes_agree(files):
    dataset = ds.MindDataset(files, shuffle=False, num_shards=2, shard_id=1)
    assert exact(dataset[3]) == exact(as_arrays(SCHEMA, *numbered([7])))
    with pytest.raises(IndexError, match="5 is out of range for 5 rows"):
        dataset[5]
    shuffled = pickle.dumps(ds.MindDataset(files, "n"))
    assert sorted(int(pickle.loads(shuffled)[index][0]) for index in range(10)) == list(range(10))


def test_caches_keep_the_rows_until_a_file_changes(files, tmp_path):
    assert sorted(order(files, cache=ds.DatasetCache(1))) == list(range(10))
    for numbers in ([1, 2], [5, 6]):
        os.utime(path := write_plain(tmp_path / "a", SCHEMA, numbered(numbers)), (numbers[0], numbers[0]))
        with debug_mode():
            assert values(ds.MindDataset(path, "n", shuffle=False).cache(tmp_path / "cache")) == numbers


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, ds.Shuffle.FILES, ds.Shuffle.INFILE])
def test_it_resumes_at_every_step(shuffle, files):
    def make(workers):
        dataset = ds.MindDataset(files[0], None, workers, shuffle).padded_batch(3, pad_info={})
        return dataset.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    check_resume(make, every_step=True)


@pytest.mark.slow
def test_it_loads_no_compiler_and_holds_no_file_open(tmp_path):
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        ds.NumpySlicesDataset({"ids": np.arange(600).reshape(300, 2)}).save("x", 100)
        print(sum(ids.asnumpy().sum() for (ids,) in ds.MindDataset("x42").batch(200)), "llvmlite" in sys.modules)
    """
    assert output_of(tmp_path, program) == f"{sum(range(600))} False"


@pytest.mark.parametrize(
    ("arguments", "error", "phrase"),
    [
        ({"dataset_files": None}, TypeError, "needs either dataset_files"),
        ({"dataset_file": "x0"}, TypeError, "needs either dataset_files"),
        ({"dataset_files": [3]}, TypeError, "must be a path"),
        ({"dataset_files": []}, ValueError, "is empty"),
        ({"dataset_files": "x"}, ValueError, "Its set begins with '.*x0'"),
        ({"dataset_files": "x*"}, ValueError, "patterns and folders are not taken"),
        ({"dataset_files": "memory://x0"}, ValueError, "not a URL"),
        ({"columns_list": ["m"]}, RuntimeError, "'m' does not exist"),
        ({"shuffle": ds.Shuffle.BLOCKS}, ValueError, "Pass Shuffle.ROWS"),
        ({"shuffle": ds.Shuffle.FILES, "sampler": ds.RandomSampler()}, RuntimeError, "sampler and shuffle"),
        ({"num_padded": 1}, RuntimeError, "but padded_sample is not"),
        ({"padded_sample": {"n": 1}}, RuntimeError, "requires num_padded and columns_list"),
        ({"padded_sample": {"m": 1}, "num_padded": 1}, ValueError, "no value for 'n'"),
        ({"padded_sample": {"n": 1.5}, "num_padded": 1}, ValueError, "'n' is int64, but got the float 1.5"),
        ({"padded_sample": {"n": 2**63}, "num_padded": 1}, ValueError, "does not fit int64"),
    ],
)
def test_bad_arguments(arguments, error, phrase, files, monkeypatch):
    monkeypatch.chdir(files[0].parent)
    with pytest.raises(error, match=phrase):
        ds.MindDataset(**{"dataset_files": "x0", "columns_list": ["n"]} | arguments)
