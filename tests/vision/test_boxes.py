"""Boxes follow their pixels. The oracle paints each box into a channel of its own, and looks where the paint went."""

import random
import warnings

import numpy as np
import pytest
from PIL import Image
from support import exact, rows

import streamlib as ds
from streamlib import vision as v
from streamlib.vision import Inter

BOXES = np.array([[0, 0, 6, 4], [10, 6, 8, 10], [24, 14, 6, 6]], np.float32)
LABELS = np.arange(3, dtype=np.uint32)[:, None]
IMAGE = np.zeros((20, 30, 3), np.uint8)
for channel, (x, y, width, height) in enumerate(BOXES.astype(int)):
    IMAGE[y : y + height, x : x + width, channel] = 255

# Each plain transform's name and arguments, and by how many pixels the paint may be off.
CASES = [
    ("RandomHorizontalFlip", (), 0),
    ("RandomVerticalFlip", (), 0),
    ("Resize", (40, Inter.NEAREST), 0),
    ("Resize", ((10, 45),), 1),
    ("RandomResize", ((30, 15),), 1),
    ("RandomCrop", (9,), 0),
    ("RandomCrop", ((30, 12), (1, 2, 3, 4), True), 0),
    ("RandomResizedCrop", ((40, 60), (0.1, 0.6), (0.5, 2), Inter.NEAREST), 1),
]


def painted(image):
    """The box around each channel's paint."""
    found = {channel: np.nonzero(image[..., channel] > 127) for channel in range(3)}
    return {at: [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1] for at, (y, x) in found.items() if len(x)}


@pytest.mark.parametrize(("name", "arguments", "slack"), CASES)
def test_boxes_follow_the_plain_transforms_pixels(name, arguments, slack):
    plain, with_boxes = getattr(v, name)(*arguments), getattr(v, name + "WithBBox")(*arguments)
    for seed in range(20):
        random.seed(seed)
        expected = plain(IMAGE)
        random.seed(seed)
        given = np.hstack([BOXES, LABELS], dtype=np.float32)
        image, boxes, labels = with_boxes(Image.fromarray(IMAGE) if seed % 2 else IMAGE, given, LABELS)
        assert exact(image) == exact(expected)
        assert labels.ravel().tolist() == boxes[:, 4].tolist() == list(painted(image))
        assert abs(boxes[:, :4] - np.reshape(list(painted(image).values()), (-1, 4))).max(initial=0) <= slack
        assert (boxes.dtype, labels.dtype, given[:, :4].tolist()) == (np.float32, np.uint32, BOXES.tolist())
    assert with_boxes(IMAGE, BOXES[:0])[1].shape == with_boxes(IMAGE, [])[1].shape == (0, 4)
    assert with_boxes._recipe().kind == name + "WithBBox"


def test_a_dropped_box_is_announced_only_if_its_label_cannot_go_with_it():
    crop = v.RandomCropWithBBox(2)
    with pytest.warns(ds.PipelineWarning, match="Add those columns to input_columns"):
        crop(IMAGE, BOXES)
    with warnings.catch_warnings(action="error"):
        assert len(crop(IMAGE, BOXES, LABELS)[1]) < 2
        assert len(v.RandomCropWithBBox((20, 30))(IMAGE, np.array([[30.0, 5, 0, 0]]))[1]) == 1


def test_a_box_that_sticks_out_a_little_survives_enlarging():
    chain = ds.transforms.Compose([v.ResizeWithBBox(200), v.RandomHorizontalFlipWithBBox(1), v.ResizeWithBBox(400)])
    boxes = chain(IMAGE, np.array([[-0.5, 0, 31, 20.25]]))[1]
    assert boxes.tolist() == [[-0.5, 0, 601, 400.25]]


def test_only_the_pixels_in_boxes_are_augmented():
    image, boxes = v.BoundingBoxAugment(v.Invert(), 1)(IMAGE, np.vstack([BOXES, [[8, 1, 0.5, 3]]]))
    assert exact(image) == exact(np.where(IMAGE.any(2, keepdims=True), 255 - IMAGE, IMAGE))
    assert boxes[:3].tolist() == BOXES.tolist()
    assert exact(v.BoundingBoxAugment(v.Resize(2), 1)(IMAGE, BOXES)[0]) == exact(IMAGE)
    random.seed(0)
    erase = v.BoundingBoxAugment(np.zeros_like, 0.25)
    assert 190 < sum(len(painted(erase(IMAGE, BOXES)[0])) for _ in range(100)) < 260


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ((IMAGE,), "an image and its boxes"),
        ((IMAGE.ravel(), BOXES), "Decode it"),
        ((IMAGE, BOXES[0]), r"shape \(N, 4\)"),
        ((IMAGE, BOXES.astype(int)), "TypeCast"),
        ((IMAGE, BOXES, LABELS[:2]), "column 3 must have an item for each of 3 boxes"),
        ((IMAGE, BOXES + 0.5), r"box 2, \[24.5, 14.5, 6.5, 6.5\], is out of bounds"),
        ((IMAGE, BOXES - 1), "box 0"),
        ((IMAGE, np.array([[5, 5, -1, 1.0]])), "box 0"),
        ((IMAGE, BOXES * np.nan), "box 0"),
    ],
)
def test_bad_rows(values, phrase):
    for transform in v.ResizeWithBBox(8), v.BoundingBoxAugment(v.Invert()):
        with pytest.raises(RuntimeError, match=phrase):
            transform(*values)


def test_a_box_cannot_take_another_type():
    with pytest.raises(RuntimeError, match="same type and channels"):
        v.BoundingBoxAugment(v.Rescale(1 / 255, 0), 1)(IMAGE, BOXES)


@pytest.mark.slow
def test_in_a_pipeline_the_draws_are_those_of_the_plain_transforms():
    def run(operations, columns):
        ds.config.set_seed(5)
        source = ds.NumpySlicesDataset({"image": [IMAGE] * 30, "bbox": [BOXES] * 30, "label": [LABELS] * 30})
        return rows(source.map(operations, columns))

    plain = run([v.RandomHorizontalFlip(), v.RandomCrop(12, 2)], "image")
    operations = [v.RandomHorizontalFlipWithBBox(), v.RandomCropWithBBox(12, 2)]
    for (expected, *_), (image, boxes, labels) in zip(plain, run(operations, ["image", "bbox", "label"]), strict=True):
        assert exact(image) == exact(expected)
        assert dict(zip(labels.ravel().tolist(), boxes.tolist(), strict=True)) == painted(image)
    with pytest.raises(RuntimeError, match="an image and its boxes"):
        run(operations, "image")
