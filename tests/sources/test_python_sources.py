"""GeneratorDataset, NumpySlicesDataset and PaddedDataset."""

import itertools
import os

import numpy as np
import pytest
from support import exact, rows, until_fault, values

import streamlib as ds


class Rewinding:
    def __iter__(self):
        self.left = [2, 1, 0]
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()


class OneShot:
    def __init__(self):
        self.items = iter(range(3))

    def __iter__(self):
        """Does nothing but return itself."""
        return self

    def __next__(self):
        return next(self.items)


@pytest.mark.parametrize(
    "source", [[0, 1, 2], np.arange(3), lambda: range(3), {0: "", 1: "", 2: ""}.keys(), Rewinding()]
)
def test_each_kind_of_source_gives_every_pass(source):
    dataset = ds.GeneratorDataset(source, "x", shuffle=False)
    assert (dataset.output_shapes(), dataset.get_dataset_size()) == ([[]], 3)
    assert values(dataset) + values(dataset.repeat(2)) == [0, 1, 2] * 3


@pytest.mark.parametrize("make", [lambda: (x for x in range(3)), lambda: iter([0, 1, 2]), OneShot])
def test_a_one_shot_iterator_is_read_once_but_for_repeat_and_the_getters(make):
    dataset = ds.GeneratorDataset(make(), "x")
    assert (dataset.output_types(), dataset.output_shapes()) == ([np.int64], [[]])
    assert values(dataset.map(abs)) == [0, 1, 2]
    assert "pass the function" in str(until_fault(dataset)[1])

    dataset = ds.GeneratorDataset(make(), "x")
    assert (dataset.get_dataset_size(), values(dataset)) == (3, [0, 1, 2])
    assert values(ds.GeneratorDataset(make(), "x").map(abs).repeat(3)) == [0, 1, 2] * 3


def test_a_function_that_returns_the_same_generator_again_is_an_error_not_an_empty_epoch():
    once = (x for x in range(3))
    got, error = until_fault(ds.GeneratorDataset(lambda: once, "x").repeat(2))
    assert got == [0, 1, 2] and "pass the function" in str(error)


def test_a_stream_can_be_cut_dealt_and_shuffled():
    def stream(**arguments):
        return values(ds.GeneratorDataset(lambda: range(100), "x", **arguments))

    assert values(ds.GeneratorDataset(itertools.count, "x", num_samples=3)) == [0, 1, 2]
    assert stream(num_shards=30, shard_id=10) == [10, 40, 70]
    assert stream(num_shards=3, shard_id=1, num_samples=2) == [1, 4]
    assert sorted(shuffled := stream(shuffle=True)) == list(range(100)) != shuffled


def test_a_generator_that_seeds_itself_draws_as_it_would_alone():
    def generate():
        np.random.seed(58)
        for _ in range(500):
            yield np.random.random()

    expected = list(generate())
    ds.config.set_debug_mode(True)
    assert values(ds.GeneratorDataset(generate, "x").map(lambda x: x + 0 * np.random.random())) == expected


def test_a_change_to_the_source_reaches_the_next_iterator_only():
    source = [1, 2]
    dataset = ds.GeneratorDataset(source, "x", shuffle=False)
    running = dataset.create_tuple_iterator(num_epochs=1)
    source[:] = [7, 8, 9]
    assert (list(running), values(dataset)) == ([[1], [2]], [7, 8, 9])


def test_rows_and_types_are_checked():
    assert "same number of NumPy arrays as specified in column_names" in str(
        until_fault(ds.GeneratorDataset([[1, 2]], "x"))[1]
    )
    typed = ds.GeneratorDataset([(1, "a"), (1.5, "b")], ["n", "t"], [ds.int64, "string"], shuffle=False)
    got, error = until_fault(typed)
    assert got == [1] and "column 'n' is float64, but column_types says Int64" in str(error)
    schema = ds.Schema()
    schema.add_column("n", ds.int64)
    assert next(ds.GeneratorDataset([4], schema=schema).create_dict_iterator()) == {"n": 4}


