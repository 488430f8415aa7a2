"""A local file that changes under a run is an error. One that is touched, copied or appended to is not."""

import gzip
import io
import os
import shutil
import tarfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import debug_mode

import streamlib as ds
from streamlib import slots

FIRST = 1_000_000_000


def lines(pattern, head=""):
    return lambda numbers: (head + "".join(pattern % number for number in numbers)).encode()


def tar(numbers):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for number in numbers:
            info = tarfile.TarInfo(f"{number}.cls")
            info.size = 10
            archive.addfile(info, io.BytesIO(b"%d" % number))
    return packed.getvalue()


def parquet(numbers):
    pq.write_table(pa.table({"n": numbers}), file := io.BytesIO(), compression="none", row_group_size=20)
    return file.getvalue()


FORMATS = {
    "a.txt": (ds.TextFileDataset, lines("%d\n")),
    "a.txt.gz": (ds.TextFileDataset, lambda numbers: gzip.compress(lines("%d\n")(numbers), 0, mtime=0)),
    "a.csv": (ds.CSVDataset, lines("%d\n", "n\n")),
    "a.jsonl": (ds.JSONLinesDataset, lines('{"n": %d}\n')),
    "a.tar": (ds.WebDataset, tar),
    "a.parquet": (ds.ParquetDataset, parquet),
}
MODES = [
    {"shuffle": False},
    {"shuffle": True, "num_shards": 2, "shard_id": 1},
    {"shuffle": ds.Shuffle.FILES},
    {"shuffle": ds.Shuffle.BLOCKS},
]


def numbers(count=60, first=FIRST):
    return list(range(first, first + count))


def replace(path, content):
    (new := path.with_name("new")).write_bytes(content)
    new.replace(path)


CHANGES = {
    "truncated": lambda path, encode: os.truncate(path, path.stat().st_size // 2 + 1),
    "rewritten": lambda path, encode: path.write_bytes(encode(numbers(first=2 * FIRST))),
    "replaced": lambda path, encode: replace(path, encode(numbers(90, 2 * FIRST))),
}


def epoch(iterator):
    return sorted(str(row[-1]) for row in iterator)


def running(dataset):
    """On the calling thread, so that nothing is read ahead."""
    with debug_mode():
        return dataset.create_tuple_iterator(output_numpy=True)


def refuses(iterator, path):
    with pytest.raises(ds.PipelineError, match=f"{path}' has changed"):
        next(iterator)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_changes_between_epochs_is_named(tmp_path, name, change):
    (source, encode), path = FORMATS[name], tmp_path / name
    path.write_bytes(encode(numbers()))
    iterators = [running(source(path, **mode)) for mode in MODES]
    assert [len(epoch(iterator)) for iterator in iterators] == [60, 30, 60, 60]
    CHANGES[change](path, encode)
    for iterator in iterators:
        refuses(iterator, path)


@pytest.mark.parametrize("workers", [False, True])
def test_a_file_truncated_in_mid_epoch_gives_no_cut_row(tmp_path, workers):
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    ds.config.set_debug_mode(not workers)
    line, count = b"%0999d\n" % 7, 100_000 if workers else 3000
    (path := tmp_path / "a.txt").write_bytes(line * count)
    iterator = ds.TextFileDataset(path, shuffle=False).create_tuple_iterator(output_numpy=True)
    found = {len(next(iterator)[0].item())}
    os.truncate(path, len(line) * count - 500)
    with pytest.raises(ds.PipelineError, match=r"a\.txt' has changed"):
        found.update(len(text.item()) for (text,) in iterator)
    assert found == {999}


@pytest.mark.parametrize("name", FORMATS)
def test_a_touch_or_a_copy_is_no_change(tmp_path, name):
    (source, encode), path = FORMATS[name], tmp_path / name
    path.write_bytes(content := encode(numbers()))
    iterator = running(source(path, shuffle=ds.Shuffle.BLOCKS))
    before = epoch(iterator)
    os.utime(path, (1, 1))
    assert epoch(iterator) == before
    replace(path, content)
    assert epoch(iterator) == before


def test_a_log_may_grow_and_a_new_iterator_reads_a_file_as_it_is_now(tmp_path):
    (path := tmp_path / "log").write_text("a\nb\n")
    iterator = running(dataset := ds.TextFileDataset(path, shuffle=False))
    assert epoch(iterator) == ["a", "b"]
    with open(path, "a") as file:
        file.write("c\n")
    assert epoch(iterator) == ["a", "b", "c"]
    os.truncate(path, 4)
    refuses(iterator, path)
    assert epoch(running(dataset)) == ["a", "b"]


def test_a_change_is_noticed_far_down_a_long_list_of_files(tmp_path):
    for number in range(100):
        (path := tmp_path / f"{number:02}").write_text("12\n")
    first, second = (running(ds.TextFileDataset(tmp_path / "*", shuffle=False)) for _ in range(2))
    assert len(epoch(first)) == 100
    for iterator, text in (first, "34\n"), (second, "1"):
        path.write_text(text)
        with pytest.raises(ds.PipelineError, match="99' has changed"):
            epoch(iterator)


def test_a_tfrecord_file_truncated_at_a_records_edge(tmp_path):
    path = shutil.copy(os.path.join(os.path.dirname(__file__), "../../testdata/examples.tfrecord"), tmp_path)
    iterator = running(ds.TFRecordDataset(path, shuffle=False))
    with open(path, "rb") as file:
        os.truncate(path, 16 + int.from_bytes(file.read(8), "little"))
    refuses(iterator, path)


def test_a_cifar_file_that_is_rewritten(tmp_path):
    (path := tmp_path / "data_batch_1.bin").write_bytes(bytes(3073 * 4))
    iterator = running(ds.Cifar10Dataset(str(tmp_path)))
    assert epoch(iterator) == ["0"] * 4
    path.write_bytes(b"\1" * 3073 * 4)
    refuses(iterator, path)


def test_an_image_truncated_between_epochs(tmp_path):
    (tmp_path / "cats").mkdir()
    (path := tmp_path / "cats/a.jpg").write_bytes(np.random.default_rng(0).bytes(5000))
    iterator = running(ds.ImageFolderDataset(str(tmp_path)))
    assert len(epoch(iterator)) == 1
    path.touch()
    assert len(epoch(iterator)) == 1
    os.truncate(path, 4000)
    refuses(iterator, path)


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_an_image_truncated_before_its_first_reading(tmp_path, kind):
    (tmp_path / "cats").mkdir()
    Image.effect_noise((64, 64), 50).save(path := tmp_path / f"cats/a.{kind}")
    path.write_bytes(path.read_bytes() + b"a trailer")
    touched, cut = (running(ds.ImageFolderDataset(str(tmp_path))) for _ in range(2))
    os.utime(path, (time.time(),) * 2)
    assert len(epoch(touched)) == 1
    os.truncate(path, 1000)
    os.utime(path, (time.time(),) * 2)  # the kernel's own clock may still show the time before the iterator
    refuses(cut, path)
    assert len(epoch(running(ds.ImageFolderDataset(str(tmp_path))))) == 1


@pytest.mark.parametrize("command", ["cat", "cat -"])
def test_a_slot_file_truncated_between_epochs(tmp_path, command):
    (path := tmp_path / "part-0").write_bytes(lines("1 %d\n")(numbers()))
    dataset = slots.QueueDataset()
    dataset.init(batch_size=1, use_var=[slots.Slot("n", "int64")], pipe_command=command)
    dataset.set_filelist([str(path)])
    iterator = running(dataset)
    assert len(epoch(iterator)) == 60
    os.truncate(path, 100)
    refuses(iterator, path)
