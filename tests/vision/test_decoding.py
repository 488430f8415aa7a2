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
from streamlib._data.columns import Bytes
from streamlib.transforms.base import in_turn
from streamlib.transforms.fusion import fused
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


def drafted(data, scale):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (image.width // scale, image.height // scale))
    return np.asarray(image.convert("RGB"))


@pytest.mark.parametrize("options", [*JPEG_OPTIONS, {"mode": "L"}, {"mode": "CMYK"}])
def test_min_size_takes_the_smallest_scale_that_is_large_enough(options):
    data = encoded("JPEG", **options)
    for min_size, scale in {1: 8, 7: 8, 8: 4, 14: 4, 15: 2, 27: 2, 28: 1, 500: 1}.items():
        expected = drafted(data, scale)
        assert expected.shape == (-(-53 // scale), -(-70 // scale), 3)
        for to_pil in False, True:
            assert exact(np.asarray(vision.Decode(to_pil, min_size=min_size)(data))) == exact(expected)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_side_is_not_reduced_to_less_than_a_pixel(mode):
    data = encoded("JPEG", image=Image.new(mode, (40, 3)))
    assert vision.Decode(min_size=1)(data).shape == (2, 20, 3)


def test_other_formats_are_not_reduced():
    data = encoded("PNG")
    assert exact(vision.Decode(min_size=4)(data)) == exact(NOISE)
    reduced, full = (vision.RandomCropDecodeResize(4, reduce=each)._row(Draws(1), data) for each in (True, False))
    assert exact(reduced) == exact(full)


@pytest.mark.parametrize("options", [*JPEG_OPTIONS, {"mode": "CMYK"}])
def test_reduce_crops_the_same_part_from_a_smaller_image(options):
    data, crop, scales = encoded("JPEG", **options), vision.RandomCropDecodeResize((6, 9), reduce=True), set()
    for key in range(60):
        box = vision.RandomResizedCrop((6, 9))._draw_params(Draws(key), 53, 70)
        for scale in 8, 4, 2, 1:
            (left, top), (right, bottom) = np.array(box[:2]) // scale, np.ceil(np.array(box[2:]) / scale).astype(int)
            if bottom - top >= 6 and right - left >= 9:
                break
        scales.add(scale)
        assert exact(crop._row(Draws(key), data)) == exact(
            cv2.resize(drafted(data, scale)[top:bottom, left:right], (9, 6))
        )
    assert scales >= {2, 4, 8}


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_a_cut_is_noticed_at_any_scale(options):
    for transform in (
        vision.Decode(min_size=4),
        vision.Decode(True, min_size=20),
        vision.RandomCropDecodeResize(2, reduce=True),
    ):
        with pytest.raises(RuntimeError, match="cut off"):
            transform(encoded("JPEG", **options)[:-100])


def test_the_scale_is_checked_and_is_part_of_a_caches_key():
    with pytest.raises(ValueError, match="min_size"):
        vision.Decode(min_size=0)
    with pytest.raises(TypeError, match="reduce"):
        vision.RandomCropDecodeResize(8, reduce=2)
    assert vision.Decode()._recipe() != vision.Decode(min_size=8)._recipe()
    assert vision.RandomCropDecodeResize(8)._recipe() != vision.RandomCropDecodeResize(8, reduce=True)._recipe()


FILES = [encoded("JPEG", quality=quality) for quality in range(20, 95, 3)] + [encoded("PNG"), encoded("JPEG", "L")]
FLIP, NORMALIZE = vision.RandomHorizontalFlip(), vision.Normalize([1, 20, 3], [4, 5, 60.5])
CHAINS = [
    [vision.RandomCropDecodeResize((130, 140)), FLIP, NORMALIZE, vision.HWC2CHW()],
    [vision.RandomCropDecodeResize(150, reduce=True), vision.RandomCrop(140, 9), vision.ToTensor("float16")],
    [vision.RandomCropDecodeResize(130), vision.RandomVerticalFlip()],
    [vision.RandomCropDecodeResize(8), FLIP, vision.Resize(12), vision.HWC2CHW()],
    [vision.RandomCropDecodeResize(8), vision.CenterCrop(4)],
    [vision.Decode(), vision.RandomResizedCrop(130), FLIP, vision.ToTensor()],
    [vision.Decode(), vision.Resize(150), vision.CenterCrop(140), FLIP, NORMALIZE, vision.HWC2CHW()],
    [vision.c_transforms.Decode(), vision.RandomResizedCrop(9, interpolation=vision.Inter.PILCUBIC), NORMALIZE],
]


@pytest.mark.parametrize("chain", CHAINS)
def test_a_column_of_files_gives_what_each_transform_gives_in_turn(chain):
    (whole,), keys = fused(chain), range(len(FILES))
    apart, together = list(map(Draws, keys)), Draws(np.array(keys, np.uint64))
    expected = [exact(*in_turn(chain, draws, (data,))) for draws, data in zip(apart, FILES, strict=True)]
    assert list(map(exact, whole._column(together, Bytes.of(FILES)))) == expected
    assert together.drawn == apart[0].drawn
    assert exact(*whole._row(Draws(0), FILES[0])) == expected[0]


class Darkened(vision.Decode):
    def _row(self, draws, data):
        return super()._row(draws, data) // 2


@pytest.mark.parametrize("first", [vision.Decode(True), vision.Decode(min_size=9), Darkened()])
def test_a_crop_does_not_take_over_another_kind_of_decoding(first):
    chain = [first, vision.RandomResizedCrop(9), np.asarray]
    assert exact(*in_turn(fused(chain), Draws(1), (FILES[0],))) == exact(*in_turn(chain, Draws(1), (FILES[0],)))


def test_only_a_batch_may_make_a_large_block():
    chain, keys = [vision.RandomCropDecodeResize(256), vision.ToTensor()], np.zeros(len(FILES), np.uint64)
    assert fused(chain)[0]._column(Draws(keys), Bytes.of(FILES)) is None
    assert fused(chain, grain=32)[0]._column(Draws(keys), Bytes.of(FILES)).shape == (len(FILES), 3, 256, 256)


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


@pytest.mark.parametrize("chain", [[vision.Decode()], CHAINS[0], CHAINS[5]])
def test_a_bad_file_comes_after_the_rows_before_it(chain):
    data = encoded("JPEG")
    source = ds.GeneratorDataset([(data,), (data,), (data[:900],)], ["image"], shuffle=False)
    got, error = until_fault(source.map(chain).create_tuple_iterator(num_epochs=1, output_numpy=True))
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
