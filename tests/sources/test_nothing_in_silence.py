"""What the readers of text and tar files leave out or change, they warn of, and the way out works."""

import io
import json
import random
import tarfile

import numpy as np
import pytest
from textfiles import fault, first, rows, rows_and_fault, told, write

import streamlib as sl
from streamlib._base import row_order

MANY = pytest.mark.parametrize("times", [1, 300])  # CSV reads a few records in Python, and many with Arrow


def text(path, **arguments):
    return sl.TextFileDataset(path, shuffle=False, **arguments)


def table(path, defaults=None, **arguments):
    return sl.CSVDataset(path, column_defaults=defaults, shuffle=False, **arguments)


def zipped(dataset):
    return sl.zip((dataset, sl.NumpySlicesDataset(np.arange(dataset.get_dataset_size()), ["n"], shuffle=False)))


@pytest.mark.parametrize("end", ["\r\n", *(pytest.param(end, marks=pytest.mark.slow) for end in "\n\r")])
@pytest.mark.parametrize("chunk_bytes", [5, *(pytest.param(size, marks=pytest.mark.slow) for size in (4, 6, 1 << 20))])
@pytest.mark.parametrize(("content", "line"), [("|a|b|", 1), ("a|bc|||||||d", 3), ("a|b|||", None), ("a|bcd", None)])
def test_an_empty_line_before_a_row_is_told_only_in_a_zip(tmp_path, monkeypatch, end, chunk_bytes, content, line):
    monkeypatch.setattr(row_order, "CHUNK_BYTES", chunk_bytes)
    path = write(tmp_path, content.replace("|", end))
    assert told(text, path)[1] == told(zipped, text(path, keep_empty_lines=True))[1] == []
    messages = told(zipped, text(path))[1]
    assert [f"line {line}: an empty line" in each for each in messages] == [True] * bool(line)


def test_a_stray_cr_is_told_in_a_zip_and_can_stay_in_its_line(tmp_path):
    path = write(tmp_path, "a\nb\rc\r\nd\n")
    (message,) = told(zipped, text(path))[1]
    assert "line 2: a lone CR" in message
    assert told(zipped, text(path, keep_empty_lines=True)) == ([["a", 0], ["b\rc", 1], ["d", 2]], [])
    assert told(zipped, text(write(tmp_path, "a\r\r\nb\r\r\n")))[1] == []


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["a.txt", "a.txt.xz"])
def test_kept_lines_are_the_lines_in_any_shard(tmp_path, monkeypatch, end, name):
    monkeypatch.setattr(row_order, "CHUNK_BYTES", 16)
    lines = random.Random(0).choices(["", "", " ", "é", "word"], k=90)
    path = write(tmp_path, "\ufeff" + "".join(line + end for line in lines), name)
    shards = [text(path, keep_empty_lines=True, num_shards=3, shard_id=number) for number in range(3)]
    assert [line for shard in shards for (line,) in rows(shard)] == lines


def test_a_state_is_refused_with_other_lines(tmp_path):
    path = write(tmp_path, "a\n\nb\n")
    with text(path).create_tuple_iterator() as iterator:
        state = iterator.state_dict()
    with pytest.raises((ValueError, RuntimeError), match="keep_empty_lines"):
        text(path, keep_empty_lines=True).create_tuple_iterator().load_state_dict(state)


@pytest.mark.slow_except(",,,-300")
@MANY
@pytest.mark.parametrize("empty", [",", '"",""', " , ", ",,,"])
def test_a_record_of_missing_numbers_is_told_or_kept(tmp_path, times, empty):
    path = write(tmp_path, "\na,b\n" + f"1,x\n\n{empty}\n" * times)
    found, (message,) = told(table, path, [-1, ""])
    assert found == [[1, "x"]] * times
    assert "line 5: a record of only empty fields" in message
    kept = [[1, "x"], [-1, ""], [-1, " " * (empty == " , ")]]
    assert told(table, path, [-1, ""], keep_empty_lines=True) == (kept * times, [])


