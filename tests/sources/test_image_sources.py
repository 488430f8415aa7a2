"""CIFAR, MNIST and image folders."""

import gzip
import struct

import numpy as np
import pytest
from PIL import Image
from support import exact, rows, until_fault, values

import streamlib as ds


def write_cifar(path, count, labels):
    """Returns the rows that it should give."""
    records = np.random.default_rng(count).integers(0, 256, (count, labels + 3072), np.uint8)
    records[:, 0] = np.arange(count) % 3
    records.tofile(path)
    return [
        [
            np.dstack(np.split(record[labels:].reshape(96, 32), 3)),
            *[np.array(label, np.uint32) for label in record[:labels]],
        ]
        for record in records
    ]


def test_cifar10_reads_the_files_of_its_usage_in_order(tmp_path):
    first, second, test = (
        write_cifar(tmp_path / name, count, 1)
        for name, count in [("data_batch_1.bin", 70), ("data_batch_2.BIN", 5), ("test_batch.bin", 3)]
    )
    (tmp_path / "._data_batch_1.bin").write_text("left by a Mac")
    (tmp_path / "batches.meta.txt").write_text("airplane")
    for usage, expected in [("train", first + second), ("test", test), (None, first + second + test)]:
        dataset = ds.Cifar10Dataset(tmp_path, usage, shuffle=False, num_parallel_workers=16)
        assert (exact(rows(dataset)), len(dataset)) == (exact(expected), len(expected))
    drawn = exact(rows(ds.Cifar10Dataset(tmp_path, "test", sampler=ds.RandomSampler(True, 12))))
    assert len(drawn) == 12 and all(row in exact(test) for row in drawn)


def test_cifar100_has_two_labels_and_groups_by_the_coarse_one(tmp_path):
    expected = write_cifar(tmp_path / "train.bin", 20, 2)
    assert exact(rows(ds.Cifar100Dataset(tmp_path, sampler=ds.SequentialSampler()))) == exact(expected)
    assert values(ds.Cifar100Dataset(tmp_path, sampler=ds.PKSampler(2)).project("coarse_label")) == [0, 0, 1, 1, 2, 2]


def test_cifar_faults(tmp_path):
    with pytest.raises(RuntimeError, match=r"no \.bin file"):
        ds.Cifar10Dataset(tmp_path)
    with pytest.raises(ValueError, match="does not exist or is not a directory"):
        ds.Cifar10Dataset(tmp_path / "missing")
    with pytest.raises(ValueError, match="usage"):
        ds.Cifar10Dataset(tmp_path, "valid")
    write_cifar(path := tmp_path / "data_batch_1.bin", 4, 1)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ds.PipelineError, match="not a whole number of 3073-byte records"):
        rows(ds.Cifar10Dataset(tmp_path))


def write_mnist(folder, prefix, count):
    images = np.random.default_rng(count).integers(0, 256, (count, 28, 28, 1), np.uint8)
    (folder / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, count, 28, 28) + images.tobytes())
    (folder / f"{prefix}-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + bytes(range(count)))
    return [[image, np.array(label, np.uint32)] for label, image in enumerate(images)]


@pytest.mark.parametrize("kind", [ds.MnistDataset, ds.FashionMnistDataset])
def test_mnist(tmp_path, kind):
    train, test = write_mnist(tmp_path, "train", 5), write_mnist(tmp_path, "t10k", 2)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"the download, still there"))
    for usage, expected in [("train", train), ("test", test), ("all", test + train)]:
        assert exact(rows(kind(tmp_path, usage, shuffle=False))) == exact(expected)
    assert values(kind(tmp_path, "test", sampler=ds.PKSampler(2)).project("label")) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda data: data[:-1], "promises 3920 bytes, but 3919 follow"),
        (lambda data: data[:7], "its header must be"),
        (gzip.compress, "unpack it"),
        (lambda data: struct.pack(">4I", 2051, 4, 28, 28) + data[16:-784], "4 images for 5 labels"),
    ],
)
def test_mnist_faults(tmp_path, damage, phrase):
    write_mnist(tmp_path, "train", 5)
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ds.PipelineError, match=phrase):
        ds.MnistDataset(tmp_path)


@pytest.fixture
def folder(tmp_path):
    """Each image's pixels hold its place in the order."""
    for shade, name in enumerate(["cat/10.png", "cat/2.PNG", "dog/a.bmp", "dog/é [1].png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (3, 2), shade).save(tmp_path / name)
    for name in ("cow", ".ipynb_checkpoints", "cat/.cache"):
        (tmp_path / name).mkdir()
    for name in ("README", "cat/Thumbs.db", "cat/._2.png"):
        (tmp_path / name).write_text("no image")
    return tmp_path


def shades(folder, **arguments):
    return [
        (int(image[0, 0, 0]), int(label)) for image, label in ds.ImageFolderDataset(folder, decode=True, **arguments)
    ]


def test_an_image_folder_goes_class_by_class_and_skips_what_is_no_image(folder):
    assert shades(folder, shuffle=False) == [(0, 0), (1, 0), (2, 2), (3, 2)]
    assert shades(folder, shuffle=False, extensions=[".PNG"]) == [(0, 0), (1, 0), (3, 2)]
    assert shades(folder, shuffle=False, class_indexing={"dog": 1, "cat": 7}) == [(0, 7), (1, 7), (2, 1), (3, 1)]
    dataset = ds.ImageFolderDataset(folder, shuffle=False)
    assert exact(rows(dataset)[0]) == exact([np.fromfile(folder / "cat/10.png", np.uint8), np.array(0, np.int32)])
    assert (dataset.batch(2).num_classes(), dataset.get_class_indexing()) == (3, {"cat": 0, "cow": 1, "dog": 2})


def test_pk_draws_from_each_class_that_has_rows(folder):
    ds.config.set_seed(0)
    drawn = shades(folder, sampler=ds.PKSampler(30))
    assert set(drawn[:30]) == {(0, 0), (1, 0)} and set(drawn[30:]) == {(2, 2), (3, 2)}


def test_decrypt_is_given_the_path(folder):
    dataset = ds.ImageFolderDataset(folder, shuffle=False, decrypt=lambda path: path.encode()[-3:])
    assert list(map(bytes, values(dataset))) == [b"png", b"PNG", b"bmp", b"png"]


def test_a_damaged_image_is_named_also_after_a_shuffle(folder):
    path = folder / "dog" / "a.bmp"
    path.write_bytes(path.read_bytes()[:-9])
    _, error = until_fault(ds.ImageFolderDataset(folder).map(lambda data: data).shuffle(2).map(ds.vision.Decode()))
    assert f"file '{path}'" in str(error)


def test_image_folder_refusals(folder):
    with pytest.raises(ValueError, match="'horse', which is not a folder"):
        ds.ImageFolderDataset(folder, class_indexing={"horse": 0})
    with pytest.raises(RuntimeError, match="no images"):
        ds.ImageFolderDataset(folder / "cat")
    (folder / "cat" / "kittens").mkdir()
    with pytest.raises(RuntimeError, match="folder inside a class's folder"):
        ds.ImageFolderDataset(folder)
