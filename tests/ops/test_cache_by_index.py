"""A whole cache as an indexable source."""

import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import debug_mode, exact, numbers, rows, values

import streamlib as ds
from streamlib._data.columns import cells
from streamlib._ops.cache import format as cache_format


def varied(x):
    """Columns of every form, one of which changes its form on the way."""
    n = int(x)
    changing = np.float32(n) if n < 20 else "é" * n if n < 40 else np.ones((n % 2, 2))
    return (
        x,
        np.arange(n % 7 * 400, dtype=np.int32) + n,
        "w" * (n % 4),
        {"n": [n] * (n % 3)},
        changing,
        range(n) if n % 2 else None,
    )


def whole(dataset):
    with debug_mode():
        rows(dataset)
    return dataset


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(cache_format, "PART_BYTES", 20_000)


def test_a_sampler_chooses_among_rows_of_every_form(small_parts):
    source = numbers(60).map(varied, "x", ["x", "ids", "text", "tree", "changing", "holed"])
    order, cached = [*np.random.default_rng(0).integers(60, size=80).tolist(), *range(60)], source.cache()
    cached.use_sampler(ds.SubsetSampler(order))
    with debug_mode():
        expected = exact(rows(source))
        assert exact(rows(cached)) == [expected[index] for index in order]


def test_the_first_releases_file_is_read_by_index():
    with open(Path(__file__).parents[1] / "fixtures" / "cache-v1.arrow", "rb") as file:
        key = pa.ipc.open_file(file).schema.metadata[b"streamlib.key"].decode()
        reader = cache_format.CacheReader(file.fileno(), key)
    in_order = np.concatenate([block.origin for block in reader.blocks(0)])
    (backwards,) = reader.take(np.arange(len(reader))[::-1])
    assert backwards.origin.tolist() == in_order[::-1].tolist() and len(in_order) > 1


def test_shuffling_rows_fills_it_once_and_permutes_it_in_each_epoch(tmp_path):
    calls = []

    def counted():
        calls.append(1)
        yield from range(50)

    ds.config.set_seed(1)
    with debug_mode():
        dataset = ds.GeneratorDataset(counted, "x").cache(tmp_path).shuffle(ds.Shuffle.ROWS)
        assert not calls
        epochs = [[int(x) for (x,) in dataset] for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(50)) and epochs[0] != epochs[1]
    assert (len(dataset), len(calls)) == (50, 1)


def test_shuffling_rows_notices_other_data(tmp_path):
    (path := tmp_path / "a.txt").write_text("a\n")
    with debug_mode():
        dataset = ds.TextFileDataset(path).cache(tmp_path / "inner").shuffle(ds.Shuffle.ROWS).cache(tmp_path / "outer")
        assert values(dataset) == ["a"]
        path.write_text("bb\nbb\n")
        assert values(dataset) == ["bb", "bb"]


def test_shuffling_rows_is_refused_where_they_cannot_be_indexed():
    with pytest.raises(ValueError, match=r"right after cache\(\)"):
        numbers(5).filter(bool).shuffle(ds.Shuffle.ROWS)
    with pytest.raises(ValueError, match=r"Call shard\(\) after"):
        numbers(5).shard().cache().shuffle(ds.Shuffle.ROWS)


