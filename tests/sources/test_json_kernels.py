"""The compiled reader of JSON lines gives what msgspec gives row by row, and takes only what the json module takes."""

import json
import os
import random
from itertools import product

import numpy as np
import pytest

from streamlib._data.columns import Bytes, cells, form
from streamlib._io.records import Notice
from streamlib._sources.json_lines.format import JSONLinesFormat

ROUNDS = 60 * int(os.environ.get("STREAMLIB_TEST_EFFORT", "1"))
LETTERS = 'aaaabc  0"\\/\n\t\b\0\x1f\x7f\x80é\u07ff\u0800中\ud7ff\ue000\uffff\U00010000😀\U0010ffff{}[],:'
NAMES = ["a", "b", "ab", "text", "é", "中😀", "a/b", "k" * 70]
EDGES = [0, -1, 127, 128, 255, 256, 2**24 + 1, 2**31, 2**53 + 1, 10**18 - 1, 10**18, 2**63 - 1, 2**63, -(2**63), 2**70]
DAMAGE = [
    *(bytes([byte]) for byte in b'"\\{}[],:.-+eE019 \t\r\n\x0b\x0c\0ntfu\x7f\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff'),
    *rb'null true false NaN -Infinity 1e999 -0 -0.0 1.0 1E2 00 \ud83d \udc00 \ud83d\ud83d \u00 \u00E9 \/ \x ""'.split(),
    *b'"a":1, "b":null, "\\u0061":2, {} [] [[ \xed\xa0\x80 \xe0\x9f\xbf \xf0\x8f\xbf\xbf \xf4\x90\x80\x80'.split(b" "),
    b"[" * 70 + b"]" * 70 + b",",
    b"[" * 210 + b"]" * 210 + b",",
    b"1" * 40,
]


@pytest.fixture(autouse=True)
def kernels_for_small_files(monkeypatch):
    monkeypatch.setattr("streamlib._sources.json_lines.format.KERNEL_BYTES", 0)


def text(draws):
    letters = draws.choice(["ab ", "abcdefgh" * 9 + LETTERS, LETTERS])
    return "".join(draws.choices(letters, k=draws.choice([0, 1, 5, 62, 63, 64, 65, 200])))


def integer(draws):
    return draws.choice(EDGES) if draws.random() < 0.03 else draws.randint(-9, 99) * draws.choice([1, 1, 10**3, 10**15])


def number(draws):
    rare = draws.choice([1e-320, 1e300, 16777217.0, 2**53 + 1, 1e22]) if draws.random() < 0.05 else 0.25
    return draws.choice(
        [draws.random(), -draws.random() * 10.0 ** draws.randint(-40, 6), rare, draws.randrange(9), -0.0]
    )


def anything(draws, depth=0):
    kind = draws.randrange(5 if depth > 2 else 7)
    if kind < 5:
        return [text, integer, number, flag, lambda _: None][kind](draws)
    items = [anything(draws, depth + 1) for _ in range(draws.randrange(4))]
    return items if kind == 5 else dict(zip(draws.sample(NAMES, 3), items, strict=False))


def flag(draws):
    return draws.random() < 0.5


def listed(make):
    return lambda draws: [make(draws) for _ in range(draws.choice([0, 1, 2, 30]))]


# How to make a value, the types that may be stated for it, and fills.
KINDS = [
    (text, ["string"], ["", "é?"]),
    (integer, ["int64", "int64", "uint64", "int32", "uint8", "float64"], [7]),
    (number, ["float64", "float32"], [0.5]),
    (flag, ["bool"], [True]),
    (listed(integer), [["int64"], ["int64"], ["int32"], ["uint64"]], [7, [1, 2]]),
    (listed(number), [["float64"], ["float32"]], [0.5, [1.5]]),
    (listed(text), [["string"]], ["?"]),
    (anything, [object], [{}]),
]


def case(draws, path):
    """A format, and a function that makes its records."""
    makers, types, fills = {}, {}, {}
    nests = draws.random() < 0.4
    for name in draws.sample(NAMES, draws.randint(1, 4)):
        for inner in (
            draws.sample([(name, "a"), (name, "b"), (name, "c", "a")], 2) if nests and flag(draws) else [(name,)]
        ):
            makers[inner], kinds, values = draws.choice(KINDS)
            types[column := ".".join(inner)] = draws.choice(kinds)
            if flag(draws):
                fills[column] = draws.choice([None, *values])
    wanted = list(types) if nests or flag(draws) else None

    def record(gaps=0.2):
        row = {}
        for inner, make in draws.sample(list(makers.items()), len(makers)) if gaps else makers.items():
            absent = draws.random() < (gaps if ".".join(inner) in fills else gaps / 20)
            if not absent or flag(draws):
                outer = row
                for name in inner[:-1]:
                    outer = outer.setdefault(name, {})
                outer[inner[-1]] = None if absent else make(draws)
        if gaps and draws.random() < (0.5 if wanted else 0.02):
            row["other é"] = anything(draws)
        separators = draws.choice([(",", ":"), (", ", ": "), (" \t, ", "  :\t")])
        line = json.dumps(row, ensure_ascii=flag(draws), separators=separators, indent=draws.choice([None, 0]))
        return line.replace("\n", " ").encode() + draws.choice([b"\n", b"\r\n", b" \n\n"])

    path.write_bytes(record(0))
    format = JSONLinesFormat([str(path)], wanted, types, fills, "utf-8")
    format.prepare()
    return format, record


