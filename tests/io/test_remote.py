"""Files behind URLs, from an HTTP server on loopback and from fsspec's file system in memory."""

import base64
import contextlib
import gzip
import io
import json
import os
import re
import tarfile
import threading
import traceback
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import support
from fsspec.implementations.memory import MemoryFileSystem
from resuming import EPOCHS, check_resume
from servers import serving
from support import debug_mode, exact, output_of
from textfiles import COMPRESSORS, rows, rows_and_fault

import streamlib as ds
from streamlib._io import filesystem as locations
from streamlib._io import remote, remote_links

LINES = [[f"line {number}"] for number in range(2000)]
TEXT = "".join(f"{line}\n" for (line,) in LINES).encode()
TFRECORD = (Path(__file__).parents[2] / "testdata" / "examples.tfrecord").read_bytes()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0))
    with serving(monkeypatch) as server:
        yield server


def text(url, **options):
    return ds.TextFileDataset(url, shuffle=False, **options)


def shard():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for number in range(30):
            info = tarfile.TarInfo(f"{number}.cls")
            info.size = 2
            tar.addfile(info, io.BytesIO(b"%2d" % number))
    return packed.getvalue()


def table():
    pq.write_table(pa.table({"n": range(300), "text": ["abc"] * 300}), file := io.BytesIO(), row_group_size=100)
    return file.getvalue()


SOURCES = {
    "a.parquet": (ds.ParquetDataset, table()),
    "a.txt": (ds.TextFileDataset, TEXT),
    **{f"a.txt{ending}": (ds.TextFileDataset, compress(TEXT)) for ending, compress in COMPRESSORS.items()},
    "a.csv": (ds.CSVDataset, b"\xef\xbb\xbfhead\r\n" + TEXT),
    "a.jsonl": (ds.JSONLinesDataset, b'{"n": 1}\n' * 500),
    "a.json": (ds.CLUEDataset, b'{"label": "0", "sentence1": "a", "sentence2": "b"}\n' * 50),
    "a.tfrecord": (ds.TFRecordDataset, TFRECORD),
    "a.tfrecord.gz": (ds.TFRecordDataset, gzip.compress(TFRECORD)),
    "a.tar": (ds.WebDataset, shard()),
    "a.tar.gz": (ds.WebDataset, gzip.compress(shard())),
}


@pytest.mark.slow_except("a.txt.xz", "a.tar.gz")
@pytest.mark.parametrize("name", SOURCES)
def test_every_source_reads_on_through_dropped_connections(server, tmp_path, name):
    source, data = SOURCES[name]
    (tmp_path / name).write_bytes(data)
    server.cut = lambda start: start + len(data) // 7
    with debug_mode():
        expected = exact(support.rows(source(tmp_path / name, shuffle=False)))
    assert exact(support.rows(source(server.put(name, data) + "?v=*", shuffle=False))) == expected
    assert len(set(server.starts())) >= 7


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.tfrecord", "a.tar"])
def test_a_lasting_break_is_an_error_after_the_rows_before_it(server, tmp_path, name):
    source, data = SOURCES[name]
    dataset = source(server.put(name, data), shuffle=False)
    whole = rows(dataset)
    server.cut = lambda start: len(data) // 2
    found, message = rows_and_fault(dataset)
    assert len(whole) * 0.4 < len(found) < len(whole)
    assert found == whole[: len(found)]
    assert f"{server.url}/{name}" in message
    assert "the transfer failed 3 times in a row" in message


@pytest.mark.parametrize(
    ("ranges", "framing"), [(True, "chunks"), (True, "close"), (False, "length"), (False, "chunks")]
)
def test_servers_without_ranges_or_lengths(server, ranges, framing):
    server.ranges, server.framing = ranges, framing
    dataset = text([server.put("empty", b""), url := server.put("a", TEXT)])
    with locations.open_file(*locations.find_files(url)) as file:
        assert locations.seeks_quickly(file.name) == ranges
        assert (file.seek(-5, os.SEEK_END), file.read(), file.read(1)) == (len(TEXT) - 5, TEXT[-5:], b"")
        assert (file.seek(3), file.read(4), file.tell()) == (3, TEXT[3:7], 7)
    cuts = iter(TEXT.index(b"line %d\n" % number) for number in (500, 400, 900))
    server.cut = lambda start: next(cuts, len(TEXT))
    assert rows(dataset) == LINES
    server.cut = lambda start: TEXT.index(b"line 700\n")
    assert rows_and_fault(dataset)[0] == LINES[:700]


