"""Scanners find the records of ranges of a file. The oracle is the same pipeline in debug mode, which has none."""

import io
import os
import random
import tarfile

import psutil
import pytest
from recordfiles import FORMATS, read, rest, source
from released import inputs
from support import exact
from textfiles import write

import streamlib as ds
from streamlib._base.errors import PipelineError
from streamlib._data.block import Cursor
from streamlib._graph.context import FlowContext, Pass
from streamlib._io import references
from streamlib._plan import rewrite
from streamlib._sources.files import scanners
from streamlib._sources.tfrecord import frames

ENDS = ["\n"] * 6 + ["\r\n", "\r", "\n\n", "\r\n\r\n", "\n \n"]
FIELDS = ["a", "7", "", "word", 'in"ch', '"q"', '"a,b"', '"two\nlines"', '"\r\n"', '""', '"say ""so"""', '"\n\n,"', "é"]


@pytest.fixture(autouse=True)
def small_ranges(shrink, monkeypatch):
    ds.config.set_seed(5)
    ds.config.set_num_parallel_workers(2)
    shrink(GLOBAL_BUFFER=16, CHUNK_BYTES=128)
    monkeypatch.setattr(references, "LARGE_FILE_BYTES", 100)
    for name, value in {"RANGE_BYTES": 300, "RUN_UP_BYTES": 40, "SCANNER_BYTES": 100, "SCANNER_CPUS": 1}.items():
        monkeypatch.setattr(scanners, name, value)


def scan_of(dataset, cpus, paired=False):
    return rewrite.tuned(rewrite.prepared(dataset._node, paired)).ops()[0].with_cpus(cpus)


def blocks_of(scan, notices, seek=None):
    return scan.blocks(
        FlowContext("scan", (1,), (0,), notices.append, [], Pass((0,), (1,)), (), False), Cursor(0, seek)
    )


def records_of(blocks, contents):
    """Each record's origin and bytes, without the blank lines that it may keep, and then any fault."""
    found = []
    try:
        for block in blocks:
            given, starts, sizes = block.columns
            for row, (origin, start, size) in enumerate(zip(block.origin.tolist(), starts, sizes, strict=True)):
                record = contents[origin >> 42][start : start + size] if size else given.pieces(slice(row, row + 1))[0]
                found.append((block.start + row, origin, record.rstrip(b"\r\n")))
    except PipelineError as error:
        found.append(str(error))
    return found


def check(dataset, paths, paired=False):
    """Also that each seek leads to the same records."""
    contents, notices, expected_notices, seeks = [path.read_bytes() for path in paths], [], [], []
    expected = records_of(blocks_of(scan_of(dataset, 0, paired), expected_notices), contents)
    blocks = blocks_of(scan_of(dataset, 2, paired), notices)
    assert records_of((seeks.append(block.seek) or block for block in blocks), contents) == expected
    assert notices == expected_notices
    for seek in seeks[2::5]:
        assert records_of(blocks_of(scan_of(dataset, 0, paired), [], seek), contents) == expected[seek[1] :]


def damaged(content, draw):
    at = draw.randrange(len(content))
    return draw.choice([content] * 3 + [content[:at], content[:at] + b'"' + content[at + 1 :]])


def lines(draw, line):
    ends = draw.choice([ENDS, ["\n"], ["\r\n"], ["\n"] * 200 + ENDS])
    text = draw.choice(["", "\ufeff"]) + "".join(line() + draw.choice(ends) for _ in range(draw.randrange(1, 400)))
    return damaged(draw.choice([text, text.rstrip() or "a"]).encode(), draw)


def fuzzed_text(draw):
    contents = [lines(draw, lambda: "w" * draw.choice([0, 1, 5, 30, 30, 30, 700])) for _ in range(3)]
    return contents, lambda paths, **more: ds.TextFileDataset(paths, keep_empty_lines=draw.random() < 0.4, **more)


def fuzzed_csv(draw):
    fields, skip = FIELDS + ['"' + "long\n" * 90 + '"'] * draw.randrange(2), draw.choice([0, 0, 60])
    rows = [lines(draw, lambda: ",".join(draw.choices(fields, k=2))).removeprefix(b"\xef\xbb\xbf") for _ in range(3)]
    options = draw.choice([{}, {"column_defaults": [0]}, {"column_names": ["x", "y"]}, {"keep_empty_lines": True}])
    contents = [b'a "title\n' * skip + b"x,y\n" + each for each in rows]
    return contents, lambda paths, **more: ds.CSVDataset(paths, skip_rows=skip, **options, **more)


