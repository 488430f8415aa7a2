"""A file source's default shuffle: references in its buffer, and its warning.

The oracle for the order is the same pipeline over compressed copies, whose records go through the buffer themselves.
"""

import gzip
import os
import re
import tracemalloc
import warnings

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from recordfiles import FORMATS, bytes_read, first_row, read, rest, settle, source, state_after
from resuming import EPOCHS, check_resume
from support import exact, rows
from textfiles import rows_and_fault, told, write

import streamlib as ds
from streamlib._io import references
from streamlib._ops import shuffle_advice
from streamlib._sources.files import parse, reader

LARGE = 2500


@pytest.fixture(autouse=True)
def small_buffer(shrink):
    ds.config.set_seed(5)
    shrink(GLOBAL_BUFFER=16, CHUNK_BYTES=8192)


def packed(make, kind):
    """The same source over compressed copies."""
    paths = [path.with_name(f"{path.name}.gz") for path in make.paths]
    for path, copy in zip(make.paths, paths, strict=True):
        copy.write_bytes(gzip.compress(path.read_bytes(), 1))
    return lambda **options: FORMATS[kind][1](paths, **options)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.slow_except("tar")
def test_references_give_the_order_that_records_do_and_resume(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(parse, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(reader, "_HOPPED_ROWS", 7)
    make = source(tmp_path, kind, 25, 1, 30, pad=LARGE)
    expected = read(packed(make, kind)())
    assert read(make()) == expected
    for steps in (3, 38):
        state = state_after(make(), steps)
        assert rest(make(), state) == rest(make(index=tmp_path / "index"), state) == expected[steps:]


def test_a_shard_after_the_buffer_deals_references(tmp_path):
    make = source(tmp_path, "tar", 30, pad=LARGE)
    assert read(make(num_samples=25).shard(4, 3)) == read(packed(make, "tar")(num_samples=25).shard(4, 3))


def test_small_large_and_compressed_records_share_a_buffer(tmp_path):
    texts = ["".join(f"{file} {n} {'w' * pad}\n" for n in range(12)) for file, pad in enumerate([1, LARGE, LARGE, 3])]
    texts[1] = texts[1].rstrip()
    mixed = [write(tmp_path, text, name) for text, name in zip(texts, ["a", "b", "c.gz", "d"], strict=True)]
    copies = [write(tmp_path, text, f"{number}.gz") for number, text in enumerate(texts)]
    assert read(ds.TextFileDataset(mixed).repeat(2).skip(3)) == read(ds.TextFileDataset(copies).repeat(2).skip(3))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "kept"), [("tar", False), ("tfrecord", False), ("txt", True)])
