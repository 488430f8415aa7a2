"""`shard` on file sources, and `Shuffle.BLOCKS`."""

import gzip
import io
import json
import os
import tarfile
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from resuming import EPOCHS, check_resume
from support import debug_mode, exact, numbers, rows, values

import streamlib as ds
from streamlib._sources.files import index
from streamlib._sources.parquet import footer as parquet_file
from streamlib._sources.text_file import TextFormat
from streamlib._sources.tfrecord import format as tfrecord_format
from streamlib._sources.tfrecord.frames import checksum

BLOCKS = ds.Shuffle.BLOCKS


def as_text(xs):
    return "".join(f"{x:06}\n" for x in xs).encode()


def as_tfrecord(xs):
    def record(x):  # an Example whose feature "x" is one float
        payload = b"\n\x0f\n\r\n\x01x\x12\x08\x12\x06\n\x04" + np.float32(x).tobytes()
        length = len(payload).to_bytes(8, "little")
        return b"".join(part + checksum(part).to_bytes(4, "little") for part in (length, payload))

    return b"".join(map(record, xs))


def as_tar(xs):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for x in xs:
            member = tarfile.TarInfo(f"{x}.cls")
            member.size = len(str(x))
            archive.addfile(member, io.BytesIO(str(x).encode()))
    return data.getvalue()


def as_parquet(xs):
    pq.write_table(pa.table({"x": pa.array(xs, pa.int64())}), data := io.BytesIO(), row_group_size=20)
    return data.getvalue()


FORMATS = {
    "txt": (as_text, ds.TextFileDataset),
    "txt.gz": (lambda xs: gzip.compress(as_text(xs)), ds.TextFileDataset),
    "csv": (lambda xs: b"x\n" + as_text(xs), ds.CSVDataset),
    "jsonl": (lambda xs: "".join(json.dumps({"x": x}) + "\n" for x in xs).encode(), ds.JSONLinesDataset),
    "tfrecord": (as_tfrecord, ds.TFRecordDataset),
    "tar": (as_tar, lambda files, **options: ds.WebDataset(files, columns_list=["cls"], **options)),
    "parquet": (as_parquet, ds.ParquetDataset),
}


@pytest.fixture
def source(tmp_path):
    def source(kind, count, files=1):
        """Makes datasets of the numbers below `count`, in order."""
        encode, dataset = FORMATS[kind]
        paths = [tmp_path / f"{count}-{number}.{kind}" for number in range(files)]
        for path, xs in zip(paths, np.array_split(np.arange(count), files), strict=True):
            path.write_bytes(encode(xs.tolist()))
        return lambda **options: dataset(paths, **options)

    return source


@pytest.fixture
def small_sizes(shrink):
    """Chunks of 256 bytes, and windows of 16 KiB."""
    shrink(CHUNK_BYTES=256, WINDOW_BYTES=16 << 10, UNIT_BYTES=1, PART_ROWS=8, STREAM_BYTES=128)


@pytest.fixture
def splits(monkeypatch):
    """The (path, mark) of each text file's chunk that is read."""
    read, split = [], TextFormat.split

    def noting(self, path, mark=None):
        for chunk in split(self, path, mark):
            read.append((path, chunk.mark[0]))
            yield chunk

    monkeypatch.setattr(TextFormat, "split", noting)
    return read


def xs_of(dataset, epoch=0):
    with debug_mode():
        return [int(x.item()) for (x,) in rows(dataset, epoch=epoch)]


