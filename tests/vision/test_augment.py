"""The parts of augmentation policies against Pillow and NumPy, and what the policies draw."""

import colorsys
import pickle
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from support import exact, rows

import streamlib as ds
from streamlib import vision as v
from streamlib._base.randomness import Draws
from streamlib.vision import AutoAugmentPolicy, Border, Inter
from streamlib.vision import py_transforms_util as util

IMAGE = np.random.RandomState(0).randint(20, 230, (12, 16, 3), np.uint8)
PICTURE = Image.fromarray(IMAGE)


def name_of(value):
    return type(value).__name__


def shifted(image, down, right, fill=0):
    padded = np.pad(image, ((32, 32), (32, 32), (0, 0)), constant_values=fill)
    return padded[32 - down :, 32 - right :][: image.shape[0], : image.shape[1]]


def hue_turned(turns):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in IMAGE.reshape(-1, 3).tolist()]
    return np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, value) for h, s, value in hsv], IMAGE.shape)


def equalized(plane):
    ranks = np.searchsorted(np.sort(plane, None), plane, "right") - (plane == plane.min()).sum()
    return ranks / ranks.max() * 255


def blurred_across(sigma):
    weights = np.exp(-(np.arange(-2, 3) ** 2) / (2 * sigma**2))
    padded = np.pad(IMAGE, ((0, 0), (2, 2), (0, 0)), "reflect")
    return sum(padded[:, at : at + 16] * weight for at, weight in enumerate(weights / weights.sum()))


# Each with the pixels that it should give, and the levels by which they may differ.
PLAIN = [
    (v.AdjustBrightness(1.4), ImageEnhance.Brightness(PICTURE).enhance(1.4), 1),
    (v.AdjustContrast(1.6), ImageEnhance.Contrast(PICTURE).enhance(1.6), 1),
    (v.AdjustSaturation(0.3), ImageEnhance.Color(PICTURE).enhance(0.3), 1),
    (v.AdjustSharpness(1.5), ImageEnhance.Sharpness(PICTURE).enhance(1.5), 1),
    (v.AdjustHue(-0.2), hue_turned(-0.2), 9),
    (v.AdjustGamma(0.5, 1.1), np.minimum(255 * 1.1 * (IMAGE / 255) ** 0.5, 255), 1),
    (v.AutoContrast(), ImageOps.autocontrast(PICTURE), 1),
    (v.AutoContrast(7.5, [20, 21, 22]), ImageOps.autocontrast(PICTURE, 7.5, [20, 21, 22]), 1),
    (v.Equalize(), np.dstack([equalized(IMAGE[..., channel]) for channel in range(3)]), 1),
    (v.Invert(), ImageOps.invert(PICTURE), 0),
    (v.Posterize(3), ImageOps.posterize(PICTURE, 3), 0),
    (v.Posterize(0), 0 * IMAGE, 0),
    (v.Solarize(100), ImageOps.solarize(PICTURE, 100), 0),
    (v.Solarize((50, 100)), np.where(abs(IMAGE - 75.0) <= 25, 255 - IMAGE, IMAGE), 0),
    (v.Grayscale(), PICTURE.convert("L"), 1),
    (v.Grayscale(3), PICTURE.convert("L").convert("RGB"), 1),
    (v.GaussianBlur((5, 1), 1.5), blurred_across(1.5), 1),
    (v.GaussianBlur((5, 1)), blurred_across(1.1), 1),
    (v.PadToSize((15, 19), fill_value=9), np.pad(IMAGE, ((1, 2), (1, 2), (0, 0)), constant_values=9), 0),
    (v.PadToSize(20, (3, 0), padding_mode=Border.EDGE), np.pad(IMAGE, ((3, 5), (0, 4), (0, 0)), "edge"), 0),
    (v.Rotate(90, expand=True), np.rot90(IMAGE), 0),
    (v.Affine(180, (0, 0), 1, 0), IMAGE[::-1, ::-1], 0),
    (v.Affine(0, (0.25, -0.5), 1, 0, fill_value=7), shifted(IMAGE, -6, 4, 7), 0),
    (v.RandomAffine(0, (0.25, 0.25, -0.5, -0.5), fill_value=7), shifted(IMAGE, -6, 4, 7), 0),
    (v.RandomColor((0.3, 0.3)), ImageEnhance.Color(PICTURE).enhance(0.3), 1),
    (v.RandomAdjustSharpness(1.5, 1), ImageEnhance.Sharpness(PICTURE).enhance(1.5), 1),
    (v.RandomAutoContrast(5, 20, 1), ImageOps.autocontrast(PICTURE, 5, 20), 1),
    (v.RandomEqualize(1), v.Equalize()(IMAGE), 0),
    (v.RandomInvert(1), 255 - IMAGE, 0),
    (v.RandomInvert(0), IMAGE, 0),
    (v.RandomPosterize(2), ImageOps.posterize(PICTURE, 2), 0),
    (v.RandomSolarize((90, 90)), ImageOps.solarize(PICTURE, 90), 0),
    (v.RandAugment(0), IMAGE, 0),
]