@pytest.mark.slow
@MANY
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_empty_lines_of_one_column(tmp_path, times, end):
    path = write(tmp_path, ("|a|" + "1||2|" * times).replace("|", end))
    found, (message,) = told(table, path, [-1])
    assert (found, "may be a missing number" in message) == ([[1], [2]] * times, True)
    assert told(table, path)[1] == []
    for clean in ("|a|1|2|||", "a,b|1,x||2,y|"):
        assert told(table, write(tmp_path, clean.replace("|", end), "clean.csv"), [-1])[1] == []
    assert rows(table(path, [-1], keep_empty_lines=True)) == [[1], [-1], [2]] * times
    assert rows(table(path, keep_empty_lines=True)) == [["1"], [""], ["2"]] * times
    (message,) = told(zipped, table(path, [-1]))[1]
    assert "an empty line is skipped" in message


def test_an_ordinary_table_in_a_zip_gives_no_warning(tmp_path):
    path = write(tmp_path, '\na,b,c\n0.1,"x\n\ny\rz",1e15\n16777216,y,6.02214076e23\nnan,z,-inf\n\n')
    assert told(zipped, table(path, [0.0, "", 0.0]))[1] == []


@MANY
def test_words_for_missing_numbers_and_for_bools(tmp_path, times):
    path = write(tmp_path, "n,x,ok,land\n" + 'NA,"\\N",True,NA\n -999,nan, false,\n3,1.5,NA,x\n4,,0,y\n' * times)
    dataset = table(path, [-1, 0.5, True, ""], null_values=["NA", "\\N", "-999", "nan"])
    assert rows(dataset) == [[-1, 0.5, 1, "NA"], [-1, 0.5, 0, ""], [3, 1.5, 1, "x"], [4, 0.5, 0, "y"]] * times
    assert first(dataset)["ok"].dtype == np.int32


@MANY
def test_words_are_refused_where_they_were_not_asked_for(tmp_path, times):
    path = write(tmp_path, "a,b\n" + "TRUE,1\n" * times + "1,True\n")
    found, message = rows_and_fault(table(path, [np.False_, 0]))
    assert found == [[1, 1]] * times
    assert "pass False for it" in message
    assert "null_values=['NA']" in fault(table(write(tmp_path, "a\nNA\n"), [0]))
    with pytest.raises(ValueError, match="columns of numbers"):
        table(path, null_values=["NA"])
    with pytest.raises(TypeError, match="list of words"):
        table(path, [0], null_values="NA")


@MANY
@pytest.mark.parametrize("number", ["16777217", "-1700000001.0", "1700000001"])
def test_a_rounded_whole_number_in_a_table_is_told(tmp_path, times, number):
    path = write(tmp_path, "a,t,c\n0.1,1,x\n" + f"0.1,{number},y\n" * times)
    (message,) = told(table, path, [0.0, 0.0], num_parallel_workers=1)[1]
    assert f"line 3: float32 rounds the whole number {int(float(number))} to " in message
    assert "column 't'" in message
    found, messages = told(table, path, [0.0, np.float64(0)])
    assert (found[-1][1], messages) == (float(number), [])


def objects(folder, records, *columns, **arguments):
    path = write(folder, "".join(json.dumps(record) + "\n" for record in records), "a.jsonl")
    return sl.JSONLinesDataset(path, list(columns) or None, shuffle=False, **arguments)


@pytest.mark.parametrize("fills", [None, {"t": None}])
@pytest.mark.parametrize(("kind", "values"), [("float32", [0.1, 2**24 + 1]), (["float32"], [[0.1, 3], [2**24 + 1]])])
def test_a_rounded_whole_number_in_json_is_told(tmp_path, kind, values, fills):
    records = [{"t": value} for value in values + [None] * bool(fills)]
    (message,) = told(objects, tmp_path, records, column_types={"t": kind}, fill_nulls=fills)[1]
    assert "line 2: float32 rounds the whole number 16777217 to 16777216" in message
    assert told(objects, tmp_path, records[:1], column_types={"t": kind})[1] == []


def test_a_rounded_whole_number_in_clue_is_told(tmp_path):
    lines = [json.dumps({"id": number, "sentence": "a"}) for number in (0.1, 1700000001, 1700000001.0)]
    (message,) = told(sl.CLUEDataset, write(tmp_path, "\n".join(lines)), "IFLYTEK", "test", shuffle=False)[1]
    assert "line 3: float32 rounds" in message


