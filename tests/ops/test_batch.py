"""batch, padding, per_batch_map and buckets."""

import numpy as np
import pytest
from support import exact, numbers, rows, until_fault, values

import streamlib as ds


def of(*cells):
    return ds.GeneratorDataset([(cell,) for cell in cells], "x", shuffle=False)


def lengths(*sizes):
    return of(*[np.arange(1, size + 1) for size in sizes])


def test_the_last_batch_is_short_or_dropped_and_only_a_repeat_before_it_joins_passes():
    assert values(numbers(3).batch(2)) == [[0, 1], [2]]
    assert values(numbers(3).batch(2, True)) == [[0, 1]]
    assert values(numbers(3).batch(4, True)) == []
    assert values(numbers(3).repeat(2).batch(2)) == [[0, 1], [2, 0], [1, 2]]
    assert values(numbers(3).batch(2).repeat(2)) == [[0, 1], [2], [0, 1], [2]]
    assert values(numbers(4).batch(2).batch(2)) == [[[0, 1], [2, 3]]]


@pytest.mark.parametrize(
    ("cells", "batch"),
    [
        (["a", "long"], np.array(["a", "long"])),
        ([np.array("a", "U6"), "bc"], np.array(["a", "bc"], "U6")),
        ([["a"], ["bcd"]], np.array([["a"], ["bcd"]])),
        ([b"a\0", b""], np.array([b"a\0", b""], object)),
        ([{"n": 1, "t": "a"}, {"n": 2, "t": "b"}], {"n": np.array([1, 2]), "t": np.array(["a", "b"])}),
        ([{1}, {2}], np.array([{1}, {2}], object)),
        (["a", "b" * 3_000_000], np.array(["a", "b" * 3_000_000], object)),
    ],
    ids=range(7),
)
def test_what_a_batch_of_text_bytes_or_objects_is(cells, batch):
    assert exact(rows(of(*cells).batch(2))) == exact([[batch]])


@pytest.mark.parametrize(("odd", "phrase"), [(np.zeros(2, int), "different shapes"), (0.5, "different types")])
def test_rows_that_do_not_fit_fail_after_the_batches_before(odd, phrase):
    got, error = until_fault(of(*range(301), odd, 0).batch(2))
    assert len(got) == 150
    assert f"batch(2) failed at row 301, column 'x': Cannot batch tensors with {phrase}" in str(error)


def test_a_fault_never_looks_like_a_short_last_batch():
    def generate():
        yield from range(5)
        raise OSError("disk")

    source = ds.GeneratorDataset(generate, "x")
    for dataset in (
        source,
        source.map(abs),
        source.map(abs, num_parallel_workers=1).map(abs),
        source.filter(np.isfinite),
    ):
        assert until_fault(dataset.batch(2))[0] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("pad_info", "batches"),
    [
        ({}, [[[1, 0], [1, 2]], [[1]]]),
        ({"x": None}, [[[1, 0], [1, 2]], [[1]]]),
        ({"x": ([None], 2**53 + 1)}, [[[1, 2**53 + 1], [1, 2]], [[1]]]),
        ({"x": ([3], -1)}, [[[1, -1, -1], [1, 2, -1]], [[1, -1, -1]]]),
    ],
)
def test_padding(pad_info, batches):
    assert values(lengths(1, 2, 1).padded_batch(2, pad_info=pad_info)) == batches
    assert values(lengths(1, 2, 1).batch(2, pad_info=pad_info)) == batches


