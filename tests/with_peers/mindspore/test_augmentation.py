"""Transforms, helpers and detection sources against MindSpore's own."""

import inspect
import json
import random
from collections import Counter
from pathlib import Path

import cv2
import mindspore.dataset as theirs
import numpy as np
import pytest
from mindspore.dataset.vision import py_transforms_util as their_util
from PIL import Image

import streamlib as ours
from streamlib.vision import py_transforms_util as our_util

NOISE = np.random.RandomState(0).randint(0, 9, (38, 53, 3), np.uint8)
IMAGE = cv2.resize(np.random.RandomState(1).randint(10, 240, (9, 12, 3), np.uint8), (53, 38)) + NOISE
PICTURE = Image.fromarray(IMAGE)
BOXES = np.array([[1, 2, 5.5, 6, 7], [20, 10, 33, 28, 8], [10, 25, 20, 4, 9]], np.float32)
KINDS = {"rgb": IMAGE, "grey": IMAGE[..., 0], "float": IMAGE / np.float32(255), "pil": PICTURE}

# The kinds of image that MindSpore takes and gets right, and the calls.
CALLS = {
    "rgb grey float pil": """
        AdjustBrightness(1.4); AdjustSharpness(1.8); AdjustGamma(0.6, 1.2); Solarize(99.5); Solarize((50, 150));
        GaussianBlur(5); GaussianBlur((3, 9)); GaussianBlur((7, 3), (2, 0)); PadToSize(64); PadToSize((50, 60), (1, 2));
        PadToSize(64, padding_mode=Border.REFLECT); Rotate(33); Rotate(-90, expand=True); Rotate(20, center=(3, 4));
        Affine(20, (0.1, -0.2), 1.2, (5, 9)); Affine(-70, (0, 0), 0.6, 5, Inter.LINEAR, 9); RandomSolarize((90, 90));
        RandomAffine((20, 20), None, (1.2, 1.2), (5, 5, 9, 9)); RandomAdjustSharpness(2, 1)""",
    "rgb grey pil": """
        AutoContrast(); AutoContrast(5, [100, 101]); Equalize(); Posterize(3); RandomAutoContrast(3, None, 1);
        RandomEqualize(1); RandomPosterize(3)""",
    "rgb float pil": "AdjustSaturation(0.3); Invert(); RandomInvert(1); RandomColor((0.4, 0.4))",
    "rgb pil": "AdjustContrast(1.6); AdjustHue(0.2); AdjustHue(-0.3)",
    "rgb": "RandomAffine(0, (0.1, 0.1)); RandomAffine(0, (0.1, 0.1, 0.2, 0.2), fill_value=(1, 2, 3))",
    "pil": "Grayscale(); Grayscale(3); FiveCrop((9, 10)); TenCrop(9); TenCrop(9, True)",
}
CASES = [(call.strip(), kind) for kinds, calls in CALLS.items() for call in calls.split(";") for kind in kinds.split()]


def both(call):
    return [eval(call, dict(vars(library.vision))) for library in (theirs, ours)]


def assert_alike(expected, found):
    """Of one type and shape, and within one grey level."""
    assert type(found) is type(expected)
    for a, b in zip(*(each if isinstance(each, tuple) else [each] for each in (expected, found)), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert abs(a.astype(float) - b).max() <= (1 if a.dtype == np.uint8 else 1e-4)


def rows(dataset):
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


@pytest.mark.parametrize(("call", "kind"), CASES)
def test_pixels(call, kind):
    assert_alike(*(transform(KINDS[kind].copy()) for transform in both(call)))


def parameters(value):
    found = inspect.signature(value).parameters.values()
    return [
        (each.name, getattr(each.default, "name", each.default)) for each in found if each.kind != each.KEYWORD_ONLY
    ]


def test_signatures():
    names = {call.partition("(")[0] for call, _ in CASES} | {name for name in ours.vision.__all__ if "Box" in name}
    for name in names | {"AutoAugment", "RandAugment", "TrivialAugmentWide", "RandomSelectSubpolicy"}:
        assert parameters(getattr(ours.vision, name)) == parameters(getattr(theirs.vision, name)), name
    for name in "CocoDataset", "VOCDataset":
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name))
    for name, function in inspect.getmembers(their_util, inspect.isfunction):
        assert parameters(getattr(our_util, name)) == parameters(function), name


