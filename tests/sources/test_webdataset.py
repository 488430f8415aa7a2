"""WebDataset, on archives that `tarfile` writes."""

import io
import json
import tarfile

import numpy as np
import pytest
import support
from PIL import Image
from resuming import EPOCHS, check_resume
from support import debug_mode, exact
from textfiles import COMPRESSORS, first, rows, rows_and_fault, write

import streamlib as ds
from streamlib import vision
from streamlib._sources.webdataset import samples as webdataset_samples


def archive(members, format=tarfile.PAX_FORMAT, **options):
    """A member is (name, bytes or text), or (name, None, type)."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=format, **options) as tar:
        for name, data, *kind in members:
            info, data = tarfile.TarInfo(name), data.encode() if isinstance(data, str) else data or b""
            info.size = len(data)
            if kind:
                info.type, info.linkname = kind[0], "t" * (9 if format == tarfile.USTAR_FORMAT else 150)
            tar.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def captions(count, start=0):
    numbers = range(start, start + count)
    members = [each for n in numbers for each in [(f"{n:03}.txt", "é" * (n * 97 % 400)), (f"{n:03}.cls", f"{n}\n")]]
    return members, [[f"{n:03}", n, "é" * (n * 97 % 400)] for n in numbers]


def dataset(folder, data, *arguments, name="a.tar", **options):
    path = write(folder, data if isinstance(data, bytes) else archive(data), name)
    return ds.WebDataset(path, *arguments, **{"shuffle": False} | options)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def picture(seed, format):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (20, 30, 3), np.uint8)).save(
        file := io.BytesIO(), format
    )
    return file.getvalue()


def test_the_rule_for_each_extension(tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    members = [
        ("v1.0/a.TXT", "\ufeffhi\n"),
        ("v1.0/a.cls", " -3\r\n"),
        ("v1.0/a.meta.json", "\ufeff" + json.dumps({"w": [1, None]})),
        ("v1.0/a.npy", npy(array)),
        ("v1.0/a.pkl", b"\x80\0\0"),
        ("v1.0/a.bin", b""),
    ]
    row = first(dataset(tmp_path, members))
    assert exact(row) == exact(
        {
            "__key__": np.array("v1.0/a"),
            "bin": np.zeros(0, np.uint8),
            "cls": np.array(-3),
            "meta.json": {"w": [1, None]},
            "npy": array.astype(np.int16),
            "pkl": np.array([128, 0, 0], np.uint8),
            "txt": np.array("hi\n"),
        }
    )
    assert list(row) == sorted(row)
    assert first(dataset(tmp_path, members, ["cls"], raw_columns=["cls"]))["cls"].tobytes() == b" -3\r\n"


@pytest.mark.parametrize("transform", [vision.Decode(), vision.RandomCropDecodeResize(8)], ids=["decode", "crop"])
def test_images_are_as_in_an_image_folder(tmp_path, transform):
    ds.config.set_seed(1)
    members = [(f"{n}.{end}", picture(n, kind)) for n, (end, kind) in enumerate([("JPG", "JPEG"), ("png", "PNG")] * 2)]
    (tmp_path / "images" / "a").mkdir(parents=True)
    for name, data in members:
        (tmp_path / "images" / "a" / name).write_bytes(data)
    folder = ds.ImageFolderDataset(tmp_path / "images", shuffle=False).project(["image"])
    shard = dataset(tmp_path, members, ["jpg;png"])
    assert shard.get_col_names() == ["jpg"]
    assert exact(support.rows(shard.map(transform).batch(2))) == exact(support.rows(folder.map(transform).batch(2)))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_what_is_skipped(tmp_path, format):
    keys = ["d" * 90 + "/" + "é" * 40, "k" * 96, "./short", "./short/inner"]
    members = [("./", None, tarfile.DIRTYPE), ("LICENSE", "x" * 600), ("__meta__/info.txt", "x")]
    for number, key in enumerate(keys):
        members += [("._a.txt", "fork"), (f"{key}.txt", key), ("d/._a.cls", "fork"), ("x.d", None, tarfile.DIRTYPE)]
        members += [("latest.txt", None, tarfile.SYMTYPE), (f"{key}.cls", str(number)), ("d/.DS_Store", "x")]
    data = dataset(tmp_path, archive(members, format, pax_headers={"comment": "global"}))
    assert rows(data) == [[key, number, key] for number, key in enumerate(keys)]
    assert data.get_dataset_size() == 4


@pytest.mark.parametrize("name", ["a.tar.gz", "a.TGZ", "a.tar.bz2", "a.tar.xz", "a.tar.zst"])
def test_compression(tmp_path, name):
    members, expected = captions(30)
    packed = COMPRESSORS[name.lower().replace(".tgz", ".gz").removeprefix("a").removeprefix(".tar")](archive(members))
    (path := tmp_path / name).write_bytes(packed)
    assert rows(ds.WebDataset(path, shuffle=False)) == expected
    path.write_bytes(packed[:-3])
    with pytest.raises(ds.PipelineError, match="cannot decompress"):
        rows(ds.WebDataset(path, shuffle=False))


def test_brace_patterns_and_shards(tmp_path):
    for number in range(8, 12):
        write(tmp_path, archive(captions(number, number * 20)[0]), f"train-{number:03}.tar")
    pattern = f"{tmp_path}/train-{{008..011}}.tar"

    def labels(pattern, **options):
        return support.values(ds.WebDataset(pattern, ["cls"], shuffle=False, **options))

    assert labels(pattern, num_shards=2, shard_id=1) == [*range(180, 189), *range(220, 231)]
    assert len(labels(pattern, num_shards=2, shard_id=1, shard_equal_rows=True)) == 19
    assert labels(f"{tmp_path}/{{train,train}}-0{{11..10}}.t*")[::21] == [220, 220]
    with pytest.raises(ValueError, match=r"did not match any files: \['[^']*train-012.tar'\]"):
        labels(pattern.replace("011", "012"))
    with pytest.raises(ValueError, match="the limit is"):
        labels("{0..9999}{0..9999}.tar")
    assert labels(write(tmp_path, archive(captions(1)[0]), "{1..2}.tar")) == [0]


BAD = [
    ([("b.txt", "x")], "sample 'b' has no 'cls', only ['txt']"),
    ([("b.cls", "1"), ("b.CLS", "2")], "has 'cls' twice"),
    ([("b.cls", "cat")], "b'cat' is not an int64. To get its bytes, pass raw_columns=['cls']"),
    ([("b.cls", str(2**63))], "is not an int64"),
    ([("b.cls", None, tarfile.LNKTYPE)], "is a hard link"),
]


@pytest.mark.parametrize(("bad", "reason"), BAD)
def test_a_bad_sample_comes_after_the_rows_before_it(tmp_path, bad, reason):
    found, message = rows_and_fault(dataset(tmp_path, [("a.cls", "7"), *bad, ("c.cls", "8")]))
    assert found == [["a", 7]]
    assert "a.tar', offset 1024: " in message
    assert reason in message


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.npy", npy(np.array([{}], object)), "allow_pickle"),
        ("a.npy", npy(np.arange(9))[:-1], "cannot be read as npy"),
        ("a.txt", b"caf\xe9", "cannot be read as txt"),
        ("a.json", "{", "cannot be read as json"),
        ("a.json", "[" * 5000, "nested deeper"),
    ],
    ids=range(5),
)
def test_members_that_cannot_be_read(tmp_path, name, data, reason):
    assert reason in rows_and_fault(dataset(tmp_path, [(name, data)]))[1]


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
@pytest.mark.parametrize(("mode", "count"), [("SKIP", 5), ("REPLACE", 10)])
def test_bad_samples_can_be_passed_over(tmp_path, mode, count):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    members = [each for number, (bad, _) in enumerate(BAD) for each in [(f"{number}.cls", str(number)), *bad]]
    found = support.values(dataset(tmp_path, members, ["cls"]))
    assert (len(found), set(found)) == (count, set(range(5)))


def split(path, mark=0, size=3000):
    return [
        (c.records.pieces(), c.locations.tolist(), c.mark) for c in webdataset_samples.chunks(str(path), mark, size)
    ]


def records_and_fault(path):
    found = []
    with pytest.raises(ds.PipelineError, match=r"a\.tar', offset"):
        for chunk in webdataset_samples.chunks(str(path), 0, 3000):
            found += chunk.records.pieces()
    return found


def test_a_cut_or_a_damaged_header_is_an_error_after_the_whole_samples(tmp_path):
    data = archive([("k" * 120 + name, text) for name, text in captions(4)[0]])
    whole = [record for chunk in split(write(tmp_path, data, "a.tar")) for record in chunk[0]]
    with tarfile.open(tmp_path / "a.tar") as tar:
        members = tar.getmembers()
    for cut in range(0, sum(map(len, whole)) + 512, 128):
        begun = sum(member.offset_data <= cut for member in members[::2])
        assert records_and_fault(write(tmp_path, data[:cut], "a.tar")) == whole[: max(begun - 1, 0)]
    header = members[5].offset_data - 512
    for at in range(header, header + 512, 5):
        damaged = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        assert records_and_fault(write(tmp_path, damaged, "a.tar")) == whole[:2]
    zeroed = data[: members[5].offset] + bytes(1024) + data[members[5].offset + 1024 :]
    assert records_and_fault(write(tmp_path, zeroed, "a.tar")) == whole[:2]


def header_only(name, size):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (COMPRESSORS[".gz"](archive([("a.jpg", picture(0, "PNG"))])), "its name must end in .gz"),
        (archive([("a.txt", "x")]) * 2, "several archives joined"),
        (archive([("README", "x")]), "There are no samples"),
        (header_only("a.bin", 2 << 30), "larger than the limit"),
    ],
    ids=range(4),
)
def test_files_that_are_refused(tmp_path, data, reason):
    with pytest.raises(ds.PipelineError, match=reason):
        rows(dataset(tmp_path, data))


@pytest.mark.parametrize(
    "options", [{"columns_list": ["jpg;txt"]}, {"columns_list": ["jpg;png", "jpg"]}, {"raw_columns": ["typo"]}]
)
def test_bad_arguments(tmp_path, options):
    with pytest.raises((ValueError, RuntimeError), match=next(iter(options))):
        rows(dataset(tmp_path, captions(1)[0], **options))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_mark_gives_the_same_chunks_again(tmp_path, name):
    chunks = split(path := write(tmp_path, archive([("README", "x"), *captions(20)[0]]), name))
    assert len(chunks) > 5
    for number, (_, _, mark) in enumerate(chunks):
        assert split(path, mark) == chunks[number:]


@pytest.mark.slow_except("1-fork", "4-fork")
@pytest.mark.parametrize(("workers", "method"), [(1, "fork"), (2, "spawn"), (4, "fork")])
def test_same_bytes(tmp_path, workers, method):
    ds.config.set_seed(1)
    members = [(f"{n}.{end}", npy(np.arange(n % 3, dtype="if"[n % 2]))) for n in range(99) for end in ("npy", "bin")]
    data = dataset(tmp_path, members, shuffle=True, num_parallel_workers=workers)
    with debug_mode():
        expected = exact(support.rows(data))
    ds.config.set_multiprocessing_start_method(method)
    assert exact(support.rows(data)) == expected


def test_resume(tmp_path, shrink):
    shrink(CHUNK_BYTES=5000)
    ds.config.set_seed(1)
    paths = [write(tmp_path, archive(captions(6, 6 * n)[0]), name) for n, name in enumerate(["a.tar", "b.tar.gz"])]

    def make(workers):
        data = ds.WebDataset(paths, shuffle=ds.Shuffle.FILES, num_parallel_workers=workers)
        return data.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    check_resume(make, every_step=True)
