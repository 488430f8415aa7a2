"""What the base classes do for a new transform, and what they say when it leaves out a part."""

import numpy as np
import pytest
from PIL import Image

import streamlib as ds
from streamlib import transforms, vision
from streamlib.transforms.base import Transform
from streamlib.vision.base import ImageTransform, StackTransform

IMAGES = np.zeros((40, 4, 6, 3), np.uint8)


class RandomLevel(ImageTransform):
    _image_columns = "any"

    def _draw_params(self, draws, height, width):
        return draws.below(256)

    def _array(self, level, image):
        return np.full_like(image, level)

    def _pil(self, level, image):
        return image.point(lambda _: level)


class UnmarkedRow(Transform):
    def _row(self, draws, value):
        return value + draws.uniform()


class UnmarkedStack(StackTransform):
    def _stack(self, draws, pixels):
        pixels.replace(pixels.settle() + np.reshape(draws.uniform(), (-1, 1, 1, 1)))


def mapped(*operations):
    ds.config.set_seed(1)
    dataset = ds.NumpySlicesDataset({"image": IMAGES}, shuffle=False).map(list(operations))
    return [image for (image,) in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def test_a_transform_that_draws_its_parameters_is_random():
    arrays = mapped(RandomLevel())
    assert len({image.max() for image in arrays}) > 30
    assert np.array_equal(arrays, mapped(vision.ToPIL(), RandomLevel(), np.asarray))


def test_several_columns_get_one_draw():
    array, picture = RandomLevel()(IMAGES[0], Image.new("L", (2, 2)))
    assert array.max() == np.asarray(picture).max()


def test_a_choice_that_was_never_drawn_is_refused():
    class Undrawn(ImageTransform):
        def _array(self, chosen, image):
            return 255 - image if chosen else image.copy()

    with pytest.raises(TypeError, match="Undrawn tests its `params`, so it must have `_draw_params`"):
        Undrawn()(IMAGES[0])


@pytest.mark.parametrize("kind", [UnmarkedRow, UnmarkedStack])
def test_a_draw_without_the_mark_is_refused(kind):
    message = f"{kind.__name__} uses `draws`, so its class must state `_random = True`"
    with pytest.raises(TypeError, match=message):
        kind()(IMAGES[0])
    for run in [kind()], [vision.RandomVerticalFlip(), kind()], [transforms.RandomApply([kind()], 1)]:
        with pytest.raises(RuntimeError, match=message):
            mapped(*run)


@pytest.mark.parametrize(
    ("base", "part"), [(Transform, "_row"), (ImageTransform, "_array"), (StackTransform, "_stack")]
)
def test_a_missing_method_is_named(base, part):
    with pytest.raises(TypeError, match=part):
        type("Empty", (base,), {})()


def test_several_columns_need_their_parameters_drawn_apart():
    with pytest.raises(TypeError, match="_draw_params"):
        type("Pair", (ImageTransform,), {"_random": True, "_image_columns": "any"})
