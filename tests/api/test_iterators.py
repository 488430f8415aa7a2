"""Epochs, endings, values and getters."""

import io
import itertools
import pickle

import numpy as np
import pytest
from support import children, numbers, output_of, until_fault, values
from tqdm import tqdm

import streamlib as ds


def firsts(rows):
    return [int(row[0]) for row in rows]


def test_each_loop_over_an_iterator_is_an_epoch_and_a_break_keeps_its_place():
    iterator = numbers(4).map(abs).create_tuple_iterator(num_epochs=2)
    assert firsts(itertools.islice(iterator, 3)) == [0, 1, 2]
    assert firsts(iterator) == [3]
    workers = children()
    assert firsts(itertools.islice(iterator, 4)) == [0, 1, 2, 3]
    assert children() == workers != []
    assert (firsts(iterator), children()) == ([], [])
    with pytest.raises(RuntimeError, match="EOF buffer encountered"):
        next(iterator)


def test_a_loop_over_a_dataset_takes_its_next_epoch_and_an_iterator_starts_at_zero():
    ds.config.set_seed(1)
    dataset = numbers(30, shuffle=True)
    loops = [firsts(dataset) for _ in range(3)]
    with dataset.create_tuple_iterator() as iterator:
        ds.config.set_seed(2)  # too late for this iterator
        assert [firsts(iterator) for _ in range(3)] == loops and loops[0] != loops[1]
    ds.config.set_seed(1)
    assert firsts(dataset.create_tuple_iterator(epoch=2)) == loops[2]


def test_on_a_sharded_source_only_whole_epochs_count():
    peeked, untouched = (numbers(60, shuffle=True, num_shards=2, shard_id=0) for _ in range(2))
    next(iter(peeked))
    next(peeked.create_dict_iterator())
    first = firsts(peeked)
    assert first == firsts(untouched.create_tuple_iterator())
    assert firsts(peeked.create_tuple_iterator()) == firsts(untouched) != first


