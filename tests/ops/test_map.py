"""map, filter, project and rename."""

import functools
import re

import numpy as np
import pytest
from support import numbers, rows, until_fault, values

import streamlib as ds


def abc():
    return ds.NumpySlicesDataset({"a": [1], "b": [2], "c": [3]})


def named(dataset):
    return [(name, value.tolist()) for name, value in next(dataset.create_dict_iterator()).items()]


@pytest.mark.parametrize(
    ("arguments", "function", "expected"),
    [
        ((), lambda a: a * 10, [("a", 10), ("b", 2), ("c", 3)]),
        (("b", "o"), lambda b: b * 10, [("a", 1), ("o", 20), ("c", 3)]),
        ((["c", "a"], ["o", "p"]), lambda c, a: (c * 10, a * 10), [("p", 10), ("b", 2), ("o", 30)]),
        (("b", ["o", "p"]), lambda b: (b, -b), [("o", 2), ("p", -2), ("a", 1), ("c", 3)]),
        ((["c", "b"], "o"), lambda c, b: [c, b], [("o", [3, 2]), ("a", 1)]),
        (("a", "o", ["c", "o"]), lambda a: a, [("c", 3), ("o", 1)]),
        (("a", None, 3), [lambda a: (a, a + 1), lambda a, b: a + b], [("a", 3), ("b", 2), ("c", 3)]),
    ],
)
def test_where_a_maps_outputs_land(arguments, function, expected):
    assert named(abc().map(function, *arguments)) == expected


def test_column_order_holds_through_a_zip():
    left = abc().map(abs, column_order=["c", "a"])
    right = abc().rename(["a", "b", "c"], ["x", "y", "z"]).project(["z", "x"])
    assert named(ds.zip((left, right)).map(abs, "x", column_order=["x", "c", "z"])) == [("x", 1), ("c", 3), ("z", 3)]


def test_a_function_gets_arrays_that_it_may_write_to_without_harm_to_the_source():
    def bump(x, ragged):
        assert type(x) is np.ndarray and x.shape == ()
        x += 1
        ragged += 1
        return x, ragged

    data = {"x": np.arange(2), "r": [np.zeros(3), np.zeros(5000)]}
    ds.config.set_debug_mode(True)
    dataset = ds.NumpySlicesDataset(data, shuffle=False).repeat(2).map(bump, ["x", "r"])
    assert [(x, r.max()) for x, r in rows(dataset)] == [(1, 1), (2, 1)] * 2


def test_a_fault_names_the_step_the_row_and_its_source_and_shows_the_users_traceback():
    def fragile(x):
        return 1 // (int(x) - 45)

    got, error = until_fault(numbers(100).skip(40).map(fragile).batch(2))
    assert got == [[-1, -1], [-1, -1]]
    assert str(error).startswith("map(fragile) failed at row 5 (source index 45): ZeroDivisionError")
    assert "return 1 // (int(x) - 45)" in str(error)
    assert re.findall(r'File "(.+)", line', str(error)) == [__file__]  # no frame of the engine
    assert isinstance(error.__cause__, ZeroDivisionError)


def test_a_fault_after_a_shuffle_names_the_file_and_line(tmp_path):
    (path := tmp_path / "a.txt").write_text("1\n\n2\nthree\n4\n")
    _, error = until_fault(ds.TextFileDataset(path).map(lambda text: int(text.item())))
    assert f"(file '{path}', line 4)" in str(error)


def test_a_wrong_number_of_results_is_a_fault():
    _, error = until_fault(numbers(3).map(lambda x: (x, x)))
    assert "should match the number of 'output_columns': expected 1, got 2" in str(error)


def test_filter_gets_all_columns_or_the_named_ones():
    dataset = ds.NumpySlicesDataset({"a": range(9), "b": range(9, 0, -1)}, shuffle=False)
    assert values(dataset.filter(lambda a, b: a > b)) == [5, 6, 7, 8]
    assert values(dataset.filter(lambda b: b % 4 == 0, "b")) == [1, 5]
    assert "returned None" in str(until_fault(dataset.filter(lambda a, b: None))[1])


def test_rename_keeps_places_and_can_swap():
    assert named(abc().rename(["a", "c"], ["c", "a"])) == [("c", 1), ("b", 2), ("a", 3)]