@pytest.mark.parametrize(
    "call",
    ["RandAugment(1, 20)", "TrivialAugmentWide(4)", "RandomSolarize((100, 103))", "RandomPosterize((2, 5))"]
    + [f"AutoAugment(AutoAugmentPolicy.{name})" for name in ("IMAGENET", "CIFAR10", "SVHN")],
)
def test_whatever_mindspore_draws_is_drawn_here(call):
    """But for its shifts, which leave an image of one colour."""
    theirs.config.set_seed(0)
    random.seed(0)
    their_transform, our_transform = both(call)
    source = theirs.NumpySlicesDataset({"image": IMAGE[None].repeat(1000, 0)})  # called directly, it draws only once
    expected = Counter(row["image"].tobytes() for row in rows(source.map(their_transform, num_parallel_workers=1)))
    found = np.array([np.frombuffer(each, np.uint8) for each in {our_transform(IMAGE).tobytes() for _ in range(4000)}])
    usual = [np.frombuffer(each, np.uint8).astype(int) for each, count in expected.items() if count > 2]
    assert len(usual) > 3
    for image in usual:
        assert np.ptp(image) == 0 or abs(found - image).mean(1).min() < 2  # a second operation widens one level


@pytest.mark.parametrize(
    "call",
    [
        "RandomHorizontalFlipWithBBox(1)",
        "RandomVerticalFlipWithBBox(1)",
        "ResizeWithBBox(13)",
        "ResizeWithBBox((50, 31), Inter.NEAREST)",
        "RandomCropWithBBox((44, 57), (1, 2, 3, 4), fill_value=9)",
        "RandomResizedCropWithBBox((20, 30), (1, 1), (4, 4))",
        "BoundingBoxAugment(Invert(), 1)",
        "BoundingBoxAugment(CenterCrop(3), 1)",
    ],
)
def test_boxes(call):
    assert_alike(*(tuple(transform(IMAGE.copy(), BOXES.copy())) for transform in both(call)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("to_tensor", (PICTURE, np.float32)),
        ("to_type", (IMAGE, np.float16)),
        ("to_pil", (IMAGE,)),
        ("hwc_to_chw", (IMAGE,)),
        ("normalize", (KINDS["float"].T, [0.1, 0.2, 0.3], [0.5] * 3, True)),
        ("horizontal_flip", (PICTURE,)),
        ("vertical_flip", (PICTURE,)),
        ("crop", (PICTURE, -1, 2, 9, 70)),
        ("center_crop", (PICTURE, (9, 10))),
        ("resize", (PICTURE, 20)),
        ("resize", (PICTURE, (20, 9), Image.Resampling.LANCZOS)),
        ("pad", (PICTURE, (1, 2), 0, "reflect")),
        ("rotate", (PICTURE, 20, Image.Resampling.BICUBIC, True, None, (1, 2, 3))),
        ("perspective", (PICTURE, [(0, 0), (52, 0), (52, 37), (0, 37)], [(3, 1), (50, 4), (47, 31), (2, 36.3)], 2)),
        ("adjust_hue", (PICTURE, 0.1)),
        ("auto_contrast", (PICTURE, 2.5, None)),
        ("random_lighting", (PICTURE, 0.3)),
        ("linear_transform", (KINDS["float"][:2, :2], np.arange(144.0).reshape(12, 12), np.ones(12))),
        ("mix_up_single", (2, np.stack([IMAGE, NOISE]), np.eye(2), 2)),
        ("rgb_to_hsvs", (IMAGE / 255, True)),
        ("hsv_to_rgbs", (IMAGE.T[None] / 255, False)),
        ("rgb_to_bgrs", (IMAGE.T, False)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_helpers(name, arguments):
    results = []
    for util in their_util, our_util:
        np.random.seed(0)
        results.append(getattr(util, name)(*arguments))
    assert_alike(*results)


def assert_same_rows(name, *arguments, **options):
    expected, found = (getattr(library, name)(*arguments, shuffle=False, **options) for library in (theirs, ours))
    assert found.get_col_names() == expected.get_col_names()
    if options.get("task") in ("Detection", "Panoptic"):
        assert found.get_class_indexing() == expected.get_class_indexing()
    if options.get("extra_metadata"):
        expected, found = (each.rename("_meta-filename", "name") for each in (expected, found))
    for a, b in zip(rows(expected), rows(found), strict=True):
        assert list(a) == list(b)
        for key in a:
            np.testing.assert_array_equal(b[key], a[key], key, strict=True)


@pytest.mark.filterwarnings("ignore:.*have no annotation")
@pytest.mark.parametrize("task", ["Detection", "Stuff", "Panoptic", "Keypoint", "Captioning"])
def test_coco(task, tmp_path):
    draw = np.random.RandomState(0)

    def segment():
        return {"bbox": (draw.rand(4) * 30).tolist(), "category_id": draw.randint(1, 4), "area": draw.randint(99)}

    def annotation(number):
        crowd, polygons = draw.randint(2), [draw.rand(2 * draw.randint(3, 6)).tolist() for _ in range(2)]
        return segment() | {
            "id": number,
            "image_id": draw.randint(1, 8),
            "iscrowd": crowd,
            "segmentation": {"counts": draw.randint(99, size=7).tolist(), "size": [9, 9]} if crowd else polygons,
            "segments_info": [segment() | {"iscrowd": crowd} for _ in range(1 + crowd)],
            "keypoints": draw.randint(30, size=51).tolist(),
            "num_keypoints": draw.randint(17),
            "caption": "a café " * number,
        }

    for number in range(8):
        Image.fromarray(IMAGE + number).save(tmp_path / f"{number}.png")
    content = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in draw.permutation(8).tolist()],
        "annotations": list(map(annotation, range(1, 20))),
        "categories": [{"id": number, "name": name, "isthing": number % 2} for number, name in enumerate("zyx", 1)],
    }
    (tmp_path / "a.json").write_text(json.dumps(content))
    for more in False, True:
        assert_same_rows(
            "CocoDataset", str(tmp_path), str(tmp_path / "a.json"), task=task, decode=more, extra_metadata=more
        )


@pytest.mark.filterwarnings("ignore:.*have no annotation")
def test_voc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "JPEGImages", "Annotations", "SegmentationClass", "ImageSets/Main", "ImageSets/Segmentation":
        Path(folder).mkdir(parents=True)
    for name, things in {"b": ["dog", "Cat"], "a": ["ant"], "c": ["dog"] * 3}.items():
        PICTURE.save(f"JPEGImages/{name}.jpg")
        PICTURE.quantize(5).save(f"SegmentationClass/{name}.png")
        objects = [
            f"<object><name>{thing}</name><difficult>{number % 2}</difficult><truncated>{number // 2}</truncated>"
            f"<bndbox><xmin>{number}.5</xmin><ymin>2</ymin><xmax>19</xmax><ymax>8</ymax></bndbox></object>"
            for number, thing in enumerate(things)
        ]
        Path(f"Annotations/{name}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
    for folder in "Main", "Segmentation":
        Path(f"ImageSets/{folder}/train.txt").write_text("b\na\nc\n")
    assert_same_rows("VOCDataset", ".", task="Detection", extra_metadata=True)
    assert_same_rows("VOCDataset", ".", task="Detection", class_indexing={"dog": 7})
    assert_same_rows("VOCDataset", ".")
    targets = (each.VOCDataset(".", decode=True, num_samples=1).project("target") for each in (theirs, ours))
    assert_alike(*(rows(each)[0]["target"] for each in targets))
