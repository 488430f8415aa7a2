from collections import Counter

import numpy as np
import pytest
from support import numbers, rows, until_fault, values

import streamlib as ds


def sampled(sampler, count=10):
    dataset = numbers(count, shuffle=None, sampler=sampler)
    got = values(dataset)
    assert dataset.get_dataset_size() == len(got)
    return got


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (ds.SequentialSampler(7), [7, 8, 9]),
        (ds.SequentialSampler(1, 2), [1, 2]),
        (ds.SequentialSampler(8, 99), [8, 9]),
        (ds.SubsetSampler([4, 4, 0]), [4, 4, 0]),
        (ds.SubsetSampler(iter([4, 5, 6]), 2), [4, 5]),
        (ds.DistributedSampler(4, 3, False), [3, 7, 1]),
        (ds.DistributedSampler(4, 3, False, 2), [3, 7]),
        (ds.DistributedSampler(4, 0, False, offset=1), [3, 7]),
        (ds.DistributedSampler(4, 1, False, offset=1), [0, 4, 8]),
        (ds.DistributedSampler(20, 15, False, offset=0), [0]),
        ([9, 0, 9], [9, 0, 9]),
        (np.array([2, 1], np.uint8), [2, 1]),
        ((index for index in (3, 1)), [3, 1]),
    ],
)
def test_orders(sampler, expected):
    dataset = numbers(10, shuffle=None, sampler=sampler)
    assert (dataset.get_dataset_size(), values(dataset)) == (len(expected), expected)


def test_num_samples_never_turns_on_replacement_and_with_it_may_exceed_the_rows():
    assert sorted(values(numbers(50, shuffle=True, num_samples=99))) == list(range(50))
    assert len(set(values(numbers(50, shuffle=True, num_samples=49)))) == 49
    assert sorted(sampled(ds.SubsetRandomSampler([5, 1, 1]))) == [1, 1, 5]
    ds.config.set_seed(0)
    assert all(850 < count < 1150 for count in np.bincount(sampled(ds.RandomSampler(True, 10_000))))


def test_weights():
    ds.config.set_seed(0)
    counts = Counter(sampled(ds.WeightedRandomSampler([0, 1, 0, 3, 0], 8000)))
    assert set(counts) == {1, 3} and 1850 < counts[1] < 2150
    assert len(sampled(ds.WeightedRandomSampler([1, 1]))) == 10
    without = numbers(4, shuffle=None, sampler=ds.WeightedRandomSampler([0, 1, 0, 3], replacement=False))
    orders = Counter(map(tuple, values(without.repeat(1000).batch(2))))
    assert set(orders) == {(1, 3), (3, 1)} and 200 < orders[1, 3] < 300


def test_chains():
    parent = ds.SequentialSampler(1, 2)
    parent.add_child(ds.SubsetSampler([9, 7, 5, 3]))
    assert sampled(parent) == [7, 5]
    dataset = numbers(10, shuffle=None, sampler=[9, 7, 5, 3])
    earlier = dataset.take(9)
    dataset.add_sampler([3, 0, 1])
    assert values(dataset) == [3, 9, 7]
    dataset.use_sampler(ds.SequentialSampler(2))
    assert (values(dataset), len(dataset), values(earlier)) == ([5, 3], 2, [9, 7, 5, 3])


def test_padding_rows_and_then_sharding_a_concat():
    dataset = ds.PaddedDataset([{"x": -1}]) + numbers(5)
    dataset.use_sampler(ds.DistributedSampler(2, 0, shuffle=False))
    assert (values(dataset), len(dataset)) == ([-1, 1, 3], 3)
    with pytest.raises(ValueError, match="cannot be indexed"):
        dataset.add_sampler(ds.RandomSampler())


class Rotating:
    def __init__(self):
        self.turns = 0

    def __len__(self):
        return 3

    def __iter__(self):
        self.turns += 1
        return iter(np.roll([0, 1, 2], -self.turns))


