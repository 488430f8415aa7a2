"""Cut and damaged files: an error with the place, after the rows before it, and never another row than the file's."""

import os
import struct
import tracemalloc
import warnings

import msgpack
import numpy as np
import pytest
from mindrecords import as_arrays, header_of, packed, random_rows, random_schema, records_of, row_of, write_plain
from support import debug_mode, exact, until_fault, values

import streamlib as ds
from streamlib.mindrecord import FileReader

EFFORT = int(os.environ.get("STREAMLIB_TEST_EFFORT", 1))
SCHEMA = {
    "a": {"type": "int32"},
    "f": {"type": "float32"},
    "ids": {"type": "int32", "shape": [-1, 2]},
    "t": {"type": "string"},
    "w": {"type": "float32", "shape": [1]},
}
ROWS = [{"a": n, "f": 0.5, "ids": np.int32([[n, 300]]), "t": "x", "w": np.float32([n])} for n in range(12)]
RAW, BLOB = records_of(SCHEMA, ROWS[6])


def blob(ids=None, w=bytes(4)):
    return b"".join(struct.pack(">Q", len(each)) + each for each in (packed([1, 2]) if ids is None else ids, w))


def raw(**changes):
    return msgpack.packb({"a": 6, "f": 0.5, "t": "x"} | changes)


def read(path):
    with debug_mode():
        return until_fault(ds.MindDataset(path, shuffle=False).create_tuple_iterator(num_epochs=1, output_numpy=True))


@pytest.mark.parametrize(
    ("records", "phrase"),
    [
        ((RAW[:-1], BLOB), "no MessagePack map"),
        ((RAW + b"\0", BLOB), "no MessagePack map"),
        ((msgpack.packb({"f": 0.5, "t": ""}), BLOB), "missing required field `a`"),
        ((raw(a=2**31), BLOB), "2147483647"),
        ((raw(a=1.5), BLOB), "got `float`"),
        ((raw(f=1e39), BLOB), "1e+39, which does not fit float32"),
        ((raw(t="a\0"), BLOB), "ends in NUL"),
        ((raw(t="é").replace("é".encode(), b"\xff\xff"), BLOB), "no MessagePack map"),
        ((b"\x81\xa1z" + b"\x91" * 100_000, BLOB), "no MessagePack map"),
        ((b"\x81\xa1z\xdd\xff\xff\xff\xff", BLOB), "no MessagePack map"),
        ((RAW, b""), "ends before field 'ids'"),
        ((RAW, b"\xff" * 9), "'ids' claims 18,446,744,073,709,551,615 bytes"),
        ((RAW, BLOB + b"?"), "1 bytes after its last field"),
        ((RAW, blob(b"\0")), "too few for a packed array"),
        ((RAW, blob(b"\xff" * 9)), "claims 4,294,967,295 values in 9 bytes"),
        ((RAW, blob(packed([1, 300])[:-1])), "2 bytes of values, but its codes ask for 3"),
        ((RAW, blob(packed([1, 2]) + b"?")), "3 bytes of values, but its codes ask for 2"),
        ((RAW, blob(packed([1, 2**31]))), "2147483648, which does not fit int32"),
        ((RAW, blob(packed([1]))), "has 1 values, but is int32 of shape [-1, 2]"),
        ((RAW, blob(w=bytes(5))), "no whole float32 values"),
        ((RAW, blob(w=b"")), "has 0 values, but is float32 of shape [1]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_after_the_rows_before_it(records, phrase, tmp_path):
    later = (b"\xc1", b"")  # whose faults are found by earlier checks
    got, error = read(path := write_plain(tmp_path / "a", SCHEMA, [*ROWS[:6], records, ROWS[7], later]))
    assert got == list(range(6))
    assert str(error).startswith(f"Failed to parse file '{path}', row 6: ") and phrase in str(error)


def test_the_offset_is_that_of_the_record(tmp_path):
    path = write_plain(tmp_path / "a", SCHEMA, [*ROWS[:6], (RAW, b"damage")])
    reader, got = FileReader(path), []
    with pytest.raises(ds.PipelineError, match=rf"row 6: .* at offset {path.read_bytes().index(b'damage') - 8}\.$"):
        got.extend(row["a"] for row in reader.get_next())
    assert got == list(range(6))


@pytest.mark.parametrize("length", [0, len(BLOB) - 1, len(BLOB) + 1, 2**40, 2**64 - 1])
def test_a_wrong_length_spoils_its_row_group_and_no_other(length, tmp_path):
    data = (path := write_plain(tmp_path / "a", SCHEMA, ROWS)).read_bytes()
    at = data.index(BLOB) - 8
    path.write_bytes(data[:at] + struct.pack("<Q", length) + data[at + 8 :])
    got, error = read(path)
    assert got == [0, 1, 2, 3]
    assert f"file '{path}', row 4: its row group is damaged. The group's 4 blob records must reach" in str(error)
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with debug_mode(), pytest.warns(ds.PipelineWarning, match="skipped|bad sample"):
        assert values(ds.MindDataset(path, shuffle=False)) == [0, 1, 2, 3, 8, 9, 10, 11]


def page(number, **changes):
    """The pages are raw, blob, blob, raw, blob."""
    return lambda header: header["page"][number].update(changes)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda header: header.pop("page"), "missing required field `page`"),
        (lambda header: header.update(version="4.0"), "'4.0'"),
        (lambda header: header.update(header_size=20), "its header_size is 20"),
        (lambda header: header.update(page_size=-1), "page_size"),
        (lambda header: header["schema"][0]["blob_fields"].reverse(), "its blob_fields are"),
        (lambda header: header["schema"][0].update(schema={"a": {"type": "int8"}}), "Field 'a' must be"),
        (lambda header: header["page"].pop(), "no page has the blob records of row group 2"),
        (lambda header: header["page"].pop(3), "no page has the raw records of row group 2"),
        (lambda header: header["page"].pop(2), "where row 4 is the next"),
        (page(4, end_row_id=10**30), "claims"),
        (page(4, page_id=10**30), "It is cut short"),
        (page(4, page_id=1), "the same page_id"),
        (page(4, page_size=10**6), "uses 1,000,000 bytes"),
        (page(3, row_group_ids=[{"id": 2, "offset": 1}]), "do not fill"),
        (page(3, row_group_ids=[{"id": 1, "offset": 0}]), "listed twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_at_the_call(change, phrase, tmp_path):
    path = write_plain(tmp_path / "a", SCHEMA, ROWS, change=change)
    with pytest.raises(ds.PipelineError, match=f"^Failed to parse file '{path}', header: .*{phrase}"):
        ds.MindDataset(path)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "in a file of 0 bytes"),
        (b"label,text\n1,a\n", "no MindRecord file"),
        (b"SQLite format 3\0", "Leave the .db files out"),
        (b"\xfe" * 50 + b"ENCRYPT", "it is encrypted"),
        (struct.pack("<Q", 100_005) + b'{"a":' + b"[" * 100_000, "header"),
    ],
    ids=["empty", "text", "db", "encrypted", "deep"],
)
def test_other_files_are_told_apart(content, phrase, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ds.PipelineError, match=phrase):
        ds.MindDataset(tmp_path / "a")


