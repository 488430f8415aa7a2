"""Random boxes blanked out of images."""

import math
from numbers import Real
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import recipe_of

from . import arguments
from .arguments import LARGEST, Floats
from .base import ImageTransform


class CutOut(ImageTransform):
    """Set random squares of an image to zero. A square may lie partly or wholly outside the image.

    A PIL image becomes an array.

    Args:
        length: The side of a square. It must not exceed the image's height or width.
        num_patches: How many squares each image gets.
        is_hwc: Whether the channels are the last axis. Pass False after `ToTensor` or `HWC2CHW`.
    """

    def __init__(self, length: int, num_patches: int = 1, is_hwc: bool = True) -> None:
        self.length = checks.integer("length", length, 1, LARGEST)
        self.num_patches = checks.integer("num_patches", num_patches, 1, LARGEST)
        self.is_hwc = checks.flag("is_hwc", is_hwc)

    def _checked_size(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        size = super()._checked_size(shape, dtype)
        return size if self.is_hwc else shape[-2:]

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[tuple[slice, slice]]:
        if self.length > min(height, width):
            raise fault(
                self,
                f"box size is too large for image erase: length is {self.length}, and with is_hwc={self.is_hwc} "
                f"the image is {height} high and {width} wide.",
            )
        return [(self._span(draws, height), self._span(draws, width)) for _ in range(self.num_patches)]

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        result = image.copy()
        for square in params:
            result[square if self.is_hwc else (..., *square)] = 0
        return result

    def _span(self, draws: Draws, side: int) -> slice:
        stop = draws.below(side + self.length + 1)
        return slice(max(stop - self.length, 0), stop)


class RandomErasing(ImageTransform):
    """In some rows, fill a random box of a (C, H, W) array.

    A PIL image is an error: apply `ToTensor` first.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.
        scale: The (min, max) of the box's share of the image's area.
        ratio: The (min, max) of the box's width divided by its height.
        value: What the box is filled with: a number, (R, G, B), or "random" for standard normal noise.
        inplace: It has no effect. The input is never changed, because it may be the source's own array.
        max_attempts: How many boxes are tried. If none fits, the image stays as it is.

    Example:
        >>> ds.vision.RandomErasing(value="random")(np.zeros((3, 8, 8), np.float32)).shape
        (3, 8, 8)
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Floats = (0.02, 0.33),
        ratio: Floats = (0.3, 3.3),
        value: float | Floats | str = 0,
        inplace: bool = False,
        max_attempts: int = 10,
    ) -> None:
        self.prob = arguments.number("prob", prob, 0, 1)
        self.scale, self.ratio = arguments.scale_and_ratio(scale, ratio)
        self.value: np.ndarray | None = None
        if isinstance(value, str):
            checks.choice("value", value, ["random"])
        else:
            form = "a number, (R, G, B) or 'random'"
            levels = [value] if isinstance(value, Real) else arguments.items("value", value, form, 3)
            self.value = np.array([arguments.number("value", level, 0, 255) for level in levels]).reshape(-1, 1, 1)
        checks.flag("inplace", inplace)
        self.max_attempts = checks.integer("max_attempts", max_attempts, 1)

    def _recipe(self) -> Recipe:
        return recipe_of(self, value="random" if self.value is None else np.ravel(self.value).tolist(), inplace=False)

    def _checked_size(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        super()._checked_size(shape, dtype)
        if len(shape) != 3 or (self.value is not None and len(self.value) not in (1, shape[0])):
            raise fault(self, f"the image must be (C, H, W), with a channel for each value, got shape {shape}.")
        return shape[1:]

    def _draw_params(self, draws: Draws, height: int, width: int) -> tuple[slice, slice, Any] | None:
        """The box's lines and columns, and the generator of its noise. None leaves the image as it is."""
        for _ in range(self.max_attempts if draws.uniform() < self.prob else 0):
            area, aspect = draws.uniform(*self.scale) * height * width, draws.uniform(*self.ratio)
            across = round(math.sqrt(area * aspect))
            down = round(across / aspect)
            if down < height and across < width:
                top, left = draws.below(height - down + 1), draws.below(width - across + 1)
                noise = draws.generator() if self.value is None else None
                return slice(top, top + down), slice(left, left + across), noise
        return None

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        result = image.copy()
        if params:
            lines, columns, noise = params
            box = result[:, lines, columns]
            box[...] = noise.standard_normal(box.shape) if noise else self.value
        return result

    def _pil(self, params: Any, image: Any) -> Any:
        raise TypeError("RandomErasing: the image must be a (C, H, W) array, got a PIL image. Apply ToTensor first.")
