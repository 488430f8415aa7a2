"""What an image transform is. It draws its parameters in one method, and applies them in others.

    _draw_params(draws, height, width)   optional: all that it draws for a row. Writing it makes the transform random
    _array(params, image)                in an `ImageTransform`: applies them to one array
    _stack(params, pixels)               in a `StackTransform`, in place of `_array`: applies them to rows of like
                                         images. That serves rows, columns and fused runs, so they cannot disagree
    _pil(params, image)                  optional: applies them to a PIL image, which is otherwise taken as an array
    _boxes(params, boxes, size)          in a `boxes.WithBBox`: applies them to bounding boxes

A `DrawnTransform` writes `_draw_params` alone, and its parameters are the plain transforms to apply.

It takes one column of (H, W) or (H, W, C), of any type of number, unless `_image_columns`, `_takes_frames`, `_dtypes`
or `_checked_size` says otherwise.
A result is always a new, contiguous array. A fault in the data is a `RuntimeError`, as in MindSpore.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from streamlib._base.randomness import Draws
from streamlib._data.columns import Column
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import Transform
from streamlib.transforms.fusion import Fusable, as_pixels
from streamlib.transforms.pixels import Pixels

from . import arguments
from .libraries import Image

BYTES = (np.dtype(np.uint8),)
INTERPOLATED = tuple(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))  # what OpenCV can blend


class ImageTransform(Transform):
    """A transform that is written for one image."""

    _image_columns: Literal["one", "any", "same size"] = "one"  # several all get the parameters drawn for the first
    _takes_frames = False  # whether it takes (..., H, W, C), and treats all the frames alike
    _dtypes: tuple[np.dtype, ...] = ()  # the types of array that it takes, if not all
    _pil: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._draw_params is not ImageTransform._draw_params:
            cls._random = True
        elif cls._random and cls._image_columns != "one":
            raise TypeError(f"{cls.__name__} takes several columns, so it must draw for them in `_draw_params`.")

    def _draw_params(self, draws: Draws, height: int, width: int) -> Any:
        """Without this method, `params` is `draws` itself."""
        return draws

    @abstractmethod
    def _array(self, params: Any, image: np.ndarray) -> Any: ...

    def _checked_size(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        """The height and width of an array. It raises for one that the transform cannot take."""
        if len(shape) < 2 or dtype.kind not in "buif":
            raise fault(self, f"the input is not an image: got {dtype} of shape {shape}. If it is a file, Decode it.")
        if len(shape) > 3 and not self._takes_frames:
            raise fault(self, f"an image has 2 or 3 axes, got shape {shape}. Apply it before `batch`.")
        if 0 in shape:
            raise fault(self, f"the image is empty: its shape is {shape}.")
        if self._dtypes and dtype not in self._dtypes:
            raise fault(self, f"the image must be {' or '.join(map(str, self._dtypes))}, got {dtype}. Cast it first.")
        return shape if len(shape) == 2 else shape[-3:-1]

    def _row(self, draws: Draws, *values: Any) -> Any:
        if len(values) == 1:
            apply, image, size = self._prepare(values[0])
            return apply(self._draw_params(draws, *size), image)
        if self._image_columns == "one" or not values:
            raise fault(self, f"The op is OneToOne, can only accept one tensor as input. Got {len(values)}.")
        methods, images, sizes = zip(*map(self._prepare, values), strict=True)
        if self._image_columns == "same size" and len(set(sizes)) > 1:
            raise fault(self, f"images in different columns must have the same height and width, got {list(sizes)}.")
        params = self._draw_params(draws, *sizes[0])
        return tuple(apply(params, image) for apply, image in zip(methods, images, strict=True))

    def _prepare(self, image: Any) -> tuple[Any, Any, tuple[int, ...]]:
        """The method that applies parameters to this value, the value as it takes it, and its size."""
        if not isinstance(image, np.ndarray | Image.Image):
            raise TypeError(f"{type(self).__name__}: Input should be NumPy or PIL image, got {type(image)}.")
        if self._pil and isinstance(image, Image.Image):
            return self._pil, image, (image.height, image.width)
        image = np.asarray(image)
        return self._array, image, self._checked_size(image.shape, image.dtype)


class DrawnTransform(ImageTransform):
    """A random transform that draws a list of plain ones, which it applies in turn. A PIL image becomes an array."""

    @abstractmethod
    def _draw_params(self, draws: Draws, height: int, width: int) -> Sequence[ImageTransform]: ...

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        for plain in params:
            image = plain(image)
        return image if params else image.copy()


class Sometimes(DrawnTransform):
    """Applies one plain transform to some rows. An image that it cannot take is an error in every row."""

    _plain: ImageTransform

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = arguments.number("prob", prob, 0, 1)

    def _checked_size(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        return self._plain._checked_size(shape, dtype)  # noqa: SLF001

    def _draw_params(self, draws: Draws, height: int, width: int) -> Sequence[ImageTransform]:
        return [self._plain] if draws.uniform() < self.prob else []


class StackTransform(ImageTransform, Fusable):
    """A transform that is written for `Pixels`. One row is a stack of one, and one transform a run of one."""

    @abstractmethod
    def _stack(self, params: Any, pixels: Pixels, /) -> None:
        """Note moves and arithmetic in `pixels`. Each draw is one number for all rows, or an array of one for each."""

    def _fuse(self, draws: Draws, pixels: Pixels) -> None:
        self._stack(self._draw_params(draws, *self._checked_size(pixels.shape[1:], pixels.dtype)), pixels)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        pixels = Pixels(image[None])
        self._stack(params, pixels)
        return pixels.result()[0]

    def _column(self, draws: Draws, column: Column) -> Column | None:
        return as_pixels(self, draws, column) if isinstance(column, np.ndarray) and column.ndim <= 4 else None