def test_a_file_that_is_cut_anywhere_is_refused_and_a_trailer_is_ignored(tmp_path):
    data = (path := write_plain(tmp_path / "a", SCHEMA, ROWS)).read_bytes()
    path.write_bytes(data + b"0" * 64 + b"HASH")
    assert FileReader(path).len() == 12
    for size in range(len(data) - 1, 0, -29):
        os.truncate(path, size)
        with pytest.raises(ds.PipelineError, match=f"'{path}'.*cut short"):
            FileReader(path)


@pytest.mark.parametrize("how", ["cut", "rewritten", "removed"])
def test_a_file_that_changes_after_the_call_is_not_read_by_its_old_header(how, tmp_path):
    dataset = ds.MindDataset(path := write_plain(tmp_path / "a", SCHEMA, ROWS), shuffle=False)
    assert int(dataset[0][0]) == 0
    {
        "cut": lambda: os.truncate(path, path.stat().st_size - 200),
        "rewritten": lambda: write_plain(path, SCHEMA, ROWS[::-1]),
        "removed": path.unlink,
    }[how]()
    with pytest.raises(ds.PipelineError, match="No such file" if how == "removed" else "a' has changed"):
        dataset[0]


def mutated(chance, data, first=0):
    data = bytearray(data)
    for _ in range(chance.integers(1, 3) if len(data) > first else 0):
        at = int(chance.integers(first, max(len(data), first + 1)))
        old = data[at : at + 1] or b"\0"
        data[at : at + 1] = [
            chance.bytes(1), bytes([old[0] ^ 1 << chance.integers(8)]), b"\xff", b"\0", b"9", b"", old * 2
        ][chance.integers(7 if not first else 5)]  # fmt: skip
    return bytes(data)


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("part", range(4))
def test_damaged_records_are_read_or_refused_just_as_by_the_plain_parser(part, tmp_path):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    verdicts = set()
    for seed in range((40 if part else 8) * EFFORT):
        chance, version = np.random.default_rng([part, seed]), "2.0" if seed % 5 == 4 else "3.0"
        schema, stored, expected = random_schema(chance), [], []
        for row in random_rows(chance, schema, 25):
            records = [
                mutated(chance, each) if chance.random() < 0.4 else each for each in records_of(schema, row, version)
            ]
            try:
                row = row_of(schema, *records, version)
                assert not any(isinstance(value, str) and value.endswith("\0") for value in row.values())
                expected.append(as_arrays(schema, row))
                verdicts.add("read")
            except Exception:
                verdicts.add("refused")
            stored.append(records)
        dataset = ds.MindDataset(write_plain(tmp_path / "a", schema, stored, version=version), shuffle=False)
        with debug_mode(), warnings.catch_warnings(action="ignore", category=ds.PipelineWarning):
            got = list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))
        assert exact(got) == exact(expected), (part, seed)
    assert verdicts == {"read", "refused"}


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("part", range(4))
def test_any_damage_gives_rows_or_an_error_with_the_files_name_in_bounded_memory(part, tmp_path):
    """A changed value cannot be noticed. But two bytes change at most two rows, and never their number."""
    refused = 0
    for seed in range((15 if part else 3) * EFFORT):
        chance = np.random.default_rng([part, seed])
        given = random_rows(chance, schema := random_schema(chance), 10)
        data = (path := write_plain(tmp_path / "a", schema, given)).read_bytes()
        body, text = header_of(path)["header_size"], 8 + int.from_bytes(data[:8], "little")
        for turn in range(20):
            path.write_bytes(mutated(chance, data, body) if turn % 2 else mutated(chance, data[:text], 1) + data[text:])
            tracemalloc.start()
            try:
                got = list(FileReader(path).get_next())
            except ds.PipelineError as error:
                assert str(path) in str(error)
                refused += 1
            else:
                changed = [exact(a) != exact(b) for a, b in zip(got, given, strict=True)]
                assert sum(changed) <= 2 or header_of(path)["schema"][0]["schema"] != schema, (part, seed, turn)
            finally:
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            assert peak < 4 << 20
    assert refused
