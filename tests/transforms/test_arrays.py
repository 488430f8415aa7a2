"""Single rows. Where MindSpore 2.10 gives a result, it is the one expected here, except under "exact" below."""

import numpy as np
import pytest
from support import exact

import streamlib as ds
from streamlib.transforms import Concatenate, Duplicate, Fill, Mask, OneHot, PadEnd, Relational, Slice, TypeCast

A = np.array


def i32(value):
    return np.array(value, np.int32)


def f32(value):
    return np.array(value, np.float32)


@pytest.mark.parametrize(
    ("transform", "given", "expected"),
    [
        (TypeCast(ds.int32), A([1.7, -1.7]), i32([1, -1])),
        (TypeCast(np.uint8), A([300, -1]), A([44, 255], np.uint8)),
        (TypeCast(ds.uint8), A([255.9, -0.9]), A([255, 0], np.uint8)),
        (TypeCast(ds.int32), 3, i32(3)),
        (TypeCast("float32"), [1, 2], f32([1, 2])),
        (TypeCast(ds.bool_), A([0, 2, 0.5]), A([False, True, True])),
        (TypeCast(ds.string), A(["a"]), A(["a"])),
        (OneHot(3), 1, A([0, 1, 0])),
        (OneHot(3), A([1], np.uint32), A([0, 1, 0], np.uint32)),
        (OneHot(3), i32([[1], [2]]), i32([[0, 1, 0], [0, 0, 1]])),
        (OneHot(1), i32([0, 0]), i32([1, 1])),
        (OneHot(3, 0.1), i32(1), A([0.03333333333333333, 0.9333333333333333, 0.03333333333333333])),
        (PadEnd([4]), i32([1, 2]), i32([1, 2, 0, 0])),
        (PadEnd([2], 9), i32([1, 2, 3]), i32([1, 2])),
        (PadEnd([None, 3], 9), i32([[1, 2], [3, 4]]), i32([[1, 2, 9], [3, 4, 9]])),
        (PadEnd([2], 0.1), f32([1]), f32([1, 0.1])),
        (PadEnd([2]), A(["a"]), A(["a", ""])),
        (PadEnd([2], "[PAD]"), A(["a"]), A(["a", "[PAD]"])),
        (PadEnd([1], "[PAD]"), A(["a", "long"]), A(["a"])),
        (PadEnd([2], "é"), A([b"a\0"], object), A([b"a\0", "é".encode()], object)),
        (Slice(-1), i32([1, 2, 3]), i32([3])),
        (Slice(slice(None, None, -1)), i32([1, 2, 3]), i32([3, 2, 1])),
        (Slice(slice(0, 1)), A(["a", "bb"]), A(["a"])),
        (Slice([0, 1], [1, 0]), i32([[1, 2], [3, 4]]), i32([[2, 1], [4, 3]])),
        (Slice(..., 0), i32([[[1, 2], [3, 4]]]), i32([[[1, 2]]])),
        (Concatenate(0, A([9]), i32([8])), i32([1, 2]), i32([9, 1, 2, 8])),
        (Concatenate(prepend=A(["[CLS]"], "S")), A(["中"]), A(["[CLS]", "中"])),
        (Fill(3), f32([[1, 2]]), f32([[3, 3]])),
        (Fill("x"), A(["aaa", "b"]), A(["x", "x"])),
        (Mask(Relational.NE, 0), i32([1, 0]), A([True, False])),
        (Mask(Relational.EQ, 0.1), f32(0.1), A(True)),
        (Mask(Relational.LT, "b", ds.float32), A(["a", "c"]), f32([1, 0])),
        # exact
        (PadEnd([2], 2**24 + 1), i32([1]), i32([1, 2**24 + 1])),
        (Mask(Relational.GE, 1.5), i32([1, 2]), A([False, True])),
        (Mask(Relational.EQ, -1), A([255], np.uint8), A([False])),
    ],
)
def test_result(transform, given, expected):
    before = exact(given)
    result = transform(given)
    assert exact(result) == exact(expected)
    assert exact(given) == before and not np.shares_memory(result, given)