@pytest.mark.parametrize(("transform", "expected", "levels"), PLAIN, ids=[name_of(case[0]) for case in PLAIN])
def test_pixels(transform, expected, levels):
    strided = np.asfortranarray(IMAGE)
    strided.flags.writeable = False
    kinds = [IMAGE, strided] + [PICTURE] * (not isinstance(transform, v.Equalize))  # Pillow leaves so few pixels alone
    for given in kinds:
        result = np.asarray(pickle.loads(pickle.dumps(transform))(given))
        assert (result.dtype, result.shape, result.flags.c_contiguous) == (np.uint8, np.shape(expected), True)
        assert abs(result - np.asarray(expected, float)).max() <= levels
        assert not np.shares_memory(result, given)
    assert transform._recipe().kind == name_of(transform)


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 4), (3, 3), (5, 6, 1), (1, 1, 3), (5, 6, 4)])
def test_any_channels_and_tiny_images(shape):
    image = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    each_channel = v.Invert(), v.Solarize(9), v.Equalize(), v.AutoContrast(), v.AdjustGamma(2), v.AdjustBrightness(2)
    for transform in (*each_channel, v.GaussianBlur(3), v.AdjustSharpness(2), v.Rotate(30, fill_value=5)):
        planes = [transform(plane.copy()) for plane in np.atleast_3d(image).transpose(2, 0, 1)]
        assert exact(transform(image)) == exact(np.dstack(planes).reshape(shape)), name_of(transform)


def test_floats_keep_their_type():
    floats = np.array([[0.25, 200]], np.float32)
    assert exact(v.Invert()(floats)) == exact(255 - floats)
    assert exact(v.Solarize(100)(floats)) == exact(np.array([[0.25, 55]], np.float32))
    assert exact(v.AdjustGamma(2, 2)(floats)) == exact(np.array([[0.25, 1]], np.float32))


def test_alpha_stays():
    picture = Image.new("RGBA", (2, 2), (128, 0, 0, 77))
    assert v.AdjustGamma(2)(picture).getpixel((0, 0)) == (64, 0, 0, 77)
    assert v.AdjustHue(1 / 3)(picture).getpixel((0, 0)) == (0, 128, 0, 77)


def test_affine_turns_clockwise_and_shears_against_the_other_axis():
    square = np.arange(1, 10, dtype=np.uint8).reshape(3, 3)
    assert v.Affine(90, (0, 0), 1, 0)(square).tolist() == np.rot90(square, -1).tolist()
    assert v.Affine(0, (0, 0), 1, 45)(square).tolist() == [[0, 1, 2], [4, 5, 6], [8, 9, 0]]
    assert v.Affine(0, (0, 0), 1, (0, 45))(square.T).T.tolist() == [[0, 1, 2], [4, 5, 6], [8, 9, 0]]
    assert v.Affine(0, (0, 0), 0.5, 0)(square).tolist() == [[0, 0, 0], [0, 5, 0], [0, 0, 0]]


def test_a_pair_of_shifts_means_what_it_does_in_mindspore():
    random.seed(0)
    dot, transform = np.pad([[1]], ((5, 4), (5, 4))).astype(np.uint8), v.RandomAffine(0, (0.1, 0.2))
    for given, expected in (
        (dot, {56, 57}),
        (Image.fromarray(dot), {y * 10 + x for y in range(3, 8) for x in (4, 5, 6)}),
    ):
        assert {np.asarray(transform(given)).argmax() for _ in range(150)} == expected


@pytest.mark.parametrize("given", [IMAGE, PICTURE], ids=name_of)
def test_five_and_ten_crops(given):
    def five(image):
        return [image[y : y + 5, x : x + 6].tolist() for y, x in [(0, 0), (0, 10), (7, 0), (7, 10), (4, 5)]]

    assert [np.asarray(part).tolist() for part in v.FiveCrop((5, 6))(given)] == five(IMAGE)
    for vertical, mirrored in (False, IMAGE[:, ::-1]), (True, IMAGE[::-1]):
        parts = v.TenCrop((5, 6), vertical)(given)
        assert [np.asarray(part).tolist() for part in parts] == five(IMAGE) + five(mirrored)
        assert {type(part) for part in parts} == {type(given)}


