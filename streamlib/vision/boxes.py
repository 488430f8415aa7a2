"""Transforms of an image and its bounding boxes. Each is a plain transform, with its draws, and a rule for boxes."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np

from streamlib._base.errors import PipelineWarning
from streamlib._base.randomness import Draws
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import Container, Operation, Transform, in_turn

from . import arguments
from .base import ImageTransform
from .crop import RandomCrop
from .decoding import Box
from .flip import RandomHorizontalFlip, RandomVerticalFlip
from .libraries import Image
from .resize import RandomResize, RandomResizedCrop, Resize

Moved = tuple[np.ndarray, np.ndarray | None]  # each box's (x, y, width, height), and which stay, unless all do


class WithBBox(ImageTransform):
    """Put it before a plain transform among a class's bases. It takes an image, boxes, and any columns of labels."""

    _takes_frames = _fuses = False

    @abstractmethod
    def _boxes(self, params: Any, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        """`boxes` is a copy, of shape (N, 4), and `size` the height and width of the image as it came."""

    def _column(self, draws: Draws, column: Any) -> None:
        return None

    def _row(self, draws: Draws, *values: Any) -> tuple[np.ndarray, ...]:
        image, boxes, *labels = _checked(self, values)
        size = self._checked_size(image.shape, image.dtype)
        params = self._draw_params(draws, *size)
        boxes[:, :4], stay = self._boxes(params, boxes[:, :4].copy(), size)
        if stay is not None and not stay.all():
            if not labels and boxes.shape[1] == 4:
                warnings.warn(
                    f"{type(self).__name__} has dropped a box that lies outside the crop, so labels in other columns "
                    "no longer match the boxes. Add those columns to input_columns, after the boxes.",
                    PipelineWarning,
                    stacklevel=1,  # so that Python shows it once in a process
                )
            boxes, *labels = (column[stay] for column in (boxes, *labels))
        return self._array(params, image), boxes, *labels


class RandomHorizontalFlipWithBBox(WithBBox, RandomHorizontalFlip):
    """Do `RandomHorizontalFlip` to an image and its boxes.

    Like every transform of boxes, it takes the image, then floats of shape (N, 4) or wider, and then any columns that
    have an item for each box, such as labels. MindSpore takes only the first two. A box begins with x, y, width and
    height, in pixels, and what follows those stays as it is. A box that reaches a pixel or more outside the image is an
    error, whereas MindSpore allows no excess on the right or below. A PIL image becomes an array.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.

    Example:
        >>> image, boxes = np.zeros((40, 60, 3), np.uint8), np.array([[0.0, 5, 10, 20]])
        >>> ds.vision.RandomHorizontalFlipWithBBox(1.0)(image, boxes)[1].tolist()
        [[50.0, 5.0, 10.0, 20.0]]
    """

    def _boxes(self, params: Any, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        return _mirrored(boxes, 0, size[1]) if params else boxes, None


class RandomVerticalFlipWithBBox(WithBBox, RandomVerticalFlip):
    """Do `RandomVerticalFlip` to an image and its boxes, which are as for `RandomHorizontalFlipWithBBox`.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.
    """

    def _boxes(self, params: Any, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        return _mirrored(boxes, 1, size[0]) if params else boxes, None


class ResizeWithBBox(WithBBox, Resize):
    """Do `Resize` to an image and its boxes, which are as for `RandomHorizontalFlipWithBBox`.

    The fraction of a pixel by which a box may reach outside the image is not enlarged, so that the box stays valid.

    Args:
        size: The result's (height, width), or one number for the shorter side, which keeps the image's proportions.
        interpolation: How pixels are interpolated, as an `Inter`.

    Example:
        >>> image, boxes = np.zeros((40, 60, 3), np.uint8), np.array([[0.0, 5, 10, 20]])
        >>> ds.vision.ResizeWithBBox(20)(image, boxes)[1].tolist()
        [[0.0, 2.5, 5.0, 10.0]]
    """

    def _boxes(self, params: Any, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        return _scaled(boxes, size, self._target(*size)), None


class RandomResizeWithBBox(WithBBox, RandomResize):
    """Do `RandomResize` to an image and its boxes, which are as for `RandomHorizontalFlipWithBBox`.

    Args:
        size: The result's (height, width), or one number for the shorter side, which keeps the image's proportions.
    """

    def _boxes(self, params: Any, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        return _scaled(boxes, size, self._target(*size)), None


class RandomCropWithBBox(WithBBox, RandomCrop):
    """Do `RandomCrop` to an image and its boxes, which are as for `RandomHorizontalFlipWithBBox`.

    Boxes are cut to the crop. One that lies outside it is dropped, with its item in each further column. So is one that
    only touches it, which MindSpore keeps with no area. If a box of only four numbers is dropped and there is no
    further column, a warning says that labels elsewhere no longer match. What a mirrored border shows gets no box.

    Args:
        size: The result's (height, width), or one number for both.
        padding: The border's width: one number, (left and right, top and bottom), or (left, top, right, bottom).
        pad_if_needed: Whether to pad an image that is still smaller than `size`. Otherwise that is an error.
        fill_value: The colour of a constant border: one level from 0 to 255, or (R, G, B).
        padding_mode: What the border holds, as a `Border`.
    """

    def _boxes(self, params: Any, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        borders, top, left = params
        top, left = top - sum(each.top for each in borders), left - sum(each.left for each in borders)
        return _cropped(boxes, Box(left, top, left + self.size[1], top + self.size[0]))


class RandomResizedCropWithBBox(WithBBox, RandomResizedCrop):
    """Do `RandomResizedCrop` to an image and its boxes, which are cut and dropped as by `RandomCropWithBBox`.

    Args:
        size: The result's (height, width), or one number for both.
        scale: The (min, max) of the part's share of the image's area. It is drawn uniformly.
        ratio: The (min, max) of the part's width divided by its height. Its logarithm is drawn uniformly.
        interpolation: How pixels are interpolated, as an `Inter`.
        max_attempts: How many parts are tried. If none fits, the largest part in the middle whose shape is within
            `ratio` is taken.
    """

    def _boxes(self, part: Box, boxes: np.ndarray, size: tuple[int, ...]) -> Moved:
        boxes, stay = _cropped(boxes, part)
        return _scaled(boxes, (part.bottom - part.top, part.right - part.left), self.size), stay


class BoundingBoxAugment(Container):
    """Apply a transform to the pixels inside some of an image's boxes. The boxes stay as they are.

    The columns are as for `RandomHorizontalFlipWithBBox`. A result of another size is resized to fit its box, and one
    of another type is an error. A box that is less than a pixel wide or high is passed over, whereas MindSpore fails.

    Args:
        transform: A transform of one image or, unlike in MindSpore, a function of your own.
        ratio: The probability, from 0 to 1, that a box's pixels are changed.

    Example:
        >>> image, boxes = np.zeros((1, 3), np.uint8), np.array([[1.0, 0, 1, 1]])
        >>> ds.vision.BoundingBoxAugment(ds.vision.Invert(), ratio=1.0)(image, boxes)[0].tolist()
        [[0, 255, 0]]
    """

    _random = True

    def __init__(self, transform: Operation, ratio: float = 0.3) -> None:
        super().__init__([transform])
        self.transform = transform
        self.ratio = arguments.number("ratio", ratio, 0, 1)

    def _row(self, draws: Draws, *values: Any) -> tuple[np.ndarray, ...]:
        image, boxes, *labels = _checked(self, values)
        image = image.copy()
        for x, y, width, height in boxes[:, :4].astype(int).tolist():
            part = image[y : y + height, x : x + width]
            if draws.uniform() < self.ratio and part.size:
                part[...] = self._fitted(in_turn(self.transforms, draws, (part.copy(),)), part)
        return image, boxes, *labels

    def _fitted(self, results: tuple[Any, ...], part: np.ndarray) -> np.ndarray:
        result = np.asarray(results[0])
        if len(results) != 1 or (result.dtype, result.ndim, result.shape[2:]) != (
            part.dtype,
            part.ndim,
            part.shape[2:],
        ):
            raise fault(
                self,
                f"the transform must give one image of the same type and channels: it made {len(results)} of "
                f"{result.dtype} {result.shape} from {part.dtype} {part.shape}.",
            )
        return result if result.shape == part.shape else Resize(list(part.shape[:2]))(result)


def _checked(owner: Transform, values: tuple[Any, ...]) -> list[np.ndarray]:
    """The image as an array, and copies of the other columns."""
    if len(values) < 2:
        raise fault(owner, f"it takes an image and its boxes, got {len(values)} column. Check 'input_columns'.")
    if not isinstance(values[0], np.ndarray | Image.Image) or (image := np.asarray(values[0])).ndim not in (2, 3):
        raise fault(owner, "the first column must be an image, (H, W, C) or (H, W). If it is a file, Decode it.")
    boxes, *labels = map(np.array, values[1:])
    if boxes.shape == (0,):
        boxes = boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] < 4:
        raise fault(owner, f"the boxes must have the shape (N, 4), or be wider, got {boxes.shape}.")
    if boxes.dtype.kind != "f":
        raise fault(owner, f"the boxes must be floats, got {boxes.dtype}. TypeCast them to float32.")
    for number, column in enumerate(labels, 3):
        if column.shape[:1] != (len(boxes),):
            raise fault(owner, f"column {number} must have an item for each of {len(boxes)} boxes, got {column.shape}.")
    corners, sides = boxes[:, :2], boxes[:, 2:4]
    inside = ((corners > -1) & (sides >= 0) & (corners + sides < np.add(image.shape[1::-1], 1))).all(1)
    if not inside.all():
        raise fault(
            owner,
            f"box {inside.argmin()}, {boxes[inside.argmin(), :4].tolist()}, is out of bounds of the image, which is "
            f"{image.shape[1]} wide and {image.shape[0]} high. A box is (x, y, width, height), and every step that "
            "moves the image's pixels must be a WithBBox transform.",
        )
    return [image, boxes, *labels]


def _mirrored(boxes: np.ndarray, axis: int, side: int) -> np.ndarray:
    boxes[:, axis] = side - boxes[:, axis] - boxes[:, 2 + axis]
    return boxes


def _scaled(boxes: np.ndarray, old: tuple[int, ...], new: tuple[int, ...]) -> np.ndarray:
    """A box may reach a little outside the image. That part is not enlarged, or the next transform would refuse it."""
    corners, ends, sides = boxes[:, :2], boxes[:, :2] + boxes[:, 2:], np.array(old[::-1])
    factors = np.divide(new, old)[::-1]
    before, after = (excess.clip(0) * (factors - 1).clip(0) for excess in (-corners, ends - sides))
    return np.hstack([corners * factors + before, (boxes[:, 2:] * factors - before - after).clip(0)])


def _cropped(boxes: np.ndarray, part: Box) -> Moved:
    """A box that has no width or height to begin with stays if it lies in the part."""
    start, stop = np.array(part[:2]), np.array(part[2:])
    corners = np.maximum(boxes[:, :2], start)
    sides = np.minimum(boxes[:, :2].astype(float) + boxes[:, 2:], stop) - corners
    return np.hstack([corners - start, sides]), np.where(boxes[:, 2:] > 0, sides > 0, sides >= 0).all(1)
