"""Turned images."""

import math
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws

from . import arguments
from .arguments import Floats, Ints
from .base import ImageTransform
from .enums import Inter
from .libraries import Image, cv2
from .padding import fill_colour
from .warping import pillow_filter, warp_filter, warped


class _Turning(ImageTransform):
    def __init__(self, resample: Inter, expand: bool, center: Floats | None, fill_value: Ints) -> None:
        self.resample = warp_filter("resample", resample)
        self.expand = checks.flag("expand", expand)
        self.center = None if center is None else arguments.pair("center", center, "a pair (x, y)")
        self.fill_value = arguments.colour(fill_value)

    def _array(self, angle: float, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D(self.center or ((width - 1) / 2, (height - 1) / 2), angle, 1.0)
        if self.expand:
            cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
            across, down = width * cos + height * sin, width * sin + height * cos
            matrix[:, 2] += (across - width) / 2, (down - height) / 2
            width, height = round(across), round(down)
        return warped(self, image, matrix, (height, width), self.resample, self.fill_value)


class Rotate(_Turning):
    """Turn an image anticlockwise.

    A PIL image becomes an array. Unless `resample` is `NEAREST`, sharp edges can be about 6 levels from MindSpore's
    with OpenCV 5, because MindSpore's OpenCV 4 rounds positions to 1/32 pixel.

    Args:
        degrees: The angle.
        resample: `Inter.NEAREST`, `LINEAR`, `CUBIC` or `AREA`.
        expand: Whether the result grows to hold the whole turned image.
        center: The (x, y) to turn about. The default is the middle.
        fill_value: The colour outside the turned image: one level, or (R, G, B). MindSpore reverses that order.

    Example:
        >>> ds.vision.Rotate(90, expand=True)(np.array([[1, 2]], np.uint8)).tolist()
        [[2], [1]]
    """

    def __init__(
        self,
        degrees: float,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Floats | None = None,
        fill_value: Ints = 0,
    ) -> None:
        self.degrees = arguments.number("degrees", degrees)
        super().__init__(resample, expand, center, fill_value)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return super()._array(self.degrees, image)


class RandomRotation(_Turning):
    """Turn an image anticlockwise by a random angle.

    A PIL image stays a PIL image. Unless `resample` is `NEAREST`, an array's sharp edges can be about 6 levels from
    MindSpore's with OpenCV 5, because MindSpore's OpenCV 4 rounds positions to 1/32 pixel.

    Args:
        degrees: The angle's (min, max), or a number n for (-n, n). A range of 360 or more is used as given; MindSpore
            wraps it, so that 360 never turns.
        resample: `Inter.NEAREST`, `LINEAR`, `CUBIC` or, for arrays only, `AREA`.
        expand: Whether the result grows to hold the whole turned image.
        center: The (x, y) to turn about. The default is the middle.
        fill_value: The colour outside the turned image: one level, or (R, G, B). MindSpore reverses that order for
            arrays.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.RandomRotation((90, 90), expand=True)(image).shape
        (60, 40, 3)
    """

    def __init__(
        self,
        degrees: float | Floats,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Floats | None = None,
        fill_value: Ints = 0,
    ) -> None:
        self.degrees = arguments.either_way("degrees", degrees)
        super().__init__(resample, expand, center, fill_value)

    def _draw_params(self, draws: Draws, height: int, width: int) -> float:
        return draws.uniform(*self.degrees)

    def _pil(self, angle: float, image: Image.Image) -> Image.Image:
        resample, fill = pillow_filter(self, self.resample), fill_colour(self.fill_value, image)
        return image.rotate(angle, resample, self.expand, self.center, fillcolor=fill)
