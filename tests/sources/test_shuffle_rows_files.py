"""`Shuffle.ROWS` on plain files. The oracles are a scan of the same files, and arrays under the same seed."""

import gzip
import os
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordfiles import FORMATS, bytes_read, first_row, read, rest, settle, source, state_after
from released import inputs
from resuming import EPOCHS, check_resume
from support import debug_mode, exact, numbers, rows, values
from textfiles import rows_and_fault, told, write

import streamlib as ds
from streamlib._base import row_order
from streamlib._sources.files import parse

ROWS = ds.Shuffle.ROWS


@pytest.fixture(autouse=True)
def seeded():
    ds.config.set_seed(5)


def permuted(found):
    with debug_mode():
        return [found[index] for index in values(numbers(len(found), shuffle=ROWS))]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.slow_except("csv", "tar", "tfrecord")
def test_files_give_the_order_of_an_array_of_their_rows(kind, tmp_path, shrink, monkeypatch):
    shrink(CHUNK_BYTES=256)
    monkeypatch.setattr(parse, "BLOCK_BYTES", 500)
    make = source(tmp_path, kind, 20, 0, 1, 30)
    expected = permuted(read(make(shuffle=False)))
    assert len(make(shuffle=ROWS)) == 51
    assert read(make(shuffle=ROWS)) == read(make(shuffle=ROWS, index=tmp_path / "index")) == expected
    assert read(make(shuffle=ROWS, num_samples=7)) == expected[:7]


def test_shards_are_exact_and_go_on_with_another_number_of_ranks(tmp_path):
    make = source(tmp_path, "txt", 20, 21)
    order = read(make(shuffle=ROWS).shard(1, 0))
    assert [read(make(shuffle=ROWS).shard(3, rank, "keep")) for rank in range(3)] == [order[n::3] for n in range(3)]
    state = state_after(make(shuffle=ROWS).shard(2, 1), 4)
    assert rest(make(shuffle=ROWS).shard(3, 2), state) == order[10::3]
    parts = [read(make(shuffle=ROWS, num_shards=2, shard_id=rank)) for rank in range(2)]
    assert (len(parts[0]), len(parts[1]), {*parts[0], *parts[1]}) == (21, 21, set(order))


def test_a_mix_of_files_gives_the_rows_of_a_mix_of_arrays(tmp_path):
    paths = [
        write(tmp_path, "x,y\n" + "".join(f"{n},a\n" for n in part), str(part)) for part in (range(9), range(9, 30))
    ]
    files = [ds.CSVDataset(path, column_defaults=[0], shuffle=ROWS).project("x") for path in paths]
    arrays = [ds.NumpySlicesDataset({"x": list(part)}, shuffle=ROWS) for part in (range(9), range(9, 30))]
    with debug_mode():
        found, expected = (values(ds.mix(each, [1, 2]).repeat().shard(3, 1).take(40)) for each in (files, arrays))
    assert found == expected


def test_a_resume_with_an_index_reads_only_the_next_records(tmp_path):
    make = source(tmp_path, "txt", 1500, 1500, pad=500)
    settle()
    state = state_after(make(shuffle=ROWS, index=tmp_path / "index").batch(1000), 2)
    used = bytes_read(lambda: first_row(make(shuffle=ROWS, index=tmp_path / "index").batch(1000), state))
    assert 1000 * 500 < used < 1000 * 600


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("kept", [False, True])
def test_workers_give_the_same_rows(method, kept, tmp_path):
    make = source(tmp_path, "tfrecord", 100, 200)
    ds.config.set_multiprocessing_start_method(method)
    dataset = make(shuffle=ROWS, num_parallel_workers=2, index=tmp_path / "index" if kept else None)
    assert [repr(exact(row)) for row in rows(dataset)] == permuted(read(make(shuffle=False)))


@pytest.mark.slow
def test_it_resumes_at_every_step(tmp_path):
    make = source(tmp_path, "jsonl", 9, 8)

    def loop(workers):
        dataset = make(shuffle=ROWS, num_parallel_workers=workers, index=tmp_path / "index").shard(2, 1)
        return dataset.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    check_resume(loop, every_step=True)


READERS = [
    ds.TextFileDataset,
    lambda path, **options: ds.TextFileDataset(path, keep_empty_lines=True, **options),
    lambda path, **options: ds.CSVDataset(path, column_names=["a", "b"], column_defaults=[0, ""], **options),
    lambda path, **options: ds.CSVDataset(path, column_defaults=["", 7], skip_rows=1, **options),
    lambda path, **options: ds.CSVDataset(path, column_names=["a", "b"], keep_empty_lines=True, **options),
    lambda path, **options: ds.JSONLinesDataset(path, ["a"], **options),
]
LINES = ["1,2", '3,"4"', '5,"6\r\n7"', ",", " ", "", '{"a": 1}', '{"a": 22}', "é,8"]