def test_a_server_whose_end_is_like_a_drop_is_refused(server):
    server.ranges, server.framing = False, "close"
    with pytest.raises(ds.PipelineError, match="neither a length nor chunks"):
        text(server.put("a", TEXT))


def test_a_file_that_changes_between_tries(server):
    dataset = text(server.put("a", TEXT))
    server.cut = lambda start: TEXT.index(b"line 700\n")
    server.after_cut = lambda: server.put("a", TEXT.upper())
    found, message = rows_and_fault(dataset)
    assert found == LINES[:700]
    assert "it has changed on the server" in message


@pytest.mark.slow
def test_a_stalled_server(server, monkeypatch):
    monkeypatch.setattr(remote_links, "SILENCE", 0.5)
    dataset, over = text(server.put("a", TEXT)), threading.Event()
    server.cut, server.after_cut = lambda start: TEXT.index(b"line 700\n"), over.wait
    try:
        found, message = rows_and_fault(dataset)
    finally:
        over.set()
    assert found == LINES[:700]
    assert "Timeout" in message


def test_statuses(server):
    with pytest.raises(ValueError, match="did not match any files"):
        text(f"{server.url}/a")
    server.statuses = [503, 429]
    dataset = text(server.put("a", TEXT))
    server.statuses = [500, 502]
    assert rows(dataset) == LINES
    server.statuses = [403]
    assert "403 Forbidden. Check the credentials" in rows_and_fault(dataset)[1]
    server.files.clear()
    assert "no such file on the server" in rows_and_fault(dataset)[1]


def test_secrets_reach_the_server_and_nothing_else(server):
    def signed(name, signature="hush%2F1"):
        return f"{server.url}/{name}?sig={signature}".replace("//", "//me:hush2@")

    server.put("a", TEXT)
    dataset = text(signed("a"))
    with dataset.create_tuple_iterator(num_epochs=1) as iterator:
        next(iterator)
        state = iterator.state_dict()
    path, headers = server.requests[-1]
    assert (path, headers["Authorization"]) == ("/a?sig=hush%2F1", "Basic " + base64.b64encode(b"me:hush2").decode())
    with text(signed("a", "renewed")).create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        iterator.load_state_dict(state)
        assert next(iterator)[0] == "line 1"

    told = [json.dumps(state), dataset.explain()]
    server.put("bad", b"\xff\n")
    for name, statuses in [("none", []), ("bad", []), ("a", [401]), ("a", [200, 500, 500, 500]), ("a", [99] * 9)]:
        server.statuses = statuses
        with pytest.raises((ValueError, ds.PipelineError), match=f"{server.url}/{name}") as caught:
            rows(text(signed(name)))
        told += traceback.format_exception(caught.value)
    assert "hush" not in "".join(told)


def test_options_come_from_fsspecs_configuration(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"X-Token": "t"}})
    assert rows(text(server.put("a", b"x\n"))) == [["x"]]
    assert {headers["X-Token"] for _, headers in server.requests} == {"t"}


def test_patterns(server, tmp_path):
    for name in ("p-09.txt", "p-10.txt", "other"):
        server.put(name, name.encode())
    (tmp_path / "here").write_text("here")
    assert rows(text([f"{server.url}/p-{{09..10}}.txt?a={{1,2}}", tmp_path / "here"])) == [
        ["p-09.txt"], ["p-10.txt"], ["here"]
    ]  # fmt: skip
    assert rows(text(f"{server.url}/p-*.txt")) == [["p-09.txt"], ["p-10.txt"]]
    assert len(set(locations.find_files([f"{server.url}/other?id={number}" for number in range(2)]))) == 2
    with pytest.raises(ValueError, match="Chained URLs"):
        text(f"simplecache::{server.url}/other")


def test_requests_are_few_and_a_resumed_run_asks_only_for_the_rest(server):
    dataset = text(server.put("a", b"".join(b"%0999d\n" % number for number in range(12_000)))).batch(1000)
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        states = [iterator.state_dict() for _ in iterator]
    assert len(server.requests) <= 4
    server.requests.clear()
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        iterator.load_state_dict(states[9])
        assert [int(batch[0]) for (batch,) in iterator] == [10_000, 11_000]
    assert min(server.starts()) > 7_000_000


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("ranges", [True, False])
def test_resume(server, shrink, ranges):
    shrink(CHUNK_BYTES=32)
    ds.config.set_seed(1)
    server.ranges, url = ranges, server.put("a", TEXT[:70])

    def make(workers):
        return text(url, num_parallel_workers=workers).create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    check_resume(make, every_step=True)


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_parent_and_its_children_read_in_turn(server, method):
    ds.config.set_multiprocessing_start_method(method)
    dataset = text(server.put("a", TEXT) + "?sig=1")
    with locations.open_file(*locations.find_files(server.put("b", TEXT * 300))) as file:
        head = file.read(2 << 20) + file.read(10)
        assert rows(dataset) == LINES
        assert head + file.read() == TEXT * 300
    assert {path for path, _ in server.requests} == {"/a?sig=1", "/b"}


