"""Random and damaged files, read by the formats and by Python's own csv and json modules.

The formats are called directly and given tiny chunks, so that thousands of files and every kind of edge fit in seconds.
"""

import csv
import io
import json
import random
import re

import numpy as np
import pytest
from textfiles import write

from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.columns import cells, join
from streamlib._io.records import Notice
from streamlib._sources.clue import CLUEFormat
from streamlib._sources.csv import rows as csv_rows
from streamlib._sources.csv.dataset import CSVFormat
from streamlib._sources.csv.dialect import Dialect
from streamlib._sources.text_file import TextFormat

ENDS = ["\n", "\r\n", "\r", "\n\n", "\r\r\n"]
SCRAPS = ["a", "bc", "7", " ", ",", '"', '""', "\n", "\r\n", "\r", "é", "語", "\0", "\ufeff", ";"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(csv_rows, "_PART_BYTES", 32)
    monkeypatch.setattr(csv_rows, "_PART_ROWS", 1)
    monkeypatch.setattr(csv_rows.KERNELS, "for_block", lambda size: None)


def csv_format(path, width=3, defaults=None, quote='"', point="."):
    names = [f"c{index}" for index in range(width)] if width else None
    return CSVFormat([str(path)], Dialect(",", quote), defaults, names, "utf-8", 0, point)


def read(format, path):
    """The rows before the first fault, and that fault's line."""
    chunks, found, failed = [], [], None
    try:
        chunks.extend(format.split(str(path)))
    except PipelineError as error:
        failed = int(re.search(r"line (\d+)", str(error))[1])
    try:
        for columns in format.parse(join([chunk.records for chunk in chunks])) if chunks else []:
            if not isinstance(columns, Notice):
                found += [[cell.tolist() for cell in row] for row in zip(*map(cells, columns), strict=True)]
    except BadRow as bad:
        assert bad.index == len(found)
        failed = np.concatenate([chunk.locations for chunk in chunks])[bad.index]
    return found, failed


def csv_oracle(text, width, **options):
    reader = csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), strict=True, **options)
    found, line = [], 1
    try:
        for row in reader:
            spaces = width > 1 and len(row) == 1 and re.split("\r\n|\r|\n", text)[line - 1].strip(" \ufeff") == ""
            if len(row) == width:
                found.append([np.array(field).item() for field in row])
            elif row and not (spaces and row[0].strip(" ") == ""):
                return found, line
            line = reader.line_num + 1
    except csv.Error:
        return found, line
    return found, None


def random_csv(rng, width):
    def field():
        text = "".join(rng.choices(SCRAPS, k=rng.randrange(4)))
        if rng.random() < 0.5:
            return '"' + text.replace('"', '""') + '"'
        return re.sub('^"+|[,\r\n]', "", text).lstrip('"')

    return "".join(",".join(field() for _ in range(width)) + rng.choice(ENDS) for _ in range(rng.randrange(1, 12)))


def mutate(rng, text, scraps):
    for _ in range(rng.choice([0, 0, 1, 1, 3])):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice([*scraps, ""]) + text[at + rng.randrange(2) :]
    return text[: rng.randrange(len(text) + 1)] if rng.random() < 0.2 else text


@pytest.mark.slow_except("careful")
@pytest.mark.parametrize("many", [1, 1000, 2000], ids=["arrow", "careful", "kernel"])
def test_csv_equals_the_csv_module(tmp_path, monkeypatch, shrink, many):
    if many == 2000:
        monkeypatch.setattr(csv_rows.KERNELS, "for_block", lambda size: csv_rows.KERNELS.for_size(1 << 30))
    monkeypatch.setattr(csv_rows, "_MANY", many)
    rng, faults = random.Random(many), 0
    for _ in range(700):
        shrink(CHUNK_BYTES=rng.choice([4, 16, 50, 4096]))
        width = rng.randrange(1, 4)
        text = mutate(rng, random_csv(rng, width), SCRAPS)
        path = write(tmp_path, text)
        expected = csv_oracle(text, width)
        assert read(csv_format(path, width), path) == expected, repr(text)
        faults += expected[1] is not None
    assert 100 < faults < 600


def test_csv_without_quoting_equals_the_csv_module(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "_MANY", 1)
    rng = random.Random(2)
    for _ in range(200):
        text = "".join(",".join(rng.choices(['"', '"a', 'b"', '""', "c"], k=2)) + rng.choice(ENDS) for _ in range(6))
        text = mutate(rng, text, SCRAPS)
        path = write(tmp_path, text)
        assert read(csv_format(path, 2, quote=None), path) == csv_oracle(text, 2, quoting=csv.QUOTE_NONE), repr(text)


@pytest.mark.slow
def test_arrow_and_the_careful_reading_agree_on_numbers(tmp_path, monkeypatch):
    rng = random.Random(3)
    scraps = [*'0123456789+-.eExX, \t"_', "nan", "inf", "(1)", "e99", "9999999999", "\xa0"]
    for _ in range(400):
        text = "".join(f"{rng.randrange(-99, 99)},{rng.uniform(-9, 9):.3g},{rng.randrange(9)},w\n" for _ in range(3))
        point = rng.choice(".,")
        if point == ",":
            text = re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', text)
        path = write(tmp_path, mutate(rng, text, scraps))
        results = []
        for many in (1, 1000):
            monkeypatch.setattr(csv_rows, "_MANY", many)
            results.append(repr(read(csv_format(path, 4, [5, 0.5, np.uint8(1)], point=point), path)))
        assert results[0] == results[1], path.read_bytes()