def test_padding_of_several_axes_of_text_and_of_scalars():
    dataset = ds.GeneratorDataset(
        [(np.ones((1, 2), "f2"), ["a"], 1), (np.ones((2, 1), "f2"), ["b", "c"], 2)], list("xyz"), shuffle=False
    )
    ((grid, words, scalars),) = rows(
        dataset.padded_batch(2, pad_info={"x": ([None, 3], 0.5), "y": (None, "[PAD]"), "z": None})
    )
    assert exact(grid) == exact(np.array([[[1, 1, 0.5], [0.5] * 3], [[1, 0.5, 0.5]] * 2], "f2"))
    assert (words.tolist(), scalars.tolist()) == ([["a", "[PAD]"], ["b", "c"]], [1, 2])


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        (([1], 0), "would cut a row"),
        (([2, 2], 0), "rank 1"),
        ((None, "a"), "does not fit"),
        ((None, 0.5), "does not fit"),
    ],
)
def test_padding_never_cuts_or_rounds(entry, phrase):
    assert phrase in str(until_fault(lengths(1, 2).padded_batch(2, pad_info={"x": entry}))[1])


def test_a_whole_number_that_a_float_column_cannot_hold_is_no_pad_value():
    floats = lengths(1, 2).map(np.float32)
    assert "does not fit" in str(until_fault(floats.padded_batch(2, pad_info={"x": (None, 2**24 + 1)}))[1])
    assert values(floats.padded_batch(2, pad_info={"x": (None, 0.1)})) == [[[1, float(np.float32(0.1))], [1, 2]]]


def test_per_batch_map_gets_lists_of_rows_and_its_results_are_stacked():
    def trim(xs, info):
        assert type(xs) is list
        shortest = min(map(len, xs))
        return [x[:shortest] for x in xs], [(info.get_epoch_num(), info.get_batch_num())] * len(xs)

    dataset = lengths(2, 3, 1).batch(2, per_batch_map=trim, output_columns=["x", "where"]).repeat(2)
    with dataset.create_tuple_iterator(num_epochs=2) as iterator:
        for epoch in range(2):
            got = [(x.tolist(), where[0].tolist()) for x, where in iterator]
            assert got == [([[1, 2], [1, 2]], [epoch, 0]), ([[1]], [epoch, 1])] * 2


def test_per_batch_map_must_keep_the_columns_of_equal_length():
    dataset = ds.NumpySlicesDataset({"a": [1, 2], "b": [3, 4]}, shuffle=False)
    assert values(dataset.batch(2, per_batch_map=lambda a, b, _: (a[:1], b[:1]))) == [[1]]
    _, error = until_fault(dataset.batch(2, per_batch_map=lambda a, _: (a[:1],), input_columns="a"))
    assert "another number of rows" in str(error)


def test_a_function_may_give_each_batchs_size():
    dataset = numbers(8).batch(lambda info: info.get_batch_num() + 1)
    assert values(dataset) == [[0], [1, 2], [3, 4, 5], [6, 7]]
    assert (dataset.get_dataset_size(), dataset.get_batch_size()) == (4, -1)
    assert len(values(numbers(8).batch(lambda info: info.get_batch_num() + 1, True))) == 3
    assert "at least 1" in str(until_fault(numbers(8).batch(lambda info: 0))[1])


def test_a_bucket_is_emitted_when_full_and_the_rest_in_bucket_order():
    source = lengths(5, 1, 3, 6, 2, 4, 9, 0)

    def shown(**arguments):
        batches = rows(source.bucket_batch_by_length("x", [3, 5], [2, 3, 2], **arguments))
        return [(np.count_nonzero(batch, 1).tolist(), batch.shape[1]) for (batch,) in batches]

    assert shown() == [([5, 6], 6), ([1, 2], 2), ([0], 0), ([3, 4], 4), ([9], 9)]
    assert shown(drop_remainder=True) == [([5, 6], 6), ([1, 2], 2)]
    assert shown(element_length_function=lambda x: 3) == [([5, 1, 3], 5), ([6, 2, 4], 6), ([9, 0], 9)]


def test_buckets_can_pad_to_their_boundary():
    dataset = lengths(1, 4, 9).bucket_batch_by_length("x", [3, 6], [1, 1, 1], None, {"x": ([None], 7)}, True)
    got, error = until_fault(dataset)
    assert got == [[[1, 7]], [[1, 2, 3, 4, 7]]]
    assert "row 2: its length 9 has no boundary" in str(error)