@pytest.mark.parametrize("shuffle", [None, 16, ds.Shuffle.ROWS])
@pytest.mark.parametrize("whole_at_first", [False, True])
def test_a_stream_in_a_cache_resumes_on_another_number_of_ranks(tmp_path, shuffle, whole_at_first):
    def make(ranks, rank):
        dataset = ds.GeneratorDataset(lambda: iter(range(60)), "x").cache(tmp_path)
        if whole_at_first:
            rows(dataset)
        dataset = dataset.shuffle(shuffle) if shuffle else dataset
        return dataset.shard(ranks, rank).batch(6 // ranks).create_tuple_iterator(num_epochs=1)

    with debug_mode():
        first = [make(2, rank) for rank in range(2)]
        seen = [x for iterator in first for (batch,) in itertools.islice(iterator, 3) for x in batch.tolist()]
        for rank in range(3):
            (iterator := make(3, rank)).load_state_dict(first[0].state_dict())
            seen += [x for (batch,) in iterator for x in batch.tolist()]
    assert sorted(seen) == list(range(60))


def documents(folder, count=40, size=4096):
    return numbers(count).map(lambda x: np.full(size + x, 1000 + x, np.int32), "x", "ids").cache(folder)


def damage(folder, token):
    (path,) = folder.iterdir()
    content = path.read_bytes()
    at = content.index(np.full(2000, token, np.int32).tobytes()) + 8000
    path.write_bytes(content[:at] + b"\xff" + content[at + 1 :])


@pytest.mark.parametrize("columns", [["x", "ids", "text", "holed"], ["ids", "changing"], ["x", "tree"]])
def test_a_stretch_across_parts_is_a_copy_of_its_rows(tmp_path, small_parts, columns):
    source = numbers(60).map(varied, "x", ["x", "ids", "text", "tree", "changing", "holed"]).project(columns)
    whole(source.cache(tmp_path))
    (path,) = tmp_path.iterdir()
    with debug_mode(), open(path, "rb") as file:
        blocks = cache_format.CacheReader(file.fileno(), path.stem).take(np.arange(3, 58))
        found = [row for block in blocks for row in zip(*map(cells, block.columns), strict=True)]
        assert exact(list(map(list, found))) == exact(list(map(list, rows(source)[3:58])))
    assert all(cell.flags.writeable for row in found for cell in row if isinstance(cell, np.ndarray))


def test_a_stretch_gives_the_parts_before_a_damaged_one(tmp_path, small_parts):
    whole(documents(tmp_path))
    damage(tmp_path, 1030)
    (path,), found = tmp_path.iterdir(), []
    with open(path, "rb") as file, pytest.raises(cache_format.DamagedCache):
        for block in cache_format.CacheReader(file.fileno(), path.stem).take(np.arange(40)):
            found += [ids[0] for ids in cells(block.columns[0])]
    assert len(found) >= 28 and found == list(range(1000, 1000 + len(found)))


def test_a_rank_reads_only_its_own_pages_and_notices_damage_in_those(tmp_path):
    cached = whole(documents(tmp_path))
    damage(tmp_path, 1005)
    with debug_mode():
        assert [ids[0] for ids in values(cached.shard(2, 0))] == list(range(1000, 1040, 2))
        with pytest.raises(ds.PipelineError, match="it is damaged, as part 0 has the wrong checksum"):
            values(cached.shard(2, 1))


@pytest.mark.parametrize("shuffle", [None, 16, ds.Shuffle.ROWS])
def test_a_rank_reads_only_the_documents_of_its_own_packed_rows(tmp_path, shuffle):
    ds.config.set_seed(2)
    cached = whole(documents(tmp_path))
    packed = (cached.shuffle(shuffle) if shuffle else cached).pack(5000, "ids", method="best_fit")
    dataset = ds.mix([packed, packed.take(3)], on_exhausted="continue").shard(4, 3)
    with debug_mode():
        expected = [ids.tolist() for ids, _, _ in rows(dataset, epoch=0)]
        damage(tmp_path, max(set(range(1000, 1040)) - {ids[0] for ids in expected}))
        assert [ids.tolist() for ids, _, _ in rows(dataset, epoch=0)] == expected
    assert len(list(tmp_path.iterdir())) == 1 and ("plan of pack" in dataset.explain() or shuffle != ds.Shuffle.ROWS)


@pytest.mark.slow
def test_no_changed_byte_gives_a_wrong_row(tmp_path):
    data = {"x": np.arange(4), "ids": [np.arange(size) for size in range(4)], "text": list("abcd")}
    whole(ds.NumpySlicesDataset(data, shuffle=False).cache(tmp_path))
    (path,) = tmp_path.iterdir()
    content, refused = path.read_bytes(), 0

    def read(content):
        path.write_bytes(content)
        with open(path, "rb") as file:
            (block,) = cache_format.CacheReader(file.fileno(), path.stem).take(np.array([3, 0, 2, 1]))
        return [exact(list(cells(column))) for column in [block.origin, *block.columns]]

    expected = read(content)
    for at in range(len(content)):
        try:
            assert read(content[:at] + bytes([content[at] ^ 8]) + content[at + 1 :]) == expected, at
        except cache_format.DamagedCache:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("step", [1, -1, 400])
def test_many_rows_of_each_part_and_few(small_parts, step):
    cached = numbers(3000).cache()
    cached.use_sampler(ds.SubsetSampler(order := list(range(3000))[5:][::step]))
    with debug_mode():
        assert np.concatenate(values(cached.batch(3000))).tolist() == order


def test_lengths_are_told_without_the_values(tmp_path, small_parts):
    cached = whole(documents(tmp_path))
    damage(tmp_path, 1005)
    cache = cached._node.op.prepared(False)
    assert cache.read_step(cache).lengths("ids", np.array([39, 5, 5, 0])).tolist() == [4135, 4101, 4101, 4096]
    cache = whole(numbers(3).cache())._node.op.prepared(False)
    assert cache.read_step(cache).lengths("x", np.arange(0)) is None


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_packing_goes_on_in_a_whole_cache_from_a_state_of_one_that_was_filling(tmp_path, method):
    def make():
        return documents(tmp_path, size=3).shuffle(9).pack(50, "ids", method=method).create_tuple_iterator(num_epochs=1)

    with debug_mode():
        filling = make()
        next(filling), next(filling), next(filling)
        state, rest = filling.state_dict(), exact(list(filling))
        (resumed := make()).load_state_dict(state)
        assert exact(list(resumed)) == rest != []