def test_a_sharded_run_resumes_at_every_step(kind, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_HOPPED_ROWS", 3)
    make = source(tmp_path, kind, 30, 35, pad=LARGE)

    def loop(workers):
        dataset = make(num_parallel_workers=workers, index=tmp_path / "index" if kept else None).shard(2, 1)
        return dataset.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    check_resume(loop, every_step=True)


@pytest.mark.slow
def test_workers_that_are_not_forked_read_references(tmp_path):
    make = source(tmp_path, "tar", 40, pad=LARGE)
    ds.config.set_multiprocessing_start_method("spawn")
    assert [repr(exact(row)) for row in rows(make(num_parallel_workers=2))] == read(packed(make, "tar")())


@pytest.mark.parametrize(("kind", "kept"), [("tar", False), ("tfrecord", False), ("txt", True)])
@pytest.mark.slow
def test_the_buffer_is_small_and_a_resume_reads_little(kind, kept, tmp_path, shrink, monkeypatch):
    shrink(GLOBAL_BUFFER=200, CHUNK_BYTES=50_000)
    monkeypatch.setattr(parse, "BLOCK_BYTES", 50_000)
    make = source(tmp_path, kind, 300, pad=30_000)
    settle()
    dataset = make(index=tmp_path / "index" if kept else None)
    state = state_after(dataset, 20)
    tracemalloc.start()
    state_after(dataset, 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 30_000 / 2
    assert bytes_read(lambda: first_row(dataset, state)) < 200 * 30_000 / 3


def test_a_bad_record_is_named_after_the_rows_before_it(tmp_path):
    ds.config.set_debug_mode(True)
    text = "".join(f"{'bad' if n == 20 else n},{'w' * LARGE}\n" for n in range(40))
    options = {"column_names": ["n", "t"], "column_defaults": [0, ""]}
    plain, other = (rows_and_fault(ds.CSVDataset(write(tmp_path, text, name), **options)) for name in ("a", "a.gz"))
    assert plain == (other[0], other[1].replace("a.gz", "a")) and "line 21" in plain[1]


def test_a_file_that_changes_behind_its_references_is_an_error_and_a_touch_is_none(tmp_path, shrink):
    ds.config.set_debug_mode(True)
    shrink(GLOBAL_BUFFER=100)
    (path,) = (make := source(tmp_path, "txt", 40, pad=LARGE)).paths
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parse, "BLOCK_BYTES", 1)
        with make().create_tuple_iterator(num_epochs=1) as iterator:
            next(iterator)  # the scan has ended
            os.utime(path, (1, 1))
            next(iterator)
            path.write_bytes(path.read_bytes().replace(b"w", b"v"))
            with pytest.raises(ds.PipelineError, match=f"{re.escape(str(path))}' has changed"):
                next(iterator)


def open_in(folder):
    return sum(file.path.startswith(f"{folder}/") for file in psutil.Process().open_files())


def replace_with_other_rows(path):
    path.with_name("new").write_bytes(path.read_bytes().replace(b"w", b"v"))
    path.with_name("new").replace(path)


@pytest.mark.parametrize("debug", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("lose", [os.remove, lambda path: path.rename(f"{path}.done"), replace_with_other_rows])
def test_a_file_that_was_scanned_may_be_moved_or_removed(lose, debug, tmp_path, shrink, monkeypatch):
    shrink(GLOBAL_BUFFER=1000)
    monkeypatch.setattr(parse, "BLOCK_BYTES", 1)
    make = source(tmp_path, "txt", 100, 100, pad=LARGE)
    expected = read(packed(make, "txt")())
    ds.config.set_debug_mode(debug)
    with make().create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        found = [next(iterator)]
        for path in make.paths:
            lose(path)
        assert [repr(exact(row)) for row in [*found, *iterator]] == expected
    assert open_in(tmp_path) == 0


def test_only_the_latest_files_are_held_open(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "MOST_HELD", 3)
    make = source(tmp_path, "txt", *[2] * 7, pad=LARGE)
    assert read(make()) == read(packed(make, "txt")())
    ds.config.set_debug_mode(True)
    with make().create_tuple_iterator(num_epochs=1) as iterator:
        next(iterator)
        assert open_in(tmp_path) == 3


def warned(dataset):
    ds.config.set_debug_mode(True)
    return told(lambda: dataset.batch(500))[1]


def table(folder, labels, name="a.csv", **options):
    path = write(folder, "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)), name)
    return ds.CSVDataset(path, column_defaults=[0, 0], **options)


SORTED = np.arange(1000) // 100


@pytest.mark.parametrize("labels", [SORTED, np.arange(1000) // 700, np.arange(1000) // 4, np.arange(1000) // 125 % 4])
def test_sorted_data_is_warned_of_once(labels, tmp_path):
    dataset = table(tmp_path, labels)
    (message,) = warned(dataset.repeat(2))
    assert "sorted by 'label'. Pass shuffle=Shuffle.ROWS" in message


def test_a_rank_is_warned_by_the_size_of_all_the_data(tmp_path, shrink):
    shrink(GLOBAL_BUFFER=2000)
    labels = np.arange(12_000) // 120
    (message,) = warned(table(tmp_path, labels).shard(8, 0))
    assert "sorted by 'label'" in message
    assert warned(table(tmp_path, labels[:4000]).shard(8, 0)) == []
    assert warned(table(tmp_path, np.random.default_rng(0).permutation(labels)).shard(8, 0)) == []


def test_files_that_cannot_take_rows_are_told_what_they_can(tmp_path):
    pq.write_table(pa.table({"label": SORTED.astype(str)}), tmp_path / "a.parquet")
    for dataset in (table(tmp_path, SORTED, "a.csv.gz"), ds.ParquetDataset(tmp_path / "a.parquet")):
        (message,) = warned(dataset)
        assert re.search(r"sorted by 'label'.* cannot take Shuffle\.ROWS.*Shuffle\.BLOCKS", message)


def test_ordinary_use_is_not_warned_of(tmp_path):
    random = np.random.default_rng(0)
    for labels in (random.permutation(SORTED), random.random(1000) < 0.02, np.zeros(1000), np.arange(60) // 10):
        assert warned(table(tmp_path, labels.astype(int))) == []
    for mode in (False, ds.Shuffle.FILES, ds.Shuffle.BLOCKS, ds.Shuffle.ROWS):
        assert warned(table(tmp_path, SORTED, shuffle=mode)) == []
    assert warned(table(tmp_path, SORTED, shuffle=False).shuffle(16)) == []
    assert warned(table(tmp_path, SORTED, "a.csv.gz").cache().shuffle(ds.Shuffle.ROWS)) == []
    assert warned(table(tmp_path, SORTED).shuffle(1000)) == []
    assert warned(table(tmp_path, SORTED).cache().shuffle(1000)) == []


def test_labels_that_take_turns_are_not_warned_of(tmp_path, shrink):
    shrink(GLOBAL_BUFFER=64)
    paths = [write(tmp_path, "label\n" + "0\n1\n" * 200 + "0\n", name) for name in "abcd"]
    assert warned(ds.CSVDataset(paths, column_defaults=[0])) == []


def test_shuffled_labels_never_look_sorted():
    random = np.random.default_rng(1)
    for kinds in (2, 3, 10, 50, 1000):
        for weights in (np.ones(kinds), 0.1 ** np.arange(kinds).clip(0, 9)):
            draws = random.choice(kinds, (40, 64), p=weights / weights.sum())
            assert not any(shuffle_advice._lie_together(tuple(each)) for each in draws.tolist())


def test_a_buffer_of_gigabytes_is_warned_of_unless_it_holds_references(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle_advice, "HELD_BYTES", 10 * LARGE)
    make = source(tmp_path, "txt", 30, pad=LARGE)
    assert warned(make()) == []
    (message,) = warned(packed(make, "txt")())
    assert re.search(r"holds 16 rows, which here take over .*Shuffle\.ROWS", message)


@pytest.mark.slow
def test_the_warning_comes_from_a_producer_at_the_real_sizes(tmp_path, shrink):
    shrink(GLOBAL_BUFFER=10_000, CHUNK_BYTES=1 << 20)
    with warnings.catch_warnings(record=True, action="always") as caught:
        rows(table(tmp_path, np.arange(100_000) // 5000).batch(1000))
    assert [each.category for each in caught].count(ds.PipelineWarning) == 1
