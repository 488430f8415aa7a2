"""`config.set_download_cache`."""

import io
import os
import shutil
import signal
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from servers import serving
from support import debug_mode, output_of, started, values

import streamlib as ds

MIB = 1 << 20


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    ds.config.set_download_cache(tmp_path / "cache", 64 * MIB)
    return tmp_path / "cache" / "streamlib-downloads-1"


def lines(mebibytes, first=0):
    return b"".join(b"%04095d\n" % number for number in range(first, first + int(mebibytes * 256)))


def text(url):
    return ds.TextFileDataset(url, shuffle=False)


def fetched(server, dataset, content):
    """The bytes that one epoch downloads. It must give this content."""
    server.sent.clear()
    assert values(dataset) == content.decode().split()
    return sum(server.sent)


def held(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_the_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ds.config.get_download_cache() is None
    ds.config.set_download_cache("here", 5 * MIB)
    for folder, bound, phrase in [
        ("a", None, "max_bytes"),
        ("a", 50, "max_bytes"),
        ("s3://b", 5 * MIB, "local folder"),
    ]:
        with pytest.raises((TypeError, ValueError), match=phrase):
            ds.config.set_download_cache(folder, bound)
    assert ds.config.get_download_cache() == (str(tmp_path / "here"), 5 * MIB)
    ds.config.set_download_cache(None)
    assert ds.config.get_download_cache() is None


@pytest.mark.slow_except("False-chunks-2.5")
@pytest.mark.parametrize("mebibytes", [2, 2.5])
@pytest.mark.parametrize(("ranges", "framing"), [(True, "length"), (False, "length"), (False, "chunks")])
def test_a_second_epoch_and_a_second_run_fetch_nothing(server, folder, mebibytes, ranges, framing):
    server.ranges, server.framing = ranges, framing
    dataset = text(url := server.put("a", content := lines(mebibytes)))
    assert fetched(server, dataset, content) >= len(content)
    renewed = text(f"{url}?sig=hush")
    server.requests.clear()
    assert fetched(server, dataset, content) == fetched(server, renewed, content) == 0 and server.requests == []


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_it_reaches_the_workers(server, folder, method):
    ds.config.set_multiprocessing_start_method(method)
    pq.write_table(pa.table({"x": np.arange(400_000)}), file := io.BytesIO(), row_group_size=150_000)
    table = ds.ParquetDataset(server.put("a.parquet", file.getvalue()), shuffle=False).batch(100_000)
    dataset = text(server.put("a", content := lines(1.5)))
    for epoch in range(2):
        server.requests.clear()
        assert np.array_equal(np.ravel(values(table)), np.arange(400_000))
        fetched(server, dataset, content)
        assert bool(server.requests) == (epoch == 0)


@pytest.mark.parametrize("tags", [True, False])
def test_a_file_that_has_changed_is_fetched_anew(server, folder, tags):
    server.tags = tags
    for content in lines(0.5), lines(0.5, 1000):
        dataset = text(server.put("a", content))
        assert [fetched(server, dataset, content) for _ in range(2)] == [len(content), 0]


@pytest.mark.slow
def test_of_a_file_larger_than_the_bound_a_part_stays_until_a_later_dataset_needs_the_room(server, folder):
    ds.config.set_download_cache(folder.parent, int(3.1 * MIB))
    for name, content in ("a", lines(5)), ("b", lines(5, 9000)):
        dataset = text(server.put(name, content))
        assert [fetched(server, dataset, content) for _ in range(3)] == [5 * MIB, 2 * MIB, 2 * MIB]
        assert held(folder) <= 3.1 * MIB


@pytest.mark.slow
def test_blocks_may_be_evicted_or_damaged_while_in_use(server, folder):
    dataset = text(server.put("a", content := lines(6)))
    fetched(server, dataset, content)
    with debug_mode():
        iterator = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
    found = [next(iterator)]
    blocks = sorted(folder.glob("*-*"))
    blocks[0].unlink()
    blocks[2].write_bytes(bytes(4))
    os.truncate(blocks[3], 1000)
    blocks[4].write_bytes(b"1" + blocks[4].read_bytes()[1:])
    assert [row[0].item() for row in [*found, *iterator]] == content.decode().split()
    assert fetched(server, dataset, content) == MIB
    shutil.rmtree(folder.parent)
    assert [fetched(server, dataset, content) for _ in range(2)] == [len(content), 0]


def test_a_full_disk_costs_one_warning_and_no_row(server, folder):
    folder.mkdir()
    (folder / "used").write_text("0")
    (folder / "partial").symlink_to("/dev/full")
    dataset = text(server.put("a", content := lines(3)))
    with debug_mode(), pytest.warns(ds.PipelineWarning, match="download cache in .*No space left") as caught:
        assert fetched(server, dataset, content) == len(content)
    assert [each.category for each in caught].count(ds.PipelineWarning) == 1


READER = """
    ds.config.set_download_cache(sys.argv[1], int(sys.argv[2]))
    ds.config.set_debug_mode(True)
    for _ in range(3):
        dataset = ds.TextFileDataset(sys.argv[3], shuffle=False)
        assert [int(text.item()) for (text,) in dataset] == list(range(8 * 256))
"""


@pytest.mark.slow
def test_ranks_share_it_and_a_killed_writer_leaves_no_harm(server, folder, tmp_path):
    arguments = str(folder.parent), str(5 * MIB), server.put("a", lines(8))
    killed = "\n    os.replace = lambda *given: os.kill(os.getpid(), signal.SIGKILL)" + READER
    with started(tmp_path, killed, *arguments) as writer:
        assert writer.wait() == -signal.SIGKILL and (folder / "partial").exists()
    with started(tmp_path, READER, *arguments) as first:
        (tmp_path / "second").mkdir()
        output_of(tmp_path / "second", READER, *arguments)
        assert first.communicate() == ("", "") and first.returncode == 0
    assert 3 * MIB < held(folder) <= 5 * MIB and not (folder / "partial").exists()


class Pinned(MemoryFileSystem):
    """It knows of one file, and cannot read it."""

    protocol = "pinned"

    def info(self, path):
        return {"type": "file", "size": 8, "ETag": '"1"'}

    def cat_file(self, path, start, end):
        raise PermissionError(path)


def test_a_cache_of_version_1_still_opens(folder):
    fsspec.register_implementation("pinned", Pinned, clobber=True)
    shutil.copytree(Path(__file__).parent / "fixtures" / folder.name, folder)
    assert values(text("pinned://store/a.txt")) == ["one", "two"]
