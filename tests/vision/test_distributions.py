"""Random transforms draw what they say. The keys are fixed, and the margins are about four standard errors."""

import numpy as np
import pytest
from PIL import Image

from streamlib import vision as v
from streamlib._base.randomness import Draws
from streamlib.vision import ImageBatchFormat, Inter, py_transforms

COUNT = 2000


def results(transform, *values, count=COUNT):
    return [transform._row(Draws(key), *values) for key in range(count)]


def places(height, width):
    """An image whose pixels are their own (y, x)."""
    return np.dstack(np.mgrid[:height, :width]).astype(np.float32)


def assert_uniform(sample, low, high):
    expected = np.linspace(low, high, len(sample))
    assert abs(np.sort(sample) - expected).max() < 0.05 * (high - low)


@pytest.mark.parametrize("kind", [v.RandomHorizontalFlip, v.RandomVerticalFlip, v.RandomGrayscale])
@pytest.mark.parametrize("form", [np.asarray, Image.fromarray])
def test_prob_is_the_share_that_changes(kind, form):
    image = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    changed = [not np.array_equal(result, image) for result in results(kind(0.3), form(image))]
    assert np.mean(changed) == pytest.approx(0.3, abs=0.04)


def test_every_crop_is_as_likely():
    corners = np.array(results(v.RandomCrop((3, 2)), places(5, 5)))[:, 0, 0]
    found, counts = np.unique(corners, axis=0, return_counts=True)
    assert found.tolist() == [[y, x] for y in range(3) for x in range(4)]
    assert counts / COUNT == pytest.approx(1 / 12, abs=0.025)


def test_a_small_image_lies_anywhere_in_the_crop():
    crops = results(v.RandomCrop((2, 3), pad_if_needed=True), np.ones((1, 1)))
    assert np.mean(crops, 0) == pytest.approx(1 / 6, abs=0.035)


def test_resized_crops_follow_scale_and_ratio():
    crop = v.RandomResizedCrop(100, scale=(0.1, 0.4), ratio=(0.5, 2), interpolation=Inter.NEAREST)
    corners = np.array([(each[0, 0], each[-1, -1] + 1) for each in results(crop, places(100, 100))])
    (top, left), (height, width) = corners[:, 0].T, (corners[:, 1] - corners[:, 0]).T
    assert_uniform(height * width / 100**2, 0.1, 0.4)
    assert_uniform(np.log2(width / height), -1, 1)
    assert_uniform(top / (100 - height), 0, 1)
    assert_uniform(left / (100 - width), 0, 1)


def test_random_resize_takes_four_filters_alike():
    image = np.random.RandomState(0).rand(11, 11).astype(np.float32)
    _, counts = np.unique(results(v.RandomResize(4), image), axis=0, return_counts=True)
    assert counts / COUNT == pytest.approx([0.25] * 4, abs=0.04)


def test_angles_are_uniform():
    turned = np.array(results(v.RandomRotation(30, Inter.BILINEAR), places(21, 21)))[:, 10, 18] - 10
    assert_uniform(np.degrees(np.arctan2(*turned.T)), -30, 30)


def test_colour_factors_are_uniform():
    grey, tinted = np.float32([[[1] * 3, [3] * 3]]), np.float32([[[2, 1, 1]]])
    assert_uniform(np.array(results(v.RandomColorAdjust(brightness=0.4), grey))[:, 0, 0, 0], 0.6, 1.4)
    assert_uniform(2 - np.array(results(v.RandomColorAdjust(contrast=1.5), grey))[:, 0, 0, 0], 0, 2.5)
    assert_uniform(np.ptp(results(v.RandomColorAdjust(saturation=(0.2, 0.5)), tinted), axis=3).ravel(), 0.2, 0.5)
    _, green, blue = np.array(results(v.RandomColorAdjust(hue=0.1), tinted))[:, 0, 0].T
    assert_uniform((green - blue) / 6, -0.1, 0.1)


def test_colour_changes_come_in_either_order():
    adjust = v.RandomColorAdjust(brightness=(2, 2), saturation=(0, 0))
    _, counts = np.unique(results(adjust, np.uint8([[[200, 0, 0]]])), axis=0, return_counts=True)
    assert counts / COUNT == pytest.approx([0.5, 0.5], abs=0.045)


def test_sharpness_is_uniform():
    dot = np.pad(np.float32([[13]]), 1)
    assert_uniform((np.array(results(v.RandomSharpness(), dot))[:, 1, 1] - 5) / 8, 0.1, 1.9)


def test_cut_out_hits_every_pixel_alike():
    for is_hwc, shape in (True, (8, 8, 3)), (False, (3, 8, 8)):
        kept = np.mean(results(v.CutOut(4, 2, is_hwc), np.ones(shape)), 0)
        assert kept == pytest.approx((1 - (4 / 13) ** 2) ** 2, abs=0.035)


def test_the_old_cutout_always_hits():
    cut = 1 - np.array(results(py_transforms.Cutout(4), np.ones((1, 8, 8))))
    assert set(cut.sum((1, 2, 3))) == {4, 6, 8, 9, 12, 16}


def test_erasing_follows_prob_scale_and_value():
    erase = v.RandomErasing(0.7, scale=(0.05, 0.25), ratio=(1, 1), value=(2, 3, 4))
    erased = np.array(results(erase, np.zeros((3, 100, 100), np.uint8)))
    shares = (erased[:, 0] > 0).mean((1, 2))
    assert np.mean(shares > 0) == pytest.approx(0.7, abs=0.04)
    assert_uniform(shares[shares > 0], 0.05, 0.25)
    assert erased.max((0, 2, 3)).tolist() == [2, 3, 4]
    noise = np.array(results(v.RandomErasing(1, value="random"), np.zeros((3, 20, 20)), count=100))
    assert (noise[noise != 0].mean(), noise[noise != 0].std()) == pytest.approx((0, 1), abs=0.03)


LEVELS = np.arange(5) * 50
BATCH = np.broadcast_to(LEVELS[:, None, None, None], (5, 16, 20, 3)).astype(np.uint8)


@pytest.mark.parametrize(
    ("transform", "images"),
    [
        (v.MixUpBatch(), BATCH),
        (v.CutMixBatch(ImageBatchFormat.NHWC), BATCH),
        (v.CutMixBatch(ImageBatchFormat.NCHW), BATCH.transpose(0, 3, 1, 2).astype(np.float32)),
    ],
)
def test_labels_say_what_is_in_a_mixed_image(transform, images):
    for mixed, labels in results(transform, images, np.eye(5, dtype=np.int32), count=50):
        assert (mixed.shape, mixed.dtype, labels.dtype) == (images.shape, images.dtype, np.float32)
        assert labels.sum(1) == pytest.approx(1)
        assert mixed.mean((1, 2, 3)) == pytest.approx(labels @ LEVELS, abs=0.501)


def test_mix_up_weights_are_beta():
    images = np.zeros((20, 1, 1, 1))
    weights = [labels.diagonal().min() for _, labels in results(v.MixUpBatch(2), images, np.eye(20), count=1000)]
    assert (np.mean(weights), np.var(weights)) == pytest.approx((0.5, 0.05), rel=0.13)


def test_cut_mix_keeps_as_much_as_mindspores():
    transform, images = v.CutMixBatch(ImageBatchFormat.NHWC, 0.7, 0.8), np.zeros((100, 16, 20, 3))
    kept = np.array([labels.diagonal() for _, labels in results(transform, images, np.eye(100), count=40)])
    assert (kept.mean(), kept.std()) == pytest.approx((0.806, 0.189), abs=0.015)
