"""What image transforms share. A transform derives from the class that fits the unit it is written for.

    ImageTransform   `_array`   one image
    StackTransform   `_stack`   rows of like images; one row is a stack of one, so columns and rows cannot disagree
    FrameTransform   `_frames`  the same, always as (N, H, W, C), for transforms that only move pixels

A result is always a new, contiguous array. A fault in the data is a `RuntimeError`, as in MindSpore.
"""

from abc import abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ..block import BLOCK_BYTES
from ..columns import Column
from ..randomness import Draws
from ..transforms.base import Transform
from ..workers import empty
from .libraries import Image, cv2

# A column whose result would be larger goes row by row, which cuts it into blocks.
COLUMN_BYTES = 8 * BLOCK_BYTES

New = Callable[[tuple[int, ...], Any], np.ndarray]  # like `np.empty`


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
    @abstractmethod
    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        """Each draw is one number for all the rows, or an array with one for each."""

    def _array(self, draws: Draws, image: np.ndarray) -> np.ndarray:
        return self._stack(draws, image[None], np.empty)[0]

    def _column(self, draws: Draws, column: Column) -> Column | None:
        if not isinstance(column, np.ndarray) or column.ndim > 4:
            return None
        try:
            self._check(column.shape[1:], column.dtype)
            return self._stack(draws, column, _in_ring)
        except (RuntimeError, cv2.error):
            return None


class FrameTransform(StackTransform):
    _most_axes = 32

    @abstractmethod
    def _frames(self, draws: Draws, frames: np.ndarray, new: New) -> np.ndarray: ...

    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        if rows.ndim == 3:
            return self._frames(draws, rows[..., None], new)[..., 0]
        frames = self._frames(draws, rows.reshape(-1, *rows.shape[-3:]), new)
        return frames.reshape(*rows.shape[:-3], *frames.shape[1:])


def extent(image: Any) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    return image.shape if image.ndim == 2 else image.shape[-3:-1]


def copy(array: np.ndarray, new: New) -> np.ndarray:
    result = new(array.shape, array.dtype)
    result[...] = array
    return result


def _in_ring(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    if prod(shape) * np.dtype(dtype).itemsize > COLUMN_BYTES:
        raise RuntimeError("too large for one block")
    return empty(shape, dtype)
