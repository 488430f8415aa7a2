"""Nested, uneven and missing values in Parquet, and files that differ. pyarrow's `to_pylist` is the oracle."""

import datetime
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import debug_mode, rows, until_fault

import streamlib as ds
from streamlib._data import arrow_trees
from streamlib._data.columns import cells

ATOMS = {
    pa.int8(): [-1, 0, 7],
    pa.uint64(): [0, 2**64 - 1],
    pa.float32(): [0.5, -2.0],
    pa.bool_(): [True, False],
    pa.string(): ["", "é", "ab"],
    pa.large_binary(): [b"\0", b"", b"\xff"],
    pa.date32(): [datetime.date(1969, 3, 4), datetime.date(2024, 1, 1)],
}


def random_type(rng, depth):
    kind = rng.choice(["atom", "list", "list", "struct", "map"]) if depth else "atom"
    if kind == "atom":
        return rng.choice([*ATOMS, pa.null()])
    if kind == "struct":
        return pa.struct([(name, random_type(rng, depth - 1)) for name in "ab"[: rng.randint(1, 2)]])
    inner = random_type(rng, depth - 1)
    return rng.choice([pa.list_, pa.large_list])(inner) if kind == "list" else pa.map_(rng.choice(list(ATOMS)), inner)


def random_value(rng, kind):
    if kind == pa.null() or rng.random() < 0.15:
        return None
    if kind in ATOMS:
        return rng.choice(ATOMS[kind])
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(key, random_value(rng, kind.item_type)) for key in rng.sample(ATOMS[kind.key_type], rng.randint(0, 2))]
    return [random_value(rng, kind.value_type) for _ in range(rng.randint(0, 3))]


