"""TFRecordDataset: columns, types and shapes. Each test runs with the plain decoder and with the kernels."""

# ruff: noqa: F811

import pickle
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tfrecords import decoder, entry, example, framed, oracle, plain, read, sized, varint, write  # noqa: F401

from streamlib import PipelineError, PipelineWarning, Schema, TFRecordDataset
from streamlib._sources.tfrecord import format as tfrecord_format

TESTDATA = Path(__file__).parents[2] / "testdata"


def schema_of(dtype, shape=None, rank=1):
    schema = Schema()
    schema.parse_columns([{"name": "x", "type": dtype, "shape": shape, "rank": rank}])
    return schema


def numbered(folder, *sizes):
    """Files whose rows count up from 0, 100, 200 and so on."""
    return [write(folder / f"{k}.tf", *(example(x=[100 * k + n]) for n in range(size))) for k, size in enumerate(sizes)]


def numbers(*arguments, **options):
    return [row["x"].item() for row in read(*arguments, **options)[0]]


def test_without_a_schema_the_columns_are_the_first_records_sorted(tmp_path, decoder):
    payloads = [example(z=[1], a=[0.5, 2.0], m=[b"hi"]), example(z=[], a=[1.0], m=[b""], later=[1])]
    with pytest.warns(PipelineWarning, match="'later' is left out"):
        rows, error = read([write(tmp_path / "empty.tf"), write(tmp_path / "a.tf", *payloads)])
    assert error is None and list(rows[0]) == ["a", "m", "z"]
    assert list(map(plain, rows)) == [
        {"a": ("float32", (2,), "[0.5, 2.0]"), "m": ("uint8", (2,), "[104, 105]"), "z": ("int64", (1,), "[1]")},
        {"a": ("float32", (1,), "[1.0]"), "m": ("uint8", (0,), "[]"), "z": ("int64", (0,), "[]")},
    ]
    assert all(cell.flags.writeable for row in rows for cell in row.values())


