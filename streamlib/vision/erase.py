"""Random boxes blanked out of images."""

import math
from numbers import Real
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws

from . import arguments
from .arguments import LARGEST, Floats
from .base import ImageTransform


class CutOut(ImageTransform):
    """Set random squares to zero. A square may lie partly or wholly outside the image."""

    _random = True

    def __init__(self, length: int, num_patches: int = 1, is_hwc: bool = True) -> None:
        self.length = checks.integer("length", length, 1, LARGEST)
        self.num_patches = checks.integer("num_patches", num_patches, 1, LARGEST)
        self.is_hwc = checks.flag("is_hwc", is_hwc)

    def _array(self, draws: Draws, image: np.ndarray) -> np.ndarray:
        result = image.copy()
        view = result if self.is_hwc or result.ndim == 2 else result.transpose(1, 2, 0)
        height, width = view.shape[:2]
        if self.length > min(height, width):
            raise self._fault(
                f"box size is too large for image erase: length is {self.length}, and with is_hwc={self.is_hwc} "
                f"the image is {height} high and {width} wide."
            )
        for _ in range(self.num_patches):
            view[self._span(draws, height), self._span(draws, width)] = 0
        return result

    def _span(self, draws: Draws, side: int) -> slice:
        stop = draws.below(side + self.length + 1)
        return slice(max(stop - self.length, 0), stop)


class RandomErasing(ImageTransform):
    """With probability `prob`, fill a random box of a (C, H, W) array with `value`.

    That is a number, one for each of three channels, or "random" for standard normal noise. The input is never
    changed, whatever `inplace` is.
    """

    _random = True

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

    def _array(self, draws: Draws, image: np.ndarray) -> np.ndarray:
        if image.ndim != 3 or (self.value is not None and len(self.value) not in (1, len(image))):
            raise self._fault(f"the image must be (C, H, W), with a channel for each value, got shape {image.shape}.")
        result = image.copy()
        if draws.uniform() >= self.prob:
            return result
        _, height, width = image.shape
        for _ in range(self.max_attempts):
            area, aspect = draws.uniform(*self.scale) * height * width, draws.uniform(*self.ratio)
            across = round(math.sqrt(area * aspect))
            down = round(across / aspect)
            if down < height and across < width:
                top, left = draws.below(height - down + 1), draws.below(width - across + 1)
                box = result[:, top : top + down, left : left + across]
                box[...] = draws.generator().standard_normal(box.shape) if self.value is None else self.value
                break
        return result

    def _pil(self, draws: Draws, image: Any) -> Any:
        raise TypeError("RandomErasing: the image must be a (C, H, W) array, got a PIL image. Apply ToTensor first.")
