"""Turned images."""

import math
from numbers import Real

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib.transforms.arrays import fault

from . import arguments
from .arguments import Floats, Ints
from .base import ImageTransform
from .enums import Inter
from .libraries import Image, cv2
from .moves import fill_levels
from .padding import fill_colour
from .resize import INTERPOLATED, OPENCV_FILTERS, PILLOW_FILTERS


class RandomRotation(ImageTransform):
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
        if isinstance(degrees, Real):
            most = arguments.number("degrees", degrees, 0)
            degrees = (-most, most)
        self.degrees = arguments.interval("degrees", degrees)
        self.resample = arguments.member("resample", resample, Inter)
        if resample not in OPENCV_FILTERS:
            raise ValueError(f"resample: Inter.{resample.name} is only for resizing. Pass Inter.BICUBIC.")
        self.expand = checks.flag("expand", expand)
        self.center: tuple[float, float] | None = None
        if center is not None:
            x, y = (arguments.number("center", each) for each in arguments.items("center", center, "a pair (x, y)", 2))
            self.center = x, y
        self.fill_value = arguments.colour(fill_value)

    def _draw_params(self, draws: Draws, height: int, width: int) -> float:
        return draws.uniform(*self.degrees)

    def _array(self, angle: float, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D(self.center or ((width - 1) / 2, (height - 1) / 2), angle, 1.0)
        if self.expand:
            cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
            across, down = width * cos + height * sin, width * sin + height * cos
            matrix[:, 2] += (across - width) / 2, (down - height) / 2
            width, height = round(across), round(down)
        if image.dtype not in INTERPOLATED and (self.resample is not Inter.NEAREST or image.dtype != np.int32):
            raise fault(self, f"Inter.{self.resample.name} cannot turn {image.dtype}. Cast it to uint8 or float32.")
        fill = (fill_levels(self.fill_value, np.atleast_3d(image).shape[2]) * 4)[:4]
        turned = cv2.warpAffine(image, matrix, (width, height), flags=OPENCV_FILTERS[self.resample], borderValue=fill)
        return turned.reshape(height, width, *image.shape[2:])

    def _pil(self, angle: float, image: Image.Image) -> Image.Image:
        if self.resample is Inter.AREA:
            raise fault(self, "Inter.AREA is not supported with PIL input. Pass Inter.BILINEAR.")
        fill = fill_colour(self.fill_value, image)
        return image.rotate(angle, PILLOW_FILTERS[self.resample], self.expand, self.center, fillcolor=fill)
