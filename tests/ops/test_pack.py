"""pack, against models in plain Python."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import debug_mode, exact, rows, until_fault

import streamlib as ds

METHODS = ("concat", "best_fit")


def documents(lengths):
    """No two tokens are alike, and none is 0."""
    edges = np.cumsum([1, *lengths])
    return [np.arange(start, stop, dtype=np.int32) for start, stop in pairwise(edges)]


def streamed(docs):
    return ds.GeneratorDataset(lambda: ((each,) for each in docs), "ids", num_parallel_workers=None)


def indexed(docs, **arguments):
    return ds.NumpySlicesDataset({"ids": docs}, **{"shuffle": False} | arguments)


def pieces_of(row):
    """Also checks the row's positions, segments and padding."""
    ids, positions, segments = (column.tolist() for column in row)
    pieces = [[id for id, at in zip(ids, segments, strict=True) if at == each] for each in range(1, max(segments) + 1)]
    padding = [0] * segments.count(0)
    assert ids == [id for piece in pieces for id in piece] + padding
    assert positions == [at for piece in pieces for at in range(len(piece))] + padding
    return pieces


def concat_model(docs, length):
    found, room = [], 0
    for rest in map(list, docs):
        while rest:
            if not room:
                found, room = [*found, []], length
            found[-1].append(rest[:room])
            rest, room = rest[room:], room - len(found[-1][-1])
    return found


def best_fit_model(docs, length):
    """How full each row of one window is."""
    fills = []
    for size in sorted((len(doc[at : at + length]) for doc in docs for at in range(0, len(doc), length)), reverse=True):
        fullest = max((fill for fill in fills if fill + size <= length), default=0)
        if fullest:
            fills.remove(fullest)
        fills.append(fullest + size)
    return fills


LENGTHS = st.lists(st.integers(0, 9) | st.integers(0, 150), min_size=1, max_size=25).filter(any)
SOURCES = st.sampled_from([streamed, indexed])


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(LENGTHS, st.integers(1, 70), SOURCES, st.booleans())
def test_concat_joins_and_cuts(lengths, length, source, drop):
    docs = documents(lengths)
    with debug_mode():
        found = rows(source(docs).pack(length, "ids", drop_remainder=drop))
    assert all((column.shape, column.dtype) == ((length,), np.int32) for row in found for column in row)
    assert list(map(pieces_of, found)) == concat_model(docs, length)[: sum(lengths) // length if drop else None]


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(LENGTHS, st.integers(1, 70), SOURCES, st.none() | st.integers(1, 9))
def test_best_fit_cuts_only_long_documents(lengths, length, source, window):
    docs = documents(lengths)
    with debug_mode():
        found, whole = (
            list(map(pieces_of, rows(source(docs).pack(length, "ids", method="best_fit", window=window, **more))))
            for more in ({}, {"drop_remainder": True})
        )
    cut = [doc[at : at + length].tolist() for doc in docs for at in range(0, len(doc), length)]
    assert sorted(piece for row in found for piece in row) == cut
    fills, docs = [sum(map(len, row)) for row in found], list(filter(len, docs))
    assert whole == (found if fills[-1] == length else found[:-1])
    if window or sum(lengths) <= 1024 * length:
        size = window or len(docs)
        windows = [docs[at : at + size] for at in range(0, len(docs), size)]
        assert Counter(fills) == Counter(fill for each in windows for fill in best_fit_model(each, length))


@pytest.mark.slow_except("300-256")
@pytest.mark.parametrize(("mean", "length"), [(20, 512), (75, 512), (300, 256)])
def test_best_fit_fills_over_99_percent_and_mixes_long_documents_with_short(mean, length):
    lengths = np.random.default_rng(0).lognormal(np.log(mean) - 0.5, 1, 1500 * length // mean).astype(int)
    with debug_mode():
        ((_, _, segments),) = rows(indexed(documents(lengths)).pack(length, "ids", method="best_fit").batch(9999))
    assert (segments > 0).mean() > 0.99
    counts = segments.max(axis=1)
    assert 0.7 < counts[:300].mean() / counts[700:1000].mean() < 1.4


@pytest.mark.parametrize("method", METHODS)
def test_columns_are_packed_alike_in_the_order_named(method):
    ids = documents([3, 9, 0, 2, 5])
    data = {"vectors": [np.stack([each, each], 1) / 2 for each in ids], "labels": [-each for each in ids], "ids": ids}
    dataset = ds.NumpySlicesDataset(data).pack(
        4, ["ids", "labels", "vectors"], method=method, pad_info={"labels": (None, -100)}
    )
    assert dataset.get_col_names() == ["ids", "labels", "vectors", "position_ids", "segment_ids"]
    ((ids, labels, vectors, _, segments),) = rows(dataset.batch(9))
    assert sorted(ids[segments > 0]) == list(range(1, 20))
    assert (labels == np.where(segments > 0, -ids, -100)).all()
    assert (vectors == ids[..., None] / 2).all() and vectors.shape == (*ids.shape, 2)


def test_documents_may_be_rows_of_an_array_or_python_lists():
    with debug_mode():
        assert rows(indexed(np.arange(6).reshape(2, 3)).pack(2, "ids"))[1][0].tolist() == [2, 3]
        assert [row[0].tolist() for row in rows(streamed([[], [1], [], [2, 3]]).pack(2, "ids"))] == [[1, 2], [3, 0]]
        assert rows(streamed([[], []]).pack(2, "ids")) == []


@pytest.mark.parametrize("source", [streamed, indexed])
@pytest.mark.parametrize("arguments", [{}, {"method": "best_fit", "window": 4}])
def test_it_resumes_at_every_row(source, arguments):
    dataset = source(documents([5, 0, 31, 2, 2, 8, 0, 1, 7, 16, 3])).pack(8, "ids", **arguments)
    with debug_mode():
        expected, iterator = exact(rows(dataset)), dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
        for done in range(1, len(expected) + 1):
            next(iterator)
            resumed = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
            resumed.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
            assert exact(list(resumed)) == expected[done:]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{}, {"method": "best_fit", "window": 50}])
