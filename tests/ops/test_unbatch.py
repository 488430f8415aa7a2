import collections

import numpy as np
import pytest
from resuming import EPOCHS, check_resume
from support import debug_mode, exact, numbers, rows, until_fault, values

import streamlib as ds
from streamlib.slots import Ragged

Pair = collections.namedtuple("Pair", "left right")


def of(*cells):
    return ds.GeneratorDataset(lambda: ((cell,) for cell in cells), "x")


def items(*cells):
    with debug_mode():
        return [exact(row[0]) for row in rows(of(*cells).unbatch())]


def test_it_undoes_a_batch():
    data = {
        "x": np.arange(7, dtype=np.int16),
        "image": np.arange(42.0).reshape(7, 2, 3),
        "text": ["é" * size for size in range(7)],
        "blob": [b"\0" * size for size in range(7)],
        "ids": [np.arange(size) for size in range(7)],
        "tree": [{"n": np.int8(n), "word": "w" * n, "pair": Pair(np.ones(2), np.float32(n))} for n in range(7)],
        "holed": [None, 1, 2, None, 4, None, 6],
    }
    dataset = ds.NumpySlicesDataset(data, shuffle=False)
    again = dataset.batch(3, ragged=["ids"]).unbatch()
    assert repr(rows(again)) == repr(rows(dataset))
    assert (len(again), again.get_col_names(), again.get_batch_size()) == (7, list(data), 1)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([np.arange(2), np.arange(0), np.arange(1)], [np.array(0), np.array(1), np.array(0)]),
        ([np.ones((1, 2)), np.zeros((1, 3), np.int8)], [np.ones(2), np.zeros(3, np.int8)]),
        ([np.ones((2, 0))], [np.ones(0), np.ones(0)]),
        ([np.ones((2, 5000)), []], [np.ones(5000)] * 2),
        ([["a", "bcd"], []], [np.array("a"), np.array("bcd")]),
        ([[[1], [2, 3]], [[4, 5, 6]]], [np.array([1]), np.array([2, 3]), np.array([4, 5, 6])]),
        ([[{"role": "user"}, None], [{"n": 1}]], [{"role": "user"}, None, {"n": 1}]),
        ([{"a": [1, 2], "b": {"c": ["x", "y"]}}], [{"a": 1, "b": {"c": "x"}}, {"a": 2, "b": {"c": "y"}}]),
        ([{"a": [1]}, {"b": [[2, 3]]}, {"a": []}], [{"a": 1}, {"b": [2, 3]}]),
        ([Ragged(np.arange(3), np.array([0, 1, 3]))], [np.array([0]), np.array([1, 2])]),
        ([[], []], []),
    ],
)
def test_items_are_the_same_alone_and_in_company(cells, expected):
    assert items(*cells) == [item for cell in cells for item in items(cell)] == exact(expected)
    assert items(*cells * 40) == exact(expected) * 40


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ((7, [1]), "'x' holds 7, which has no first axis"),
        (([1], "text"), "'y' holds 'text', which has no first axis"),
        (([1], None), "'y' holds None"),
        (([1, 2], [3]), "'x' has 2 item(s), but 'y' has 1"),
        (([1], {"a": [1], "b": [1, 2]}), "'y.a' has 1 item(s), but 'y.b' has 2"),
    ],
)
def test_a_row_without_like_items_is_a_bad_sample(bad, words):
    source = [([n], [n]) for n in range(200)] + [bad, (0, [0]), ([200], [0])]
    dataset = ds.GeneratorDataset(source, ["x", "y"], shuffle=False).unbatch()
    with debug_mode():
        got, error = until_fault(dataset)
        assert got == list(range(200)) and "unbatch failed at row 200" in str(error) and words in str(error)
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
        with pytest.warns(ds.PipelineWarning, match="skipped"):
            assert values(dataset) == list(range(201))


def test_the_items_of_one_row_draw_apart():
    images = np.broadcast_to(np.arange(64, dtype=np.uint8).reshape(8, 8, 1), (1, 30, 8, 8, 1))
    with debug_mode():
        crops = values(ds.NumpySlicesDataset(images).unbatch().map(ds.vision.RandomCrop(1)))
    assert len(set(np.ravel(crops))) > 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*may keep state")
def test_it_resumes_inside_a_row():
    def make(workers):
        ds.config.set_seed(4)
        dataset = numbers(12, shuffle=True).map(lambda x: np.random.random(x % 4), num_parallel_workers=workers)
        return dataset.unbatch().shuffle(3).batch(2).unbatch().create_tuple_iterator(None, EPOCHS, True)

    check_resume(make, every_step=True)