def test_many_files_can_be_open_at_once(server, monkeypatch):
    (url,), over = locations.find_files(server.put("a", TEXT)), threading.Event()
    monkeypatch.setattr(remote_links, "CHUNK_BYTES", 10)
    server.cut, server.after_cut = lambda start: 100, over.wait  # so that no answer ends
    with contextlib.ExitStack() as stack:
        stack.callback(over.set)
        assert {stack.enter_context(locations.open_file(url)).read(4) for _ in range(130)} == {b"line"}


def test_blocks_are_shuffled_as_in_local_files(server, tmp_path, shrink):
    shrink(CHUNK_BYTES=2000)
    ds.config.set_seed(1)
    (tmp_path / "a").write_bytes(TEXT)
    far, near = (ds.TextFileDataset(at, shuffle=ds.Shuffle.BLOCKS) for at in (server.put("a", TEXT), tmp_path / "a"))
    assert rows(far) == rows(near) != LINES


def test_other_file_systems(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0))
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
    memory = fsspec.filesystem("memory")
    memory.pipe({"/d/2.txt": TEXT, "/d/1.txt": b"one", "/d/inner/3": b"", "/s.json": b'{"columns": []}'})
    (tmp_path / "here.txt").write_text("here")
    dataset = text(["memory://d/*", f"file://{tmp_path}/*.txt"])
    assert rows(dataset) == [["one"], *LINES, ["here"]]
    assert json.loads(ds.Schema("memory://s.json").to_json()) == {"columns": []}

    whole = MemoryFileSystem.cat_file
    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "cat_file", lambda *given, start, end: whole(*given)[start:70][:9])
        found, message = rows_and_fault(dataset)
    assert found == [["one"], *LINES[:10]]
    assert "no data came for offset 70" in message
    memory.pipe("/d/2.txt", TEXT[:70])
    assert "'memory://d/2.txt', line 1: cannot read the file: it has changed" in rows_and_fault(dataset)[1]


def test_fsspec_is_needed_only_for_urls(tmp_path):
    program = """
        sys.modules["fsspec"] = None
        print(len(list(ds.TextFileDataset(__file__))) > 0)
        try:
            ds.TextFileDataset("memory://a")
        except ModuleNotFoundError as error:
            print(error)
    """
    assert re.match(r'True\n.*pip install "\.\[remote\]"', output_of(tmp_path, program))


def test_a_pattern_is_sorted_by_names_as_on_disk_and_not_by_their_escapes(server):
    for name in ("%C3%A9", "z", "a"):
        server.put(f"{name}.txt", name.encode())
    assert rows(text(f"{server.url}/*.txt")) == [["a"], ["z"], ["%C3%A9"]]


def test_parquet_footers_are_fetched_side_by_side_and_keep_their_order(server):
    for number in range(6):
        pq.write_table(pa.table({"n": [number] * (number + 1)}), file := io.BytesIO())
        server.put(f"{number}.parquet", file.getvalue())
    three = threading.Barrier(3, timeout=60)
    server.cut = lambda start: (three.wait(), 1 << 60)[1]  # each answer waits for two other requests
    dataset = ds.ParquetDataset(f"{server.url}/{{0..5}}.parquet", shuffle=False)
    server.cut = lambda start: 1 << 60
    assert not three.broken and rows(dataset) == [[number] for number in range(6) for _ in range(number + 1)]
    server.put("4.parquet", b"something else")
    with pytest.raises(ds.PipelineError, match=r"4\.parquet' as Parquet"):
        ds.ParquetDataset(f"{server.url}/{{0..5}}.parquet")


def test_a_large_parquet_file_is_refused_where_every_jump_would_fetch_it_again(server):
    server.ranges = False
    assert len(ds.ParquetDataset(server.put("small.parquet", table()))) == 300
    pq.write_table(
        pa.table({"x": [bytes(1 << 20)] * 17}), file := io.BytesIO(), compression="none", use_dictionary=False
    )
    with pytest.raises(ds.PipelineError, match=r"ignores ranges.*download"):
        ds.ParquetDataset(server.put("large.parquet", file.getvalue()))
