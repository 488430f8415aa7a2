"""TFRecordDataset: framing, compression, damage and limits."""

# ruff: noqa: F811

import gzip
import random
import shutil
import subprocess
import sys
import tracemalloc
import zlib
from itertools import accumulate
from pathlib import Path

import pytest
from tfrecords import decoder, entry, example, framed, header, read, sized, write  # noqa: F401

from streamlib import PipelineError, TFRecordDataset
from streamlib._sources.tfrecord import format as tfrecord_format
from streamlib._sources.tfrecord.example import MAX_VALUES
from streamlib._sources.tfrecord.format import TFRecordFormat
from streamlib._sources.tfrecord.frames import MAX_PAYLOAD

VALUES = [[1], [300, 5], [7]]
RECORDS = [framed(example(x=values)) for values in VALUES]
CONTENT = b"".join(RECORDS)
EDGES = [0, *accumulate(map(len, RECORDS))]
PACKERS = {"plain": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def outcome(tmp_path, content, **options):
    """The rows, and the offset and reason of the error if there is one."""
    path = tmp_path / "a.tf"
    path.write_bytes(content)
    rows, error = read(path, **options)
    values = [row["x"].tolist() for row in rows]
    if error is None:
        return values, None, None
    offset, reason = error.split(f"Failed to parse file '{path}', offset ")[1].split(": ", 1)
    return values, int(offset), reason


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


def test_a_record_as_tensorflow_writes_it(tmp_path, decoder):
    record = bytes.fromhex("0e00000000000000 c5e5693f 0a0c0a0a0a017812051a030a0101 5bcee9ef")
    assert outcome(tmp_path, record) == ([[1]], None, None)


def test_a_cut_passes_only_at_a_records_edge(tmp_path, decoder):
    for size in range(len(CONTENT) + 1):
        whole = sum(edge <= size for edge in EDGES[1:])
        assert outcome(tmp_path, CONTENT[:size])[:2] == (VALUES[:whole], None if size in EDGES else EDGES[whole])


def test_every_flipped_byte_is_found_by_a_checksum(tmp_path, decoder):
    for at in range(len(CONTENT)):
        whole = sum(edge <= at for edge in EDGES[1:])
        rows, offset, reason = outcome(tmp_path, flipped(CONTENT, at))
        assert (rows, offset) == (VALUES[:whole], EDGES[whole])
        assert f"checksum of the record's {'length' if at - offset < 12 else 'payload'}" in reason


@pytest.mark.parametrize("packer", ["gzip", "zlib"])
def test_a_cut_in_a_compressed_file_is_an_error_after_every_whole_record(tmp_path, decoder, packer):
    packed = PACKERS[packer](CONTENT)
    for size in range(1, len(packed)):
        whole = sum(edge <= len(zlib.decompressobj(47).decompress(packed[:size])) for edge in EDGES[1:])
        rows, offset, reason = outcome(tmp_path, packed[:size])
        assert (rows, offset) == (VALUES[:whole], EDGES[whole]) and "cut off" in reason


@pytest.mark.parametrize("packer", ["gzip", "zlib"])
def test_a_flipped_byte_in_a_compressed_file_never_gives_a_wrong_row(tmp_path, decoder, packer):
    packed = PACKERS[packer](CONTENT)
    unchecked = range(4, 10) if packer == "gzip" else ()  # the time and the system that gzip notes
    for at in range(len(packed)):
        rows, offset, _ = outcome(tmp_path, flipped(packed, at))
        assert (rows, offset) == ((VALUES, None) if at in unchecked else (VALUES[: len(rows)], EDGES[len(rows)]))
        if at >= len(packed) - 4:  # the trailer, which comes after every row
            assert rows == VALUES


@pytest.mark.parametrize("content", [bytes(4096), b"label,text\n1,not a TFRecord file\n"])
def test_other_files_are_refused(tmp_path, decoder, content):
    rows, offset, reason = outcome(tmp_path, content)
    assert (rows, offset) == ([], 0) and "is not a TFRecord file" in reason


def test_the_constructor_reads_no_record(tmp_path):
    (tmp_path / "a.tf").write_bytes(bytes(100))
    dataset = TFRecordDataset(tmp_path / "a.tf")
    with pytest.raises(PipelineError, match="offset 0"):
        dataset.get_dataset_size()


@pytest.mark.parametrize(
    ("packer", "name"), [("gzip", "GZIP"), ("gzip", "gzip"), ("gzip", None), ("zlib", "Zlib"), ("zlib", "")]
)
def test_compression_is_named_or_recognised(tmp_path, packer, name):
    assert outcome(tmp_path, PACKERS[packer](CONTENT), compression_type=name) == (VALUES, None, None)


@pytest.mark.parametrize(("packer", "found"), [("plain", "not compressed"), ("zlib", "ZLIB")])
def test_a_wrong_compression_type_is_named(tmp_path, packer, found):
    assert f"but the file is {found}" in outcome(tmp_path, PACKERS[packer](CONTENT), compression_type="gzip")[2]


def test_gzip_files_laid_end_to_end_are_one(tmp_path):
    packed = b"".join(map(gzip.compress, [CONTENT[:40], b"", CONTENT[40:]]))
    assert outcome(tmp_path, packed) == (VALUES, None, None)
    assert outcome(tmp_path, packed + b"garbage")[:2] == (VALUES, len(CONTENT))


@pytest.mark.parametrize("magic", [b"\x1f\x8b", b"\x78\x9c"])
def test_a_length_that_looks_like_compression_is_a_length(tmp_path, magic):
    payload = example(x=[1])
    record = framed(payload + sized(2, bytes(int.from_bytes(magic, "little") - len(payload) - 4)))
    assert record.startswith(magic)
    assert outcome(tmp_path, record) == ([[1]], None, None)


@pytest.mark.parametrize("packer", PACKERS)
def test_splitting_starts_again_at_any_mark(tmp_path, decoder, shrink, packer):
    shrink(CHUNK_BYTES=200)
    draw, path = random.Random(0), str(tmp_path / "a.tf")
    records = [framed(draw.randbytes(draw.choice([0, 10, 60, 184, 185, 70000]))) for _ in range(60)]
    (tmp_path / "a.tf").write_bytes(PACKERS[packer](b"".join(records)))

    def chunks(mark=None):
        found = TFRecordFormat([path], [], None, None, {}).split(path, mark)
        return [(chunk.mark, chunk.locations.tolist(), chunk.records.pieces()) for chunk in found]

    whole = chunks()
    assert [record for _, _, pieces in whole for record in pieces] == records
    assert [place for _, places, _ in whole for place in places] == [0, *accumulate(map(len, records[:-1]))]
    for index, (mark, _, _) in enumerate(whole):
        assert chunks(mark) == whole[index:]


@pytest.mark.parametrize("packer", ["plain", "gzip"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, packer):
    monkeypatch.setattr(tfrecord_format, "KERNEL_BYTES", float("inf"))
    path = str(tmp_path / "a.tf")
    (tmp_path / "a.tf").write_bytes(PACKERS[packer](framed(bytes(50_000)) * 800))
    tracemalloc.start()
    try:
        rows = sum(len(chunk.records) for chunk in TFRecordFormat([path], [], None, None, {}).split(path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows == 800 and peak < 10_000_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_limits_are_refused_under_a_2_gb_cap(tmp_path):
    cases = {
        f"the record holds {2**62} bytes, and the limit is {MAX_PAYLOAD}": header(2**62),
        f"the record holds {MAX_PAYLOAD + 1} bytes": header(MAX_PAYLOAD + 1) + CONTENT,
        f"the file ends 12 bytes into a record of {MAX_PAYLOAD + 16} bytes": header(MAX_PAYLOAD),
        f"a feature holds {MAX_VALUES + 1} values": framed(
            sized(1, entry("x", sized(3, sized(1, bytes(MAX_VALUES + 1)))))
        ),
    }
    for number, tail in enumerate(cases.values()):
        (tmp_path / str(number)).write_bytes(CONTENT + tail)
    script = """
import resource, streamlib
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
streamlib.config.set_debug_mode(True)
for name in "0123":
    try:
        list(streamlib.TFRecordDataset(name, shuffle=False))
    except streamlib.PipelineError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    for phrase, line in zip(cases, lines, strict=True):
        assert f"offset {len(CONTENT)}: " in line and phrase in line


def test_an_empty_marker_keeps_the_order_that_it_had_as_a_file_without_rows(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "testdata" / "examples.tfrecord", tmp_path / "part-0")
    (tmp_path / "_SUCCESS").touch()
    with TFRecordDataset([tmp_path / "_SUCCESS", tmp_path / "part-0"]).create_tuple_iterator() as named:
        next(named)
        with TFRecordDataset(tmp_path / "*").create_tuple_iterator() as matched:
            matched.load_state_dict(named.state_dict())
            assert repr(next(matched)) == repr(next(named))