INTS, FLOATS = (sized(3, sized(1, b"\1\2")), sized(2, sized(1, struct.pack("<f", 1.5))))
UNUSUAL = {
    "empty": sized(1, entry("i", sized(3)), entry("f", sized(2, sized(1))), entry("b", sized(1))),
    "several strings": example(b=[b"long one\0", b"", b"x"]),
    "unpacked": sized(
        1,
        entry("i", sized(3, b"\x08\x05", sized(1, b"\x06"), b"\x08" + varint(-7))),
        entry("f", sized(2, b"\x0d" + struct.pack("<f", 2), b"\x0d" + struct.pack("<f", -0.0))),
    ),
    "name twice": sized(1, entry("x", FLOATS), entry("x", INTS)),
    "list twice": sized(1, entry("x", INTS, INTS), entry("y", INTS, FLOATS)),
    "features twice": sized(1, entry("x", INTS)) + sized(1, entry("y", FLOATS)),
    "extremes": example(i=[-1, -(2**63), 2**63 - 1, 127, 128], f=[float("nan"), float("-inf"), 1e-45]),
    "value before name": sized(1, sized(1, sized(2, INTS), sized(1, b"x"))),
    "unknown fields": b"\x10\1" + sized(1, sized(7, b"?"), entry("x", b"\x25abcd", sized(3, b"\x11abcdefgh\x08\1"))),
    "unknown group": b"\x13\x1b\x0a\0\x1c\x14" + example(x=[1]),
    "zeros": example(b=[bytes(4096)], i=[0] * 4096, f=[0.0] * 1024),
    "many features": example(**{f"特征{n}": [n] for n in range(300)}),
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_examples_equal_the_protobuf_librarys(tmp_path, decoder, case):
    rows, error = read(write(tmp_path / "a.tf", *[UNUSUAL[case]] * 3))
    assert (list(map(plain, rows)), error) == ([plain(oracle(UNUSUAL[case]))] * 3, None)


@pytest.mark.parametrize(
    ("schema", "values", "dtype", "cells"),
    [
        (("int16", [2, 2]), [[1, 2, 3, -4]], "int16", [[[1, 2], [3, -4]]]),
        (("uint8", []), [[0], [255]], "uint8", [0, 255]),
        (("uint64",), [[2**63 - 1], []], "uint64", [[2**63 - 1], []]),
        (("int64", [-1, 2]), [[1, 2], [], [3, 4, 5, 6]], "int64", [[[1, 2]], [], [[3, 4], [5, 6]]]),
        (("int64", [2, -1]), [[1, 2], [3, 4, 5, 6]], "int64", [[[1], [2]], [[3, 4], [5, 6]]]),
        (("int32", None, 0), [[1], [2, 3], []], "int32", [1, [2, 3], []]),
        (("float64",), [[1], [0.5], [2]], "float64", [[1.0], [0.5], [2.0]]),
        (("float16",), [[0.5, float("inf")]], "float16", [[0.5, float("inf")]]),
        (("int8",), [[-128.0], [b"\xff"]], "int8", [[-128], [-1]]),
        (("bool",), [[0, 1]], "bool", [[False, True]]),
        (("uint8", [-1, 2]), [[b"abcd"], [b"ab", b"cd"]], "uint8", [[[97, 98], [99, 100]]] * 2),
        (("uint8", [-1]), [[b"a\0", b"bcd"]], "object", [[b"a\0", b"bcd"]]),
        (("string", []), [["né".encode()], [b"ok"]], "<U2", ["né", "ok"]),
        (("string",), [[b"a", b"bcd"], [b"efg"]], "<U3", [["a", "bcd"], ["efg"]]),
        (("string", [2, 1]), [[b"a", b""]], "<U1", [[["a"], [""]]]),
    ],
)
def test_a_schema_sets_type_and_shape(tmp_path, decoder, schema, values, dtype, cells):
    rows, error = read(write(tmp_path / "a.tf", *(example(x=x) for x in values)), schema_of(*schema))
    assert ([(row["x"].dtype, row["x"].tolist()) for row in rows], error) == ([(dtype, cell) for cell in cells], None)


def test_one_long_string_does_not_widen_many_short_ones(tmp_path):
    (row,), _ = read(write(tmp_path / "a.tf", example(x=[b"a"] * 999 + [b"b" * 20_000])), schema_of("string"))
    assert (row["x"].dtype, row["x"].tolist()) == (object, ["a"] * 999 + ["b" * 20_000])


@pytest.mark.parametrize(
    ("schema", "good", "bad", "phrase"),
    [
        (("uint8",), [1], example(x=[5, -2]), "holds -2, which does not fit uint8. Declare it as int64"),
        (("int32",), [1], example(x=[2**31]), "holds 2147483648, which does not fit int32"),
        (("uint64",), [1], example(x=[-1]), "does not fit uint64"),
        (("int64",), [1.0], example(x=[2.0**63]), "does not fit int64"),
        (("int32",), [1.0], example(x=[1.5]), "holds 1.5, which does not fit int32. Declare it as float32"),
        (("int32",), [1.0], example(x=[float("nan")]), "does not fit int32"),
        (("float16",), [1.0], example(x=[1e5]), "does not fit float16"),
        (("bool",), [1], example(x=[2]), "does not fit bool"),
        (("int64", [2]), [1, 2], example(x=[1, 2, 3, 4]), "holds 4 values, which do not fit the shape [2]"),
        (("int64", []), [1], example(x=[]), "holds 0 values"),
        (("int64", [-1, 2]), [1, 2], example(x=[1]), "do not fit the shape [-1, 2]"),
        (("uint8", [-1, 2]), [b"ab"], example(x=[b"abc", b"d"]), "never padded or joined"),
        (("uint8", [2]), [b"ab"], example(x=[b"ab", b""]), "never padded or joined"),
        (("int64",), [1], example(x=[b"1"]), "is a BytesList, which cannot be read as int64"),
        (("string",), [b"a"], example(x=[1]), "is an Int64List, which cannot be read as string"),
        (("string", []), [b"a"], example(x=[b"\xff"]), "is not UTF-8. Declare it as uint8"),
        (("string", []), [b"a"], example(x=[b"a\0"]), "ends in a NUL"),
        (("string", []), [b"a"], example(x=[b"a", b"b"]), "holds 2 values"),
        (None, [1], example(x=[1.0]), "is a FloatList, but the first record made it a column of int64"),
        (None, [1], example(y=[1]), "failed to find column name 'x' among the record's features ['y']"),
        (None, [1], sized(1, entry("x")), "holds no list"),
        (None, [1], b"plain text", "cannot be read as a tf.train.Example"),
        (None, [1], b"\x13" * 65 + b"\x14" * 65, "nested deeper than the limit of 64"),
    ],
)
def test_a_bad_record_is_an_error_after_the_rows_before_it(tmp_path, decoder, schema, good, bad, phrase):
    good = example(x=good)
    rows, error = read(write(tmp_path / "a.tf", *[good] * 70, bad, good), schema and schema_of(*schema))
    assert len(rows) == 70
    assert f"Failed to parse file '{tmp_path / 'a.tf'}', offset {70 * len(framed(good))}: " in error and phrase in error


def test_the_earliest_bad_record_is_reported_whatever_its_column(tmp_path, decoder):
    schema = Schema()
    schema.add_column("a", "int8", [1])
    schema.add_column("b", "int8", [1])
    payloads = [example(a=a, b=b) for a, b in [([1], [1])] * 200 + [([1], [1, 1]), ([1], [999]), ([999], [1])]]
    rows, error = read(write(tmp_path / "a.tf", *payloads), schema)
    assert len(rows) == 200 and "feature 'b' holds 2 values" in error


def test_columns_list_chooses_and_orders_the_columns(tmp_path, decoder):
    path = write(tmp_path / "a.tf", example(a=[1], b=[2], c=[3]) + sized(1, entry("kindless")))
    schema = Schema()
    for name in ["a", "absent", "c"]:
        schema.add_column(name, "int64")
    for given in (None, schema):
        (row,), _ = read(path, given, ["c", "a"])
        assert [(name, cell.tolist()) for name, cell in row.items()] == [("c", [3]), ("a", [1])]
        with pytest.raises(RuntimeError, match="failed to find column name 'd'"):
            list(TFRecordDataset(path, given, ["d"]))


def test_the_sample_file_is_read_with_its_schema_file():
    rows, _ = read(TESTDATA / "examples.tfrecord", TESTDATA / "examples.schema.json")
    assert (len(rows), list(rows[5])) == (64, ["name", "pixels", "tokens", "label"])
    assert (rows[5]["name"], rows[5]["pixels"].shape, rows[5]["label"].dtype) == ("sample-05", (2, 3), np.int32)


def test_the_schemas_row_cap_holds_unless_num_samples_is_given(tmp_path):
    schema = Schema()
    schema.from_json({"numRows": 2, "columns": {"x": {"type": "int64"}}})
    files = numbered(tmp_path, 5)
    assert [len(numbers(files, schema, num_samples=count)) for count in (None, 0, 4, 9)] == [2, 2, 4, 5]
    assert TFRecordDataset(files, schema).get_dataset_size() == 2


def test_shards_take_whole_files_unless_rows_must_be_equal_or_files_are_few(tmp_path):
    files = numbered(tmp_path, 3, 1, 1)
    shards = lambda files, **options: [numbers(files, num_shards=2, shard_id=n, **options) for n in (0, 1)]  # noqa: E731
    assert shards(files) == [[0, 1, 2, 200], [100]]
    assert shards(files, shard_equal_rows=True) == [[0, 1, 2], [100, 200, 0]]
    assert shards(files[:1]) == [[0, 1], [2, 0]]


@pytest.mark.parametrize("schema", [None, schema_of("int64")])
def test_an_empty_file_has_no_rows(tmp_path, schema):
    dataset = TFRecordDataset(write(tmp_path / "a.tf"), schema)
    assert (list(dataset), dataset.get_dataset_size()) == ([], 0)


@pytest.mark.parametrize("columns", [None, ["x"]])
def test_a_file_that_is_filled_after_its_columns_were_taken_needs_a_schema(tmp_path, decoder, columns):
    path = write(tmp_path / "a.tf")
    inferred, declared = (TFRecordDataset(path, schema, columns) for schema in (None, schema_of("int64")))
    assert list(inferred) == list(declared) == []
    write(tmp_path / "a.tf", example(x=[7]))
    assert [x.tolist() for (x,) in declared] == [[7]]
    with pytest.raises(PipelineError, match=r"a\.tf.* had no record to take the columns from"):
        list(inferred)


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_give_every_row_in_order_and_shuffling_loses_none(tmp_path, decoder, shrink, workers):
    shrink(CHUNK_BYTES=1000)
    files = numbered(tmp_path, 100, 100, 100)
    found = {}
    for shuffle in (False, True):
        dataset = TFRecordDataset(files, shuffle=shuffle, num_parallel_workers=workers).batch(32)
        found[shuffle] = np.concatenate([x for (x,) in dataset.create_tuple_iterator(output_numpy=True)])[:, 0].tolist()
    assert found[False] == sorted(found[True]) == list(range(300)) != found[True]


@pytest.mark.parametrize(
    ("options", "kind", "phrase"),
    [
        ({"compression_type": "zip"}, ValueError, "compression_type must be"),
        ({"schema": 3}, TypeError, "schema must be"),
        ({"schema": Schema()}, RuntimeError, "has no columns"),
        ({"schema": schema_of("complex64")}, ValueError, "no complex numbers"),
        ({"schema": schema_of("int8"), "columns_list": ["y"]}, PipelineError, "failed to find column name 'y'"),
        ({"columns_list": ["x", "x"]}, ValueError, "duplicate"),
        ({"shard_equal_rows": "yes"}, TypeError, "shard_equal_rows"),
    ],
)
def test_bad_arguments_fail_at_the_call(tmp_path, options, kind, phrase):
    with pytest.raises(kind, match=re.escape(phrase)):
        TFRecordDataset(numbered(tmp_path, 1), **options)


def test_small_files_load_neither_kernels_nor_protobuf():
    script = f"""
import sys, streamlib
streamlib.config.set_debug_mode(True)
print(len(list(streamlib.TFRecordDataset({str(TESTDATA / "examples.tfrecord")!r}))))
print(*{{"llvmlite", "google.protobuf", "tensorflow"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["64"]


def test_a_prepared_format_reaches_a_worker_that_is_not_forked(tmp_path, decoder):
    (path,) = numbered(tmp_path, 3)
    format = tfrecord_format.TFRecordFormat([path], [], None, None, {})
    format.prepare()
    copy = pickle.loads(pickle.dumps(format))
    assert [x.tolist() for chunk in copy.split(path) for (x,) in copy.parse(chunk.records)] == [[[0], [1], [2]]]
