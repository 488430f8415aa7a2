"""Images that are turned, shifted, scaled and sheared at once."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import recipe_of

from . import arguments
from .arguments import LARGEST, Floats, Ints
from .base import ImageTransform
from .enums import Inter
from .libraries import Image
from .padding import fill_colour
from .warping import pillow_filter, warp_filter, warped


class _Motion(NamedTuple):
    degrees: float
    translate: tuple[float, ...]  # x and y, as shares of the width and the height
    scale: float
    shear: tuple[float, ...]  # along x and y, in degrees


class _Moving(ImageTransform):
    def __init__(self, resample: Inter, fill_value: Ints) -> None:
        self.resample = warp_filter("resample", resample)
        self.fill_value = arguments.colour(fill_value)

    def _array(self, motion: _Motion, image: np.ndarray) -> np.ndarray:
        """Shear along x and then along y, turn, scale, and shift."""
        angle, (x, y) = math.radians(motion.degrees), (math.tan(math.radians(each)) for each in motion.shear)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        sides = np.array(image.shape[1::-1])
        matrix = _about((sides - 1) / 2, motion.scale * turn @ [[1, -x], [-y, 1 + x * y]], sides * motion.translate)
        return warped(self, image, matrix, image.shape[:2], self.resample, self.fill_value)


class Affine(_Moving):
    """Shear, turn and scale an image about its middle, and then shift it. Its size stays.

    A PIL image becomes an array. Unless `resample` is `NEAREST`, sharp edges can be about 6 levels from MindSpore's
    with OpenCV 5, because MindSpore's OpenCV 4 rounds positions to 1/32 pixel.

    Args:
        degrees: The angle, clockwise, from -180 to 180.
        translate: The shift to the right and down, as shares of the width and the height, each from -1 to 1.
        scale: The factor, above 0.
        shear: The angle of the shear along x, or those along (x, y), each from -180 to 180.
        resample: `Inter.NEAREST`, `LINEAR`, `CUBIC` or `AREA`.
        fill_value: The colour outside the moved image: one level, or (R, G, B).

    Example:
        >>> ds.vision.Affine(0, (0.25, 0), 1, 0)(np.array([[1, 2, 3, 4]], np.uint8)).tolist()
        [[0, 1, 2, 3]]
    """

    def __init__(
        self,
        degrees: float,
        translate: Floats,
        scale: float,
        shear: float | Floats,
        resample: Inter = Inter.NEAREST,
        fill_value: Ints = 0,
    ) -> None:
        self.degrees = arguments.number("degrees", degrees, -180, 180)
        self.translate = arguments.pair("translate", translate, "a pair (x, y)", -1, 1)
        self.scale = arguments.positive("scale", scale, LARGEST)
        both = (shear, 0) if isinstance(shear, Real) else shear
        self.shear = arguments.pair("shear", both, "a number or a pair (x, y)", -180, 180)
        super().__init__(resample, fill_value)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return super()._array(_Motion(self.degrees, self.translate, self.scale, self.shear), image)


class RandomAffine(_Moving):
    """Do `Affine` with random amounts.

    A PIL image stays a PIL image. As in MindSpore, it shifts by whole pixels, and a shear tilts its axes without
    stretching them.

    Args:
        degrees: The angle's (min, max), clockwise, or a number n for (-n, n).
        translate: The shift's (min x, max x, min y, max y), as shares of the width and the height, each from -1 to 1.
            As in MindSpore, a pair (a, b) means (a, b, 0, 0) for an array, but (-a, a, -b, b) for a PIL image. Four
            numbers mean the same for both, whereas MindSpore reads only the first two for a PIL image.
        scale: The factor's (min, max).
        shear: The angles' (min x, max x, min y, max y), or only (min x, max x), or a number n for (-n, n).
        resample: `Inter.NEAREST`, `LINEAR`, `CUBIC` or, for arrays only, `AREA`.
        fill_value: The colour outside the moved image: one level, or (R, G, B). MindSpore ignores it for a PIL image.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.RandomAffine(15, translate=(-0.1, 0.1, -0.1, 0.1), scale=(0.9, 1.1))(image).shape
        (40, 60, 3)
    """

    def __init__(
        self,
        degrees: float | Floats,
        translate: Floats | None = None,
        scale: Floats | None = None,
        shear: float | Floats | None = None,
        resample: Inter = Inter.NEAREST,
        fill_value: Ints = 0,
    ) -> None:
        self.degrees = arguments.either_way("degrees", degrees)
        shares = arguments.items("translate", (0,) * 4 if translate is None else translate, "2 or 4 numbers", 2, 4)
        self.translate = tuple(arguments.number("translate", share, -1, 1) for share in shares)
        if len(shares) == 4:
            _two_ranges("translate", shares)
        self.scale = arguments.interval("scale", (1, 1) if scale is None else scale, 0, LARGEST)
        arguments.positive("scale[1]", self.scale[1])
        if shear is None or isinstance(shear, Real):
            shear = arguments.either_way("shear", 0 if shear is None else shear)
        self.shear = _two_ranges("shear", arguments.items("shear", shear, "a number, or 2 or 4 of them", 2, 4))
        super().__init__(resample, fill_value)

    def _recipe(self) -> Recipe:
        idle = {"translate": (0, 0, 0, 0), "scale": (1, 1), "shear": ((0, 0), (0, 0))}  # what None stands for
        return recipe_of(self, **{name: None for name, value in idle.items() if getattr(self, name) == value})

    def _draw_params(self, draws: Draws, height: int, width: int) -> _Motion:
        """The shifts are drawn from 0 to 1, as their ranges depend on the kind of image."""
        degrees, shifts = draws.uniform(*self.degrees), (draws.uniform(), draws.uniform())
        return _Motion(degrees, shifts, draws.uniform(*self.scale), tuple(draws.uniform(*ends) for ends in self.shear))

    def _array(self, motion: _Motion, image: np.ndarray) -> np.ndarray:
        if self.translate[0] > self.translate[1]:
            raise fault(self, f"for an array, translate={self.translate} is (min x, max x). Pass four numbers.")
        shift = _within((*self.translate, 0, 0)[:4], motion.translate)
        return super()._array(motion._replace(translate=shift), image)

    def _pil(self, motion: _Motion, image: Image.Image) -> Image.Image:
        a, b, *others = self.translate
        shift = np.multiply(_within(self.translate if others else (-a, a, -b, b), motion.translate), image.size)
        x, y = (math.radians(motion.degrees + each) for each in motion.shear)
        linear = motion.scale * np.array([[math.cos(y), -math.sin(x)], [math.sin(y), math.cos(x)]])
        back = np.linalg.inv([*_about(np.add(image.size, 1) / 2, linear, shift.round()), [0, 0, 1]])[:2]
        resample, fill = pillow_filter(self, self.resample), fill_colour(self.fill_value, image)
        return image.transform(image.size, Image.Transform.AFFINE, back.ravel().tolist(), resample, fillcolor=fill)


def _two_ranges(name: str, ends: list[Any]) -> tuple[tuple[float, float], tuple[float, float]]:
    return arguments.interval(name, ends[:2]), arguments.interval(name, ends[2:] or (0, 0))


def _within(ends: tuple[float, ...], fractions: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(low + (high - low) * part for low, high, part in zip(ends[::2], ends[1::2], fractions, strict=True))


def _about(centre: np.ndarray, linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The 2 by 3 matrix of a linear map about a centre, followed by a shift."""
    return np.column_stack([linear, centre + shift - linear @ centre])