def test_after_close_or_a_fault_there_are_no_workers_and_no_quiet_end():
    with numbers(9).map(abs).create_dict_iterator() as iterator:
        next(iterator)
    assert children() == [] and iterator.state_dict()["position"] == 1
    with pytest.raises(RuntimeError, match="closed"):
        next(iterator)
    iterator = iter(numbers(9).map(lambda x: 1 // (int(x) - 2)))
    assert len(until_fault(iterator)[0]) == 2 and children() == []
    assert until_fault(iterator)[0] == []


def test_values_are_tensors_unless_plain_arrays_are_asked_for():
    dataset = ds.NumpySlicesDataset({"n": [[1, 2]], "t": ["été"]})
    row = next(dataset.create_dict_iterator())
    assert type(row["n"]) is ds.Tensor and type(row["n"].asnumpy()) is np.ndarray
    assert row["t"].item() == row["t"].item().decode("utf8") == "été"
    assert pickle.loads(pickle.dumps(row["n"])).tolist() == [1, 2]
    (plain,) = dataset.create_tuple_iterator(["t", "n"], num_epochs=1, output_numpy=True)
    assert [(type(value), value.tolist()) for value in plain] == [(np.ndarray, "été"), (np.ndarray, [1, 2])]


class Untouchable:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        raise AssertionError("user code ran")


def never(*_):
    raise AssertionError("user code ran")


@pytest.mark.parametrize(
    ("steps", "size"),
    [
        (lambda d: d.map(never).shuffle(3).batch(4), 3),
        (lambda d: d.batch(4, True, per_batch_map=never).repeat(3), 6),
        (lambda d: d.skip(3).take(99), 7),
        (lambda d: d.skip(30), 0),
        (lambda d: d.repeat().batch(4), 3),
        (lambda d: d.repeat().batch(4).take(50), 50),
        (lambda d: d.repeat().zip(numbers(25).rename("x", "y")), 25),
        (lambda d: d.repeat().zip(numbers(4).rename("x", "y").repeat()), 4),
        (lambda d: d + d.take(2), 12),
        (lambda d: d.split([7, 3])[1], 3),
        (lambda d: numbers(9).filter(lambda x: x > 3).map(never).batch(2).repeat(2), 6),
        (lambda d: ds.GeneratorDataset(itertools.count, "x").map(never).batch(2).take(5), 5),
        (lambda d: ds.GeneratorDataset(itertools.count, "y").map(never).zip(numbers(3).map(never)), 3),
        (lambda d: numbers(4).repeat().filter(lambda x: x > 0), 3),
    ],
)
def test_a_size_runs_no_more_user_code_than_it_must(steps, size):
    dataset = steps(ds.GeneratorDataset(Untouchable(), "x"))
    assert dataset.get_dataset_size() == len(dataset) == size


def test_a_counted_size_is_kept_and_a_list_does_not_count_first():
    calls = []
    dataset = ds.GeneratorDataset(lambda: calls.append(1) or range(3), "x", python_multiprocessing=False)
    assert (len(list(dataset)), bool(dataset), len(calls)) == (3, True, 1)
    assert (len(dataset), dataset.get_dataset_size(), len(calls)) == (3, 3, 2)


def test_the_other_getters():
    dataset = numbers(9).map(lambda x: (np.zeros((x + 1, 2), "f4"), "a"), "x", ["grid", "text"])
    assert dataset.get_col_names() == ["grid", "text"]
    assert (dataset.output_shapes(), dataset.output_shapes(estimate=True)) == ([[1, 2], []], [[None, 2], []])
    assert dataset.output_types() == [np.float32, np.dtype("U1")]
    assert (dataset.get_batch_size(), dataset.get_repeat_count(), dataset.num_classes()) == (1, 1, None)
    longer = dataset.repeat(2).batch(3).repeat(5).batch(4).skip(1)
    assert (longer.get_batch_size(), longer.get_repeat_count(), longer.repeat().get_repeat_count()) == (4, 5, -1)
    assert values(numbers(2).take(-1)) == [0, 1]


def test_a_loop_of_as_many_steps_as_the_size_counts_as_a_whole_epoch():
    dataset = numbers(60, shuffle=True, num_shards=2, shard_id=0)
    steps = dataset.get_dataset_size()
    orders = [firsts(itertools.islice(dataset.create_tuple_iterator(), steps)) for _ in range(2)]
    assert orders == [firsts(dataset.create_tuple_iterator(epoch=epoch)) for epoch in range(2)]


def test_one_shard_of_one_is_as_random_as_no_shards():
    dataset = numbers(60, shuffle=True, num_shards=1, shard_id=0)
    assert values(dataset) != values(dataset)


def total(iterator):
    return tqdm(iterator, file=io.StringIO()).total


def test_an_iterators_length_is_what_is_left_of_its_epoch():
    dataset = numbers(9).batch(2)
    iterator, resumed = dataset.create_dict_iterator(2), dataset.create_dict_iterator(2)
    assert total(iterator) == 5
    next(iterator)
    resumed.load_state_dict(iterator.state_dict())
    assert total(iterator) == total(resumed) == len(list(tqdm(resumed, file=io.StringIO()))) == 4
    assert (len(resumed), len(list(resumed)), len(resumed), bool(resumed)) == (5, 5, 0, True)
    iterator.close()


def test_an_iterator_has_no_length_that_would_take_user_code_or_has_no_end():
    calls = []
    dataset = ds.GeneratorDataset(lambda: calls.append(1) or range(3), "x", python_multiprocessing=False)
    assert (total(iter(dataset)), bool(iter(dataset)), calls) == (None, True, [])
    assert (len(list(iter(dataset))), len(calls)) == (3, 1)
    assert (dataset.get_dataset_size(), total(iter(dataset)), len(calls)) == (3, 3, 2)
    for endless in (numbers(3).repeat(), dataset.repeat()):
        assert (endless.get_dataset_size(), total(iter(endless))) == (3, None)


@pytest.mark.parametrize("gather", [list, tuple, sorted, lambda rows: [*rows]])
def test_gathering_an_iterator_does_not_ask_for_the_size(gather):
    class Unmeasured:
        def __iter__(self):
            return iter(range(3))

        __len__ = never

    assert firsts(gather(iter(ds.GeneratorDataset(Unmeasured(), "x")))) == [0, 1, 2]


def test_an_iterator_is_a_source_that_is_read_once():
    dataset = ds.GeneratorDataset(iter(numbers(3).map(abs)), "x")
    assert (dataset.output_shapes(), len(dataset), values(dataset)) == ([[]], 3, [0, 1, 2])


def test_to_torch_without_torch_says_how_to_install_it(tmp_path):
    program = """
        sys.modules["torch"] = None
        try:
            ds.NumpySlicesDataset([1]).shard().to_torch()
        except ModuleNotFoundError as error:
            print(error)
    """
    assert 'pip install ".[torch]"' in output_of(tmp_path, program)
