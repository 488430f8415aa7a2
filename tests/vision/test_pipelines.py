"""Columns and rows give the same bytes, in every arrangement."""

import random

import numpy as np
import pytest
from PIL import Image
from support import debug_mode, exact, rows

import streamlib as ds
from streamlib import vision as v
from streamlib._base.randomness import Draws
from streamlib.vision import Border, Inter

IMAGES = np.random.RandomState(0).randint(0, 256, (40, 9, 11, 3), np.uint8)

BY_COLUMN = [
    v.CenterCrop((6, 12)),
    v.Crop((1, 0), 3),
    v.HWC2CHW(),
    v.HorizontalFlip(),
    v.Normalize([3], [7]),
    v.NormalizePad([3], [7], "float16"),
    v.Pad((1, 2), 9),
    v.Pad(2, padding_mode=Border.REFLECT),
    v.RandomCrop(8, 2),
    v.RandomCrop((12, 3), pad_if_needed=True, padding_mode=Border.EDGE),
    v.RandomHorizontalFlip(),
    v.RandomVerticalFlip(),
    v.Rescale(1 / 255, -1),
    v.Resize(13),
    v.Resize((5, 4), Inter.CUBIC),
    v.ToTensor(),
    v.VerticalFlip(),
]
BY_ROW = [
    v.CutOut(3),
    v.RandomColorAdjust(0.4, 0.4, 0.4, 0.1),
    v.RandomErasing(inplace=True),
    v.RandomGrayscale(0.5),
    v.RandomResize(7),
    v.RandomResizedCrop(6),
    v.RandomRotation(20),
    v.RandomSharpness(),
]


def name(transform):
    return type(transform).__name__


@pytest.mark.parametrize("transform", BY_COLUMN, ids=name)
def test_a_column_equals_its_rows(transform):
    keys = np.arange(len(IMAGES), dtype=np.uint64)
    layouts = [IMAGES, IMAGES[..., 0], IMAGES[..., :1], IMAGES[:, ::-1, ::2], np.asfortranarray(IMAGES), IMAGES[:1]]
    for column in [*layouts, IMAGES.astype(np.float32), IMAGES.astype(np.float64)]:
        expected = np.array([transform._row(Draws(key), image) for key, image in enumerate(column)])
        result = transform._column(Draws(keys[: len(column)]), column)
        assert exact(result) == exact(expected)
        assert result.flags.c_contiguous and not np.shares_memory(result, column)


@pytest.mark.parametrize("transform", BY_COLUMN + BY_ROW, ids=name)
def test_the_result_is_new_and_the_input_unchanged(transform):
    for key, image in enumerate(IMAGES[:8].copy()):
        result = transform._row(Draws(key), image)
        assert result.flags.c_contiguous and result.flags.writeable and not np.shares_memory(result, image)
        assert np.array_equal(image, IMAGES[key])


def test_a_column_that_would_grow_too_large_goes_by_rows():
    assert v.Resize(2000)._column(Draws(np.zeros(len(IMAGES), np.uint64)), IMAGES) is None


def source():
    return ds.NumpySlicesDataset({"image": IMAGES}, shuffle=True)


def test_chains_give_the_same_bytes_by_column_by_row_and_in_workers():
    chooser = random.Random(0)
    moves = [each for each in BY_COLUMN + BY_ROW if each(IMAGES[0]).dtype == np.uint8 and name(each) != "HWC2CHW"]
    ds.config.set_seed(3)
    for _ in range(8):
        chain = [*chooser.sample(moves, 3), v.Resize((6, 7)), v.Normalize([1, 2, 3], [4, 5, 6]), v.HWC2CHW()]
        with debug_mode():
            expected = exact(rows(source().map([lambda image: image, *chain]).batch(16)))
        assert exact(rows(source().map(chain, num_parallel_workers=2).batch(16))) == expected


def test_large_columns_cross_the_ring_unchanged():
    images = np.random.RandomState(0).randint(0, 256, (600, 32, 32, 3), np.uint8)
    dataset = ds.NumpySlicesDataset({"image": images}, shuffle=True)
    for transform in v.RandomCrop(32, 4), v.RandomHorizontalFlip(), v.Normalize([1, 2, 3], [4, 5, 6]), v.HWC2CHW():
        dataset = dataset.map(transform)
    ds.config.set_seed(3)
    with debug_mode():
        expected = exact(rows(dataset.batch(128)))
    assert exact(rows(dataset.batch(128))) == expected


def test_pil_images_pass_between_transforms_and_functions():
    chain = [v.ToPIL(), v.CenterCrop((5, 7)), lambda image: image.rotate(180), v.ToTensor()]
    got = rows(ds.NumpySlicesDataset({"image": IMAGES}, shuffle=False).map(chain).batch(40))[0][0]
    assert np.allclose(got * 255, IMAGES[:, 6:1:-1, 8:1:-1].transpose(0, 3, 1, 2))


SEVERAL = [
    v.RandomCrop(5, 1),
    v.RandomHorizontalFlip(),
    v.RandomVerticalFlip(),
    v.RandomResize(6),
    v.RandomResizedCrop(5, interpolation=Inter.NEAREST),
]


@pytest.mark.parametrize("transform", SEVERAL, ids=name)
def test_an_image_and_its_mask_change_alike(transform):
    dataset = ds.NumpySlicesDataset({"image": IMAGES, "mask": IMAGES[..., 0]})
    with debug_mode():
        ((images, masks),) = rows(dataset.map(transform, ["image", "mask"]).batch(40))
    assert abs(images[..., 0].astype(int) - masks).max() <= 1


@pytest.mark.parametrize("transform", SEVERAL, ids=name)
def test_frames_change_alike(transform):
    for key in range(5):
        expected = [transform._row(Draws(key), frame) for frame in IMAGES[:4]]
        assert exact(transform._row(Draws(key), IMAGES[:4])) == exact(np.array(expected))


@pytest.mark.parametrize("transform", SEVERAL[:3], ids=name)
def test_a_pil_image_and_an_array_change_alike(transform):
    for key in range(5):
        image, array = transform._row(Draws(key), Image.fromarray(IMAGES[0]), IMAGES[0])
        assert np.array_equal(image, array)


@pytest.mark.slow
def test_transforms_reach_spawned_workers():
    ds.config.set_seed(3)
    dataset = source().map([*BY_ROW, v.c_transforms.Pad((1, 2))], num_parallel_workers=2)
    with debug_mode():
        expected = exact(rows(dataset))
    ds.config.set_multiprocessing_start_method("spawn")
    assert exact(rows(dataset)) == expected