def assert_mixed(xs, count, batch=200):
    """Each batch has all of ten sorted labels, and none makes up more than a quarter of it."""
    for first in range(0, len(xs) - batch + 1, batch):
        labels = Counter(x * 10 // count for x in xs[first : first + batch])
        assert len(labels) == 10 and max(labels.values()) <= batch // 4, (first, labels)


@pytest.mark.slow_except("tfrecord-False", "parquet-blocks")
@pytest.mark.parametrize("shuffle", [False, True, BLOCKS])
@pytest.mark.parametrize("kind", ["csv", "tfrecord", "parquet"])
def test_each_tail_with_any_number_of_rows(source, small_sizes, kind, shuffle):
    for count, files, ranks in [(2, 1, 5), (8, 4, 4), (103, 3, 4)]:
        whole = source(kind, count, files)(shuffle=shuffle)
        for tail, each in [("pad", -(-count // ranks)), ("drop", count // ranks), ("keep", None)]:
            shards = [whole.shard(ranks, rank, tail) for rank in range(ranks)]
            parts = list(map(xs_of, shards))
            sizes, seen = list(map(len, parts)), Counter(x for part in parts for x in part)
            assert [shard.get_dataset_size() for shard in shards] == sizes and "by row" in shards[0].explain()
            assert sizes == [each] * ranks if each is not None else max(sizes) - min(sizes) <= 1
            assert tail == "drop" or sorted(seen) == list(range(count))
            assert tail == "pad" or set(seen.values()) <= {1}


@pytest.mark.parametrize("shuffle", [ds.Shuffle.FILES, BLOCKS])
@pytest.mark.parametrize("kind", ["txt", "parquet"])
def test_ranks_agree_whatever_their_seeds_and_get_other_rows_each_epoch(source, kind, shuffle):
    make, firsts = source(kind, 120, 6), set()
    for epoch in range(4):
        parts = []
        for rank in range(3):
            if epoch % 2:
                ds.config.set_seed(rank)
            parts.append(xs_of(make(shuffle=shuffle).shard(3, rank), epoch))
        assert sorted(x for part in parts for x in part) == list(range(120))
        firsts.add(frozenset(parts[0]))
    assert len(firsts) > 2


def test_a_rank_reads_only_its_own_chunks_and_row_groups(source, small_sizes, splits, monkeypatch):
    shard = source("txt", 3600)(shuffle=False).shard(4, 2)
    assert len(shard) == 900
    splits.clear()
    assert xs_of(shard) == list(range(1800, 2700))
    assert [offset for _, offset in splits] == list(range(1800 * 7, 2700 * 7, 36 * 7))

    ranges, read = [], parquet_file.Footer.read
    monkeypatch.setattr(parquet_file.Footer, "read", lambda *given: ranges.append(given[3:5]) or read(*given))
    assert xs_of(source("parquet", 100)(shuffle=False).shard(2, 1)) == list(range(50, 100))
    assert ranges == [(50, 100)]


@pytest.mark.parametrize("kind", ["txt", "parquet"])
def test_a_source_that_has_chosen_its_rows_is_sharded_after_that(source, kind):
    make = source(kind, 20)
    dealt = make(shuffle=False)
    dealt.use_sampler(ds.DistributedSampler(2, 1, shuffle=False))
    for chosen in (make(shuffle=False, num_samples=6), make(shuffle=False, num_shards=2, shard_id=1), dealt):
        assert sorted(x for rank in range(2) for x in xs_of(chosen.shard(2, rank))) == xs_of(chosen)


@pytest.mark.slow_except("csv-blocks")
@pytest.mark.parametrize("shuffle", [False, True, BLOCKS])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_one_ranks_state_serves_the_others(source, small_sizes, kind, shuffle):
    make = source(kind, 301, 2)
    ds.config.set_seed(0)
    ds.config.set_debug_mode(True)
    expected = xs_of(make(shuffle=shuffle).shard(3, 1))
    saver = make(shuffle=shuffle).shard(3, 0).create_tuple_iterator()
    for step in range(len(expected) + 1):
        if step % 33 == 1 or step == len(expected):
            iterator = make(shuffle=shuffle).shard(3, 1).create_tuple_iterator()
            iterator.load_state_dict(saver.state_dict())
            assert [int(x.item()) for (x,) in iterator] == expected[step:]
        next(saver, None)


@pytest.mark.slow_except("csv-1", "jsonl-7", "parquet-7", "tar-7", "tfrecord-7", "txt-1")
@pytest.mark.parametrize("files", [1, 7])
@pytest.mark.parametrize("kind", sorted(FORMATS.keys() - {"txt.gz"}))
def test_blocks_mix_sorted_rows_far_beyond_a_window(source, small_sizes, kind, files):
    count = 1000 if kind == "tar" else 4000
    dataset = source(kind, count, files)(shuffle=BLOCKS)
    ds.config.set_seed(0)
    xs = xs_of(dataset)
    assert sorted(xs) == list(range(count)) and len(dataset) == count
    assert_mixed(xs, count)


@pytest.mark.slow
def test_a_million_sorted_rows_are_mixed_in_each_rank_too(tmp_path):
    labels = np.repeat(np.arange(10), 100_000)
    (tmp_path / "sorted.csv").write_text("label\n" + "".join(f"{label}\n" * 100_000 for label in range(10)))
    pq.write_table(pa.table({"label": labels}), tmp_path / "sorted.parquet")
    ds.config.set_seed(0)
    for whole in (
        ds.CSVDataset(tmp_path / "sorted.csv", column_defaults=[0], shuffle=BLOCKS),
        ds.ParquetDataset(tmp_path / "sorted.parquet", shuffle=BLOCKS),
    ):
        for dataset in (whole, whole.shard(8, 5)):
            counts = np.array([np.bincount(batch, minlength=10) for (batch,) in rows(dataset.batch(1000))])
            assert counts.min() > 40 and counts.max() < 180


@pytest.mark.parametrize("kind", ["txt.gz", "parquet"])
def test_long_streams_are_read_side_by_side(source, small_sizes, shrink, kind):
    shrink(UNIT_BYTES=1 << 20)
    ds.config.set_seed(0)
    xs = xs_of(source(kind, 10_000, 10)(shuffle=BLOCKS))
    assert sorted(xs) == list(range(10_000))
    assert_mixed(xs, 10_000)


@pytest.mark.parametrize(("name", "encoding"), [("a.txt.gz", "utf-8"), ("a.txt", "utf-16")])
def test_a_file_that_cannot_seek_is_read_once(tmp_path, small_sizes, splits, name, encoding):
    data = as_text(range(5000)).decode().encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    dataset = ds.TextFileDataset(tmp_path / name, shuffle=BLOCKS, encoding=encoding)
    assert len(dataset) == 5000
    counted = splits.copy()
    xs = xs_of(dataset)
    assert splits == counted * 2 and sorted(xs) == list(range(5000)) != xs


def test_a_compressed_tfrecord_file_is_opened_once_whatever_its_name(tmp_path, small_sizes, monkeypatch):
    (path := tmp_path / "packed").write_bytes(gzip.compress(as_tfrecord(range(2000))))
    assert len(dataset := ds.TFRecordDataset(path, shuffle=BLOCKS)) == 2000
    marks, split = [], tfrecord_format.TFRecordFormat.split
    monkeypatch.setattr(tfrecord_format.TFRecordFormat, "split", lambda *given: marks.append(given[2]) or split(*given))
    assert sorted(xs_of(dataset)) == list(range(2000)) and marks == [None]


@pytest.mark.slow
def test_memory_is_bounded_in_bytes_when_rows_differ_in_length(tmp_path, shrink):
    shrink(CHUNK_BYTES=1 << 14, WINDOW_BYTES=1 << 20)
    (path := tmp_path / "uneven.txt").write_text("a\n" * 20_000 + f"{'b' * 10_000}\n" * 2000)
    dataset = ds.TextFileDataset(path, shuffle=BLOCKS).skip(21_999)
    assert len(dataset) == 1
    tracemalloc.start()
    try:
        with debug_mode():
            assert len(rows(dataset)) == 1
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_few_files_are_open_at_once(source, small_sizes, monkeypatch, shrink):
    shrink(MOST_OPEN=5, WINDOW_BYTES=1 << 10)
    counts, read = [], parquet_file.Footer.read

    def noting(*given):
        for part in read(*given):
            counts.append(len(os.listdir("/dev/fd")))
            yield part

    monkeypatch.setattr(parquet_file.Footer, "read", noting)
    assert sorted(xs_of(source("parquet", 800, 40)(shuffle=BLOCKS))) == list(range(800))
    assert max(counts) - len(os.listdir("/dev/fd")) <= 5


def test_blocks_with_whole_files_as_shards_and_with_num_samples(source, small_sizes):
    make = source("tfrecord", 2000, 4)
    parts = [xs_of(make(shuffle=BLOCKS, num_shards=2, shard_id=rank)) for rank in range(2)]
    assert sorted(parts[0] + parts[1]) == list(range(2000)) and len({x // 500 for x in parts[0]}) == 2
    ds.config.set_seed(0)
    assert_mixed(sample := xs_of(make(shuffle=BLOCKS, num_samples=200)), 2000)
    assert len(sample) == 200


def test_the_order_of_blocks_follows_the_seed_and_the_epoch_and_is_a_stored_format(source):
    ds.config.set_seed(7)
    for kind, pinned in [
        ("txt", [24, 176, 58, 45, 83, 296, 229, 208]),
        ("parquet", [19, 179, 55, 44, 77, 296, 233, 210]),
    ]:
        dataset = source(kind, 300, 2)(shuffle=BLOCKS).shard(2, 1)
        assert xs_of(dataset)[:8] == pinned != xs_of(dataset, 1)[:8]
    ds.config.set_seed(8)
    assert xs_of(dataset)[:8] != pinned


@pytest.mark.slow_except("txt.gz")
@pytest.mark.parametrize("kind", ["csv", "txt.gz"])
def test_blocks_resume_at_every_step(source, small_sizes, shrink, kind):
    shrink(WINDOW_BYTES=1 << 10)
    make = source(kind, 160, 2)
    ds.config.set_seed(0)

    def iterator(workers):
        dataset = make(shuffle=BLOCKS, num_parallel_workers=workers).shard(2, 1, "keep")
        return dataset.batch(7).create_tuple_iterator(num_epochs=EPOCHS)

    check_resume(iterator, every_step=True)


@pytest.mark.slow
def test_blocks_give_the_same_bytes_everywhere(source):
    make = source("txt", 500, 3)
    ds.config.set_seed(0)
    with debug_mode():
        expected = exact(rows(make(shuffle=BLOCKS)))
    assert all(exact(rows(make(shuffle=BLOCKS, num_parallel_workers=workers))) == expected for workers in (1, 2, 4))
    ds.config.set_multiprocessing_start_method("spawn")
    assert exact(rows(make(shuffle=BLOCKS, num_parallel_workers=1))) == expected


def test_blocks_are_for_files_that_keep_their_rows(tmp_path):
    with pytest.raises(ValueError, match=r"Shuffle\.BLOCKS is for file sources"):
        numbers(3, shuffle=BLOCKS)
    (path := tmp_path / "a.txt").write_bytes(as_text(range(9)))
    with debug_mode():
        iterator = ds.TextFileDataset(path, shuffle=BLOCKS).create_tuple_iterator()
    path.write_bytes(as_text(range(5)))
    with pytest.raises(ds.PipelineError, match="has changed since"):
        list(iterator)
    path.write_text("\n")
    with pytest.raises(ds.PipelineError, match="There are no rows"):
        values(ds.TextFileDataset(path, shuffle=BLOCKS))


def test_counting_moves_a_bar_to_the_files_size_and_is_done_once(source, tmp_path, monkeypatch):
    bars, bar = [], index.bar

    def noting(doing, total, unit):
        made = bar(doing, total, unit)
        bars.append([total])
        made.update = bars[-1].append
        return made

    monkeypatch.setattr(index, "bar", noting)
    dataset = source("txt.gz", 5000, 2)()
    assert [len(dataset), len(dataset.shard(2, 0))] == [5000, 2500]
    ((total, *steps),) = bars
    assert sum(steps) == total == sum(path.stat().st_size for path in tmp_path.iterdir())


def test_an_iterator_over_shuffled_whole_files_claims_no_length(tmp_path):
    for number, count in enumerate([1, 5, 20, 2]):
        (tmp_path / f"{number}.tar").write_bytes(as_tar(range(count)))

    def iterator(**arguments):
        return ds.WebDataset(tmp_path / "*.tar", num_shards=2, shard_id=0, **arguments).create_tuple_iterator()

    with iterator() as uneven, pytest.raises(TypeError, match="other files in each epoch"):
        len(uneven)
    with iterator(shuffle=False) as fixed, iterator(shard_equal_rows=True) as equal:
        assert (len(fixed), len(equal)) == (21, 14)
