"""Samplers over a concat. The oracle is the same sampler over one source that holds all the rows."""

import numpy as np
import pytest
from support import debug_mode, values

import streamlib as ds

PARTS = [range(0, 7), range(100, 103), range(200, 211)]
ROWS = [row for part in PARTS for row in part]


def source(rows, shuffle=False):
    return ds.NumpySlicesDataset({"x": np.array(rows)}, shuffle=shuffle)


def indexable():
    renamed = ds.NumpySlicesDataset({"y": np.array(PARTS[1])}, shuffle=False).rename("y", "x")
    return source(PARTS[0]) + renamed + ds.GeneratorDataset(PARTS[2], "x", shuffle=False)


def streams():
    return source(PARTS[0]).map(abs) + source(PARTS[1]) + ds.GeneratorDataset(lambda: iter(PARTS[2]), "x")


def sampled(dataset, *samplers):
    for sampler in samplers:
        dataset.use_sampler(sampler)
    return dataset


def epochs(dataset, count=2):
    with debug_mode(), dataset.create_tuple_iterator(num_epochs=count) as iterator:
        return [[int(x) for (x,) in iterator] for _ in range(count)]


@pytest.mark.parametrize(
    "sampler",
    [
        ds.SequentialSampler(5, 8),
        ds.SubsetSampler([20, 0, 8, 8]),
        ds.DistributedSampler(4, 1, shuffle=False, offset=2),
        ds.WeightedRandomSampler([0.0] * 8 + [1.0] + [0.0] * 12, 3),
        [9, 10, 6, 7],
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_indexable_parts_take_any_sampler(sampler):
    dataset, expected = sampled(indexable(), sampler), epochs(sampled(source(ROWS), sampler))
    assert epochs(dataset) == expected and len(dataset) == len(expected[0])


@pytest.mark.slow_except("indexable")
@pytest.mark.parametrize("make", [indexable, streams])
def test_a_random_sampler_gives_every_row_once_in_a_new_order(make):
    ds.config.set_seed(0)
    dataset = sampled(make().map(abs), ds.RandomSampler())
    first, second = epochs(dataset)
    assert sorted(first) == sorted(second) == ROWS and len({tuple(first), tuple(second), tuple(ROWS)}) == 3
    assert (len(dataset), values(dataset)) == (len(ROWS), first)
    in_order = [[row for row in first if row in part] == list(part) for part in PARTS]
    assert all(in_order) == (make is streams)


@pytest.mark.parametrize("make", [indexable, streams])
def test_ranks_without_a_seed_share_out_each_shuffled_epoch(make):
    ranks = [epochs(sampled(make(), ds.DistributedSampler(3, rank))) for rank in range(3)]
    first, second = ([row for rank in ranks for row in rank[epoch]] for epoch in range(2))
    assert sorted(first) == sorted(second) == ROWS and first != second


@pytest.mark.parametrize("make", [indexable, streams])
def test_use_sampler_replaces_the_one_before(make):
    samplers = ds.DistributedSampler(2, 0, False), ds.DistributedSampler(2, 0), ds.DistributedSampler(3, 1, False)
    assert epochs(sampled(make(), *samplers), 1) == [ROWS[1::3]]


@pytest.mark.parametrize("make", [indexable, streams])
def test_a_shuffled_concat_resumes(make):
    with debug_mode(), sampled(make(), ds.RandomSampler(num_samples=15)).create_tuple_iterator() as first:
        for _ in range(6):
            next(first)
        state, rest = first.state_dict(), [int(x) for (x,) in first]
    with debug_mode(), sampled(make(), ds.RandomSampler(num_samples=15)).create_tuple_iterator() as second:
        second.load_state_dict(state)
        assert [int(x) for (x,) in second] == rest and len(rest) == 9


def test_a_part_keeps_the_rows_that_its_own_sampler_chose():
    chosen = ds.NumpySlicesDataset({"x": np.arange(50)}, sampler=[40, 41])
    assert sorted(epochs(sampled(chosen + source([7]), ds.RandomSampler()), 1)[0]) == [7, 40, 41]


def test_other_samplers_need_indexable_parts():
    with pytest.raises(ValueError, match=r"take only RandomSampler\(\) and .* before any other step"):
        sampled(streams(), ds.RandomSampler(replacement=True))
