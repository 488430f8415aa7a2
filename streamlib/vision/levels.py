"""Transforms that give each level of a channel a new one."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import recipe_of

from . import arguments
from .arguments import LARGEST, Floats, Ints
from .base import BYTES, INTERPOLATED, DrawnTransform, ImageTransform, Sometimes
from .libraries import Image, ImageOps, cv2

_LEVELS = np.arange(256, dtype=np.uint8)


class Invert(ImageTransform):
    """Replace each value x by 255 - x, whatever the image's type.

    A PIL image stays a PIL image.

    Example:
        >>> ds.vision.Invert()(np.array([[0, 200]], np.uint8)).tolist()
        [[255, 55]]
    """

    _dtypes = INTERPOLATED

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _inverted(image)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageOps.invert(image)


class Solarize(ImageTransform):
    """Replace each value x within a range by 255 - x.

    A PIL image becomes an array.

    Args:
        threshold: The least value that is changed, or the range's (min, max), from 0 to 255. A min that equals the max
            means the same as that one number.

    Example:
        >>> ds.vision.Solarize(128)(np.array([[100, 200]], np.uint8)).tolist()
        [[100, 55]]
    """

    _dtypes = INTERPOLATED

    def __init__(self, threshold: float | Floats) -> None:
        ends = (threshold, threshold) if isinstance(threshold, Real) else threshold
        self.threshold = arguments.interval("threshold", ends, 0, 255)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _looked_up(image, self._solarized(_LEVELS)) if image.dtype == np.uint8 else self._solarized(image)

    def _solarized(self, values: np.ndarray) -> np.ndarray:
        low, high = self.threshold
        chosen = (values >= low) & (values <= (high if high > low else np.inf))
        return np.ascontiguousarray(np.where(chosen, _inverted(values), values))


class Posterize(ImageTransform):
    """Keep only the highest bits of each value of a uint8 image.

    A PIL image becomes an array.

    Args:
        bits: How many are kept, from 0 to 8.

    Example:
        >>> ds.vision.Posterize(2)(np.array([[100, 200]], np.uint8)).tolist()
        [[64, 192]]
    """

    _dtypes = BYTES

    def __init__(self, bits: int) -> None:
        self.bits = checks.integer("bits", bits, 0, 8)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return np.bitwise_and(image, np.uint8(256 - (256 >> self.bits)), order="C")


class Equalize(ImageTransform):
    """Spread the levels of each channel of a uint8 image, so that its histogram is flat.

    As in MindSpore, OpenCV does it for arrays and Pillow for PIL images, and the two differ by a few levels. A PIL
    image stays a PIL image.
    """

    _dtypes = BYTES

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return cv2.merge(list(map(cv2.equalizeHist, cv2.split(image)))).reshape(image.shape)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageOps.equalize(image)


class AutoContrast(ImageTransform):
    """Stretch each channel of a uint8 image, so that its darkest level becomes 0 and its lightest 255.

    A PIL image stays a PIL image.

    Args:
        cutoff: The percentage of the pixels at each end that do not count, from 0 to below 50. MindSpore rounds it
            down to a whole number for arrays.
        ignore: A level, or a list of them, that does not count, such as that of the background.

    Example:
        >>> ds.vision.AutoContrast()(np.array([[10, 11, 15]], np.uint8)).tolist()
        [[0, 51, 255]]
    """

    _dtypes = BYTES

    def __init__(self, cutoff: float = 0.0, ignore: Ints | None = None) -> None:
        self.cutoff = arguments.number("cutoff", cutoff, 0, 50)
        if cutoff == 50:
            raise ValueError("cutoff must be below 50, or no pixel counts.")
        levels = () if ignore is None else ignore if isinstance(ignore, list | tuple) else (ignore,)
        self.ignore = [checks.integer("ignore", level, 0, 255) for level in levels]

    def _recipe(self) -> Recipe:
        return recipe_of(self, ignore=self.ignore or None)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return cv2.merge(list(map(self._stretched, cv2.split(image)))).reshape(image.shape)

    def _stretched(self, plane: np.ndarray) -> np.ndarray:
        counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel()
        if self.ignore:
            counts[self.ignore] = 0
        running = counts.cumsum(dtype=np.float64)
        cut = running[-1] * self.cutoff // 100
        low, high = running.searchsorted((cut + 1, running[-1] - cut)).tolist()
        if high <= low:
            return plane
        scale = np.float32(255 / (high - low))  # in MindSpore's precision, as the levels are rounded down
        return _looked_up(plane, _LEVELS * scale - np.float32(low) * scale)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageOps.autocontrast(image, self.cutoff, self.ignore)


class AdjustGamma(ImageTransform):
    """Raise an image to a power: a uint8 value x becomes `255 * gain * (x / 255) ** gamma`, at most 255.

    Floats are taken to lie from 0 to 1. As in MindSpore, they become `(gain * x) ** gamma`, clipped to that range. A
    PIL image stays a PIL image. One with alpha keeps that, whereas MindSpore leaves the whole image as it is. It also
    takes frames, (..., H, W, C), and treats them all alike.

    Args:
        gamma: The power. Above 1 darkens, and below 1 lightens.
        gain: The factor. A negative one is refused, whereas MindSpore's values wrap around.

    Example:
        >>> ds.vision.AdjustGamma(2)(np.array([[0, 128, 255]], np.uint8)).tolist()
        [[0, 64, 255]]
    """

    _takes_frames = True
    _dtypes = tuple(map(np.dtype, ("uint8", "float16", "float32", "float64")))

    def __init__(self, gamma: float, gain: float = 1) -> None:
        self.gamma = arguments.number("gamma", gamma, 0, LARGEST)
        self.gain = arguments.number("gain", gain, 0, LARGEST)

    def _table(self) -> np.ndarray:
        return np.minimum(255.999 * self.gain * (_LEVELS / 255) ** self.gamma, 255).astype(np.uint8)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8:
            return _looked_up(image, self._table())
        return ((image * self.gain).clip(0, 1) ** self.gamma).astype(image.dtype, order="C", copy=False)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        if image.mode not in ("L", "LA", "RGB", "RGBA"):
            raise fault(self, f"a PIL image must be grey or RGB, got mode {image.mode!r}. Call its convert('RGB').")
        tables = [_LEVELS if band == "A" else self._table() for band in image.getbands()]
        return image.point(np.concatenate(tables).tolist())


class RandomInvert(Sometimes):
    """Do `Invert` in some rows.

    A PIL image becomes an array.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.
    """

    _plain = Invert()


class RandomEqualize(Sometimes):
    """Do `Equalize` in some rows.

    A PIL image becomes an array.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.
    """

    _plain = Equalize()


class RandomAutoContrast(Sometimes):
    """Do `AutoContrast` in some rows.

    A PIL image becomes an array.

    Args:
        cutoff: The percentage of the pixels at each end that do not count, from 0 to below 50.
        ignore: A level, or a list of them, that does not count.
        prob: The probability, from 0 to 1, that a row is changed.
    """

    def __init__(self, cutoff: float = 0.0, ignore: Ints | None = None, prob: float = 0.5) -> None:
        super().__init__(prob)
        self._plain = plain = AutoContrast(cutoff, ignore)
        self.cutoff, self.ignore = plain.cutoff, plain.ignore

    def _recipe(self) -> Recipe:
        return recipe_of(self, ignore=self.ignore or None)


class RandomPosterize(DrawnTransform):
    """Do `Posterize` with a random number of bits.

    A PIL image becomes an array.

    Args:
        bits: The (min, max) of the bits that are kept, from 1 to 8, or one number for both.
    """

    _dtypes = BYTES

    def __init__(self, bits: Ints = (8, 8)) -> None:
        self.bits = _whole_range("bits", (bits, bits) if isinstance(bits, Integral) else bits, 1, 8)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[ImageTransform]:
        return [Posterize(_draw_within(draws, *self.bits))]


class RandomSolarize(DrawnTransform):
    """Do `Solarize` with a random range, whose two ends are drawn apart. If they are equal, it reaches up to 255.

    A PIL image becomes an array.

    Args:
        threshold: The (min, max) of each end, from 0 to 255.
    """

    _dtypes = INTERPOLATED

    def __init__(self, threshold: Ints = (0, 255)) -> None:
        self.threshold = _whole_range("threshold", threshold, 0, 255)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[ImageTransform]:
        return [Solarize(sorted(_draw_within(draws, *self.threshold) for _ in range(2)))]


def _whole_range(name: str, value: Any, least: int, most: int) -> tuple[int, ...]:
    arguments.interval(name, value, least, most)
    return tuple(checks.integer(name, end, least) for end in value)


def _draw_within(draws: Draws, low: int, high: int) -> int:
    return low + draws.below(high - low + 1)


def _inverted(values: np.ndarray) -> np.ndarray:
    """Clipped to the type's range."""
    return cv2.addWeighted(values, -1, values, 0, 255).reshape(values.shape)


def _looked_up(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A table of floats is clipped, and rounded down."""
    table = table if table.dtype == np.uint8 else table.clip(0, 255).astype(np.uint8)
    return cv2.LUT(image.reshape(len(image), -1), table).reshape(image.shape)
