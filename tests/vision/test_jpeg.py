"""The compiled decoder, against Pillow's libjpeg-turbo."""

import io

import numpy as np
import pytest
from PIL import Image
from support import exact

from streamlib import vision
from streamlib._base.randomness import Draws
from streamlib.vision import decoding
from streamlib.vision.decoding import Box, decode_part
from streamlib.vision.jpeg.baseline import decode_box


def picture(random, height, width, **options):
    """Smooth shapes, with anything from no grain to nothing but black and white."""
    shapes = Image.fromarray(random.randint(0, 256, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    grainy = np.asarray(shapes) + random.standard_normal((height, width, 3)) * random.choice([0, 3, 20, 1000])
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def any_picture(random, most=70):
    options = {
        "quality": int(random.choice([10, 50, 75, 90, 100])),
        "subsampling": random.randint(3),
        "optimize": random.rand() < 0.5,
        "restart_marker_blocks": int(random.choice([0, 0, 1, 3, 7])),
    }
    return picture(random, *random.randint(1, most, 2), **options)


def any_box(random, height, width):
    (left, right), (top, bottom) = (sorted(random.choice(side + 1, 2, False).tolist()) for side in (width, height))
    return Box(left, top, right, bottom)


def by_pillow(data, scale=1):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (image.width // scale, image.height // scale))
    return np.asarray(image.convert("RGB"))


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("seed", range(20))
def test_any_box_at_any_scale_has_pillows_pixels(seed):
    random = np.random.RandomState(seed)
    for _ in range(60):
        data = any_picture(random)
        for scale in (each for each in (1, 2, 4, 8) if each <= min(Image.open(io.BytesIO(data)).size)):
            whole = by_pillow(data, scale)
            for box in Box(0, 0, *whole.shape[1::-1]), *(any_box(random, *whole.shape[:2]) for _ in range(3)):
                assert np.array_equal(decode_box(data, box, scale), whole[box.top : box.bottom, box.left : box.right])


def outcome(data, seed):
    least = [None, (1, 1), (5, 5)][seed % 3]
    try:
        return exact(decode_part(data, lambda *size: any_box(np.random.RandomState(seed), *size), least).copy())
    except RuntimeError as error:
        return str(error)


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_file_has_the_same_pixels_or_error_as_without_the_kernels(seed, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    random, kinds = np.random.RandomState(seed), set()
    for number in range(300):
        if number % 10 == 0:
            data = any_picture(random)
        damaged, at = bytearray(data), random.randint(2, len(data))
        damaged[at : at + random.choice([0, 1, 1, 1, 2, 50, len(data)])] = [
            random.bytes(1),
            bytes([data[at] ^ 1 << random.randint(8)]),
            b"\xff" + random.bytes(1),
            b"",
        ][random.randint(4)]
        found = []
        for least in 0, 1 << 30:
            monkeypatch.setattr(decoding, "_KERNEL_BYTES", least)
            found.append(outcome(bytes(damaged), number))
        assert found[0] == found[1], number
        kinds.add(isinstance(found[0], str))
    assert kinds == {True, False}


def test_other_kinds_of_jpeg_are_declined():
    image, box = Image.fromarray(np.random.RandomState(0).randint(0, 256, (20, 20, 3), np.uint8)), Box(0, 0, 9, 9)
    for mode, options in ("L", {}), ("CMYK", {}), ("RGB", {"progressive": True}), ("RGB", {"qtables": [[300] * 64]}):
        image.convert(mode).save(file := io.BytesIO(), "JPEG", **options)
        assert decode_box(file.getvalue(), box, 1) is None


def test_the_transforms_give_pillows_pixels_for_a_large_file_with_notes_and_a_trailer():
    exif = Image.Exif()
    exif[0x10E] = "sea" * 3000
    data = picture(np.random.RandomState(0), 150, 203, quality=95, exif=exif, comment=b"\xff\xd9") + b"\xff\xd8 more"
    assert decode_box(data, Box(0, 0, 9, 9), 1) is not None
    for options, scale in ({}, 1), ({"min_size": 30}, 4):
        found = vision.Decode(**options)(data)
        assert exact(found) == exact(by_pillow(data, scale))
        assert found.flags.c_contiguous and found.flags.writeable
    for key in range(10):
        expected = vision.RandomResizedCrop(40)._row(Draws(key), by_pillow(data))
        assert exact(vision.RandomCropDecodeResize(40)._row(Draws(key), data)) == exact(expected)
