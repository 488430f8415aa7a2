"""JSONLinesDataset. The `json` module is the oracle."""

import json
import lzma
import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import support
from resuming import EPOCHS, check_resume
from support import debug_mode, exact
from textfiles import fault, first, rows_and_fault, write

import streamlib as ds
from streamlib._data.columns import cells
from streamlib._sources.json_lines.format import JSONLinesFormat


def text_of(objects):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in objects)


def dataset(folder, objects, *arguments, **options):
    return ds.JSONLinesDataset(
        write(folder, text_of(objects), "data.jsonl"), *arguments, **{"shuffle": False} | options
    )


def plain(dataset):
    return [[each.tolist() if isinstance(each, np.ndarray) else each for each in row] for row in support.rows(dataset)]


def chat(number):
    return {
        "id": number,
        "text": "é\u2028" * (number % 3),
        "score": number / 2 if number % 2 else number,
        "ok": number % 2 == 0,
        "ids": list(range(number % 4)),
        "tags": ["a", "bc"][: number % 3],
        "meta": {"source": f"s{number}", "rank": None},
        "messages": [{"role": "user", "content": "hi"}] * (number % 3),
    }


def test_columns_and_their_types(tmp_path):
    objects = list(map(chat, range(50)))
    data = dataset(tmp_path, objects)
    assert plain(data) == [list(each.values()) for each in objects]
    row = first(data)  # its score is written 0, and its lists are empty
    assert list(row) == list(objects[0])
    assert [row[name].dtype.str[1:] for name in ("id", "score", "ok", "ids")] == ["i8", "f8", "b1", "i8"]
    assert (row["text"].shape, row["tags"].dtype.kind, row["messages"]) == ((), "U", [])
    assert data.get_dataset_size() == 50


def test_batches_and_maps(tmp_path):
    data = dataset(tmp_path, map(chat, range(4)), ["ids", "messages", "meta.source"])
    batch = first(data.map(len, "messages").padded_batch(4, pad_info={"ids": (None, -1)}))
    assert batch["ids"].tolist() == [[-1, -1, -1], [0, -1, -1], [0, 1, -1], [0, 1, 2]]
    assert (batch["messages"].tolist(), batch["meta.source"].tolist()) == ([0, 1, 2, 0], ["s0", "s1", "s2", "s3"])


def test_stated_types_fills_and_paths(tmp_path):
    objects = [{"a.b": 1, "m": {"x": [1]}, "my key": 2}, {"a.b": None, "m": None, "my key": "two"}, {"my key": [None]}]
    data = dataset(
        tmp_path,
        objects,
        ["a.b", "m.x", "my key", "late"],
        column_types={"a.b": ds.float32, "m.x": ["uint8"], "my key": object},
        fill_nulls={"a.b": np.float32(0.5), "m.x": [], "late": ""},
    )
    assert plain(data) == [[1, [1], 2, ""], [0.5, [], "two", ""], [0.5, [], [None], ""]]
    assert (first(data)["a.b"].dtype, first(data)["m.x"].dtype) == (np.float32, np.uint8)


def test_one_value_fills_the_gaps_in_lists(tmp_path):
    data = dataset(tmp_path, [{"ids": [1, None]}, {"ids": None}, {}, {"ids": [2]}], fill_nulls={"ids": -1})
    assert plain(data) == [[[1, -1]], [[]], [[]], [[2]]]


def test_nan_as_python_writes_it(tmp_path):
    found = plain(dataset(tmp_path, [{"x": 1, "n": 1}, {"x": math.nan, "n": 2}, {"x": -math.inf, "n": 3}]))
    assert str(found) == "[[1.0, 1], [nan, 2], [-inf, 3]]"


GOOD = {"n": 1, "x": 0.5, "ids": [1], "s": "a", "b": True}


