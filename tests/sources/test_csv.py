import csv
import io
import math
import re

import numpy as np
import pytest
from textfiles import fault, first, rows, rows_and_fault, write

import streamlib
from streamlib import CSVDataset
from streamlib._base.row_order import CHUNK_BYTES


@pytest.fixture
def table(tmp_path):
    def make(content, defaults=None, names=None, **options):
        options.setdefault("shuffle", False)
        names = list(names) if names else None
        return CSVDataset(write(tmp_path, content), column_defaults=defaults, column_names=names, **options)

    return make


def test_header_names_the_columns_and_defaults_type_them(table):
    row = first(table("n,x,big,fine,flag,word,rest\n1,2,3,0.1,1,5,6\n", [0, 0.0, np.int64(0), np.float64(0), True, ""]))
    assert {name: (value.dtype, value.shape, value.item()) for name, value in row.items()} == {
        "n": (np.int32, (), 1),
        "x": (np.float32, (), 2.0),
        "big": (np.int64, (), 3),
        "fine": (np.float64, (), 0.1),
        "flag": (np.int32, (), 1),
        "word": ("U1", (), "5"),
        "rest": ("U1", (), "6"),
    }


def test_with_names_the_first_line_is_data(table):
    assert rows(table("a|b\nc|d", names="xy", field_delim="|")) == [["a", "b"], ["c", "d"]]


def test_steps_samples_and_shards(table):
    def numbers(**options):
        return table("10\n20\n30", [0], "n", **options)

    assert rows(numbers().repeat(2).skip(2)) == [[30], [10], [20], [30]]
    assert rows(numbers(num_samples=2)) == [[10], [20]]
    assert rows(numbers(num_shards=2, shard_id=1)) == [[30], [10]]
    assert sorted(rows(numbers(shuffle=True))) == [[10], [20], [30]]


def test_files_follow_one_another_and_empty_ones_add_nothing(tmp_path):
    contents = ["", "k,v\n1,a\n", "k,v\n", "\n\nk,v\n2,b"]
    paths = [write(tmp_path, content, f"part [{index}].csv") for index, content in enumerate(contents)]
    assert rows(CSVDataset(paths, column_defaults=[0], shuffle=False)) == [[1, "a"], [2, "b"]]


def test_headers_must_agree(tmp_path):
    paths = [write(tmp_path, "k,v\n1,a\n", "one.csv"), write(tmp_path, "v,k\nb,2\n", "two.csv")]
    found, message = rows_and_fault(CSVDataset(paths, shuffle=False))
    assert found == [["1", "a"]]
    assert "two.csv', line 1: the header ['v', 'k'] differs" in message


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n"])
def test_no_rows_at_all(table, content):
    assert "can't read the data file" in fault(table(content))


def test_quoting(table):
    content = '"x,y","say ""hi""","up\r\ndown"," z "\n5" nail,"",你好, "q"\n'
    assert rows(table(content, names="abcd")) == [
        ["x,y", 'say "hi"', "up\r\ndown", " z "],
        ['5" nail', "", "你好", ' "q"'],
    ]


def test_other_quotes_and_none(table):
    assert rows(table("'a,b',\"c\n", names="xy", quote_char="'")) == [["a,b", '"c']]
    assert rows(table('"a,b"\n"c,d\n', names="xy", quote_char=None)) == [['"a', 'b"'], ['"c', "d"]]


def test_text_stays_as_written(table):
    words = ["NA", "null", "007", "nan", " 1 ", "", "TRUE"]
    assert rows(table("".join(f"{word},1\n" for word in words * 300), ["x", 0], "wn")) == [[w, 1] for w in words] * 300


def test_numbers_as_people_write_them(table):
    content = '+1, 2.5 \n" -7 ",1E3\n007,-inf\n,\t\n8,\n,1e-60\n'
    expected = [[1, 2.5], [-7, 1000.0], [7, -math.inf], [8, 0.5], [-1, 0.0]]
    assert rows(table(content * 300, [-1, 0.5], "nx")) == expected * 300


