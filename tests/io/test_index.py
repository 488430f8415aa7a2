"""`index=folder`. The oracle is the same dataset without one."""

import gzip
import os
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from recordfiles import FORMATS, bytes_read, read, settle, source
from released import inputs
from servers import serving
from support import debug_mode, eventually, on_a_terminal, started, values
from textfiles import write

import streamlib as ds
from streamlib._sources.files import index

ROWS, BLOCKS = ds.Shuffle.ROWS, ds.Shuffle.BLOCKS
PINNED = Path(__file__).parent / "fixtures" / "index-1"


@pytest.fixture
def folder(tmp_path):
    ds.config.set_seed(5)
    return tmp_path / "new" / "index"


def entries(folder):
    """Each one's inode and time, which change when it is built again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*.index")}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.slow_except("csv")
def test_it_changes_no_row_and_is_built_once_for_every_shuffle(kind, tmp_path, folder, shrink):
    shrink(CHUNK_BYTES=256, WINDOW_BYTES=4096)
    make = source(tmp_path, kind, 30, 0, 25)
    make(index=folder)
    assert not folder.exists()
    assert len(make(index=folder)) == 55
    built = entries(folder)
    for mode in (False, True, BLOCKS, ROWS):
        assert read(make(shuffle=mode, index=folder).shard(3, 1)) == read(make(shuffle=mode).shard(3, 1))
    assert len(built) == 3 and entries(folder) == built


@pytest.mark.parametrize("ending", ["txt", "gz", "parquet"])
def test_a_rank_reads_none_of_the_files_of_other_ranks(ending, tmp_path, folder):
    paths = [tmp_path / f"{number}.{ending}" for number in range(8)]
    for path in paths:
        lines = [os.urandom(50).hex() for _ in range(100)]
        pq.write_table(pa.table({"x": lines}), path) if ending == "parquet" else write(tmp_path, "\n".join(lines), path)
    reader = ds.ParquetDataset if ending == "parquet" else ds.TextFileDataset
    settle()
    expected = read(reader(paths, shuffle=False, index=folder))[300:400]
    found = []
    used = bytes_read(lambda: found.extend(read(reader(paths, shuffle=False, index=folder).shard(8, 3))))
    assert found == expected
    assert used < 4 * paths[3].stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.txt.gz", "a.parquet"])
def test_a_remote_file_is_counted_once_for_each_of_its_versions(name, folder, monkeypatch):
    def content(count):
        pq.write_table(pa.table({"x": range(count)}), sink := pa.BufferOutputStream())
        return gzip.compress(inputs.text(range(count))) if name.endswith(".gz") else sink.getvalue().to_pybytes()

    reader = ds.TextFileDataset if name.endswith(".gz") else ds.ParquetDataset
    with serving(monkeypatch) as server:
        url = server.put(name, content(3000))
        assert len(reader(url, index=folder)) == 3000
        built = entries(folder)
        assert len(reader(url, index=folder)) == 3000 and entries(folder) == built
        server.put(name, content(5))
        assert len(reader(url, index=folder)) == 5


def test_parquet_keeps_its_types_and_its_order(tmp_path, folder):
    table = pa.table({"n": range(40), "s": [{"a": [n], "b": str(n)} for n in range(40)]})
    table = table.append_column("d", pa.array(["p", "q"] * 20).dictionary_encode())
    pq.write_table(table, tmp_path / "0.parquet", row_group_size=7)
    pq.write_table(table[:0], tmp_path / "1.parquet")
    for columns in (None, ["s.b"], None):
        pair = [
            ds.ParquetDataset(tmp_path / "*.parquet", columns, shuffle=BLOCKS, index=each) for each in (folder, None)
        ]
        assert read(pair[0]) == read(pair[1])
    assert len(entries(folder)) == 4


def test_only_the_entry_of_a_file_that_has_changed_is_built_again(tmp_path, folder):
    paths = [write(tmp_path, "a\nbcd\n", "0.txt"), write(tmp_path, "e\n", "1.txt")]

    def lines():
        with debug_mode():
            return sorted(values(ds.TextFileDataset(paths, shuffle=ROWS, index=folder)))

    assert lines() == ["a", "bcd", "e"]
    built, before = entries(folder), paths[0].stat()
    paths[0].write_text("x\ny\nz\n")
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))  # only its bytes tell
    assert lines() == ["e", "x", "y", "z"]
    assert len(entries(folder).items() - built.items()) == 1
    built = entries(folder)
    paths[1].chmod(0o600)
    assert lines() == ["e", "x", "y", "z"] and entries(folder) == built


def test_arguments_that_split_a_file_in_another_way_have_their_own_entries(tmp_path, folder):
    one, other = write(tmp_path, "a\n1\n\n2\n", "1.csv"), write(tmp_path, "b\n3\n", "2.csv")
    assert [len(ds.TextFileDataset(one, keep_empty_lines=keep, index=folder)) for keep in (False, True)] == [3, 4]
    assert [len(ds.CSVDataset(path, index=folder)) for path in (one, other)] == [2, 1]
    with pytest.raises(ds.PipelineError, match="differs from the first file's"):
        len(ds.CSVDataset([one, other], index=folder))
    assert not list(folder.glob("*.partial"))


@pytest.mark.parametrize("step", [41, pytest.param(3, marks=pytest.mark.slow)])
def test_damage_anywhere_in_an_entry_is_mended(step, tmp_path, folder, shrink):
    shrink(CHUNK_BYTES=16)
    make = source(tmp_path, "txt", 7)
    settle()

    def both():
        return read(make(shuffle=ROWS, index=folder)), read(make(shuffle=False, index=folder).shard(2, 1))

    expected = both()
    (path,) = folder.glob("*.index")
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), step)]
    for damaged in [*flipped, b"", whole[:-1], whole[24:], bytes(24) + whole[24:], whole[24:48] + whole[24:]]:
        path.unlink()
        path.write_bytes(damaged)
        assert both() == expected
        assert path.read_bytes() == whole


def test_a_folder_that_is_removed_during_a_run_comes_back(tmp_path, folder):
    ds.config.set_debug_mode(True)
    make = source(tmp_path, "txt", 5, 5)
    with make(shuffle=ROWS, index=folder).create_tuple_iterator(num_epochs=1) as iterator:
        shutil.rmtree(folder)
        assert len(list(iterator)) == 10
    assert len(entries(folder)) == 2


def test_an_edit_that_keeps_size_and_time_gives_no_torn_lines(tmp_path, folder):
    ds.config.set_debug_mode(True)
    lines = [f"{number:04}{'w' * 195}" for number in range(1000)]
    path = write(tmp_path, "\n".join(lines), "a.txt")
    dataset, status = ds.TextFileDataset(path, shuffle=ROWS, index=folder), path.stat()
    assert len(dataset) == 1000
    lines[30], lines[50] = lines[30][:-9], lines[50] + "w" * 9  # between the places that are sampled
    path.write_text("\n".join(lines))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ds.PipelineError, match=r"a\.txt' has changed: its lines no longer end .* touch it"):
        values(dataset)
    os.utime(path, (1, 1))
    assert sorted(values(dataset)) == lines


def test_other_users_of_a_folder_can_take_its_lock(tmp_path, folder):
    before = os.umask(0o022)
    try:
        len(source(tmp_path, "txt", 5)(index=folder))
    finally:
        os.umask(before)
    assert (folder / "lock").stat().st_mode & 0o777 == 0o666


def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    make = source(tmp_path, "txt", 5)
    with pytest.raises(ValueError, match=r"index .* is not a directory"):
        make(index=make.paths[0])
    with pytest.raises(ValueError, match="not a URL"):
        make(index="memory://index")
    with pytest.raises(ds.PipelineError, match=r"Cannot write the index of file .*0\.txt.* Pass as index a folder"):
        len(make(index=make.paths[0] / "below"))


def test_the_pinned_entries_are_read_as_they_are(tmp_path, folder, monkeypatch):
    """Never write these fixtures again: a change of the format needs a new version."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PINNED, folder)
    shutil.copy(PINNED / "a.parquet", tmp_path)
    write(tmp_path, 'n,t\r\n1,"a\nb"\r\n,\r\n2,c', "a.csv")
    write(tmp_path, "x\ny\nz\n", "a.txt").with_suffix(".tar").write_bytes(inputs.tar(range(3)))
    for path in tmp_path.glob("a.*"):
        os.utime(path, (inputs.STAMP,) * 2)
    built, here = entries(folder), "/proc/self/cwd/a."
    ds.config.set_debug_mode(True)
    with pytest.warns(ds.PipelineWarning, match="line 4"):
        assert sorted(values(ds.CSVDataset(here + "csv", ",", [0, ""], shuffle=ROWS, index=folder))) == [1, 2]
    assert values(ds.TextFileDataset(here + "txt", shuffle=False, index=folder).shard(3, 1)) == ["y"]
    assert sorted(values(ds.WebDataset(here + "tar", ["cls"], shuffle=ROWS, index=folder))) == [0, 1, 2]
    assert values(ds.ParquetDataset(here + "parquet", shuffle=False, index=folder)) == [7, 8]
    assert len(built) == 4 and entries(folder) == built


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_build_it_side_by_side(method, tmp_path, folder, monkeypatch):
    monkeypatch.setattr(index, "PARALLEL_BYTES", 0)
    make = source(tmp_path, "tar", 50, 60, 70, 80, pad=5000)
    ds.config.set_num_parallel_workers(2)
    ds.config.set_multiprocessing_start_method(method)
    with monkeypatch.context() as patch:
        caller, build = os.getpid(), index.Index._build
        patch.setattr(index.Index, "_build", lambda *given: os.getpid() != caller and build(*given))
        assert len(make(shuffle=ROWS, index=folder)) == 260
    assert read(make(shuffle=ROWS, index=folder)) == read(make(shuffle=ROWS))
    make.paths[2].write_bytes(b"no tar" * 100)
    os.utime(make.paths[1], (1, 1))
    with pytest.raises(ds.PipelineError, match=r"2\.tar', offset 0: this is not a tar file"):
        len(make(shuffle=ROWS, index=folder))