@pytest.mark.parametrize(
    ("call", "kind", "phrase"),
    [
        (lambda d: d.map(3), TypeError, "callable"),
        (lambda d: d.map([]), ValueError, "empty"),
        (lambda d: d.map(abs, "z"), RuntimeError, "doesn't exist in the dataset columns"),
        (lambda d: d.map(abs, "a", "b"), ValueError, "overwrite"),
        (lambda d: d.map(abs, ["a", "a"]), ValueError, "duplicate"),
        (lambda d: d.map(abs, num_parallel_workers=0), ValueError, "num_parallel_workers"),
        (lambda d: d.map(abs, python_multiprocessing="no"), TypeError, "True or False"),
        (lambda d: d.map(abs, cache=object()), ValueError, "cache"),
        (lambda d: d.map(abs, offload=True), ValueError, "offload is not supported"),
        (lambda d: d.filter(abs, "z"), RuntimeError, "does not exist"),
        (lambda d: d.project([]), ValueError, "empty"),
        (lambda d: d.project("z"), RuntimeError, "does not exist"),
        (lambda d: d.rename("a", ["x", "y"]), ValueError, "as many"),
        (lambda d: d.rename("a", "b"), RuntimeError, "two columns"),
        (lambda d: d.batch(0), ValueError, "batch_size"),
        (lambda d: d.batch(2.0), TypeError, "batch_size"),
        (lambda d: d.batch(2, input_columns="a"), ValueError, "per_batch_map"),
        (lambda d: d.batch(2, per_batch_map=lambda a, info: a), ValueError, "signature of per_batch_map should match"),
        (lambda d: d.batch(lambda: 2), ValueError, "signature of batch_size"),
        (lambda d: d.padded_batch(2, pad_info={"z": None}), RuntimeError, "does not exist"),
        (lambda d: d.padded_batch(2, pad_info={"a": (3, 0)}), TypeError, "pad_info"),
        (lambda d: d.bucket_batch_by_length("a", [3], [1]), ValueError, "one element more than"),
        (lambda d: d.bucket_batch_by_length("a", [3, 3], [1, 1, 1]), ValueError, "strictly increasing"),
        (lambda d: d.bucket_batch_by_length(["a", "b"], [3], [1, 1]), ValueError, "exactly one column name"),
        (lambda d: d.shuffle(1), ValueError, "buffer_size"),
        (lambda d: d.repeat(0), ValueError, "count"),
        (lambda d: d.take(0), ValueError, "count"),
        (lambda d: d.skip(-1), ValueError, "count"),
        (lambda d: d.zip(d), RuntimeError, "duplicate"),
        (lambda d: ds.zip([d, d]), TypeError, "tuple"),
        (lambda d: ds.zip((d,)), ValueError, "at least two"),
        (lambda d: d + d.project(["b", "a", "c"]), RuntimeError, "same columns in the same order"),
        (lambda d: d + 1, TypeError, "must be a dataset"),
        (lambda d: d.apply(lambda _: 1), TypeError, "apply_func must return a dataset"),
        (lambda d: d.flat_map(lambda *_: 1), TypeError, "flat_map must return a Dataset object"),
        (lambda d: d.create_dict_iterator(num_epochs=0), RuntimeError, "num_epochs"),
        (lambda d: d.create_tuple_iterator(columns=["z"]), RuntimeError, "does not exist"),
        (lambda d: functools.reduce(ds.Dataset.skip, [0] * 200, d), ValueError, "150 steps deep"),
    ],
)
def test_a_bad_argument_fails_at_the_call(call, kind, phrase):
    with pytest.raises(kind, match=phrase):
        call(abc())


@pytest.mark.slow
def test_a_pipeline_as_deep_as_the_limit_runs_and_resumes():
    dataset = numbers(77)
    for _ in range(74):
        dataset = dataset.filter(lambda x: True).skip(1)
    ds.config.set_debug_mode(True)
    iterator = dataset.create_tuple_iterator()
    assert next(iterator) == [74]
    iterator.load_state_dict(iterator.state_dict())
    assert next(iterator) == [75]
    assert dataset.get_dataset_size() == 3
