"""`Shuffle.ROWS` on indexable sources, and the permutation behind it."""

import tracemalloc
from collections import Counter
from itertools import islice
from math import sqrt

import numpy as np
import pytest
from support import debug_mode, numbers, values

import streamlib as ds
from streamlib._base.randomness import Permutation, key_for

ROWS = ds.Shuffle.ROWS


def assert_even(counts):
    """Pearson's statistic lies within five standard deviations of its mean, on either side."""
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * sqrt(2 * freedom), (statistic, freedom)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4095, 4096, 4097, 65 * 65, 65 * 65 + 1, 65 * 66, 100_003])
def test_each_row_comes_once_and_a_position_needs_no_other(count):
    order = Permutation(key_for((count,), ()), count)
    whole = order[np.arange(count)]
    assert whole.dtype == np.int64
    assert np.array_equal(np.sort(whole), np.arange(count))
    assert np.array_equal(order[np.arange(count)[::-7]], whole[::-7])


@pytest.mark.parametrize("count", [10**12, 2**63 - 2**33])
def test_huge_counts_are_covered_evenly(count):
    drawn = Permutation(5, count)[count - 1 - np.arange(20_000)]
    assert 0 <= drawn.min() <= drawn.max() < count
    assert len(set(drawn.tolist())) == len(drawn)
    assert_even(np.bincount(drawn // (count // 100 + 1)))
    assert_even(np.bincount(drawn % 100))


def test_all_orders_of_a_few_rows_are_equally_likely():
    seen = Counter(tuple(Permutation(key_for((seed,), ()), 4)[np.arange(4)]) for seed in range(1200))
    assert len(seen) == 24
    assert_even(list(seen.values()))


@pytest.mark.parametrize("lag", [1, 2, 8, 640, 500, 501])  # the last two are the sides of the grid
def test_rows_that_are_neighbours_in_a_rank_are_independent(lag):
    count = 250_000
    order = Permutation(key_for((lag,), ()), count)[np.arange(count)]
    assert_even(np.bincount(order[lag:] * 30 // count * 30 + order[:-lag] * 30 // count))
    assert_even(np.bincount((order[lag:] - order[:-lag]) % count * 500 // count))


@pytest.mark.slow
def test_the_smallest_cipher_is_uniform_over_seeds():
    count = 4097
    drawn = np.array([Permutation(key_for((seed,), ()), count)[np.array([0, 1, 65])] for seed in range(12_000)])
    assert_even(np.bincount(drawn[:, 0] // 17))
    for other in drawn.T[1:]:  # in the same row of the grid, and in the same column
        assert_even(np.bincount((other - drawn[:, 0]) % count, minlength=count)[1:])
    fixed = [(Permutation(seed, count)[np.arange(count)] == np.arange(count)).sum() for seed in range(400)]
    assert 0.75 < np.mean(fixed) < 1.25


def test_each_epoch_has_a_new_order_that_the_seed_decides():
    ds.config.set_seed(3)
    with debug_mode():
        first, second = np.reshape(values(numbers(50, shuffle=ROWS).repeat(2)), (2, 50)).tolist()
        assert sorted(first) == sorted(second) == list(range(50))
        assert first != second
        assert values(numbers(50, shuffle=ROWS, num_samples=7).repeat(2))[:7] == first[:7]
        assert values(numbers(50, shuffle=None, sampler=ds.RandomSampler(shuffle=ROWS)).repeat(2)) == first + second
        parts = [values(numbers(50, shuffle=ROWS, num_shards=5, shard_id=rank)) for rank in range(5)]
        assert sorted(np.ravel(parts)) == list(range(50))


class Huge:
    def __len__(self):
        return 10**15

    def __getitem__(self, index):
        return (index,)


def test_any_number_of_rows_takes_no_memory_and_resumes_on_other_ranks():
    def loop(ranks, rank):
        dataset = ds.GeneratorDataset(Huge(), ["x"], shuffle=ROWS).shard(ranks, rank)
        return dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)

    def taken(iterator, count):
        return [int(x) for (x,) in islice(iter(iterator.__next__, None), count)]

    with debug_mode():
        tracemalloc.start()
        order = taken(loop(1, 0), 40)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 16 << 20
        before = loop(2, 1)
        assert taken(before, 5) == order[1:10:2]
        after = loop(3, 2)
        after.load_state_dict(before.state_dict())
        assert taken(after, 10) == order[12:40:3]


def test_a_generator_refuses_it_and_names_the_way_out():
    with pytest.raises(ValueError, match=r"Shuffle\.ROWS needs a source with __getitem__.*cache"):
        ds.GeneratorDataset(lambda: iter([(1,)]), ["x"], shuffle=ROWS)
