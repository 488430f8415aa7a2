"""TextFileDataset, and what all three readers of text share: line ends, compression and encodings."""

import gzip
import os
import random
import subprocess
import sys
import zlib

import pytest
from textfiles import COMPRESSORS, fault, first, rows, rows_and_fault, write

from streamlib import CLUEDataset, CSVDataset, TextFileDataset

# A reader, a clean file, and its rows.
READERS = {
    "text": (TextFileDataset, "plain\n café \n", [["plain"], [" café "]]),
    "csv": (CSVDataset, '"a",b\n1,plain\n2,café\n', [["1", "plain"], ["2", "café"]]),
    "clue": (
        lambda path, **options: CLUEDataset(path, "IFLYTEK", "test", **options),
        '{"id": 1, "sentence": "plain"}\n{"id": 2, "sentence": "café"}\n',
        [[1, "plain"], [2, "café"]],
    ),
}
every_reader = pytest.mark.parametrize(("reader", "text", "expected"), READERS.values(), ids=READERS)


def test_lines_are_the_column_text(tmp_path):
    dataset = TextFileDataset(write(tmp_path, 'one\n\n \n"two,\t\r\n\r\nthree'), shuffle=False)
    assert rows(dataset) == [["one"], [" "], ['"two,\t'], ["three"]]
    assert dataset.get_dataset_size() == 4
    assert first(dataset)["text"].shape == ()


@every_reader
def test_files_as_people_save_them(tmp_path, reader, text, expected):
    forms = {
        "bom": "\ufeff" + text,
        "crlf": text.replace("\n", "\r\n"),
        "cr": text.replace("\n", "\r"),
        "no end": text[:-1],
        "[blank] lines": "\n" + text.replace("\n", "\n\r\n"),
        **{f"packed{suffix}": "\ufeff" + text for suffix in [*COMPRESSORS, ".GZ"]},
    }
    paths = [write(tmp_path, content, name) for name, content in forms.items()]
    assert rows(reader(paths, shuffle=False)) == expected * len(paths)


@pytest.mark.slow_except("utf-16-text", "utf-16-le-csv", "utf-32-csv", "latin-1-clue", "gb18030-text")
@every_reader
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1", "gb18030"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, reader, text, expected, encoding):
    path = write(tmp_path, text.encode(encoding))
    found, message = rows_and_fault(reader(path, shuffle=False))
    assert found == ([] if "utf" in encoding else expected[:1])
    assert (f"encoding='{encoding}'" if "utf" in encoding else f"'{encoding}'") in message
    assert rows(reader(path, shuffle=False, encoding=encoding)) == expected


@pytest.mark.parametrize(
    ("content", "encoding", "count", "reason"),
    [
        (b"fine\n\x81\n", "cp1252", 1, "line 2: a byte at the start of the line is not valid cp1252"),
        ("fine\ncut".encode("utf-16")[:-1], "utf-16", 1, "line 2: a byte after 'cu' is not valid utf-16"),
        ("fine".encode("utf-8-sig"), "latin-1", 0, "pass encoding='utf-8'"),
        ("fine".encode("utf-16"), "utf-16-be", 0, "pass encoding='utf-16'"),
        ("语言".encode("utf-16-le"), "utf-16", 0, "encoding='utf-16-le'"),
        (gzip.compress(b"fine"), "utf-8", 0, "its name must end in .gz"),
    ],
    ids=range(6),
)
def test_a_wrong_encoding(tmp_path, content, encoding, count, reason):
    found, message = rows_and_fault(TextFileDataset(write(tmp_path, content), shuffle=False, encoding=encoding))
    assert found == [["fine"]] * count
    assert reason in message


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_streams_end_to_end(tmp_path, suffix):
    path = tmp_path / f"joined{suffix}"
    path.write_bytes(COMPRESSORS[suffix](b"one\ntw") + COMPRESSORS[suffix](b"o\n"))
    assert rows(TextFileDataset(path, shuffle=False)) == [["one"], ["two"]]


@pytest.mark.slow_except(".zst")
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_that_is_cut_short_or_is_none(tmp_path, suffix):
    rng = random.Random(0)
    lines = [rng.randbytes(500).hex() for _ in range(1200)]
    path = write(tmp_path, "\n".join(lines), f"cut{suffix}")
    path.write_bytes(path.read_bytes()[:-5000])
    found, message = rows_and_fault(TextFileDataset(path, shuffle=False))
    assert len(found) > 800
    assert found == [[line] for line in lines[: len(found)]]
    assert f"line {len(found) + 1}: cannot decompress" in message
    if suffix == ".gz":
        assert len(found) == zlib.decompressobj(31).decompress(path.read_bytes()).count(b"\n")

    path.write_text("plain text\n")
    assert "line 1: cannot decompress" in fault(TextFileDataset(path, shuffle=False))


def test_only_cr_and_lf_end_a_line_in_any_locale(tmp_path):
    lines = ["a\u2028b", "c\x85d", "e\x0cf"]
    path = write(tmp_path, "\n".join(lines).encode() + b"\ng\xe9h\n", "odd.txt")
    program = """
import sys, streamlib
try:
    for (text,) in streamlib.TextFileDataset(sys.argv[1], shuffle=False):
        print(ascii(str(text.item())))
except streamlib.PipelineError as error:
    print(error)
"""
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", program, path], env=os.environ | locale, text=True)
    *found, message = output.splitlines()
    assert found == [ascii(line) for line in lines]
    assert "odd.txt', line 4: the byte 0xE9 after 'g' is not valid utf-8" in message
    assert "encoding=" in message