def damaged(draws, record):
    at = draws.randrange(len(record))
    syntax = [at for at, byte in enumerate(record) if byte in b'"\\{}[],:' or byte > 127]
    at = draws.choice([at, draws.choice(syntax), draws.choice(syntax) + 1])
    return record[:at] + draws.choice([b"", *[draws.choice(DAMAGE)] * 4]) + record[at + draws.choice([0, 0, 1, 2]) :]


def plain(cell):
    return (cell.dtype.str, cell.shape, cell.tolist()) if isinstance(cell, np.ndarray) else cell


def shown(parts):
    return [
        part if isinstance(part, Notice) else [(form(each), repr(list(map(plain, cells(each))))) for each in part]
        for part in parts
    ]


def agrees(format, records):
    """Whether the kernels take these records."""
    column = Bytes.of(records)
    if (parts := format._by_column(column)) is None:
        return False
    assert shown(parts) == shown(format._by_row(column)), records
    rows = [json.loads(record.decode()) for record in records]
    for key, found in zip(format._keys, parts[-1], strict=True):
        for value, cell in zip(rows, cells(found), strict=True):
            for name in key.path:
                value = (value or {}).get(name)
            if value is not None and key.type.dtype.kind in "iub" and not (key.type.listed and None in value):
                assert cell.tolist() == value
            elif value is not None and key.type.dtype.kind == "U" and not key.type.listed:
                assert cell == np.array(value)
    return True


@pytest.mark.slow
def test_the_kernels_agree_with_msgspec_and_json(tmp_path):
    taken = taken_damaged = 0
    for seed in range(ROUNDS):
        draws = random.Random(seed)
        format, record = case(draws, tmp_path / "rows.jsonl")
        for _ in range(4):
            records = [record() for _ in range(draws.choice([1, 2, 6]))]
            if agrees(format, records):
                taken += 1
                for _ in range(25):
                    at = draws.randrange(len(records))
                    taken_damaged += agrees(format, [*records[:at], damaged(draws, records[at]), *records[at + 1 :]])
    assert taken > ROUNDS and taken_damaged > ROUNDS


@pytest.mark.slow
def test_a_record_that_is_cut_short_does_not_run_into_the_next(tmp_path):
    whole = '{"a": "x\\u00e9\\ud83d\\ude00中", "b": [12, -3], "c": {"d": [true, false, null, 1.5e+3]}}'.encode()
    (path := tmp_path / "rows.jsonl").write_bytes(whole)
    format = JSONLinesFormat([str(path)], None, None, None, "utf-8")
    assert agrees(format, [whole] * 3)
    for cut in range(len(whole)):
        assert not agrees(format, [whole[:cut], whole[cut:], whole, whole])
        assert not agrees(format, [whole, whole[:cut]])


@pytest.mark.slow
def test_the_kernels_take_just_the_utf8_that_python_takes(tmp_path):
    """In a key that is not read, and at each place in a wide read."""
    (path := tmp_path / "rows.jsonl").write_text('{"a": 1}')
    format, draws = JSONLinesFormat([str(path)], ["a"], None, None, "utf-8"), random.Random(0)
    kernels, edges = format._kernels(), b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    for first, second, rest in product(edges, edges, [b"", b"\x80", b"\xbf\x80", b"a\x80", b"\x80a\x80", b"\x80" * 3]):
        text = bytes([first, second]) + rest
        valid = text.decode(errors="ignore").encode() == text
        for before in 0, *range(56, 63), draws.randrange(200):
            record = b'{"' + b"x" * before + text + b"x" * draws.choice([0, 1, 2, 60, 130]) + b'":0}\n'
            assert bool(format._fields.locate(kernels, Bytes.of([record]))) == valid, record


@pytest.mark.slow
def test_floats_are_those_of_the_json_module(tmp_path):
    draws = np.random.default_rng(0)
    numbers = draws.integers(2**52, 2046 << 52, 20_000).view(np.float64).tolist()
    texts = [f"{number:.{draws.integers(19)}e}" for number in numbers] + [
        "-0",
        "-0.0",
        "0e0",
        "1E+2",
        "9007199254740993.0",
    ]
    (path := tmp_path / "rows.jsonl").write_text('{"a": 1.5}')
    format = JSONLinesFormat([str(path)], None, None, None, "utf-8")
    for first in range(0, len(texts), 5):
        ((found,),) = format._by_column(Bytes.of([b'{"a":%s}' % text.encode() for text in texts[first : first + 5]]))
        assert found.tobytes() == np.array(list(map(json.loads, texts[first : first + 5])), float).tobytes()