SLOW_RANK = """
    from streamlib._sources.text_file import TextFormat
    split = TextFormat.split

    def noting(self, path, mark=None):
        print(os.path.basename(path))
        if sys.argv[1] == "slow":
            sys.stdin.readline()
        return split(self, path, mark)

    TextFormat.split = noting
    print(len(ds.TextFileDataset("?.txt", index="new/index")))
"""


@pytest.mark.slow
@pytest.mark.parametrize("dies", [False, True])
def test_ranks_share_the_work_and_take_over_from_one_that_dies(dies, tmp_path, folder):
    source(tmp_path, "txt", 5, 5, 5)
    with started(tmp_path, SLOW_RANK, "slow") as slow:
        assert slow.stdout.readline() == "0.txt\n"
        with started(tmp_path, SLOW_RANK, "quick") as quick:
            eventually(lambda: len(entries(folder)) == 2)
            if dies:
                slow.kill()
            else:
                assert slow.communicate("\n")[0] == "15\n"
            assert quick.communicate()[0].split() == ["1.txt", "2.txt", *["0.txt"] * dies, "15"]
    assert sorted(path.suffix for path in folder.iterdir()) == ["", ".index", ".index", ".index"]


@pytest.mark.slow
def test_building_shows_a_bar(tmp_path, folder):
    (path,) = source(tmp_path, "txt", 5).paths
    program = (
        "import streamlib as ds, streamlib._base.bars as bars; bars.QUIET_SECONDS = 0; "
        f"len(ds.TextFileDataset({str(path)!r}, index={str(folder)!r}))"
    )
    assert b"Indexing" in on_a_terminal([sys.executable, "-c", program])
