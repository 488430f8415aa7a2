"""shuffle, zip, concat, flat_map and split."""

import random
from collections import Counter

import numpy as np
import pytest
from support import children, numbers, rows, until_fault, values

import streamlib as ds


def epochs(dataset, count):
    with dataset.create_tuple_iterator(num_epochs=count, output_numpy=True) as iterator:
        return [[row[0].tolist() for row in iterator] for _ in range(count)]


@pytest.mark.slow
def test_a_shuffle_emits_a_uniform_member_of_its_buffer():
    ds.config.set_seed(0)
    orders = np.concatenate(values(numbers(6).shuffle(3).repeat(2400).batch(6))).reshape(-1, 6)
    assert (orders <= np.arange(6) + 2).all()
    counts = Counter(map(tuple, orders))
    assert len(counts) == 3 * 3 * 3 * 6  # three choices for each refill, then any order of the last three
    assert sum((count - 2400 / 162) ** 2 / (2400 / 162) for count in counts.values()) < 230  # chi-square, 161 degrees


def test_a_shuffle_gives_the_same_order_wherever_it_runs():
    ds.config.set_seed(4)
    generated = ds.GeneratorDataset(lambda: range(900), "x")
    orders = [values(dataset.shuffle(100)) for dataset in (numbers(900), numbers(900).map(abs), generated)]
    assert orders[0] == orders[1] == orders[2] != list(range(900))


def test_the_next_epoch_is_not_the_next_seeds():
    ds.config.set_seed(1)
    second = epochs(numbers(50, shuffle=True), 2)[1]
    ds.config.set_seed(2)
    assert values(numbers(50, shuffle=True)) != second


@pytest.mark.parametrize("seeded", [True, False])
def test_like_branches_of_a_zip_stay_paired_if_seeded(seeded):
    ds.config.set_seed(9 if seeded else 5489)

    def branch(name):
        source = ds.GeneratorDataset(list(range(99)), name)
        return source.map(lambda x: x + random.random()).shuffle(10)

    assert all(image == mask for image, mask in rows(ds.zip((branch("image"), branch("mask"))))) == seeded


def test_concat_joins_in_order_and_its_parts_draw_apart():
    ds.config.set_seed(1)
    assert values(numbers(2) + numbers(1) + numbers(3).skip(3) + numbers(2).map(abs)) == [0, 1, 0, 0, 1]
    noisy = numbers(5).map(lambda _: random.random())
    assert len(set(values(noisy.concat([noisy, noisy])))) == 15


def test_concat_refuses_another_type_or_rank_after_the_rows_before():
    for other in (numbers(1).map(np.float32), numbers(1).batch(1)):
        got, error = until_fault(numbers(2) + other)
        assert got == [0, 1] and "but was int64 of rank 0" in str(error)


@pytest.mark.slow
def test_flat_map_and_a_long_concat_need_few_processes():
    ds.config.set_num_parallel_workers(2)
    dataset = numbers(300).flat_map(lambda x: numbers(2).map(lambda y: x * 2 + y))
    with dataset.create_tuple_iterator() as iterator:
        assert [int(x) for (x,) in iterator] == list(range(600))
        assert len(children()) == 2 and len(str(iterator.state_dict())) < 5000
    assert dataset.apply(lambda each: each.batch(7)).get_dataset_size() == 86


class Reshuffler:
    def __iter__(self):
        return iter(np.random.default_rng().permutation(100))


@pytest.mark.slow_except(
    "<lambda>0-3-True",
    "<lambda>0-5489-False",
    "<lambda>1-5489-True",
    "<lambda>2-3-False",
    "<lambda>3-3-True",
    "<lambda>4-5489-True",
)
@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("seed", [3, 5489])
@pytest.mark.parametrize(
    "make",
    [
        lambda: numbers(100, shuffle=True),
        lambda: numbers(100).map(abs).shuffle(30),
        lambda: numbers(100, shuffle=None, sampler=Reshuffler()),
        lambda: ds.GeneratorDataset(lambda: np.random.permutation(100), "x").shuffle(9),
        lambda: numbers(100, shuffle=True).filter(lambda x: True).map(abs),
    ],
)
def test_the_parts_of_a_split_never_meet(make, seed, randomize):
    ds.config.set_seed(seed)
    train, test = make().split([0.8, 0.2], randomize)
    first = epochs(train, 5)
    ds.config.set_seed(77)
    second = epochs(test, 5)
    assert first == first[:1] * 5 and second == second[:1] * 5
    assert (len(first[0]), len(train), sorted(first[0] + second[0])) == (80, 80, list(range(100)))


def test_split_sizes_and_order():
    assert [values(part) for part in numbers(10).split([0.25] * 4, False)] == [[0, 1, 2, 3], [4, 5], [6, 7], [8, 9]]
    assert [len(part) for part in numbers(3).split([0.5, 0.5])] == [1, 2]
    assert max(values(ds.GeneratorDataset(lambda: range(30_000), "x").split([100, 29_900])[0])) > 20_000
    for sizes, kind, phrase in [
        ([3, 3], RuntimeError, "not equal to dataset size"),
        ([0.99, 0.01], RuntimeError, "too small"),
        ([0.5, 0.4], ValueError, "sum up to 1"),
        (0.5, TypeError, "list"),
    ]:
        with pytest.raises(kind, match=phrase):
            numbers(10).split(sizes)
    with pytest.raises(RuntimeError, match="should not be sharded before split"):
        numbers(10, num_shards=2, shard_id=0).split([3, 2])


def test_augmentation_before_a_split_still_draws_anew_and_a_part_can_be_sharded():
    train, _ = numbers(10).map(lambda x: x + random.random()).shuffle(4).split([8, 2])
    first, second = epochs(train, 2)
    assert list(map(int, first)) == list(map(int, second)) and not set(first) & set(second)
    train.use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    assert list(map(int, values(train))) == list(map(int, first[1::2]))


@pytest.mark.parametrize("seed", [3, 5489])
def test_folds_that_are_joined_again_still_do_not_meet(seed):
    ds.config.set_seed(seed)
    *folds, test = numbers(100, shuffle=True).map(abs).shuffle(9).split([0.2] * 5)
    assert sorted(values(folds[0].concat(folds[1:])) + values(test)) == list(range(100))


def test_a_split_counts_the_rows_that_it_will_deliver():
    parts = numbers(5000, shuffle=True).take(1000).filter(lambda x: x % 2).split([0.8, 0.2])
    assert [len(part) for part in parts] == [len(values(part)) for part in parts]
    assert [values(part) for part in numbers(4).repeat().split([2, 2], False)] == [[0, 1], [2, 3]]


def test_a_map_that_keeps_state_sees_the_rows_that_a_split_or_a_shard_leaves_out():
    def counted():
        calls = iter(range(99))
        return numbers(8).map(lambda _: next(calls), num_parallel_workers=1).batch(2)

    assert values(counted().split([2, 2], False)[1]) == [[4, 5], [6, 7]]
    (shard := counted()).use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    assert values(shard) == [[2, 3], [6, 7]]