def test_any_bytes_give_rows_or_a_pipeline_error(tmp_path):
    rng = random.Random(4)
    scraps = [scrap.encode() for scrap in [*SCRAPS, "\t", "sep=", "name", "x,y\n"]] + [b"\xff", b"\xe8"]
    read_whole = 0
    for _ in range(600):
        path = write(tmp_path, b"".join(rng.choices(scraps, k=rng.randrange(1, 14))))
        format = csv_format(path, 0, rng.choice([None, [0]]))
        try:
            names = format.columns()
        except PipelineError:
            continue
        found, failed = read(format, path)
        assert all(len(row) == len(names) for row in found)
        read_whole += failed is None
    assert read_whole > 30


def test_text_equals_universal_newlines(tmp_path, shrink):
    rng = random.Random(5)
    for _ in range(300):
        shrink(CHUNK_BYTES=rng.choice([1, 4, 4096]))
        path = write(tmp_path, "x" + "".join(rng.choices([*SCRAPS, "\x0c", "\u2028"], k=rng.randrange(30))))
        expected = [[np.array(line).item()] for line in path.read_text("utf-8").split("\n") if line]
        assert read(TextFormat(), path) == (expected, None), path.read_bytes()


def json_oracle(text, keys):
    def cell(value):
        if type(value) is float and abs(value) < 3.4e38:
            return float(np.float32(value))
        strings = value if type(value) is list else [value]
        if (type(value) is int and -(2**31) <= value < 2**32) or all(type(item) is str for item in strings):
            return value
        raise ValueError

    found = []
    for number, line in enumerate(re.split("\r\n|\r|\n", text), 1):
        try:
            if line.strip(" \t"):
                record = json.loads(line)
                found.append([cell(record[key]) for key in keys])
        except (ValueError, KeyError, TypeError):
            return found, number
    return found, None


@pytest.mark.slow
def test_clue_equals_the_json_module(tmp_path, shrink):
    rng, faults = random.Random(6), 0
    values = ["", "词", 'a"b\\', "[{", "x\ny", 0, 41, -3, 2**32 - 1, 0.25, [], ["p", "qq"]]
    format = CLUEFormat("CSL")
    for _ in range(700):
        shrink(CHUNK_BYTES=rng.choice([64, 4096]))
        records = [{key: rng.choice(values) for key in format.keys} | {"x": [None, {"y": 1.5}]} for _ in range(4)]
        text = "".join(json.dumps(record, ensure_ascii=rng.random() < 0.5) + rng.choice(ENDS) for record in records)
        text = mutate(rng, text, [*'{}[]",:\\ 09e.-\n\0', "null", "true"])
        path = write(tmp_path, text)
        expected = json_oracle(text, format.keys)
        assert read(format, path) == expected, repr(text)
        faults += expected[1] is not None
    assert 100 < faults < 600


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.bz2", "a.csv.zst"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_mark_starts_the_same_chunks_again(tmp_path, shrink, name, encoding):
    shrink(CHUNK_BYTES=32)
    text = 'A "title\r\n' + ",,\n" * 20 + "a,b,c\n" + random_csv(random.Random(7), 3) * 3 + "x,y," + "z" * 99
    path = str(write(tmp_path, text.encode(encoding), name))
    format = CSVFormat([path], Dialect(",", '"'), None, None, encoding, 1, ".")

    def chunks(mark):
        return [(chunk.records.pieces(), chunk.locations.tolist(), chunk.mark) for chunk in format.split(path, mark)]

    whole = chunks(None)
    assert len(whole) > 5
    for index, (_, _, mark) in enumerate(whole):
        assert chunks(json.loads(json.dumps(mark))) == whole[index:]


@pytest.mark.slow_except("nulls1-True")
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("nulls", [None, ["NA", "-9", "nan", "true"]])
def test_words_and_kept_lines_are_read_alike_by_arrow_and_python(tmp_path, monkeypatch, keep, nulls):
    words = ["1", "", " ", "-9", " -9", '"-9"', '""', "0"] * 6 + ["NA", " NA\xa0", "True", " false", "true", "nan"]
    for seed in range(150):
        chance = random.Random(seed)
        defaults = [chance.choice([7, 0.5, True]), *chance.choices([7, 0.5, True, ""], k=chance.randrange(3))]
        widths = chance.choices([len(defaults), 0, 1], [12, 3, 1], k=6)
        ends = chance.choices(["\n", "\r\n", "\r"], k=6)
        lines = [",".join(chance.choices(words, k=width)) + end for width, end in zip(widths, ends, strict=True)]
        path, names = write(tmp_path, "".join(lines)), list("abc"[: len(defaults)])
        format = CSVFormat([str(path)], Dialect(",", '"'), defaults, names, "utf-8", 0, ".", nulls, keep)
        results = []
        for many in (0, 1000):
            monkeypatch.setattr(csv_rows, "_MANY", many)
            results.append(repr(read(format, path)))
        assert results[0] == results[1], lines