def test_a_resume_of_a_stream_reads_from_the_oldest_document_in_hand(arguments):
    seen = []

    def tokenize(x):
        seen.append(int(x))
        return np.full(10, x)

    dataset = ds.NumpySlicesDataset({"ids": np.arange(9000)}, shuffle=False).map(tokenize).pack(100, "ids", **arguments)
    with debug_mode():
        iterator, resumed = (dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) for _ in range(2))
        for _ in range(300):
            next(iterator)
        resumed.load_state_dict(iterator.state_dict())
        expected = next(iterator)
        seen.clear()
        assert exact(next(resumed)) == exact(expected)
    assert min(seen) > 2800


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.int32(7), "column 'ids' must be an array of numbers with a first axis, got array(7"),
        ("words", "column 'ids' must be an array of numbers"),
        (np.ones(3), "column 'ids' is float64 of shape (n,), but was int32 of shape (n,)"),
        (np.ones((3, 2), np.int32), "is int32 of shape (n, 2), but was int32 of shape (n,)"),
    ],
)
def test_a_bad_document_fails_after_the_rows_before_it(bad, message):
    with debug_mode():
        got, error = until_fault(streamed([*documents([3, 2]), bad]).pack(2, "ids"))
    assert got == [[1, 2], [3, 4]]
    assert "pack(2, concat) failed at row 2: " in str(error) and message in str(error)


def test_columns_of_different_lengths_fail_after_the_rows_before():
    dataset = ds.NumpySlicesDataset({"ids": documents([2, 3, 2]), "labels": documents([2, 4, 1])}, shuffle=False)
    got, error = until_fault(dataset.pack(2, ["ids", "labels"]))
    assert got == [[1, 2]]
    assert "at row 1: columns that are packed together must be equally long, got {'ids': 3, 'labels': 4}" in str(error)


def test_a_pad_value_that_does_not_fit_fails_at_once():
    with debug_mode():
        got, error = until_fault(indexed(np.ones((9, 2), np.uint16)).pack(4, "ids", pad_info={"ids": (None, -100)}))
    assert not got and "the pad value -100 does not fit the column's type uint16" in str(error)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"column_names": "ids"}, ValueError, r"cannot keep the column 'x'.*project\(\['ids'\]\)"),
        ({"column_names": ["ids", "y"]}, RuntimeError, "'y'"),
        ({"length": 0}, ValueError, "length"),
        ({"method": "first_fit"}, ValueError, "method"),
        ({"window": 9}, ValueError, "window is for method='best_fit'"),
        ({"method": "best_fit", "window": 0}, ValueError, "window"),
        ({"pad_info": {"ids": ([5], 0)}}, ValueError, "pads whole columns to length"),
        ({"drop_remainder": 1}, TypeError, "drop_remainder"),
    ],
)
def test_bad_arguments_fail_at_the_call(arguments, kind, message):
    dataset = ds.NumpySlicesDataset({"ids": [[1]], "x": [[1]]})
    with pytest.raises(kind, match=message):
        dataset.pack(**{"length": 4, "column_names": ["ids", "x"]} | arguments)
    with pytest.raises(ValueError, match="makes the column 'position_ids' itself"):
        dataset.rename("x", "position_ids").pack(4, ["ids", "position_ids"])