def drawn(transform, count, size=(331, 662)):
    """For each of many rows, its plain transforms, as text."""
    return [tuple(str(each._recipe()) for each in transform._draw_params(Draws(key), *size)) for key in range(count)]


def recipes(*transforms):
    return {(str(each._recipe()),) for each in transforms}


def test_rand_augment_draws_fourteen_operations_evenly_in_both_directions():
    counts = Counter(drawn(v.RandAugment(1, 30, fill_value=3), 1400))
    shear = np.degrees(0.3)
    signed = [
        each
        for sign in (1, -1)
        for each in (
            v.Affine(0, (0, 0), 1, (sign * shear, 0), fill_value=3),
            v.Affine(0, (0, 0), 1, (0, sign * shear), fill_value=3),
            v.Affine(0, (sign * 150 / 331, 0), 1, 0, fill_value=3),
            v.Affine(0, (0, sign * 150 / 331), 1, 0, fill_value=3),
            v.Rotate(sign * 30, fill_value=3),
            *(kind(1 + sign * 0.9) for kind in (v.AdjustBrightness, v.AdjustContrast, v.AdjustSaturation)),
            v.AdjustSharpness(1 + sign * 0.9),
        )
    ]
    unsigned = recipes(v.Posterize(4), v.Solarize(0), v.AutoContrast(), v.Equalize()) | {()}
    assert counts.keys() == recipes(*signed) | unsigned
    assert all(65 < count < 135 if key in unsigned else 25 < count < 75 for key, count in counts.items())


def test_trivial_augment_draws_every_strength():
    found = set(drawn(v.TrivialAugmentWide(3), 1000, (64, 64)))
    assert recipes(*map(v.Posterize, (8, 5, 2)), *map(v.Solarize, (255, 127.5, 0))) <= found
    assert recipes(*map(v.Rotate, (-135, -67.5, 67.5, 135)), v.Affine(0, (0, -0.5), 1, 0)) <= found
    assert max(map(len, found)) == 1


def test_auto_augment_follows_its_table():
    counts = Counter(drawn(v.AutoAugment(), 1000))
    inverted = str(v.Invert()._recipe()), str(v.Equalize()._recipe())  # two subpolicies of 25, with 0.6 and 1.0
    assert 28 < counts[inverted] < 68
    assert (str(v.Posterize(4)._recipe()), str(v.Rotate(-30)._recipe())) in counts
    for policy in AutoAugmentPolicy:
        assert [len(steps) for steps in v.subpolicies.SUBPOLICIES[policy]] == [2] * 25
        assert len(set(drawn(v.AutoAugment(policy), 200))) > 30


def test_random_forms_draw_their_whole_ranges():
    assert set(drawn(v.RandomPosterize((2, 4)), 50)) == recipes(*map(v.Posterize, (2, 3, 4)))
    assert set(drawn(v.RandomSolarize((7, 8)), 50)) == recipes(*map(v.Solarize, (7, 8, (7, 8))))
    assert 30 < drawn(v.RandomEqualize(0.75), 200).count(()) < 70


def test_a_subpolicy_is_applied_in_turn_with_its_probabilities():
    random.seed(0)
    policy = v.RandomSelectSubpolicy([[(lambda x: x + 1, 1), (lambda x: x * 10, 0.25)], [(abs, 0)]])
    counts = Counter(policy(-3) for _ in range(800))
    assert counts.keys() == {-2, -20, -3} and 70 < counts[-20] < 130 and 350 < counts[-3] < 450