def with_dicts(value, kind):
    if value is None or kind in ATOMS:
        return value
    if pa.types.is_struct(kind):
        return {field.name: with_dicts(value[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        return {key: with_dicts(item, kind.item_type) for key, item in value}
    return [with_dicts(item, kind.value_type) for item in value]


def field_of(value, path):
    if value is None or not path:
        return value
    return [field_of(item, path) for item in value] if isinstance(value, list) else field_of(value[path[0]], path[1:])


def python(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {python(key): python(item) for key, item in value.items()}
    return list(map(python, value)) if isinstance(value, list) else value


@pytest.fixture
def write(tmp_path):
    def write(name, **columns):
        (path := tmp_path / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, row_group_size=11)
        return path

    return write


def read(files, columns=None, **fills):
    with debug_mode():
        return rows(ds.ParquetDataset(files, columns, shuffle=False, fill_nulls=fills))


def last(files, columns=None, **fills):
    return [python(row[-1]) for row in read(files, columns, **fills)]


@pytest.mark.slow_except("20", "59")
@pytest.mark.parametrize("seed", range(60))
def test_random_schemas_give_what_pyarrow_reads(write, shrink, seed):
    shrink(PART_ROWS=7)
    kind = random_type(rng := random.Random(seed), 4)
    path = write("t", x=pa.array([random_value(rng, kind) for _ in range(30)], kind))
    array = pq.read_table(path)["x"].combine_chunks()
    expected = [with_dicts(value, kind) for value in array.to_pylist()]
    assert python(list(cells(arrow_trees.to_tree(array[3:], None)))) == expected[3:]
    names = ds.ParquetDataset(path).get_col_names()
    ds.config.set_debug_mode(seed % 6 > 0)
    got = rows(ds.ParquetDataset(path, shuffle=False, fill_nulls=dict.fromkeys(names)))
    assert [python(list(row)) for row in got] == [[field_of(x, n.split(".")[1:]) for n in names] for x in expected]


def test_what_is_even_is_an_array_and_the_rest_a_list(write):
    values = [[[[1], [2]]], [[[1, 2]], [[3], []]], [[[1, None]]]]
    path = write("t", x=pa.array(values, pa.list_(pa.list_(pa.list_(pa.int8())))))
    (even,), (uneven,), (holed,) = read(path, x=None)
    assert (even.shape, even.dtype, holed) == ((1, 2, 1), np.int8, [[[1, None]]])
    assert uneven[0].shape == (1, 2) and [(each.shape, each.dtype) for each in uneven[1]] == [
        ((1,), "i1"),
        ((0,), "i1"),
    ]


def test_uneven_lists_and_maps_are_batched(write):
    tags = pa.array([[("a", 1)], [("a", 2)]], pa.map_(pa.string(), pa.int8()))
    dataset = ds.ParquetDataset(write("t", x=[[[1, 2], [3]], [[4]]], tags=tags), shuffle=False)
    assert python(list(*rows(dataset.batch(2, ragged=True)))) == [[[[1, 2], [3]], [[4]]], {"a": [1, 2]}]
    ((padded, _),) = rows(dataset.padded_batch(2, pad_info={"x": (None, 0)}))
    assert padded.tolist() == [[[1, 2], [3, 0]], [[4, 0], [0, 0]]]


@pytest.mark.parametrize(
    ("kind", "good", "fill"),
    [
        (pa.list_(pa.int8()), [1], [7, 8]),
        (pa.list_(pa.int8()), [1], []),
        (pa.list_(pa.float32(), 2), [1, 2], [0, 0.5]),
        (pa.list_(pa.list_(pa.int8(), 2)), [[1, 2]], []),
        (pa.list_(pa.list_(pa.string())), [["a"]], [["b", "c"]]),
        (pa.list_(pa.binary()), [b"a"], [b"\0"]),
        (pa.map_(pa.string(), pa.int8()), {"a": None}, {"b": 1}),
    ],
    ids=str,
)
def test_a_whole_fill_stands_for_a_null_and_for_an_absent_column(write, kind, good, fill):
    files = [write("a", n=[0, 0]), write("b", n=[0], x=pa.array([good], kind)), write("c", n=[0], x=[None])]
    assert last(files, x=fill) == [fill, fill, good, fill]
    assert last(files, ["x"], x=None) == [None, None, good, None]
    (first,), (second,), (own,), _ = read(files, ["x"], x=fill)
    assert first is not second and np.asarray(first).dtype.kind == np.asarray(own).dtype.kind
    assert np.ndim(first) == np.ndim(own) and not np.shares_memory(first, second)


def test_a_list_does_not_fill_items_and_must_fit(write):
    path = write("t", x=[None, [1], [None]])
    got, error = until_fault(ds.ParquetDataset(path, shuffle=False, fill_nulls={"x": [5]}))
    assert got == [[5], [1]] and "row 2: column 'x' holds a null. Give it one value" in str(error)
    for fill in ([0.5], [[1]], ["a"], [None], {}):
        with pytest.raises(ValueError, match="does not fit column 'x'"):
            read(path, x=fill)


def test_a_column_of_only_nulls_is_none_or_takes_the_type_of_its_fill(write):
    path = write("t", x=[None, None])
    assert last(path) == [None, None]
    for fill in (-1, 0.5, "?", b"\0", [1, 2.5], [["a"]], [], {"a": 1}):
        assert last(path, x=fill) == [fill, fill]
    assert last(write("u", x=[[], [None], None]), x=3) == [[], [3], []]


MOMENT = datetime.datetime(2031, 5, 6)


@pytest.mark.parametrize(
    ("kinds", "value", "dtype"),
    [
        ([pa.int32(), pa.int64()], 1, "int64"),
        ([pa.uint8(), pa.int8()], 1, "int16"),
        ([pa.float64(), pa.float32()], 0.5, "float64"),
        ([pa.int32(), pa.uint32(), pa.float32()], 3, "float64"),
        ([pa.timestamp("ms"), pa.timestamp("us")], MOMENT, "datetime64[us]"),
        ([pa.duration("s"), pa.duration("ms")], datetime.timedelta(-2), "timedelta64[ms]"),
        ([pa.list_(pa.int8(), 2), pa.large_list(pa.int16())], [1, 2], "int16"),
        ([pa.string(), pa.large_string()], "a", "<U1"),
    ],
    ids=str,
)
def test_types_widen_in_any_order(write, kinds, value, dtype):
    files = [write(str(at), x=pa.array([value], kind)) for at, kind in enumerate(kinds)]
    for order in (files, files[::-1]):
        assert [(x.tolist(), str(x.dtype)) for (x,) in read(order)] == [(value, dtype)] * len(files)


@pytest.mark.parametrize("other", [np.uint64([1]), [1.0], [True], ["1"], [[1]], [[]], [MOMENT]], ids=str)
def test_a_type_that_would_lose_values_names_both_files(write, other):
    with pytest.raises(ds.PipelineError, match=r"c\.parquet', but int64 in file .*b\.parquet'"):
        read([write("a", x=[None]), write("b", x=[1]), write("c", x=other)])


def test_a_time_that_the_finer_unit_cannot_hold_is_a_bad_row(write):
    far = write("a", x=pa.array([MOMENT, datetime.datetime(9999, 1, 1)], pa.timestamp("ms")))
    got, error = until_fault(ds.ParquetDataset([far, write("b", x=pa.array([1], pa.timestamp("ns")))], shuffle=False))
    assert len(got) == 1 and "row 1: column 'x' holds a time beyond the range of datetime64[ns]" in str(error)


def test_nulls_widen_to_lists_and_structs(write):
    files = [write("a", s=[None], objects=[[]]), write("b", s=[{"t": "a"}], objects=[[{"id": 1}]])]
    for columns in (None, ["s", "objects"], ["s.t", "objects.id"]):
        assert [python(list(row)) for row in read(files, columns, **{"s.t": "?"})] == [["?", []], ["a", [1]]]
    assert "a.parquet', row 0: column 's.t' holds a null" in str(
        until_fault(ds.ParquetDataset(files, shuffle=False))[1]
    )


@pytest.mark.parametrize(
    "values", [[2024, -1, 0], ["a/b=c%20", "é ?", None], ["007", "8"], [str(2**63), "1"], [1, None]]
)
def test_folders_are_the_columns_that_pyarrow_partitioned_by(tmp_path, values):
    pq.write_to_dataset(pa.table({"n": range(len(values)), "key": values}), tmp_path, partition_cols=["key"])
    got = read(tmp_path / "**/*.parquet", ["n", "key"], key=None)
    assert sorted((python(list(row)) for row in got), key=lambda row: row[0]) == list(map(list, enumerate(values)))


def test_the_rare_cases_of_folders(write):
    deep, own, bare = write("k=1/k=2/a", n=range(30)), write("k=3/b", n=[0], k=np.int8([4])), write("k=5", n=[0])
    assert last([deep, own], ["k"]) == [2] * 30 + [4]
    assert last([deep, bare], ["k"], k=-1) == [2] * 30 + [-1]
    assert last([write("c", k=["x"]), deep], ["k"]) == ["x"] + ["2"] * 30
    assert ds.ParquetDataset(deep).get_col_names() == ["n"]
    assert len(rows(ds.ParquetDataset([deep, own], ["k"], shuffle=ds.Shuffle.BLOCKS))) == 31
    with pytest.raises(ds.PipelineError, match=r"but missing in file .*k=5\.parquet"):
        read([deep, bare], ["k"])


def test_a_state_tells_a_kept_null_from_no_fill(write):
    path = write("t", x=[1])
    with debug_mode():
        state = ds.ParquetDataset(path).create_tuple_iterator().state_dict()
        with pytest.raises(ValueError, match="another pipeline"):
            ds.ParquetDataset(path, fill_nulls={"x": None}).create_tuple_iterator().load_state_dict(state)