def test_a_users_sampler_is_iterated_once_for_each_epoch_when_it_begins_and_never_by_a_getter():
    sampler = Rotating()
    dataset = numbers(3, shuffle=None, sampler=sampler).map(abs).shuffle(2).batch(3).map(np.sort)
    assert (dataset.get_dataset_size(), dataset.output_shapes(), len(dataset.filter(np.any)), sampler.turns) == (
        1,
        [[3]],
        1,
        0,
    )
    with numbers(3, shuffle=None, sampler=sampler).map(abs).create_tuple_iterator(num_epochs=3) as iterator:
        for epoch, order in enumerate([[1, 2, 0], [2, 0, 1], [0, 1, 2]]):
            assert sampler.turns == epoch
            assert [int(x) for (x,) in iterator] == order


def test_a_subclass_knows_the_size_and_may_be_endless():
    class Backwards(ds.Sampler):
        def __iter__(self):
            while True:
                yield from reversed(range(self.dataset_size))

    assert sampled(Backwards(num_samples=4), 3) == [2, 1, 0, 2]


@pytest.mark.parametrize(
    ("index", "phrase"), [(10, "out of bound"), (-1, "out of bound"), (1.0, "must yield integers"), (True, "integers")]
)
def test_a_bad_index_comes_after_the_rows_before_it(index, phrase):
    got, error = until_fault(numbers(10, shuffle=None, sampler=[1, 2, index]))
    assert got == [1, 2] and phrase in str(error)


@pytest.mark.parametrize(
    ("make", "kind", "phrase"),
    [
        (lambda: numbers(3, num_shards=2), RuntimeError, "requires shard_id as well"),
        (lambda: numbers(3, shard_id=0), RuntimeError, "num_shards is not"),
        (lambda: numbers(3, num_shards=2, shard_id=2), ValueError, "not within the required interval"),
        (lambda: numbers(3, num_samples=-1), ValueError, "num_samples"),
        (lambda: numbers(3, shuffle="yes"), TypeError, "shuffle"),
        (lambda: numbers(3, sampler=[0]), ValueError, "Conflicting arguments"),
        (lambda: numbers(3, shuffle=None, sampler=5), TypeError, "sampler"),
        (lambda: numbers(3, shuffle=None, sampler=ds.PKSampler(1)), ValueError, "no classes"),
        (lambda: ds.PKSampler(1, num_class=2), NotImplementedError, "num_class"),
        (lambda: ds.SubsetSampler([0.5]), TypeError, "ints"),
        (lambda: ds.WeightedRandomSampler([0, 0]), RuntimeError, "not all zero"),
        (lambda: ds.WeightedRandomSampler([1, -1]), RuntimeError, "not negative"),
        (lambda: sampled(ds.WeightedRandomSampler([1] * 11)), RuntimeError, "more weights"),
        (lambda: sampled(ds.SubsetSampler([10])), RuntimeError, "is out of bound"),
        (lambda: rows(numbers(3, shuffle=None, sampler=ds.SequentialSampler(3))), RuntimeError, "less than num_rows"),
    ],
)
def test_refusals(make, kind, phrase):
    with pytest.raises(kind, match=phrase):
        make()


@pytest.mark.parametrize(("count", "shards"), [(7, 2), (10, 4), (2, 5), (6, 3)])
def test_a_stream_is_dealt_as_an_indexable_source_is(count, shards):
    for shard in range(shards):
        stream, sampler = ds.GeneratorDataset(lambda: range(count), "x"), ds.DistributedSampler(shards, shard, False)
        stream.use_sampler(sampler)
        assert (values(stream), len(stream)) == (sampled(sampler, count), -(-count // shards))


def test_a_subclass_of_a_built_in_sampler_may_have_its_own_order():
    class Odd(ds.SequentialSampler):
        def __iter__(self):
            return iter(range(1, self.dataset_size, 2))

    assert sampled(Odd(), 6) == [1, 3, 5]