def fuzzed_jsonl(draw):
    rest = [lines(draw, lambda: f'{{"n": "{"w" * draw.randrange(50)}"}}') for _ in range(2)]
    return [b'{"n": "w"}\n' * 2000, *rest], ds.JSONLinesDataset


def fuzzed_tfrecord(draw):
    def framed(payload):
        checked = [
            part + frames.checksum(part).to_bytes(4, "little") for part in (len(payload).to_bytes(8, "little"), payload)
        ]
        return b"".join(checked)

    payloads = [b"", bytes(90), draw.randbytes(30), draw.randbytes(900), framed(b"inner") * 12]
    rest = [damaged(b"".join(map(framed, draw.choices(payloads, [3, 3, 30, 1, 2], k=99))), draw) for _ in range(2)]
    return [inputs.tfrecord(range(50)), *rest], lambda paths, **more: ds.TFRecordDataset(
        paths, columns_list=["n"], **more
    )


def fuzzed_tar(draw):
    form = draw.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=(made := io.BytesIO()), mode="w", format=form) as archive:
        for number in range(40):
            folder = "d" * draw.choice([1, 1, 120])
            for ending in draw.sample([".cls", ".txt", ".bin", "", ".link"], draw.randrange(1, 4)):
                data = draw.choice([b"1", b"1", draw.randbytes(2000), inputs.tar(range(3))])
                member = tarfile.TarInfo(f"{folder}/{number}{ending}")
                member.size, member.type = (0, tarfile.SYMTYPE) if ending == ".link" else (len(data), tarfile.REGTYPE)
                archive.addfile(member, io.BytesIO(data))
    return [inputs.tar(range(3)), damaged(made.getvalue(), draw)], ds.WebDataset


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMLIB_TEST_EFFORT", "1")) * 5))
@pytest.mark.parametrize("fuzzed", [fuzzed_text, fuzzed_csv, fuzzed_jsonl, fuzzed_tfrecord, fuzzed_tar])
@pytest.mark.slow_except("fuzzed_csv-0")
def test_records_faults_and_notices_are_those_of_one_process(fuzzed, seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(scanners, "RANGE_BYTES", draw.choice([300, 1000]) * (10 if fuzzed is fuzzed_tar else 1))
    contents, make = fuzzed(draw)
    paths = [write(tmp_path, content, str(number)) for number, content in enumerate(contents)]
    check(make(paths, shuffle=False), paths, paired=draw.random() < 0.3)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.slow_except("csv")
def test_the_scan_itself_reads_little_of_ordinary_files(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(scanners, "RANGE_BYTES", 20_000)
    monkeypatch.setattr(scanners, "RUN_UP_BYTES", 1000)
    make = source(tmp_path, kind, 500, 300, pad=200)
    blocks = list(blocks_of(scan_of(make(shuffle=False), 2), []))
    assert sum(map(len, blocks)) == 800
    assert sum(len(block) < 4 for block in blocks) <= 2  # as the chunks are that it reads itself


@pytest.mark.slow
def test_ranges_of_tiny_records_are_left_to_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(scanners, "RANGE_BYTES", 2000)
    monkeypatch.setattr(scanners, "MOST_ROWS", 500)
    dataset = ds.TextFileDataset(path := write(tmp_path, "1\n" * 3000 + "a longer line\n" * 600), shuffle=False)
    assert 100 < max(map(len, blocks_of(scan_of(dataset, 2), []))) <= 500
    check(dataset, [path])


def test_quoted_line_ends_do_not_mislead_them(tmp_path, monkeypatch):
    monkeypatch.setattr(scanners, "RANGE_BYTES", 5000)
    monkeypatch.setattr(scanners, "RUN_UP_BYTES", 400)
    text = "n,t\n" + "".join(f'{n},"{"a, b" * (n % 5)}' + " so\n" * 20 + 'and ""so"" on"\n' for n in range(500))
    blocks = list(blocks_of(scan_of(ds.CSVDataset(write(tmp_path, text), shuffle=False), 2), []))
    assert sum(len(block) < 4 for block in blocks) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "tfrecord", "tar"])