@pytest.mark.parametrize("workers", [1, 2])
def test_each_late_key_is_told_once(tmp_path, workers):
    records = [{"n": 0.0}] * 1000 + [{"n": 1.0, "w": 2}] * 50 + [{"w": 3, "n": np.inf, 'a"b': [1]}]
    found, (one, other) = told(objects, tmp_path, records, num_parallel_workers=workers)
    assert found == [[record["n"]] for record in records]
    assert "line 1001: key 'w' is left out" in one
    assert "line 1051: key 'a\"b' is left out" in other
    assert told(objects, tmp_path, records, "n")[1] == []
    assert rows(objects(tmp_path, records, "w", fill_nulls={"w": None}))[999:1001] == [[None], [2]]


def test_the_way_out_reads_a_late_key_with_a_dot(tmp_path):
    records = [{"n": 0}] * 1000 + [{"n": 1, "a.b": 2}, {"n": 1, "a": {"b": 3}}]
    assert "fill_nulls={'a.b': None}" in told(objects, tmp_path, records)[1][0]
    assert rows(objects(tmp_path, records, "a.b", fill_nulls={"a.b": None}))[999:] == [[None], [2], [3]]


def test_endless_late_keys_are_neither_a_flood_nor_hide_a_bad_row(tmp_path):
    records = [{"n": 0}] * 1000 + [{"n": 1, f"k{number}": 0} for number in range(100)]
    found, messages = told(objects, tmp_path, records, num_parallel_workers=1)
    assert (len(found), len(messages)) == (1100, 5)
    with pytest.warns(sl.PipelineWarning):
        found, message = rows_and_fault(objects(tmp_path, [*records[:1002], {"new": 1, "n": "x"}]))
    assert len(found) == 1002
    assert "key 'n' holds 'x'" in message


@pytest.mark.slow_except("value7")
@pytest.mark.parametrize("value", [7, 0.5, True, "é", [1, 2], ["a"], {"a": [1]}, [[1], []]])
def test_none_keeps_a_null_in_json(tmp_path, value):
    records = [{"x": value}, {"x": None}, {"x": value}, {}, {}, {}]
    dataset = objects(tmp_path, records, fill_nulls={"x": None})
    assert rows(dataset) == [[record.get("x")] for record in records]
    assert rows(dataset.skip(3).batch(3)) == [[[None] * 3]]
    assert rows(objects(tmp_path, [{"n": 1}], "x", fill_nulls={"x": None})) == [[None]]


def test_none_keeps_nulls_inside_lists_and_faults_keep_their_place(tmp_path):
    records = [{"x": [1, None]}, {"x": None}, {"x": [2]}, {"x": [None, 300]}]
    found, message = rows_and_fault(objects(tmp_path, records, fill_nulls={"x": None}, column_types={"x": ["int8"]}))
    assert found == [[[1, None]], [None], [[2]]]
    assert "line 4" in message


def test_lists_of_lists_from_json_are_padded(tmp_path):
    dataset = objects(tmp_path, [{"x": [[1, 2], [3]]}, {"x": []}, {"x": [[4]]}])
    expected = [[[1, 2], [3, -1]], [[-1, -1], [-1, -1]], [[4, -1], [-1, -1]]]
    assert rows(dataset.padded_batch(3, pad_info={"x": (None, -1)})) == [[expected]]


def shard(folder, members, *columns, **arguments):
    with tarfile.open(folder / "a.tar", "w") as archive:
        for name, data in members.items() if isinstance(members, dict) else dict.fromkeys(members, b"1").items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return sl.WebDataset(folder / "a.tar", list(columns) or None, shuffle=False, **arguments)