def test_python_multiprocessing_false_reads_the_source_in_this_process():
    assert values(ds.GeneratorDataset(lambda: [os.getpid()], "x", python_multiprocessing=False).map(abs)) == [
        os.getpid()
    ]
    assert values(ds.GeneratorDataset(lambda: [os.getpid()], "x")) != [os.getpid()]


@pytest.mark.parametrize(
    ("data", "first"),
    [
        ([[1, 2], [3, 4]], {"column_0": np.array([1, 2])}),
        (([1, 2.5], ["ab", "cde"]), {"column_0": np.array(1.0), "column_1": np.array("ab")}),
        ({"b": np.array(["x", "yz"]), "a": [b"\0", b""]}, {"b": np.array("x", "U2"), "a": np.array(b"\0", object)}),
        ({"r": [[1], [2, 3]], "o": np.array(["s", "t"], object)}, {"r": np.array([1]), "o": np.array("s")}),
        ({"big": [2**63 + 1, -1]}, {"big": np.array(2**63 + 1, np.uint64)}),
        (np.arange(6, dtype="f2").reshape(3, 2).T, {"column_0": np.array([0, 2, 4], "f2")}),
    ],
)
def test_slices(data, first):
    dataset = ds.NumpySlicesDataset(data, shuffle=False)
    row = next(dataset.create_dict_iterator(output_numpy=True))
    assert (exact(row), list(row), len(rows(dataset))) == (exact(first), list(first), 2)


@pytest.mark.parametrize(
    ("make", "kind", "phrase"),
    [
        (lambda: ds.NumpySlicesDataset(([1], [1, 2])), ValueError, "Data length in each column is not equal"),
        (lambda: ds.NumpySlicesDataset([]), ValueError, "cannot be empty"),
        (lambda: ds.NumpySlicesDataset([1], ["a", "b"]), ValueError, "2 names"),
        (lambda: ds.NumpySlicesDataset("text"), TypeError, "list or array"),
        (lambda: ds.PaddedDataset([{"a": 1}, {"b": 1}]), ValueError, "keys"),
        (lambda: ds.GeneratorDataset([1]), ValueError, "column_names"),
        (lambda: ds.GeneratorDataset(5, "x"), TypeError, "callable, iterable or random accessible"),
        (lambda: ds.GeneratorDataset(list, "x", sampler=[0]), ValueError, "__getitem__"),
    ],
)
def test_refusals(make, kind, phrase):
    with pytest.raises(kind, match=phrase):
        make()


def test_an_iterator_that_starts_again_after_its_end_gives_every_epoch():
    class Cycling(OneShot):
        def __next__(self):
            try:
                return super().__next__()
            except StopIteration:
                self.items = iter(range(3))
                raise

    dataset = ds.GeneratorDataset(Cycling(), "x")
    assert values(dataset) == values(dataset) == [0, 1, 2]


def test_two_readers_of_an_iterator_that_winds_itself_back_never_share_its_rows():
    dataset = ds.GeneratorDataset(Rewinding(), "x")
    twice = dataset.zip(dataset.rename("x", "y"))
    assert rows(twice) == [[0, 0], [1, 1], [2, 2]]
    ds.config.set_debug_mode(True)
    assert "a second reader has moved it" in str(until_fault(twice)[1])


def test_a_getter_does_not_change_the_draws_of_a_generator_object():
    ds.config.set_seed(1)
    peeked, untouched = (ds.GeneratorDataset((np.random.random() for _ in range(4)), "x") for _ in range(2))
    peeked.output_shapes()
    assert values(peeked) == values(untouched)


@pytest.mark.parametrize("source", [[[7], [8, 9]], lambda: [[7], [8, 9]]])
def test_a_list_meant_as_one_value_is_told_the_way_out(source):
    got, error = until_fault(ds.GeneratorDataset(source, "ids", shuffle=False))
    assert got == [7] and "expected 1, got 2. A list holds one value for each column" in str(error)