def test_empty_rows(table):
    content = 'a,b\n1,2\n,\n\n"",""\n  \n3,4\n'
    assert rows(table(content)) == [["1", "2"], ["", ""], ["", ""], ["3", "4"]]
    assert rows(table(content, [0])) == [[1, "2"], [3, "4"]]
    assert table(content, [0]).get_dataset_size() == 2
    assert rows(table('word\n \n""\n')) == [[" "], [""]]


def test_size_honours_quotes_and_converts_nothing(table):
    assert table('one,"t\nw\no"\n\n"\n",4\n5,6\n\n', [0, 0.0], "ab").get_dataset_size() == 3


def test_unnamed_columns_at_the_edges(table):
    assert list(first(table(",a,b\n0,x,y\n"))) == ["column_0", "a", "b"]
    found, message = rows_and_fault(table("a,b,\n" + "x,y,\n" * 2000 + "x,y,z\n"))
    assert found == [["x", "y"]] * 2000
    assert "line 2002: a field holds a value, but has no name" in message


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1,2,3\n", "expected 2 fields, found 3"),
        ("1\n", "expected 2 fields, found 1"),
        ("1;2\n", "expected 2 fields, found 1. The line holds ';': pass field_delim=';'."),
        ('1, "a,b"\n', "remove the spaces before the opening quotes"),
        ('1,"c"d\n', "field 2 has text after its closing quote"),
        ('1,"open\n', "the file ends inside the quotes of field 2"),
        ('one,"open\n', "column 'n': type does not match: 'one'"),
        ("1.5,a\n", "type does not match: '1.5' is not a number of type int32"),
        ("0x10,a\n", "type does not match"),
        ("2 kg,a\n", "type does not match"),
        ("n,w\n", "looks like a header"),
        ('"1,234,567",a\n', "Thousands"),
    ],
)
def test_a_fault_comes_after_the_rows_before_it(table, line, reason):
    found, message = rows_and_fault(table('7,"two\nlines"\r\n\r\n' * 3000 + line + "8,b\n" * 50, [0], "nw"))
    assert found == [[7, "two\nlines"]] * 3000
    assert re.search(r"Failed to parse file '.*data\.csv', line 9001: ", message)
    assert reason in message


@pytest.mark.parametrize(
    ("default", "value", "wider"),
    [(0, 2**31, np.int64), (0, 2**53 + 1, np.int64), (np.int64(0), 2**63, np.uint64), (0.0, 1e50, np.float64)],
)
def test_a_late_large_number_is_exact_or_refused(table, default, value, wider):
    content = "id\n" + "1\n" * 100_000 + f"{value}\n"
    found, message = rows_and_fault(table(content, [default]).batch(50_000))
    assert found == [[[1] * 50_000]] * 2
    assert "data.csv', line 100002: column 'id': value out of range" in message
    assert f"numpy.{wider.__name__}(0)" in message
    assert rows(table(content, [wider(0)]).batch(50_000))[-1] == [[value]]