@pytest.mark.parametrize("options", [{"shuffle": False}, {}, {"num_shards": 4, "shard_id": 2}])
def test_a_pipeline_gives_the_same_rows_and_resumes(kind, options, tmp_path, monkeypatch):
    monkeypatch.setattr(scanners, "RANGE_BYTES", 20_000 if kind == "tar" else 1000)
    make = source(tmp_path, kind, 300, 1, 200)
    expected = read(make(**options))
    with make(**options).create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        found = [next(iterator) for _ in range(80)]
        state = iterator.state_dict()
        assert [repr(exact(row)) for row in [*found, *iterator]] == expected
    assert rest(make(**options), state) == expected[80:]
    with make(**options).create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        iterator.load_state_dict(state)
        assert [repr(exact(row)) for row in iterator] == expected[80:]


def midway(tmp_path, notices):
    """A file, its blocks so far, the rest of them, and their scanners."""
    before = set(psutil.Process().children())
    path = write(tmp_path, inputs.text(range(3000)), "a.txt")
    blocks = blocks_of(scan_of(ds.TextFileDataset(path, shuffle=False), 2), notices)
    return path, [next(blocks) for _ in range(3)], blocks, lambda: set(psutil.Process().children()) - before


def test_killed_scanners_are_replaced_and_all_end_with_the_pass(tmp_path):
    path, found, blocks, workers = midway(tmp_path, notices := [])
    assert len(workers()) == 2
    for worker in workers():
        worker.kill()
    assert [each[2] for each in records_of([*found, *blocks], [path.read_bytes()])] == path.read_bytes().splitlines()
    assert len(notices) == 2 and "A worker of scan was killed by SIGKILL" in notices[0]
    assert not workers()


@pytest.mark.slow
def test_the_scan_goes_on_alone_if_scanners_always_die(tmp_path, monkeypatch):
    monkeypatch.setattr(scanners._Scanner, "_find", lambda *arguments: os._exit(1))
    path, found, blocks, workers = midway(tmp_path, [])
    assert [each[2] for each in records_of([*found, *blocks], [path.read_bytes()])] == path.read_bytes().splitlines()
    assert not workers()


def test_a_file_may_grow_or_be_removed_and_must_not_be_cut(tmp_path):
    path, found, blocks, _ = midway(tmp_path, [])
    with open(path, "ab") as file:
        file.write(b"more\n" * 99 + b"\n \n")
    content = path.read_bytes()
    os.remove(path)
    assert [each[2] for each in records_of([*found, *blocks], [content])] == [*filter(None, content.splitlines())]
    path, found, blocks, workers = midway(tmp_path, [])
    os.truncate(path, 20_000)
    with pytest.raises(PipelineError, match="has changed"):
        list(blocks)
    assert not workers()


@pytest.mark.slow
def test_rows_that_are_appended_after_the_scanners_have_finished_are_read(tmp_path):
    path, found, blocks, _ = midway(tmp_path, [])
    while found[-1].stop < 2950:
        found.append(next(blocks))
    with open(path, "ab") as file:
        file.write(b"more\n")
    assert records_of([*found, *blocks], [path.read_bytes()])[-1][2] == b"more"


@pytest.mark.parametrize(
    ("cpus", "megabytes", "count"), [(2, 9999, 0), (7, 9999, 0), (32, 100, 0), (32, 200, 3), (32, 9999, 8)]
)
def test_they_are_as_many_as_cpus_and_bytes_call_for(cpus, megabytes, count, monkeypatch):
    monkeypatch.undo()
    assert scanners.how_many(cpus, megabytes << 20) == count


@pytest.mark.parametrize(("kind", "refers"), [("ext4", True), ("fuse", False), ("fuse.gcsfuse", False)])
def test_a_file_on_a_fuse_mount_is_read_only_by_the_scan(kind, refers, tmp_path, monkeypatch):
    path = write(tmp_path, inputs.text(range(300)), "a.txt")
    device = f"{os.major(path.stat().st_dev)}:{os.minor(path.stat().st_dev)}"
    table = f"30 1 {device}0 / /b rw - fuse.s3fs s3fs rw\n31 1 {device} / /a rw shared:2 - {kind} bucket rw\n"
    mounts = write(tmp_path, table, "mountinfo")
    monkeypatch.setattr(references, "Path", {"/proc/self/mountinfo": mounts}.get)
    monkeypatch.setattr(references, "_is_fuse", references._is_fuse.__wrapped__)  # without its cache
    blocks = list(blocks_of(scan_of(ds.TextFileDataset(path, shuffle=False), 2), []))
    assert [each[2] for each in records_of(blocks, [path.read_bytes()])] == path.read_bytes().splitlines()
    assert {bool(block.columns[2].any()) for block in blocks} == {refers}
