"""What image transforms share. A transform derives from the class that fits the unit it is written for.

    ImageTransform   `_array`   one image
    StackTransform   `_stack`   `Pixels`: rows of like images. One row is a stack of one, and one transform a run of
                                one, so rows, columns and fused runs cannot disagree
    FrameTransform   `_stack`   the same, for those that also take frames and treat them all alike

A result is always a new, contiguous array. A fault in the data is a `RuntimeError`, as in MindSpore.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from streamlib._base.randomness import Draws
from streamlib._data.columns import Column
from streamlib.transforms.base import Transform
from streamlib.transforms.fusion import as_pixels
from streamlib.transforms.pixels import Pixels

from .libraries import Image


class ImageTransform(Transform):
    _several = False  # whether it takes several columns, and gives each the same draws
    _same_size = False  # whether those must agree in height and width
    _most_axes = 3  # more than 3 are frames, which are all treated alike

    def _row(self, draws: Draws, *values: Any) -> Any:
        if len(values) == 1:
            return self._one(draws, values[0])
        if not (self._several and values):
            raise self._fault(f"The op is OneToOne, can only accept one tensor as input. Got {len(values)}.")
        results = tuple(self._one(Draws(draws.key, draws.drawn), value) for value in values)
        if self._same_size and len(set(sizes := list(map(extent, values)))) > 1:
            raise self._fault(f"images in different columns must have the same height and width, got {sizes}.")
        return results

    def _one(self, draws: Draws, image: Any) -> Any:
        if isinstance(image, Image.Image):
            return self._pil(draws, image)
        if not isinstance(image, np.ndarray):
            raise TypeError(f"{type(self).__name__}: Input should be NumPy or PIL image, got {type(image)}.")
        self._check(image.shape, image.dtype)
        return self._array(draws, np.asarray(image))

    @abstractmethod
    def _array(self, draws: Draws, image: np.ndarray) -> Any: ...

    def _pil(self, draws: Draws, image: Image.Image) -> Any:
        """Unless a transform has its own way with PIL images, it takes them as arrays."""
        return self._one(draws, np.asarray(image))

    def _check(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if len(shape) < 2 or dtype.kind not in "buif":
            raise self._fault(f"the input is not an image: got {dtype} of shape {shape}. If it is a file, Decode it.")
        if len(shape) > self._most_axes:
            raise self._fault(f"an image has 2 or 3 axes, got shape {shape}. Apply it before `batch`.")
        if 0 in shape:
            raise self._fault(f"the image is empty: its shape is {shape}.")

    def _fault(self, reason: str) -> RuntimeError:
        return RuntimeError(f"{type(self).__name__}: {reason}")


class StackTransform(ImageTransform):
    _fusable = True

    @abstractmethod
    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        """Each draw is one number for all the rows, or an array with one for each."""

    def _onto(self, draws: Draws, pixels: Pixels) -> None:
        self._check(pixels.shape[1:], pixels.dtype)
        self._stack(draws, pixels)

    def _as_array(self, value: Any) -> Any:
        return np.asarray(value) if isinstance(value, Image.Image) and type(self)._pil is ImageTransform._pil else value

    def _array(self, draws: Draws, image: np.ndarray) -> np.ndarray:
        pixels = Pixels(image[None])
        self._stack(draws, pixels)
        return pixels.result()[0]

    def _column(self, draws: Draws, column: Column) -> Column | None:
        taken = self._fusable and isinstance(column, np.ndarray) and column.ndim <= 4
        return as_pixels(self, draws, column) if taken else None


class FrameTransform(StackTransform):
    _most_axes = 32


def extent(image: Any) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    return image.shape if image.ndim == 2 else image.shape[-3:-1]
