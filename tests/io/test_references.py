"""The records of a large plain file travel as references, whatever their size. Compressed copies are the oracle."""

import gzip
import io
import os
import tarfile
import warnings
from itertools import pairwise

import numpy as np
import psutil
import pytest
from recordfiles import FORMATS, bytes_read, read, rest, settle, source, state_after
from support import exact, rows
from textfiles import rows_and_fault, told, write

import streamlib as ds
from streamlib._io import references
from streamlib._io.record_buffer import RecordBuffer
from streamlib._io.watch import Watch
from streamlib._sources.files import parse


@pytest.fixture(autouse=True)
def small_files_are_large(shrink, monkeypatch):
    ds.config.set_seed(5)
    shrink(GLOBAL_BUFFER=16, CHUNK_BYTES=512)
    monkeypatch.setattr(references, "LARGE_FILE_BYTES", 100)


def packed(paths):
    copies = [path.with_name(f"{path.name}.gz") for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        copy.write_bytes(gzip.compress(path.read_bytes(), 1))
    return copies


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow_except("0", "1", "5", "8")
def test_a_buffer_holds_the_bytes_that_were_asked_for(seed, tmp_path):
    random = np.random.default_rng(seed)
    contents = [random.bytes(random.choice([3000, 300_000])) for _ in range(3)]
    paths = [str(write(tmp_path, content, str(number))) for number, content in enumerate(contents)]
    records = []
    for file, content in enumerate(contents):
        edges = np.unique(random.integers(len(content), size=1200)).tolist()
        records += [(file, start, stop - start) for start, stop in pairwise(edges)]
    order = [np.arange(len(records)), random.permutation(len(records)), random.integers(len(records), size=999)]
    chosen = np.array(records)[order[seed % 3]]
    chosen = chosen[random.random(len(chosen)) < [1, 0.02][seed // 3 % 2]]
    buffer = RecordBuffer(*chosen.T, lines=False, exact=seed >= 6)
    for file in buffer.files:
        buffer.read(file, paths[file], references.KnownFile(Watch(paths[file]).seen(), references.NOT_HELD, 0))
    assert buffer.records.pieces() == [contents[file][start : start + size] for file, start, size in chosen.tolist()]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.slow_except("txt")
def test_rows_and_resumes_are_those_of_records(kind, tmp_path):
    make = source(tmp_path, kind, 200, 1, 2, 300, 1)
    for shuffle in (False, True):
        expected = read(FORMATS[kind][1](packed(make.paths), shuffle=shuffle))
        assert read(make(shuffle=shuffle)) == expected
        for steps in (150, 220):
            assert rest(make(shuffle=shuffle), state_after(make(shuffle=shuffle), steps)) == expected[steps:]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_the_records_themselves(method, tmp_path):
    ds.config.set_multiprocessing_start_method(method)
    make = source(tmp_path, "txt", 3000, 2, pad=1000)
    dataset = make(shuffle=False, num_parallel_workers=2)
    with dataset.create_tuple_iterator(num_epochs=2, output_numpy=True) as iterator:
        assert [repr(exact(row)) for row in iterator] == read(ds.TextFileDataset(packed(make.paths), shuffle=False))
        workers = [each for each in psutil.Process().children(True) if each.status() != psutil.STATUS_ZOMBIE]
        assert any(str(make.paths[0]) in [file.path for file in each.open_files()] for each in workers)


@pytest.mark.parametrize("end", ["", "\r"])
def test_a_last_line_without_its_end_stays_a_row_when_the_file_grows(end, tmp_path, monkeypatch, shrink):
    ds.config.set_debug_mode(True)
    shrink(GLOBAL_BUFFER=1000)
    monkeypatch.setattr(parse, "BLOCK_BYTES", 1)
    lines = [f"line {number}" for number in range(50)]
    path = write(tmp_path, "\n".join(lines) + end, "log")
    with ds.TextFileDataset(path).create_tuple_iterator(num_epochs=2, output_numpy=True) as iterator:
        found = [next(iterator)]
        with open(path, "a") as file:
            file.write("0\nmore\n")
        assert sorted(text.item() for (text,) in [*found, *iterator]) == sorted(lines)
        assert "more" in [text.item() for (text,) in iterator]


def test_a_file_may_be_removed_while_it_is_read(tmp_path):
    ds.config.set_debug_mode(True)
    make = source(tmp_path, "txt", 6000)
    expected = read(make(shuffle=False))
    with make(shuffle=False).create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        found = [next(iterator)]
        os.remove(make.paths[0])
        assert [repr(exact(row)) for row in [*found, *iterator]] == expected


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
@pytest.mark.slow_except("tfrecord")
def test_the_scan_hops_over_large_records_up_to_a_fault(kind, tmp_path, shrink):
    ds.config.set_debug_mode(True)
    shrink(CHUNK_BYTES=30_000)
    (path,) = (make := source(tmp_path, kind, 40, pad=20_000)).paths
    expected, size = read(FORMATS[kind][1](packed([path]), shuffle=False)), path.stat().st_size
    dataset = make(shuffle=False)
    assert read(dataset) == expected == rest(dataset, state_after(dataset, 0))
    assert rest(dataset, state_after(dataset, 23)) == expected[23:]
    settle()
    assert size * 0.9 < bytes_read(lambda: read(dataset)) < size * 1.4
    os.truncate(path, size * 3 // 4 + 999)
    found, other = (rows_and_fault(FORMATS[kind][1](each, shuffle=False)) for each in ([path], packed([path])))
    assert found == (other[0], other[1].replace(".gz", "")) and len(found[0]) > 25


def test_a_link_among_large_samples_is_warned_of(tmp_path):
    ds.config.set_debug_mode(True)
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        for number in range(20):
            member = tarfile.TarInfo(f"{number}.txt")
            member.size, member.type = (0, tarfile.SYMTYPE) if number == 12 else (20_000, tarfile.REGTYPE)
            archive.addfile(member, io.BytesIO(b"w" * member.size))
    found, (message,) = told(ds.WebDataset, path, shuffle=False)
    assert len(found) == 19 and "'12.txt' is skipped" in message


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["SKIP", "REPLACE"])
def test_bad_rows_do_not_make_the_others_be_read_again(mode, tmp_path, monkeypatch, shrink):
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode[mode])
    shrink(CHUNK_BYTES=50_000)
    monkeypatch.setattr(parse, "BLOCK_BYTES", 100_000)
    path = write(tmp_path, b"".join((b"%d" % n if n % 7 else b"\xff") + b"w" * 999 + b"\n" for n in range(300)), "a")
    found = []
    settle()
    with warnings.catch_warnings(action="ignore", category=ds.PipelineWarning):
        assert bytes_read(lambda: found.extend(read(ds.TextFileDataset(path)))) < 5 * path.stat().st_size
        assert found == read(ds.TextFileDataset(packed([path])))
    assert len(found) == {"SKIP": 257, "REPLACE": 300}[mode]


def test_many_sources_take_one_descriptor_for_their_notes(tmp_path):
    ds.config.set_debug_mode(True)
    path, before = write(tmp_path, "a\n", "a.txt"), psutil.Process().num_fds()
    dataset = ds.TextFileDataset(path, shuffle=False)
    with dataset.concat([dataset] * 20).create_tuple_iterator(num_epochs=1) as iterator:
        next(iterator)
        assert psutil.Process().num_fds() <= before + 2
    assert len(rows(dataset)) == 1
