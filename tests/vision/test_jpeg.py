"""The compiled decoder, against Pillow's libjpeg-turbo."""

import ctypes
import io
import itertools
import mmap
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import exact

from streamlib import vision
from streamlib._base.randomness import Draws
from streamlib.transforms.base import in_turn
from streamlib.transforms.fusion import fused
from streamlib.vision import decoding
from streamlib.vision.decoding import Box, decode_part
from streamlib.vision.jpeg import baseline
from streamlib.vision.jpeg.baseline import decode_box

ROOM = 1 << 20


@cache
def fenced_room(number):
    """Memory between two pages that cannot be touched."""
    memory = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
    for fence in memory, memory[-mmap.PAGESIZE :]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def fenced_call(kernel, turns, *given):
    """With a copy of each array that begins or ends at a fence, so that a step beyond it ends the process."""
    moved, copies, at_end = list(given), [], next(turns)
    for number, array in enumerate(given):
        if isinstance(array, np.ndarray):
            whole = (array.base if array.ndim == 3 else array).reshape(-1).view(np.uint8)  # those have slack
            copy = fenced_room(number)[at_end * (ROOM - len(whole)) :][: len(whole)]
            copy[:] = whole
            moved[number] = copy[: array.nbytes].view(array.dtype).reshape(array.shape)
            copies += [(whole, copy)] * array.flags.writeable
    result = kernel(*moved)
    for whole, copy in copies:
        whole[:] = copy
    return result


@pytest.fixture
def fenced(monkeypatch):
    members = vars(baseline.load_decoder())
    calls = {name: partial(fenced_call, it, itertools.cycle([1, 1, 0])) for name, it in members.items() if callable(it)}
    monkeypatch.setattr(baseline, "load_decoder", partial(SimpleNamespace, **members | calls))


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
@pytest.mark.parametrize("seed", range(5))
def test_any_box_at_any_scale_has_pillows_pixels(seed, fenced):
    random = np.random.RandomState(seed)
    for _ in range(40):
        data = any_picture(random)
        for scale in (each for each in (1, 2, 4, 8) if each <= min(Image.open(io.BytesIO(data)).size)):
            whole = by_pillow(data, scale)
            for box in Box(0, 0, *whole.shape[1::-1]), *(any_box(random, *whole.shape[:2]) for _ in range(3)):
                assert np.array_equal(decode_box(data, box, scale), whole[box.top : box.bottom, box.left : box.right])


def damage(random, data):
    """In the headers as often as in the scan. Most changes keep the length, so that they get as far as the kernels."""
    damaged, scan = bytearray(data), data.index(b"\xff\xda") + 14
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randint(*[(2, scan), (scan, len(data))][random.randint(2)])
        put = [
            random.bytes(1),
            bytes([data[at] ^ 1 << random.randint(8)]),
            b"\xff" + random.bytes(1),
            b"\xff\0" * 9,
            b"",
        ]
        put = put[random.choice(5, p=[0.35, 0.45, 0.1, 0.05, 0.05])]
        damaged[at : at + random.choice([len(put), 0, 50, len(data)], p=[0.85, 0.05, 0.05, 0.05])] = put
    return bytes(damaged)


def outcome(data, seed):
    least = [None, (1, 1), (5, 5)][seed % 3]
    try:
        return exact(decode_part(data, lambda *size: any_box(np.random.RandomState(seed), *size), least).copy())
    except RuntimeError as error:
        return str(error)


@pytest.mark.slow_except("0")
@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_has_the_same_pixels_or_error_as_without_the_kernels(seed, fenced, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    random, kinds = np.random.RandomState(seed), set()
    for number in range(200):
        if number % 10 == 0:
            data = any_picture(random)
        damaged = damage(random, data)
        found = []
        for least in 0, 1 << 30:
            monkeypatch.setattr(decoding, "_KERNEL_BYTES", least)
            found.append(outcome(damaged, number))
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
    data = picture(np.random.RandomState(0), 350, 403, quality=95, exif=exif, comment=b"\xff\xd9") + b"\xff\xd8 more"
    assert len(data) > decoding._KERNEL_BYTES and decode_box(data, Box(0, 0, 9, 9), 1) is not None
    for options, scale in ({}, 1), ({"min_size": 60}, 4):
        found = vision.Decode(**options)(data)
        assert exact(found) == exact(by_pillow(data, scale))
        assert found.flags.c_contiguous and found.flags.writeable
    for key in range(10):
        expected = vision.RandomResizedCrop(40)._row(Draws(key), by_pillow(data))
        assert exact(vision.RandomCropDecodeResize(40)._row(Draws(key), data)) == exact(expected)


@pytest.mark.parametrize("interpolation", ["NEAREST", "LINEAR", "CUBIC", "AREA"])
def test_the_middle_of_a_resized_image_is_the_same_without_decoding_the_rest(interpolation, monkeypatch):
    monkeypatch.setattr(decoding, "_KERNEL_BYTES", 0)
    random = np.random.RandomState(len(interpolation))
    for _ in range(40):
        resized, kept = (random.randint(1, most, 2).tolist() for most in (90, 40))
        chain = [
            vision.Decode(min_size=[None, 20][random.randint(2)]),
            vision.Resize([resized, resized[0]][random.randint(2)], vision.Inter[interpolation]),
            vision.CenterCrop(kept),
        ]
        (merged,), data = fused(chain), picture(random, *random.randint(20, 150, 2))
        assert exact(merged._row(Draws(0), data)) == exact(*in_turn(chain, Draws(0), (data,)))