@pytest.mark.slow
@pytest.mark.parametrize("size", [(12, 16), (1, 1), (3, 70)])
def test_policies_give_the_same_rows_for_any_workers(size):
    own = v.RandomSelectSubpolicy([[(v.RandomAffine(20, shear=5), 0.9), (v.RandomSolarize(), 0.5)], [(v.Invert(), 1)]])
    policies = [v.RandAugment(3, 30), v.TrivialAugmentWide(interpolation=Inter.LINEAR), own]
    policies += [*map(v.AutoAugment, AutoAugmentPolicy), v.PadToSize(80), v.HWC2CHW()]
    found = []
    for workers in 1, 2:
        ds.config.set_seed(3)
        source = ds.NumpySlicesDataset({"image": np.resize(IMAGE, (100, *size, 3))})
        found.append([image.tobytes() for (image,) in rows(source.map(policies, num_parallel_workers=workers))])
    assert found[0] == found[1] and len(set(found[0])) > 20


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: v.AdjustHue(0.6), "hue_factor"),
        (lambda: v.AdjustGamma(1, -1), "gain"),
        (lambda: v.AutoContrast(50), "below 50"),
        (lambda: v.AutoContrast(0, [256]), "ignore"),
        (lambda: v.Posterize(9), "bits"),
        (lambda: v.RandomPosterize((5, 2)), "min,max"),
        (lambda: v.RandomSolarize((0.5, 2)), "must be an int"),
        (lambda: v.Grayscale(2), "1 or 3"),
        (lambda: v.GaussianBlur((3, 4)), "odd"),
        (lambda: v.Affine(0, (4, 0), 1, 0), "translate"),
        (lambda: v.RandomAffine(0, shear=(1, 2, 4, 3)), "shear"),
        (lambda: v.Rotate(0, Inter.ANTIALIAS), "only for resizing"),
        (lambda: v.RandAugment(magnitude=31), "magnitude"),
        (lambda: v.AutoAugment("cifar10"), "AutoAugmentPolicy.CIFAR10"),
        (lambda: v.RandomSelectSubpolicy([[]]), r"policy\[0\] can not be empty"),
        (lambda: v.RandomSelectSubpolicy([[(v.Invert(), 2)]]), r"probability of policy\[0\]\[0\]"),
        (lambda: v.RandomSelectSubpolicy([[(v.Invert, 1)]]), "is the class"),
    ],
)
def test_bad_arguments(make, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        make()


@pytest.mark.parametrize(
    ("transform", "image", "phrase"),
    [
        (v.RandomEqualize(0), IMAGE / 255, "must be uint8, got float64"),
        (v.RandAugment(), IMAGE.transpose(2, 0, 1), "must be RGB"),
        (v.AutoAugment(), IMAGE.ravel(), "Decode it"),
        (v.AdjustContrast(1), IMAGE[..., 0], "must be RGB"),
        (v.AdjustGamma(1), PICTURE.convert("P"), "mode 'P'"),
        (v.PadToSize(16, (5, 0)), IMAGE, "does not fit"),
        (v.PadToSize(15), IMAGE, "does not fit"),
        (v.FiveCrop(13), PICTURE, "larger than the image"),
        (v.RandomAffine(0, (0.2, 0.1)), IMAGE, "Pass four numbers"),
    ],
)
def test_bad_images(transform, image, phrase):
    with pytest.raises(RuntimeError, match=phrase):
        transform(image)


def test_helpers_take_pillows_constants():
    assert util.resize(PICTURE, (5, 7), Image.Resampling.BICUBIC) == PICTURE.resize((7, 5), Image.Resampling.BICUBIC)
    assert util.rotate(PICTURE, 20, 2, True, None, 0) == PICTURE.rotate(20, Image.Resampling.BILINEAR, True)
    assert util.pad(PICTURE, 1, 0, "constant") == ImageOps.expand(PICTURE, 1)
    with pytest.raises(TypeError, match="should be PIL image"):
        util.crop(IMAGE, 0, 0, 1, 1)


def test_helpers_convert_colours_as_colorsys_does():
    floats = (IMAGE / 255).transpose(2, 0, 1)[None]
    hsv = util.rgb_to_hsvs(floats, False)
    assert np.allclose(hsv[0], np.vectorize(colorsys.rgb_to_hsv)(*floats[0]), atol=1e-4)
    assert np.allclose(util.hsv_to_rgbs(hsv, False), floats, atol=1e-4)
    assert exact(util.rgb_to_bgr(IMAGE, True)) == exact(IMAGE[..., ::-1])


def test_helpers_that_draw():
    random.seed(0)
    corners, moved = util.get_perspective_params(PICTURE, 0.5)
    assert 0 < abs(np.subtract(corners, moved)).max() <= 4 and (np.array(moved) <= (15, 11)).all()
    warped = util.perspective(PICTURE, corners, [(x + 2, y) for x, y in corners], Inter.NEAREST)
    assert exact(np.asarray(warped)) == exact(shifted(IMAGE, 0, 2))
    for bounded, value in (True, 0), (False, "random"), (False, (2, 3, 4)):
        top, left, height, width, _ = box = util.get_erase_params(
            np.ones((3, 20, 30)), (0.1, 0.2), (1, 2), value, bounded, 10
        )
        changed = util.erase(np.ones((3, 20, 30)), *box) != 1
        assert changed[:, top : top + height, left : left + width].sum() == changed.sum() == 3 * height * width > 0
    images, labels = util.mix_up_single(2, np.eye(2)[:, :, None, None], np.eye(2))
    assert np.allclose(images[..., 0, 0], labels) and np.allclose(labels.sum(1), 1)
    last = SimpleNamespace(is_first=True, image=0, label=0)
    assert util.mix_up_muti(last, 2, images, np.eye(2))[1].tolist() == np.eye(2).tolist()
    assert np.allclose(util.mix_up_muti(last, 2, images, 1 - np.eye(2))[1].sum(1), 1)
