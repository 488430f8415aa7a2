"""Files are read as other tools leave them: packed in any way, beside markers, and in folders of any depth."""

import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, features
from textfiles import COMPRESSORS, rows, rows_and_fault, told, write

import streamlib as sl
from streamlib._sources.image_folder import IMAGE_EXTENSIONS


def lines(files):
    return sl.TextFileDataset(files, shuffle=False)


def test_xz_streams_are_joined_and_may_be_padded(tmp_path):
    (path := tmp_path / "a.XZ").write_bytes(
        lzma.compress(b"one\ntw") + bytes(20_000) + lzma.compress(b"o\n") + bytes(4)
    )
    assert rows(lines(path)) == [["one"], ["two"]]


@pytest.mark.parametrize("ending", [".xz", ".zst"])
@pytest.mark.parametrize("spoil", [lambda data: data[:-3], lambda data: b"?" + data[1:]])
def test_a_spoilt_later_stream_is_an_error_after_the_rows_before_it(tmp_path, ending, spoil):
    pack = COMPRESSORS[ending]
    (path := tmp_path / f"a{ending}").write_bytes(pack(b"one\n") + spoil(pack(b"two")))
    found, message = rows_and_fault(lines(path))
    assert found == [["one"]]
    assert "cannot decompress" in message


@pytest.mark.parametrize("window_log", [20, 28, 31])
def test_zstd_with_any_window_after_a_skippable_frame(tmp_path, window_log):
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab"
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([window_log - 10 << 3, 3 << 3 | 1, 0, 0]) + b"hi\n"
    (path := tmp_path / "a.zst").write_bytes(skippable + frame * 2)
    assert rows(lines(path)) == [["hi"], ["hi"]]


def test_markers_beside_a_table_are_passed_over(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "_part.parquet")
    for name in ("_SUCCESS", "_metadata", "_common_metadata", "_started_12", "_committed_12", "day_$folder$"):
        write(tmp_path, "" if name == "_SUCCESS" else "{}", name)
    for pattern in ("*", "**", "**/*"):
        assert told(sl.ParquetDataset, tmp_path / pattern) == ([[1]], [])


def test_a_marker_that_may_hold_text_goes_with_a_warning_unless_it_is_named(tmp_path):
    for name, text in (("_SUCCESS", ""), ("_first", "a"), ("part", "b")):
        write(tmp_path, text, name)
    assert told(lines, tmp_path / "*") == ([["a"], ["b"]], [])
    write(tmp_path, "c", "_metadata")
    found, (message,) = told(lines, tmp_path / "*")
    assert found == [["a"], ["b"]]
    assert "_metadata' is passed over" in message
    assert told(lines, tmp_path / "_metadata") == told(lines, tmp_path / "_m*") == ([["c"]], [])


def test_an_empty_marker_still_counts_in_the_order_of_text_files(tmp_path):
    files = [write(tmp_path, "", "_SUCCESS")] + [write(tmp_path, name, name) for name in "abcdef"]
    sl.config.set_seed(3)
    one, other = (rows(sl.TextFileDataset(each, shuffle=sl.Shuffle.FILES)) for each in (files, tmp_path / "*"))
    assert one == other


def images(root, *names):
    """Each file holds its own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root, name, name)

    def read(**arguments):
        found, messages = told(sl.ImageFolderDataset, root, shuffle=False, **arguments)
        return [(bytes(image).decode(), label) for image, label in found], messages

    return read


def test_deeper_folders_are_read_on_request_and_never_skipped_in_silence(tmp_path):
    names = ["cat/a.jpg", "cat/b/c/d.jpg", "cat/b/e.jpg", "cat/f.jpg", "dog/g/h.jpg"]
    read = images(tmp_path, *names, "cat/.hidden/i.jpg")
    (tmp_path / "cat/b/c/up").symlink_to(tmp_path / "cat")
    (tmp_path / "dog/top").symlink_to(tmp_path)
    assert read(recursive=True) == (list(zip(names, [0, 0, 0, 0, 1], strict=True)), [])
    found, (message,) = read(extensions=[".jpg"])
    assert found == [("cat/a.jpg", 0), ("cat/f.jpg", 0)]
    assert "cat/b/c/d.jpg'. To read them, pass recursive=True" in message
    with pytest.raises(sl.PipelineError, match="recursive=True"):
        read()


def test_only_images_that_are_left_out_are_warned_of(tmp_path):
    read = images(tmp_path, "README.md", "cat/a.jpg", "cat/a.txt", "cat/.DS_Store", "cat/._a.heic")
    assert read() == ([("cat/a.jpg", 0)], [])
    images(tmp_path, "cat/b.HEIC", "dog/c.heic")
    _, (message,) = read()
    assert "cat/b.HEIC" in message
    images(tmp_path, "cat/labels/a.xml")
    assert read(extensions=[".jpg"]) == ([("cat/a.jpg", 0)], [])
    assert len(read(extensions=[".jpg", ".heic"])[0]) == 3


@pytest.mark.parametrize("ending", IMAGE_EXTENSIONS)
def test_every_type_that_is_listed_is_decoded(tmp_path, ending):
    if ending == ".avif" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")
    (tmp_path / "cat").mkdir()
    Image.new("RGB", (16, 12), (200, 10, 90)).save(tmp_path / f"cat/a{ending}")
    ((pixels, _),) = rows(sl.ImageFolderDataset(tmp_path, decode=True))
    np.testing.assert_allclose(pixels, np.full((12, 16, 3), (200, 10, 90)), atol=4)
