"""Blurred images."""

from numbers import Real
from typing import Any

import numpy as np

from streamlib._graph.recipe import Recipe
from streamlib.transforms.base import recipe_of

from . import arguments
from .arguments import LARGEST, Floats, Size
from .base import INTERPOLATED, ImageTransform
from .libraries import cv2


class GaussianBlur(ImageTransform):
    """Blur an image with a Gaussian kernel. Beyond its edges the image is taken to be mirrored.

    A PIL image becomes an array.

    Args:
        kernel_size: The kernel's (width, height), or one number for both. Each is odd.
        sigma: The standard deviation along (x, y), or one number for both. It is not a range to draw from, as
            torchvision's is. None and 0 mean `0.15 * width + 0.35` for both. In a pair, a 0 for y takes the height.

    Example:
        >>> ds.vision.GaussianBlur((3, 1), 1.0)(np.array([[0, 0, 100, 0, 0]], np.uint8)).tolist()
        [[0, 27, 45, 27, 0]]
    """

    _dtypes = INTERPOLATED

    def __init__(self, kernel_size: Size, sigma: float | Floats | None = None) -> None:
        self.kernel_size = arguments.two_ints("kernel_size", kernel_size, "(width, height)", 1)
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, got {kernel_size!r}.")
        suited = [side * 0.15 + 0.35 for side in self.kernel_size]
        if sigma is None or isinstance(sigma, Real):
            sigma = [sigma or suited[0]] * 2
        x, y = arguments.pair("sigma", sigma, "a number or a pair (x, y)", 0, LARGEST)
        self.sigma = x or suited[0], y or suited[1]

    def _recipe(self) -> Recipe:
        return recipe_of(self, sigma=None if self.sigma == GaussianBlur(self.kernel_size).sigma else self.sigma)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        x, y = self.sigma
        return cv2.GaussianBlur(image, self.kernel_size, sigmaX=x, sigmaY=y).reshape(image.shape)
