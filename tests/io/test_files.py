"""What all file sources share."""

import bz2
import gzip
import os
import zlib

import pytest
from support import rows, until_fault, values

import streamlib as ds


@pytest.fixture
def files(tmp_path):
    for name, count in [("a", 3), ("b", 2), ("c", 1)]:
        (tmp_path / f"{name}.txt").write_text("".join(f"{name}{row}\n" for row in range(count)))
    return str(tmp_path / "*.txt")


def read(files, **arguments):
    dataset = ds.TextFileDataset(files, **{"shuffle": False} | arguments)
    got = values(dataset)
    assert dataset.get_dataset_size() == len(got)
    return " ".join(got)


def test_a_list_keeps_its_order_a_pattern_is_sorted_and_a_path_is_no_pattern(tmp_path, files):
    assert read(files, num_parallel_workers=2) == "a0 a1 a2 b0 b1 c0"
    assert read([tmp_path / "c.txt", tmp_path / "b.txt", tmp_path / "c.txt"]) == "c0 b0 b1 c0"
    (tmp_path / "[ab].txt").write_text("brackets")
    assert read(tmp_path / "[ab].txt") == "brackets"
    with pytest.raises(ValueError, match=r"did not match any files.*add '/\*'"):
        ds.TextFileDataset([files, tmp_path])


def test_shards_are_equal_runs_of_rows_filled_up_from_the_start(files):
    shards = [read(files, num_shards=4, shard_id=shard) for shard in range(4)]
    assert shards == ["a0 a1", "a2 b0", "b1 c0", "a0 a1"]
    assert read(files, num_shards=9, shard_id=7) == "a1"
    assert read(files, num_shards=2, shard_id=1, num_samples=2) == "b0 b1"


def test_a_shard_starts_in_the_middle_of_a_large_file(tmp_path):
    (path := tmp_path / "large.txt").write_text("".join(f"{row:099}\n" for row in range(50_001)))
    dataset = ds.TextFileDataset(path, shuffle=False, num_shards=3, shard_id=2)
    assert list(map(int, values(dataset))) == [*range(33_334, 50_001)]


def test_files_are_permuted_on_each_pass_and_keep_their_rows_together(files):
    ds.config.set_seed(0)
    passes = values(ds.TextFileDataset(files, shuffle=ds.Shuffle.FILES).repeat(60).batch(6))
    orders = {" ".join(each) for each in passes}
    assert len(orders) == 6 and all("a0 a1 a2" in order and "b0 b1" in order for order in orders)


@pytest.mark.parametrize("shuffle", [ds.Shuffle.GLOBAL, True, None])
def test_global_is_files_and_then_a_buffer_of_ten_thousand(files, shuffle):
    ds.config.set_seed(1)
    by_hand = ds.TextFileDataset(files, shuffle=ds.Shuffle.FILES).shuffle(10000)
    assert values(ds.TextFileDataset(files, shuffle=shuffle).repeat(3)) == values(by_hand.repeat(3))


def test_num_samples_comes_before_the_buffer(tmp_path, files):
    assert sorted(read(tmp_path / "a.txt", shuffle=True, num_samples=2).split()) == ["a0", "a1"]


def test_one_file_is_shared_among_the_workers(tmp_path):
    (path := tmp_path / "one.txt").write_text("x\n" * 40)
    assert (
        len(set(values(ds.TextFileDataset(path, shuffle=False).map(lambda _: os.getpid(), num_parallel_workers=3))))
        == 3
    )


def test_a_file_that_vanishes_is_an_error_after_the_rows_before_it(tmp_path, files):
    iterator = ds.TextFileDataset(files, shuffle=False).create_tuple_iterator()
    (tmp_path / "b.txt").unlink()
    got, error = until_fault(iterator)
    assert got == ["a0", "a1", "a2"] and "b.txt" in str(error)


def test_refusals(tmp_path, files):
    with pytest.raises(ValueError, match="INFILE is not supported"):
        ds.TextFileDataset(files, shuffle=ds.Shuffle.INFILE)
    with pytest.raises(TypeError, match="shuffle"):
        ds.TextFileDataset(files, shuffle="global")
    (tmp_path / "empty").write_text("\n")
    for read_it in (rows, len):
        with pytest.raises(ds.PipelineError, match="can't read the data file"):
            read_it(ds.TextFileDataset(tmp_path / "empty"))


def test_damage_to_any_stream_of_a_joined_bzip2_file_is_an_error_and_so_is_an_empty_archive(tmp_path, files):
    streams = [bz2.compress(f"line {number}\n".encode()) for number in range(3)]
    (path := tmp_path / "joined.bz2").write_bytes(b"".join(streams))
    assert values(ds.TextFileDataset(path, shuffle=False)) == ["line 0", "line 1", "line 2"]
    for place in (0, 5, 12):
        damaged = bytearray(streams[1])
        damaged[place] ^= 0xFF
        path.write_bytes(streams[0] + damaged + streams[2])
        got, error = until_fault(ds.TextFileDataset(path, shuffle=False))
        assert got == ["line 0"] and "joined.bz2" in str(error)
    (tmp_path / "cut.gz").touch()
    assert "it is empty" in str(until_fault(ds.TextFileDataset([files, tmp_path / "cut.gz"]))[1])


def test_joined_gzip_streams_may_be_padded_with_zeros_but_with_nothing_else(tmp_path):
    first, second = (gzip.compress(f"line {number}\n".encode()) for number in range(2))
    (path := tmp_path / "joined.gz").write_bytes(gzip.compress(b"") + first + bytes(100_000) + second + bytes(3))
    assert values(ds.TextFileDataset(path, shuffle=False)) == ["line 0", "line 1"]
    for rest in (b"x", b"\0\0garbage", second[:12], zlib.compress(b"line 1\n")):
        path.write_bytes(first + rest)
        got, error = until_fault(ds.TextFileDataset(path, shuffle=False))
        assert got == ["line 0"] and "line 2: cannot decompress" in str(error)


def test_damage_inside_a_gzip_stream_takes_no_earlier_row(tmp_path):
    lines, packer = [str(number) for number in range(5000)], zlib.compressobj(wbits=31)
    whole = packer.compress("\n".join([*lines, ""]).encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
    (path := tmp_path / "a.gz").write_bytes(whole + b"\xff" * 20)
    got, error = until_fault(ds.TextFileDataset(path, shuffle=False))
    assert got == lines and "line 5001: cannot decompress" in str(error)