def test_a_sample_that_is_a_symbolic_link_is_told(tmp_path):
    (folder := tmp_path / "files").mkdir()
    write(tmp_path, "linked", "elsewhere")
    write(folder, "own", "0.txt")
    (folder / "1.txt").symlink_to(tmp_path / "elsewhere")
    for dereference, texts in [(False, ["own"]), (True, ["own", "linked"])]:
        with tarfile.open(tmp_path / "a.tar", "w", dereference=dereference) as archive:
            archive.add(folder, "d")
        found, messages = told(sl.WebDataset, tmp_path / "a.tar", ["txt"], shuffle=False)
        assert found == [[each] for each in texts]
        assert ["'d/1.txt' is skipped" in each for each in messages] == [True] * (not dereference)


def test_each_late_member_is_told_once(tmp_path):
    names = ["0.txt", "1.cls", "1.txt", "2.cls", "2.json", "2.txt"]
    found, (one, other) = told(shard, tmp_path, names)
    assert found == [["0", "1"], ["1", "1"], ["2", "1"]]
    assert "member '1.cls' is left out" in one
    assert "member '2.json' is left out" in other
    assert told(shard, tmp_path, names, "txt")[1] == []


@pytest.mark.parametrize(
    ("name", "fill", "expected"),
    [
        ("cls", np.int32(-1), -1),
        ("txt", "", ""),
        ("json", {"a": [1]}, {"a": [1]}),
        ("npy", np.ones((1, 2)), [[1, 1]]),
        ("jpg", b"ab", [97, 98]),
        *[(name, None, None) for name in ("cls", "txt", "json", "npy", "jpg")],
    ],
)
def test_a_missing_member_is_filled(tmp_path, name, fill, expected):
    assert rows(shard(tmp_path, ["0.bin", "1.bin"], name, fill_nulls={name: fill})) == [[expected]] * 2


def test_the_fill_for_an_array_takes_its_type(tmp_path):
    np.save(array := io.BytesIO(), np.array([1, 2], np.int16))
    members = {"0.cls": b"0", "1.npy": array.getvalue()}
    for fill, expected in [([0, 0], [0, 0]), (np.zeros(2), [0, 0]), ([], []), (0, [])]:
        filled = first(shard(tmp_path, members, "npy", fill_nulls={"npy": fill}))["npy"]
        assert (filled.tolist(), filled.dtype) == (expected, np.int16)
    for fill in ([0.5], "a", [70_000]):
        with pytest.raises(ValueError, match=r"does not fit.*int16"):
            shard(tmp_path, members, "npy", fill_nulls={"npy": fill})


def test_fills_stand_beside_values_and_for_a_null(tmp_path):
    members = {"0.cls": b"7", "0.json": b"null", "1.json": b"[1]"}
    assert rows(shard(tmp_path, members, fill_nulls={"cls": None, "json": []})) == [["0", 7, []], ["1", None, [1]]]
    assert "fill_nulls" in fault(shard(tmp_path, members))
    for name, fill in [("cls", "7"), ("cls", 0.5), ("txt", 0), ("jpg", 3), ("npy", object())]:
        with pytest.raises(ValueError, match="does not fit"):
            shard(tmp_path, members, name, fill_nulls={name: fill})
    with pytest.raises((ValueError, RuntimeError), match="png"):
        shard(tmp_path, members, fill_nulls={"png": None})


@pytest.mark.parametrize(
    ("names", "merged"),
    [
        (["cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg"], True),
        ([f"v1.{number}.jpg" for number in range(30)], True),
        ([f"v1.{number}.jpg" for number in range(30)] + ["v1.json"], False),
        (["001.0.jpg", "001.1.jpg", "002.0.jpg", "002.1.jpg"], False),
        (["a.left.jpg", "a.right.jpg"], False),
    ],
)
def test_dots_that_merge_samples_are_told(tmp_path, names, merged):
    assert ["first dot" in message for message in told(shard, tmp_path, names)[1]] == [True] * merged
    assert told(shard, tmp_path, names, *{name.partition(".")[2] for name in names})[1] == []


def test_dots_are_named_where_they_hide_a_member(tmp_path):
    names = ["cat.0.jpg", "cat.1.jpg"]
    assert "first dot" in told(shard, tmp_path, names, "jpg", fill_nulls={"jpg": None})[1][0]
    assert "first dot" in fault(shard(tmp_path, ["john.doe.jpg"], "jpg"))