def test_awkward_bytes_slide_across_a_chunk_edge(tmp_path):
    awkward = '"l\nf","cr\r\nlf","""語"\r\n'
    filler = "a,b," + "c" * 4091 + "\n"
    paths, expected = [], []
    for shift in range(len(awkward.encode()) + 1):
        head = filler * (CHUNK_BYTES // len(filler) - 1) + filler[: -1 - shift] + "\n"
        text = head + awkward + "x,y,z\n"
        paths.append(write(tmp_path, text, f"{shift}.csv"))
        expected += csv.reader(io.StringIO(text, newline=""))
    assert rows(CSVDataset(paths, column_names=["a", "b", "c"], shuffle=False)) == expected


def test_shuffled_records_keep_their_values(table):
    expected = [[index, f'line\n"{index}"'] for index in range(3000)]
    text = io.StringIO()
    csv.writer(text).writerows(expected)
    found = rows(table(text.getvalue().rstrip(), [0], "nw", shuffle=streamlib.Shuffle.GLOBAL))
    assert found != expected
    assert sorted(found) == expected


@pytest.mark.parametrize(
    ("content", "advice", "options"),
    [
        ("n;x\n1;2.5\n3;4\n", "pass field_delim=';'", {"field_delim": ";"}),
        ('"n";"x"\n1;2.5\n3;4\n', "pass field_delim=';'", {"field_delim": ";"}),
        ("n\tx\n1\t2.5\n3\t4\n", r"pass field_delim='\t'", {"field_delim": "\t"}),
        ("sep=,\nn,x\n1,2.5\n3,4\n", "pass skip_rows=1, field_delim=','", {"skip_rows": 1}),
        ("sep=;\nn;x\n1;2.5\n3;4\n", "pass skip_rows=1, field_delim=';'", {"skip_rows": 1, "field_delim": ";"}),
        ("Stock\nMay\n\nn,x\n1,2.5\n3,4\n", "pass skip_rows=3", {"skip_rows": 3}),
        ('"Big" stock\nn,x\n1,2.5\n3,4\n', "pass skip_rows=1", {"skip_rows": 1}),
        ("Stock,\n,\nn,x\n1,2.5\n3,4\n", "pass skip_rows=1", {"skip_rows": 1}),
        ("Stock\nn;x\n1;2.5\n3;4\n", "pass skip_rows=1, field_delim=';'", {"skip_rows": 1, "field_delim": ";"}),
        ('n,x\n1,"2,5"\n3,4\n', "pass decimal_point=','", {"decimal_point": ","}),
    ],
)
def test_an_ambiguous_file_names_the_argument_that_mends_it(table, content, advice, options):
    found, message = rows_and_fault(table(content, [0, 0.0]))
    assert not found
    assert advice in message
    assert rows(table(content, [0, 0.0], **options)) == [[1, 2.5], [3, 4.0]]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("item;price, EUR;count\nnail;1,5;2\n", "pass field_delim=';'"),
        ('"a,b"\n"1,2"\n"3,4"\n', "each whole line was put in quotes"),
        ("x\n1,5\n2,5\n", "decimal_point=','"),
        ("a,b,a\n1,2,3\n", "duplicate column name 'a'"),
        ("a,,b\n1,2,3\n", "field 2 of the header 'a,,b' has no name"),
        ('a,"b\n1,2\n', "ends inside the quotes of its header"),
    ],
)
def test_a_doubtful_header_is_refused(table, content, reason):
    assert reason in fault(table(content))


def test_one_column_can_be_just_that(table):
    assert rows(table("review\nfine; a bit slow\ngood\npoor\n")) == [["fine; a bit slow"], ["good"], ["poor"]]
    assert rows(table("from;to\n1;2\n", names=["pair"], skip_rows=1)) == [["1;2"]]


def test_with_decimal_commas_a_point_is_not_guessed_at(table):
    content = "x;y\n" + "1,5;2\n" * 2000 + "1.234;2\n"
    found, message = rows_and_fault(table(content, [0.0, 0], field_delim=";", decimal_point=","))
    assert found == [[1.5, 2]] * 2000
    assert "line 2002: column 'x': type does not match: '1.234'" in message


def test_more_defaults_than_columns(table):
    with pytest.raises(RuntimeError, match="column_defaults has 2 entries"):
        table("1\n", [0, 0], "a")
    assert "column_defaults has 2 entries" in fault(table("a\n1\n", [0, 0]))


@pytest.mark.parametrize(
    ("options", "error", "phrase"),
    [
        *[({"field_delim": bad}, ValueError, "field_delim is invalid") for bad in ["", ";;", '"', "\n", "\r", "§"]],
        ({"field_delim": 9}, TypeError, "field_delim"),
        ({"quote_char": ""}, ValueError, "quote_char"),
        ({"column_defaults": [None]}, TypeError, "column type in column_defaults is invalid"),
        ({"column_defaults": 0}, TypeError, "column_defaults"),
        ({"column_defaults": [2**40]}, ValueError, "numpy.int64"),
        ({"column_names": ["a", "a"]}, ValueError, "duplicate"),
        ({"skip_rows": -1}, ValueError, "skip_rows"),
        ({"decimal_point": "x"}, ValueError, "decimal_point"),
        ({"encoding": "base64"}, ValueError, "encoding"),
        ({"encoding": None}, TypeError, "encoding"),
    ],
)
def test_bad_arguments_fail_at_the_call(tmp_path, options, error, phrase):
    with pytest.raises(error, match=phrase):
        CSVDataset(write(tmp_path, "a\n1\n"), **options)
