"""Large input is read in bounded memory, and input past a limit is refused in bounded memory."""

import csv
import gzip
import json
import subprocess
import sys
import tracemalloc

import pytest
from textfiles import fault, rows, rows_and_fault, write

from streamlib import CLUEDataset, CSVDataset, TextFileDataset
from streamlib._io.lines import MAX_RECORD_BYTES
from streamlib._sources.csv.dataset import CSVFormat
from streamlib._sources.csv.dialect import MAX_FIELDS, Dialect
from streamlib._sources.json_lines.records import MAX_DEPTH

MIB = 1 << 20


def peak_of_reading(path):
    """The most memory that splitting and parsing a CSV file hold at once, Arrow's own aside."""
    format = CSVFormat([str(path)], Dialect(",", '"'), [0], None, "utf-8", 0, ".")
    format.prepare()
    tracemalloc.start()
    try:
        for chunk in format.split(str(path)):
            list(format.parse(chunk.records))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_spreadsheet_exports_with_a_huge_cell(tmp_path):
    cell = ("word " * 200 + '"said"\r\n') * 5000
    body = '\ufeff"id","the, text"\r\n' + "1,short\r\n" * 200 + '2,"' + cell.replace('"', '""') + '"\r\n3,last'
    paths = [write(tmp_path, body, name) for name in ("jan.csv", "feb.csv")]
    limit = csv.field_size_limit()
    dataset = CSVDataset(paths, column_defaults=[0], shuffle=False)
    assert dataset.get_col_names() == ["id", "the, text"]
    assert rows(dataset) == ([[1, "short"]] * 200 + [[2, cell], [3, "last"]]) * 2
    assert csv.field_size_limit() == limit
    assert peak_of_reading(paths[0]) < 7 * len(cell)  # a few copies of the cell, never one for each row


@pytest.mark.slow
@pytest.mark.parametrize("name", ["data.csv", "data.csv.zst"])
def test_memory_does_not_grow_with_the_file(tmp_path, name):
    line = "1," + "x" * 200 + "\n"
    small, large = (peak_of_reading(write(tmp_path, "n,w\n" + line * count, name)) for count in (20_000, 200_000))
    assert large < 1.3 * small


def test_the_longest_record(tmp_path):
    longest = b"x" * (MAX_RECORD_BYTES - 1) + b"\n"
    assert TextFileDataset(write(tmp_path, b"a\n" + longest + b"b\n")).get_dataset_size() == 3
    found, message = rows_and_fault(TextFileDataset(write(tmp_path, b"a\nx" + longest), shuffle=False))
    assert found == [["a"]]
    assert "line 2: the record is longer than the limit of 32 MiB" in message


def test_the_most_fields(tmp_path):
    path = write(tmp_path, '"a",' * MAX_FIELDS + "b\n")
    assert "more fields than the limit of 100,000" in fault(CSVDataset(path))
    assert "more fields than the limit of 100,000" in fault(CSVDataset(path, column_names=["a"]))


def test_the_deepest_json(tmp_path):
    def line(depth):
        return '{"id": 1, "sentence": "' + "[" * 999 + '", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n"

    path = write(tmp_path, line(MAX_DEPTH) + line(MAX_DEPTH + 1))
    found, message = rows_and_fault(CLUEDataset(path, "IFLYTEK", "test", shuffle=False))
    assert found == [[1, "[" * 999]]
    assert "line 2: the JSON is nested deeper than the limit of 200" in message


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import streamlib

for reader, path in zip(sys.argv[1::2], sys.argv[2::2]):
    count = 0
    try:
        for row in getattr(streamlib, reader)(path, shuffle=False):
            count += 1
    except streamlib.PipelineError as error:
        print(count, error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_refusals_under_a_2_gb_cap(tmp_path):
    def endless(name, head, piece):
        """A small file that unpacks to `head` and 3 GiB of `piece`."""
        path = tmp_path / f"{name}.gz"
        path.write_bytes(gzip.compress(head) + gzip.compress(piece * (MIB // len(piece))) * 3072)
        return path

    table = b"a,b\n" + b"1,2\n" * 5000
    padded = {"label": ["x" * MIB] + [""] * 10_000, "sentence1": "", "sentence2": ""}
    cases = [
        ("CSVDataset", endless("open", table + b'3,"', b"1,2\r\n"), 5000, "A quote in it is not closed"),
        ("CSVDataset", endless("quotes", table + b'3,"\n', b'""'), 5000, "A quote in it is not closed"),
        ("CSVDataset", write(tmp_path, table + b"," * 30 * MIB), 5000, "more fields than the limit"),
        ("TextFileDataset", endless("line", b"a\n", b"x"), 1, "longer than the limit"),
        ("CLUEDataset", write(tmp_path, '{"x":' + "[" * 30 * MIB, "deep.json"), 0, "nested deeper"),
        ("CLUEDataset", write(tmp_path, json.dumps(padded), "padded.json"), 0, "padded to one length"),
    ]
    arguments = [argument for case in cases for argument in case[:2]]
    output = subprocess.check_output([sys.executable, "-c", CAPPED, *arguments], text=True)
    for (_, _, count, reason), line in zip(cases, output.splitlines(), strict=True):
        assert line.startswith(f"{count} Failed to parse file")
        assert reason in line