@pytest.mark.slow_except("{'n': None}-fill_nulls={'n': ...}", '{"y": [[[[[[[[[[[[[[[[[[[[[[[[-nested deeper')
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"n": 1.5}, "key 'n' holds 1.5, but its column is 'int64', as the first rows suggest"),
        ({"n": 1.0}, "column_types={'n': 'float64'}"),
        ({"n": True}, "key 'n' holds True"),
        ({"n": math.nan}, "key 'n' holds nan"),
        ({"n": "1"}, "key 'n' holds '1'"),
        ({"n": 2**63}, "does not fit int64. Pass column_types={'n': 'uint64'}"),
        ({"n": -(10**400)}, "does not fit int64. Pass column_types={'n': object}"),
        ({"n": None}, "fill_nulls={'n': ...}"),
        ({"x": 2**53 + 1}, "does not fit float64"),
        ({"x": False}, "key 'x' holds False"),
        ({"ids": [1, 2.5]}, "column_types={'ids': ['float64']}"),
        ({"ids": [1, None]}, "key 'ids' has a null in its list"),
        ({"ids": [1, 2**64 - 1]}, "column_types={'ids': ['uint64']}"),
        ({"s": 7}, "key 's' holds 7"),
        ({"b": 1}, "key 'b' holds 1"),
        ('{"n": 1}', "key 'x' is null or missing"),
        (json.dumps(GOOD).replace("0.5", "1e999"), "out of range"),
        (json.dumps(GOOD | {"y": math.nan}).replace("0.5", "1e999"), "failed to parse JSON"),
        (json.dumps(GOOD) * 2, "Each line must hold one whole object"),
        ("[1]", "Each line must hold one whole object"),
        ('{"y": ' + "[" * 300, "nested deeper"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_is_misread(tmp_path, change, reason):
    bad = change if isinstance(change, str) else GOOD | change
    with debug_mode():
        found, message = rows_and_fault(dataset(tmp_path, [GOOD] * 1001 + [bad, GOOD]))
    assert found == [list(GOOD.values())] * 1001
    assert "data.jsonl', line 1002: " in message
    assert reason in message


@pytest.mark.parametrize(("kind", "value"), [("int8", 128), ("uint8", -1), ("float16", 1e5), ("float32", 1e39)])
def test_a_narrow_type_never_wraps(tmp_path, kind, value):
    with debug_mode():
        found, message = rows_and_fault(dataset(tmp_path, [{"x": 1}, {"x": value}], column_types={"x": kind}))
    assert found == [[1]]
    assert f"does not fit {kind}" in message


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
@pytest.mark.parametrize(("mode", "count"), [("SKIP", 3), ("REPLACE", 7)])
def test_bad_rows_in_the_sample_are_only_bad_rows(tmp_path, mode, count):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    found = plain(dataset(tmp_path, ["{oops", {"n": "x"}, {"n": 1}, {"n": 2**70}, {"n": 2}, {}, {"n": 3}]))
    assert (len(found), {n for (n,) in found}) == (count, {1, 2, 3})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (json.dumps([GOOD, GOOD]), "begins with a JSON array"),
        (json.dumps([GOOD, GOOD], indent=2), "begins with a JSON array"),
        (f"\ufeff\r\n[\n{json.dumps(GOOD)},\n{json.dumps(GOOD)}\n]", "begins with a JSON array"),
        (json.dumps(GOOD, indent=2), "is pretty-printed"),
        (f'{{"data": [\n{json.dumps(GOOD)}\n]}}', "is pretty-printed"),
        ("n,x\n1,2\n", "Each line must hold one whole object"),
        ("{}\n", "has no keys"),
        ("\n \n", "There are no rows"),
    ],
)
def test_other_layouts_are_named_even_when_bad_rows_are_skipped(tmp_path, text, reason):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.raises(ds.PipelineError, match=reason):
        plain(ds.JSONLinesDataset(write(tmp_path, text, "data.json")))


def test_an_array_too_long_for_a_line_is_named(tmp_path):
    assert "looks like one JSON array" in fault(dataset(tmp_path, [[{"a": "x" * (1 << 20)}] * 33]))


