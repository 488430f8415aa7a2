"""ArrowDataset over tables and files. Arrow's own `to_pylist` is the oracle."""

import datetime
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import debug_mode, rows, until_fault, values

import streamlib as ds


def plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def read(source, **arguments):
    with debug_mode():
        dataset = ds.ArrowDataset(source, **{"shuffle": None if "sampler" in arguments else False} | arguments)
        return [dict(zip(dataset.get_col_names(), plain(row), strict=True)) for row in rows(dataset)]


def varied(count):
    each = range(count)
    chat = [[{"role": "ab"[turn % 2], "text": None if row % 5 else "é"} for turn in range(row % 3)] for row in each]
    return pa.table(
        {
            "x": pa.array(each, pa.int32()),
            "flag": [row % 3 == 0 for row in each],
            "ids": pa.array([list(range(row, row + row % 4)) for row in each], pa.list_(pa.uint16())),
            "large": pa.array([[row / 2] * (row % 2) for row in each], pa.large_list(pa.float32())),
            "pair": pa.array([[row, -row] for row in each], pa.list_(pa.int8() if count < 99 else pa.int64(), 2)),
            "deep": [[[row] * inner for inner in range(1, row % 3 + 2)] for row in each],
            "words": [["w" * (row % 3 + 1)] * (row % 2 + 1) for row in each],
            "text": ["é" * (row % 4) for row in each],
            "blob": [b"\0" * (row % 3) for row in each],
            "kind": pa.array(["xyz"[row % 3] for row in each]).dictionary_encode(),
            "day": [datetime.date(2020, 1, row % 28 + 1) for row in each],
            "chat": chat,
            "meta": [{"n": row, "tags": ["t"] * (row % 2)} for row in each],
        }
    )


def write(path, table, new=pa.ipc.new_stream, chunk=7, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, chunk)
    return path


@pytest.mark.slow_except("table-150", "stream-7")
@pytest.mark.parametrize("chunk", [1, 7, 150])
@pytest.mark.parametrize("form", ["table", "stream", "file", "compressed"])
def test_any_rows_in_any_order_are_arrows_own(tmp_path, form, chunk):
    table = varied(303).slice(3)
    source = pa.Table.from_batches(table.to_batches(chunk))
    if form != "table":
        new = pa.ipc.new_stream if form == "stream" else pa.ipc.new_file
        options = {"compression": "zstd"} if form == "compressed" else {}
        parts = [table[:200], table[:0], table[200:]]
        source = [write(tmp_path / f"{at}.arrow", part, new, chunk, **options) for at, part in enumerate(parts)]
    order, expected = (
        [*np.random.default_rng(chunk).integers(300, size=90).tolist(), *range(190, 210)],
        table.to_pylist(),
    )
    assert read(source, sampler=ds.SubsetSampler(order)) == [expected[index] for index in order]


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_each_row_once_with_its_types(tmp_path, method):
    ds.config.set_multiprocessing_start_method(method)
    table = varied(60)
    for source in (table, write(tmp_path / "a.arrow", table)):
        got = sorted(rows(ds.ArrowDataset(source, ["x", "ids", "pair", "chat"])), key=lambda row: row[0])
        assert [row[3] for row in got] == table["chat"].to_pylist()
        assert [(str(cell.dtype), cell.shape) for cell in got[2][:3]] == [
            ("int32", ()),
            ("uint16", (2,)),
            ("int8", (2,)),
        ]


def test_views_and_tensors():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(600.0).reshape(100, 2, 3))
    table = pa.table({"view": pa.array([str(row) * 9 for row in range(100)], pa.string_view()), "tensor": tensors})
    order = list(range(99, 0, -1))
    expected = [{"view": str(row) * 9, "tensor": (np.arange(6.0).reshape(2, 3) + 6 * row).tolist()} for row in order]
    assert read(table, sampler=ds.SubsetSampler(order)) == expected


def test_writing_to_a_row_leaves_the_table_alone():
    table = pa.table({"x": [1, 2], "ids": [[1], [2, 3]]})
    with debug_mode():
        for row in rows(ds.ArrowDataset(table, shuffle=False)):
            for cell in row:
                cell[...] = 0
    assert table.to_pydict() == {"x": [1, 2], "ids": [[1], [2, 3]]}


def test_a_pickle_holds_a_files_name_and_a_tables_rows_once(tmp_path):
    table = pa.table({"x": np.arange(100_000)})
    sliced, path = pa.Table.from_batches(table.to_batches(5000)), write(tmp_path / "a.arrow", table, chunk=5000)
    assert len(pickle.dumps(ds.ArrowDataset(path)._node.op)) < 5000
    assert len(pickle.dumps(ds.ArrowDataset(sliced)._node.op)) < 1.1 * table.nbytes


@pytest.mark.parametrize(("good", "fill"), [(1, 0), ("a", ""), ([1], [7, 8]), ({"a": 1}, {"a": 0}), ([{"a": 1}], [])])
def test_a_null_is_a_bad_row_unless_it_is_filled_or_kept(good, fill):
    table = pa.table({"x": [0, 1, 2], "y": [good, None, good]})
    with debug_mode():
        got, error = until_fault(ds.ArrowDataset(table, shuffle=False))
    assert got == [0] and "(source index 1): column 'y' holds a null" in str(error)
    for value in (fill, None):
        assert [row["y"] for row in read(table, fill_nulls={"y": value})] == [good, value, good]
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.warns(ds.PipelineWarning, match="skipped"):
        assert [row["x"] for row in read(table)] == [0, 2]