def outcome(reader, path, mode):
    """The rows that are not bad, or None if the whole file is refused."""
    try:
        return sorted(read(reader(path, shuffle=mode)))
    except ds.PipelineError:
        return None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(READERS),
    st.sampled_from(["", "\ufeff"]),
    st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(["\n", "\r\n", "\r", "\n\n"])), max_size=12),
    st.sampled_from(["", "9,9", '{"a": 3}', ",", " "]),
    st.sampled_from([8, 16, 1 << 20]),
)
def test_untidy_text_gives_the_rows_of_a_scan(tmp_path_factory, reader, mark, lines, last, chunk):
    path = write(tmp_path_factory.mktemp("untidy"), mark + "".join(map("".join, lines)) + last)
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_order, "CHUNK_BYTES", chunk)
        assert outcome(reader, path, ROWS) == outcome(reader, path, False)


def test_dropped_records_and_a_missing_line_end_are_as_in_a_scan(tmp_path):
    ds.config.set_debug_mode(True)
    path = write(tmp_path, "\ufeffa,b\r\n1,x\r\n,\r\n\r\n2,y\r\n,\r\n3,z")
    found, warned = told(ds.CSVDataset, path, column_defaults=[0, ""], shuffle=ROWS)
    assert sorted(found) == [[1, "x"], [2, "y"], [3, "z"]]
    assert len(warned) == 1 and "line 3" in warned[0]


def test_a_zip_is_warned_of_lines_that_shift_its_rows(tmp_path):
    ds.config.set_debug_mode(True)
    left, right = write(tmp_path, "a\n\nb\n", "left.txt"), write(tmp_path, "1\n2\n", "right.txt")
    datasets = [ds.TextFileDataset(path, shuffle=ROWS) for path in (left, right)]
    assert told(lambda: datasets[0])[1] == []
    found, (warned,) = told(lambda: datasets[0].zip(datasets[1].rename("text", "other")))
    assert sorted(found) == [["a", "1"], ["b", "2"]]
    assert "line 2: an empty line is skipped" in warned


def test_a_bad_record_is_named_by_file_and_line_after_the_rows_before_it(tmp_path, monkeypatch):
    ds.config.set_debug_mode(True)
    monkeypatch.setattr(parse, "BLOCK_BYTES", 8)
    order = permuted(list(range(12)))
    lines = ["bad" if number == order[9] else str(number) for number in range(12)]
    paths = [write(tmp_path, "x\n" + "\n".join(part), name) for name, part in (("a", lines[:1]), ("b", lines[1:]))]
    found, message = rows_and_fault(ds.CSVDataset(paths, column_defaults=[0], shuffle=ROWS))
    assert found == [[number] for number in order[:9]]
    assert f"file {str(paths[1])!r}, line {order[9] + 1}:" in message


@pytest.mark.parametrize("change", ["rewrite", "cut", "remove"])
def test_a_file_that_changes_under_an_iterator_is_an_error(change, tmp_path):
    ds.config.set_debug_mode(True)
    path = write(tmp_path, "one\ntwo\nthree\n", "a.txt")
    with ds.TextFileDataset(path, shuffle=ROWS).create_tuple_iterator(num_epochs=2) as iterator:
        assert len(list(iterator)) == 3
        path.unlink() if change == "remove" else path.write_text(
            "three\ntwo\none\n" if change == "rewrite" else "one\n"
        )
        with pytest.raises(ds.PipelineError, match=re.escape(str(path))):
            next(iter(iterator))


def test_rows_that_are_appended_wait_for_the_next_iterator(tmp_path):
    ds.config.set_debug_mode(True)
    path = write(tmp_path, "one\ntwo", "a.txt")
    dataset = ds.TextFileDataset(path, shuffle=ROWS)
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        with open(path, "a") as file:
            file.write("fold\nthree\n")
        os.utime(path, (1, 1))
        assert sorted(text.item() for (text,) in iterator) == ["one", "two"]
    assert sorted(values(dataset)) == ["one", "three", "twofold"]


def test_other_files_refuse_it_and_name_the_ways_out(tmp_path):
    import fsspec

    plain, packed = tmp_path / "plain.tfrecord", tmp_path / "packed.tfrecord"
    plain.write_bytes(inputs.tfrecord(range(3)))
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    fsspec.filesystem("memory").pipe("/rows/a.txt", b"a\n")
    text = write(tmp_path, "a\n", "a.txt")
    refused = {
        "a.gz' is compressed": lambda: ds.TextFileDataset([text, write(tmp_path, "a\n", "a.gz")], shuffle=ROWS),
        "is not in UTF-8": lambda: ds.TextFileDataset(text, shuffle=ROWS, encoding="cp1252"),
        "is remote": lambda: ds.TextFileDataset("memory://rows/a.txt", shuffle=ROWS),
        "packed.tfrecord' is compressed": lambda: ds.TFRecordDataset(packed, shuffle=ROWS),
        "Parquet": lambda: ds.ParquetDataset(tmp_path / "a.parquet", shuffle=ROWS),
    }
    for reason, make in refused.items():
        with pytest.raises(ValueError, match=rf"{reason}.*Shuffle\.BLOCKS.*cache\(\)"):
            make()
    with pytest.raises(ds.PipelineError, match=r"packed\.tfrecord' is compressed.*Shuffle\.BLOCKS"):
        len(ds.TFRecordDataset([plain, packed], shuffle=ROWS))
    with pytest.raises(ds.PipelineError, match="There are no rows"):
        len(ds.TextFileDataset(write(tmp_path, "\n", "empty.txt"), shuffle=ROWS))