def test_each_comparison():
    found = {each.name: Mask(each, 2, ds.int8)([1, 2, 3]).tolist() for each in Relational}
    assert found == dict(EQ=[0, 1, 0], NE=[1, 0, 1], GT=[0, 0, 1], GE=[0, 1, 1], LT=[1, 0, 0], LE=[1, 1, 0])


def test_concatenate_joins_columns():
    assert exact(Concatenate(-1, append=i32([0]))(i32([1, 2]), i32([3]))) == exact(i32([1, 2, 3, 0]))


def test_duplicates_are_independent():
    first, second = Duplicate()(i32([1]))
    second += 1
    assert (first.tolist(), second.tolist()) == ([1], [2])


@pytest.mark.parametrize(
    ("transform", "given", "phrase"),
    [
        (TypeCast(ds.int32), [A([1, np.nan])], "nan is out of range for int32"),
        (TypeCast(ds.int64), [A(2.0**63)], "out of range for int64"),
        (TypeCast(ds.uint8), [A([-1.0])], "-1.0 is out of range"),
        (TypeCast(ds.int32), [A(["1"])], "Use text.ToNumber"),
        (TypeCast(ds.string), [1], "int64 cannot be cast to string"),
        (TypeCast(ds.int32), [1, 2], "takes one column, got 2"),
        (TypeCast(ds.int32), [{"a": 1}], "must be numbers or text"),
        (OneHot(3), [3], r"in \[0, 2\], got 3"),
        (OneHot(3), [-1], "got -1"),
        (OneHot(3), [1.0], "int type, got float64"),
        (OneHot(3), [[[1, 0], [2, 0]]], r"shape \(2, 2\)"),
        (PadEnd([3]), [1], "one entry for each axis"),
        (PadEnd([3], 1.5), [i32([1])], "pad_value 1.5 cannot be held"),
        (PadEnd([3], "x"), [i32([1])], "both be numbers or both be text"),
        (Fill(-3), [A([1], np.uint8)], "fill_value -3 cannot be held"),
        (Fill(1e6), [A([1], np.float16)], "cannot be held"),
        (Mask(Relational.EQ, 1), [["a"]], "both be numbers or both be text"),
        (Slice(5), [[1, 2]], "Index 5 is out of bounds"),
        (Slice(0, 0), [[1, 2]], "2 axes"),
        (Concatenate(), [i32([1]), f32([1])], "int32 and float32"),
        (Concatenate(), [[[1]]], "only 1D input"),
    ],
)
def test_bad_row(transform, given, phrase):
    with pytest.raises(RuntimeError, match=f"^{type(transform).__name__}: .*{phrase}"):
        transform(*given)


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "phrase"),
    [
        (TypeCast, [None], TypeError, "not of type dtype"),
        (OneHot, [0], ValueError, "num_classes"),
        (OneHot, [3, 2.0], ValueError, "smoothing_rate"),
        (PadEnd, [3], TypeError, "pad_shape"),
        (PadEnd, [[0]], ValueError, "pad_shape"),
        (Fill, [[1]], TypeError, "fill_value"),
        (Fill, [2**70], TypeError, "64 bits"),
        (Mask, [0, 1], TypeError, "Relational"),
        (Mask, [Relational.EQ, 1, ds.string], TypeError, "numeric"),
        (Slice, [slice(0, 2, 0)], ValueError, "step"),
        (Slice, [[]], TypeError, "list of ints"),
        (Slice, [slice(0.5)], TypeError, "slice of ints"),
        (Concatenate, [1], ValueError, "only 1D"),
        (Concatenate, [0, A(1)], ValueError, "prepend"),
    ],
)
def test_bad_argument(kind, arguments, error, phrase):
    with pytest.raises(error, match=phrase):
        kind(*arguments)