def test_lengths_come_from_the_offsets():
    table = pa.Table.from_batches(varied(43).slice(3).append_column("holed", [[[1], None] * 20]).to_batches(7))
    step, indices = ds.ArrowDataset(table)._node.op, np.array([39, 0, 7, 7, 22, 6])
    for name in ("ids", "large", "pair"):
        assert step.lengths(name, indices).tolist() == [len(table[name][index]) for index in indices.tolist()]
        assert step.lengths(name, indices[:0]).tolist() == []
    assert [step.lengths(name, indices) for name in ("x", "text", "chat", "deep", "holed")] == [None] * 5


@pytest.mark.parametrize("longest", [3, 5000])
def test_arrays_in_memory_tell_their_lengths_too(longest):
    data = {"ids": [np.arange(size) for size in (longest, 0, 2)], "even": np.ones((3, 4)), "text": ["a", "b", "c"]}
    step, indices = ds.NumpySlicesDataset(data)._node.op, np.array([2, 0, 0, 1])
    assert plain([step.lengths(name, indices) for name in data]) == [[2, longest, longest, 0], [4] * 4, None]


def test_the_features_of_older_datasets_are_understood():
    files = [{"bytes": b"a", "path": None}]
    features = {"listed": [{"_type": "Image"}], "columns": {"_type": "Sequence", "feature": {"a": {"_type": "Image"}}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"listed": [files], "columns": [{"a": files}]}, metadata=metadata)
    assert read(table) == [{"listed": [b"a"], "columns": {"a": [b"a"]}}]


def test_media_features_give_bytes_from_the_table_or_from_their_files(tmp_path):
    (tmp_path / "b.png").write_bytes(b"from a file")
    files = [{"bytes": b"held\0", "path": None}, {"bytes": None, "path": str(tmp_path / "b.png")}]
    features = {"image": {"_type": "Image"}, "clips": {"_type": "List", "feature": {"_type": "Audio"}}}
    table = pa.table(
        {"image": files, "clips": [files, []], "other": files},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    assert read(table) == [
        {"image": b"held\0", "clips": [b"held\0", b"from a file"], "other": files[0]},
        {"image": b"from a file", "clips": [], "other": files[1]},
    ]
    (tmp_path / "b.png").unlink()
    with pytest.raises(ds.PipelineError, match=r"source index 0.*'clips' holds no bytes, and its file .*b\.png"):
        read(table)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, new):
    whole = write(tmp_path / "whole.arrow", pa.table({"x": [1, 2, 3]}), new, 1).read_bytes()
    for size in range(0, len(whole), 8):
        (tmp_path / f"{size}.arrow").write_bytes(whole[:size])
        with pytest.raises(ds.PipelineError, match=f"Failed to read file .*{size}.arrow"):
            ds.ArrowDataset(tmp_path / f"{size}.arrow")


@pytest.mark.parametrize("item", ["abc", [1, 2, 3], [{"a": "x"}, {"a": "y"}, {"a": "z"}]])
def test_damaged_offsets_are_an_error_and_no_crash(tmp_path, item):
    path = write(tmp_path / "a.arrow", pa.table({"x": [item] * 3}))
    offsets = np.array([0, 3, 6, 9], "<i4")
    path.write_bytes(path.read_bytes().replace(offsets.tobytes(), (offsets * [1, 2**28, 1, 1]).astype("<i4").tobytes()))
    with pytest.raises(ds.PipelineError, match=r"a\.arrow.*rows 0 to 2 are damaged"):
        read(path)


def test_a_file_that_changes_is_not_read(tmp_path):
    dataset = ds.ArrowDataset(write(tmp_path / "a.arrow", pa.table({"x": range(5000)})))
    write(tmp_path / "a.arrow", pa.table({"x": [1]}))
    with pytest.raises(ds.PipelineError, match="has changed since the dataset was created"):
        rows(dataset)


def test_a_cache_tells_tables_apart(tmp_path):
    with debug_mode():
        for numbers in ([1, 2], [3, 4], [1, 2]):
            assert values(ds.ArrowDataset(pa.table({"x": numbers}), shuffle=False).cache(tmp_path)) == numbers
    assert len(list(tmp_path.iterdir())) == 2


def test_what_cannot_be_read_is_refused_at_the_call(tmp_path):
    table = pa.table({"x": [1], "y": [2]})
    pq.write_table(table, tmp_path / "a.parquet")
    files = [write(tmp_path / "a.arrow", table), write(tmp_path / "b.arrow", pa.table({"x": [3], "y": ["b"]}))]
    (tmp_path / "twice.arrow").write_bytes(files[0].read_bytes() * 2)
    assert read(files, columns_list=["x"]) == [{"x": 1}, {"x": 3}]
    for source, arguments, kind, words in [
        (files, {}, ds.PipelineError, "y: string.*b.arrow.*y: int64"),
        (tmp_path / "a.parquet", {}, ds.PipelineError, "Use ParquetDataset"),
        (tmp_path / "twice.arrow", {}, ds.PipelineError, "one stream a file"),
        (tmp_path, {}, ds.PipelineError, "not one that save_to_disk wrote"),
        ("s3://bucket/a.arrow", {}, ValueError, "Download it first"),
        ({"train": table}, {}, TypeError, "pass one split"),
        (iter([]), {}, TypeError, "GeneratorDataset"),
        (table, {"columns_list": ["z"]}, ds.PipelineError, "failed to find column name 'z'"),
        (table, {"fill_nulls": {"x": "a"}}, ValueError, "does not fit column 'x'"),
        (pa.table([[1], [2]], ["x", "x"]), {}, ds.PipelineError, "two columns 'x'"),
        (pa.table({"x": [{}]}), {}, ds.PipelineError, "makes no array"),
    ]:
        with pytest.raises(kind, match=words):
            ds.ArrowDataset(source, **arguments)


def test_a_table_without_rows_gives_none():
    assert read(varied(3)[:0]) == []
