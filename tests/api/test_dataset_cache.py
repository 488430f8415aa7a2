"""`cache=` makes the rows once, and leaves each epoch its own order."""

import numpy as np
import pytest

import streamlib as ds

CACHE = ds.DatasetCache(session_id=1, size=0, spilling=True)


def cifar(folder, rows=40, **arguments):
    records = np.zeros((rows, 3073), np.uint8)
    records[:, 1] = np.arange(rows)
    records.tofile(folder / "data_batch_1.bin")
    return ds.Cifar10Dataset(folder, **arguments)


def epochs(dataset, count=3):
    with dataset.create_tuple_iterator(num_epochs=count, output_numpy=True) as iterator:
        return [[int(row[0].flat[0]) for row in iterator] for _ in range(count)]


@pytest.fixture(autouse=True)
def in_this_process(request):
    ds.config.set_debug_mode("workers" not in request.node.name)
    ds.config.set_seed(3)


def test_a_shuffled_source_is_cached_and_still_reshuffled_by_workers(tmp_path):
    (tmp_path / "cats").mkdir()
    for number in range(40):
        (tmp_path / "cats" / f"{number}.jpg").write_bytes(bytes([number]))

    def logged(path):
        with open(tmp_path / "log", "a") as log, open(path, "rb") as file:
            print(path, file=log)
            return file.read()

    orders = epochs(ds.ImageFolderDataset(tmp_path, decrypt=logged, cache=CACHE))
    assert [sorted(order) for order in orders] == [list(range(40))] * 3
    assert len(set(map(tuple, orders))) == 3
    assert len((tmp_path / "log").read_text().splitlines()) == 40


@pytest.mark.parametrize(
    "arguments",
    [
        {"shuffle": False},
        {"shuffle": False, "num_samples": 7},
        {"shuffle": False, "num_shards": 3, "shard_id": 1},
        {"sampler": [5, 3, 5]},
        {"sampler": ds.SubsetSampler([9, 2])},
    ],
    ids=str,
)
def test_rows_in_a_fixed_order_are_those_without_the_cache(tmp_path, arguments):
    assert epochs(cifar(tmp_path, cache=CACHE, **arguments)) == epochs(cifar(tmp_path, **arguments))


def test_the_ranks_cover_every_row_in_every_epoch(tmp_path):
    cifar(tmp_path)
    ranks = [epochs(ds.Cifar10Dataset(tmp_path, num_shards=2, shard_id=rank, cache=CACHE)) for rank in range(2)]
    assert [sorted(one + other) for one, other in zip(*ranks, strict=True)] == [list(range(40))] * 3
    assert ranks[0][0] != ranks[0][1]


def test_a_state_resumes_on_a_new_cache(tmp_path):
    with cifar(tmp_path, cache=CACHE).create_tuple_iterator() as first:
        list(first), next(first)
        state, rest = first.state_dict(), [int(image.flat[0]) for image, _ in first]
    with ds.Cifar10Dataset(tmp_path, cache=CACHE).create_tuple_iterator() as second:
        second.load_state_dict(state)
        assert [int(image.flat[0]) for image, _ in second] == rest


class Reversed(ds.Sampler):
    def __iter__(self):
        return reversed(range(self.dataset_size))


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_samples": 5},
        {"sampler": ds.RandomSampler(True)},
        {"sampler": ds.WeightedRandomSampler([1.0] * 40)},
        {"sampler": ds.PKSampler(2)},
        {"sampler": Reversed()},
    ],
    ids=lambda arguments: type(*arguments.values()).__name__,
)
def test_a_sampler_that_may_choose_anew_is_refused(tmp_path, arguments):
    with pytest.raises(RuntimeError, match="gives others in each epoch"):
        cifar(tmp_path, cache=CACHE, **arguments)


@pytest.mark.parametrize("part", [ds.SubsetSampler([1]), ds.SubsetRandomSampler([1]), ds.SequentialSampler(1)], ids=str)
def test_a_part_of_a_shuffled_order_is_refused(tmp_path, part):
    part.add_child(ds.RandomSampler())
    with pytest.raises(RuntimeError, match="gives others in each epoch"):
        cifar(tmp_path, cache=CACHE, sampler=part)


def test_the_way_out_is_a_sampler_after_the_cache(tmp_path):
    dataset = cifar(tmp_path, cache=CACHE, shuffle=False)
    dataset.use_sampler(sampler := ds.RandomSampler(True, 60))
    orders = epochs(dataset)
    assert list(map(len, orders)) == [sampler.num_samples] * 3 and len(set(map(frozenset, orders))) == 3
    with pytest.raises(ValueError, match="through the shuffle of cache= cannot be indexed"):
        cifar(tmp_path, cache=CACHE).use_sampler(sampler)


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="must be streamlib's DatasetCache"):
        cifar(tmp_path, cache=True)
    with pytest.raises(TypeError, match="session_id"):
        ds.DatasetCache("1")
