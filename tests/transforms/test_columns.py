"""A whole column at a time gives the bytes that its rows give one by one."""

import numpy as np
import pytest
from streamlib.transforms.py_transforms import OneHotOp
from support import exact, numbers, until_fault

import streamlib as ds
from streamlib import text
from streamlib._base.randomness import Draws
from streamlib._data.columns import Cells, RaggedColumn, Text, cells, offsets_of
from streamlib.transforms import Compose, Concatenate, Fill, Mask, OneHot, PadEnd, Relational, Slice, TypeCast

VOCAB = text.Vocab.from_list(["a", "bb", "中"])


def columns():
    random = np.random.RandomState(0)
    for dtype in "bool", "uint8", "int32", "uint64", "float16", "float32", ">i4":
        for shape in (), (1,), (0,), (5,), (3, 4):
            yield (random.rand(6, *shape) * 5).astype(dtype)
        yield (random.rand(4, 6) * 5).astype(dtype).T
        offsets = offsets_of([3, 0, 6, 1, 4, 0])
        yield RaggedColumn((random.rand(14) * 5).astype(dtype), offsets)
        yield RaggedColumn((random.rand(14, 2) * 5).astype(dtype), offsets)
    yield np.array([[1, 2], [1, np.nan]])
    yield np.array([1, 99])
    for last in "a", "unknown":
        yield Text.of_strings(["bb", "中", last])
        yield np.array([["bb", "a"], ["中", last]])
        yield RaggedColumn(np.array(["bb", "中", last]), offsets_of([2, 0, 1]))
        yield Cells([np.array(["bb", "a"]), np.array([], str), np.array([last])])


@pytest.mark.parametrize(
    "transform",
    [
        TypeCast(ds.int16),
        TypeCast(ds.float16),
        OneHot(5),
        OneHot(5, 0.1),
        OneHotOp(5),
        Fill(1),
        Mask(Relational.GT, 1.5, ds.int32),
        PadEnd([4], 1),
        PadEnd([4], -1),
        PadEnd([None, 3]),
        Slice([2, 0]),
        Slice(None, slice(None, None, -2)),
        Concatenate(0, np.array([1]), np.array([0, 1])),
        Compose([PadEnd([3]), Mask(Relational.NE, 0)]),
        text.Truncate(2),
        text.Lookup(VOCAB),
        text.Lookup(VOCAB, "a", ds.int64),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_column_and_rows_agree(transform):
    taken = 0
    for column in columns():
        before = exact(list(cells(column)))
        made = transform._column(Draws(np.zeros(len(column), np.uint64)), column)
        if made is not None:
            taken += 1
            assert exact(list(cells(made))) == exact([transform(cell) for cell in cells(column)])
        assert exact(list(cells(column))) == before
    assert taken


def test_a_result_too_large_for_a_block_goes_row_by_row():
    labels = np.zeros(1000, np.int64)
    assert OneHot(100_000)._column(Draws(0), labels) is None
    assert PadEnd([100_000])._column(Draws(0), RaggedColumn(labels, np.arange(1001))) is None


def test_a_bad_row_arrives_after_those_before_it():
    got, error = until_fault(numbers(200).map(OneHot(150)).create_tuple_iterator(num_epochs=1))
    assert got == np.eye(150).tolist()
    assert "row 150" in str(error) and "got 150" in str(error)