@pytest.mark.parametrize(
    ("options", "kind", "reason"),
    [
        ({"columns_list": ["lable"]}, ds.PipelineError, "failed to find key 'lable'"),
        ({"columns_list": ["m", "m.x"]}, ValueError, "both 'm' and a key inside it"),
        ({"column_types": {"typo": "int8"}}, RuntimeError, "'typo' does not exist"),
        ({"column_types": {"n": "number"}}, TypeError, "must be a type"),
        ({"column_types": ["int8"]}, TypeError, "must be a dict"),
        ({"fill_nulls": {"typo": 0}}, RuntimeError, "'typo' does not exist"),
        ({"fill_nulls": {"n": b"x"}}, TypeError, "must be a number"),
        ({"fill_nulls": {"n": ""}}, ValueError, "does not fit"),
        ({"fill_nulls": {"n": -1}, "column_types": {"n": "uint8"}}, ValueError, "does not fit"),
    ],
)
def test_bad_arguments(tmp_path, options, kind, reason):
    with pytest.raises(kind, match=reason):
        plain(dataset(tmp_path, [{"n": 1, "m": {"x": 1}}], **options))


def test_late_values_and_keys(tmp_path):
    paths = [
        write(tmp_path, '{"note": null}\n' * 100_000 + '{"note": "late"}', "1.jsonl"),
        write(tmp_path, '{"fresh": 7}', "2.jsonl"),
    ]
    data = ds.JSONLinesDataset(paths, ["note", "fresh"], shuffle=False, fill_nulls={"note": "", "fresh": -1})
    assert plain(data.skip(99_999)) == [["", -1], ["late", -1], ["", 7]]


def test_no_value_depends_on_where_blocks_are_cut(tmp_path):
    path = str(write(tmp_path, text_of(map(chat, range(200))), "data.jsonl"))
    format, chance = JSONLinesFormat([path], None, None, None, "utf-8"), random.Random(0)
    ((records, *_),) = format.split(path)

    def parsed(records):
        return [exact(list(row)) for part in format.parse(records) for row in zip(*map(cells, part), strict=True)]

    whole = parsed(records)
    for _ in range(100):
        chosen = chance.sample(range(200), chance.randint(1, 4))
        assert parsed(records[np.array(chosen)]) == [whole[row] for row in chosen]


def test_the_sample_is_bounded_in_bytes(tmp_path):
    assert dataset(tmp_path, [{"a": "x" * (8 << 20)}, {"a": "", "b": 1}]).get_col_names() == ["a"]


@pytest.mark.slow_except("1-fork", "4-fork")
@pytest.mark.parametrize(("workers", "method"), [(1, "fork"), (2, "spawn"), (4, "fork")])
def test_same_bytes(tmp_path, workers, method):
    ds.config.set_seed(1)
    data = dataset(tmp_path, map(chat, range(300)), shuffle=True, num_parallel_workers=workers)
    with debug_mode():
        expected = exact(support.rows(data))
    ds.config.set_multiprocessing_start_method(method)
    assert exact(support.rows(data)) == expected


@pytest.mark.slow
def test_resume(tmp_path, shrink):
    shrink(CHUNK_BYTES=512)
    ds.config.set_seed(1)

    def make(workers):
        data = dataset(tmp_path, map(chat, range(12)), num_parallel_workers=workers)
        return data.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    check_resume(make, every_step=True)


def test_half_a_surrogate_pair_is_named(tmp_path):
    for row in ({"text": "cut \ud83d"}, {"text": "b", "other": ["\ud83d and on"]}):
        got, error = support.until_fault(dataset(tmp_path, [{"text": "\U0001f600"}, row], ["text"]))
        assert got == ["\U0001f600"] and 'line 2: failed to parse JSON: "\\ud83d" is half of a surrogate' in str(error)


@pytest.mark.parametrize("fills", [None, {"chat.role": ""}])
def test_a_dotted_key_inside_what_is_no_object_is_named(tmp_path, fills):
    objects = [{"chat": {"role": "a"}}, {"chat": [{"role": "b"}]}]
    got, error = support.until_fault(dataset(tmp_path, objects, ["chat.role"], fill_nulls=fills))
    assert got == ["a"] and "line 2: key 'chat' holds [" in str(error) and "not an object" in str(error)


def test_xz_and_parquet_are_not_taken_for_another_encoding(tmp_path):
    pq.write_table(pa.table({"a": [1]}), table := tmp_path / "a.parquet")
    for path, words in [(write(tmp_path, lzma.compress(b"{}"), "a.jsonl"), "with xz"), (table, "ParquetDataset")]:
        for encoding in ("utf-8", "latin-1"):
            with pytest.raises(ds.PipelineError, match=words):
                plain(ds.JSONLinesDataset(path, encoding=encoding))
