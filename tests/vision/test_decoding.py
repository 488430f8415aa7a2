import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from support import exact, output_of, until_fault

import streamlib as ds
from streamlib import vision
from streamlib._base.randomness import Draws
from streamlib.vision.decoding import Box, decode, decode_part

NOISE = np.random.RandomState(0).randint(0, 256, (53, 70, 3), np.uint8)


def encoded(kind, mode="RGB", image=None, **options):
    file = io.BytesIO()
    (image or Image.fromarray(NOISE).convert(mode)).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", mode) for mode in ("RGB", "L", "CMYK")]
    + [("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [("BMP", "RGB"), ("GIF", "P"), ("PPM", "RGB"), ("TIFF", "CMYK"), ("WEBP", "RGBA")],
)
def test_every_kind_of_file_decodes_to_rgb(kind, mode):
    data = encoded(kind, mode)
    expected = exact(np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))
    array = np.frombuffer(data, np.uint8)
    for given in data, array, np.array(data, object), np.array(data):
        assert exact(vision.Decode()(given)) == expected
    assert exact(decode(array)) == expected
    assert decode(array).flags.writeable
    image = vision.Decode(to_pil=True)(array)
    assert (image.mode, exact(np.asarray(image))) == ("RGB", expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_keep_the_high_byte(channels):
    levels = np.array([[0, 255, 256, 40000, 65535]], np.uint16)
    data = cv2.imencode(".png", np.dstack([levels] * channels))[1].ravel()
    assert decode(data)[0].tolist() == [[level] * 3 for level in (0, 0, 1, 156, 255)]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_exif_orientation_is_not_applied(kind):
    exif = Image.Exif()
    exif[0x112] = 6
    assert vision.Decode()(encoded(kind, exif=exif)).shape == NOISE.shape


JPEG_OPTIONS = [{"subsampling": each} for each in range(3)] + [{"progressive": True}, {"restart_marker_blocks": 2}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_stopping_early_gives_the_same_rows(options):
    data = encoded("JPEG", **options)
    whole = np.asarray(Image.open(io.BytesIO(data)))
    for bottom in range(1, len(NOISE) + 1):
        part = decode_part(data, lambda height, width, bottom=bottom: Box(0, 0, width, bottom))
        assert np.array_equal(part, whole[:bottom]), bottom


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_crop_and_decode_in_one_equals_the_two_in_turn(kind):
    data = encoded(kind)
    for key in range(20):
        expected = vision.RandomResizedCrop((16, 24))._row(Draws(key), vision.Decode()(data))
        assert exact(vision.RandomCropDecodeResize((16, 24))._row(Draws(key), data)) == exact(expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP"])
def test_a_cut_off_file_is_a_quiet_error(kind, capfd, recwarn):
    data = encoded(kind)
    for size in range(0, len(data) - 40, 97):
        with pytest.raises(RuntimeError, match="Failed to decode"):
            vision.Decode()(data[:size])
    assert (capfd.readouterr().err, list(recwarn)) == ("", [])


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_a_cut_below_the_crop_is_an_error_too(options):
    with pytest.raises(RuntimeError, match="cut off"):
        decode_part(encoded("JPEG", **options)[:-100], lambda height, width: Box(0, 0, 4, 4))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "WEBP"])
def test_a_damaged_file_is_an_image_or_a_quiet_error(kind, capfd):
    random, data = np.random.RandomState(1), np.frombuffer(encoded(kind), np.uint8)
    for _ in range(60):
        damaged = data.copy()
        damaged[random.randint(0, 700, 3)] = random.randint(0, 256, 3)
        try:
            assert decode(damaged).shape[2] == 3
        except RuntimeError as error:
            assert "Failed to decode" in str(error)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_oversized_image_is_refused_from_its_header(side, capfd, recwarn):
    png, jpeg = bytearray(encoded("PNG")), bytearray(encoded("JPEG"))
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    for data in png, jpeg:
        for transform in vision.Decode(), vision.RandomCropDecodeResize(8):
            with pytest.raises(RuntimeError, match="too large, at over 89,478,485 pixels"):
                transform(data)
    assert (capfd.readouterr().err, list(recwarn)) == ("", [])


def test_the_limit_is_pillows(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 53 * 70 - 1)
    with pytest.raises(RuntimeError, match="too large"):
        vision.Decode()(encoded("JPEG"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert vision.Decode()(encoded("JPEG")).shape == NOISE.shape


@pytest.mark.parametrize("mode", ["I", "F"])
def test_pixels_of_no_known_range_are_refused(mode):
    with pytest.raises(RuntimeError, match="32-bit"):
        vision.Decode()(encoded("TIFF", mode))


def test_pixels_are_not_a_file():
    with pytest.raises(TypeError, match="decoded already"):
        vision.Decode()(NOISE)


def test_a_bad_file_comes_after_the_rows_before_it():
    data = encoded("JPEG")
    source = ds.GeneratorDataset([(data,), (data,), (data[:900],)], ["image"], shuffle=False)
    got, error = until_fault(source.map(vision.Decode()).create_tuple_iterator(num_epochs=1, output_numpy=True))
    assert len(got) == 2
    assert "row 2" in str(error) and "cut off" in str(error)


def test_the_libraries_load_with_the_module_and_a_missing_one_is_explained(tmp_path):
    program = """
        assert not {"cv2", "PIL"} & set(sys.modules)
        sys.modules["cv2"] = None
        try:
            ds.vision
        except ImportError as error:
            print(error)
    """
    assert 'pip install ".[vision]"' in output_of(tmp_path, program)
