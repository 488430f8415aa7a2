"""Changes of colour and sharpness, which blend an image with a duller one."""

from itertools import permutations
from numbers import Real
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib.transforms.arrays import fault

from . import arguments
from .arguments import LARGEST, Floats
from .base import INTERPOLATED, DrawnTransform, ImageTransform, Sometimes
from .libraries import Image, ImageEnhance, cv2

_ORDERS = list(permutations(range(4)))
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


class AdjustBrightness(ImageTransform):
    """Multiply an image by a factor. Integers are rounded, and clipped to their type's range.

    A PIL image stays a PIL image.

    Args:
        brightness_factor: 0 gives black, 1 changes nothing, and 2 doubles each value.

    Example:
        >>> ds.vision.AdjustBrightness(2)(np.array([[10, 200]], np.uint8)).tolist()
        [[20, 255]]
    """

    _dtypes = INTERPOLATED

    def __init__(self, brightness_factor: float) -> None:
        self.brightness_factor = arguments.number("brightness_factor", brightness_factor, 0, LARGEST)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _brightness(image, self.brightness_factor).reshape(image.shape)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageEnhance.Brightness(image).enhance(self.brightness_factor)


class AdjustContrast(ImageTransform):
    """Move an image away from its mean grey level, or towards it.

    An array must be RGB, of uint8 or floats. A PIL image stays a PIL image.

    Args:
        contrast_factor: 0 gives one grey, 1 changes nothing, and 2 doubles the contrast.
    """

    def __init__(self, contrast_factor: float) -> None:
        self.contrast_factor = arguments.number("contrast_factor", contrast_factor, 0, LARGEST)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _contrast(_rgb(self, image), self.contrast_factor).astype(image.dtype, copy=False)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageEnhance.Contrast(image).enhance(self.contrast_factor)


class AdjustSaturation(ImageTransform):
    """Move each pixel away from its grey level, or towards it.

    An array must be RGB, of uint8 or floats. A PIL image stays a PIL image.

    Args:
        saturation_factor: 0 gives greys, 1 changes nothing, and 2 doubles the saturation.
    """

    def __init__(self, saturation_factor: float) -> None:
        self.saturation_factor = arguments.number("saturation_factor", saturation_factor, 0, LARGEST)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _saturation(_rgb(self, image), self.saturation_factor).astype(image.dtype, copy=False)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageEnhance.Color(image).enhance(self.saturation_factor)


class AdjustHue(ImageTransform):
    """Turn each pixel's hue.

    An array must be RGB, of uint8 or floats. The hue of floats turns as that of uint8 does, whereas MindSpore treats
    them as bytes. A PIL image stays a PIL image, and keeps its alpha, which MindSpore makes opaque.

    Args:
        hue_factor: The share of a full turn, from -0.5 to 0.5.
    """

    def __init__(self, hue_factor: float) -> None:
        self.hue_factor = arguments.number("hue_factor", hue_factor, -0.5, 0.5)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _hue(_rgb(self, image), self.hue_factor).astype(image.dtype, copy=False)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        turned = _hue_pil(image, self.hue_factor) if len(image.getbands()) >= 3 else image.copy()
        if image.mode == "RGBA":
            turned.putalpha(image.getchannel("A"))
        return turned


class AdjustSharpness(ImageTransform):
    """Blur or sharpen an image. Its outermost pixels stay.

    A PIL image becomes an array.

    Args:
        sharpness_factor: 0 blurs, 1 changes nothing, and 2 sharpens.
    """

    _dtypes = INTERPOLATED

    def __init__(self, sharpness_factor: float) -> None:
        self.sharpness_factor = arguments.number("sharpness_factor", sharpness_factor, 0, LARGEST)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _sharpness(image, self.sharpness_factor)


class Grayscale(ImageTransform):
    """Give each pixel its grey level.

    An array must be RGB, of uint8 or floats, or have one channel. A PIL image stays a PIL image.

    Args:
        num_output_channels: 1 gives the shape (H, W), and 3 gives (H, W, 3) with three equal channels.

    Example:
        >>> ds.vision.Grayscale()(np.array([[[255, 0, 0]]], np.uint8)).tolist()
        [[76]]
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = checks.integer("num_output_channels", num_output_channels, 1)
        if num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, got {num_output_channels}.")

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        grey = image if image.shape[2:] in ((), (1,)) else cv2.cvtColor(_rgb(self, image), cv2.COLOR_RGB2GRAY)
        grey = grey.reshape(image.shape[:2]).astype(image.dtype, order="C")
        return grey if self.num_output_channels == 1 else np.dstack([grey] * 3)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        grey = image.convert("L")
        return grey if self.num_output_channels == 1 else grey.convert("RGB")


class RandomColor(DrawnTransform):
    """Do `AdjustSaturation` with a random factor.

    An array must be RGB, of uint8 or floats. A PIL image stays a PIL image.

    Args:
        degrees: The factor's (min, max). 0 gives greys, and 1 changes nothing.
    """

    def __init__(self, degrees: Floats = (0.1, 1.9)) -> None:
        self.degrees = arguments.interval("degrees", degrees, 0, LARGEST)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[ImageTransform]:
        return [AdjustSaturation(draws.uniform(*self.degrees))]

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return params[0](image)


class RandomAdjustSharpness(Sometimes):
    """Do `AdjustSharpness` in some rows.

    A PIL image becomes an array.

    Args:
        degree: The factor. 0 blurs, 1 changes nothing, and 2 sharpens.
        prob: The probability, from 0 to 1, that a row is changed.
    """

    def __init__(self, degree: float, prob: float = 0.5) -> None:
        super().__init__(prob)
        self.degree = arguments.number("degree", degree, 0, LARGEST)
        self._plain = AdjustSharpness(degree)


class RandomColorAdjust(ImageTransform):
    """Change the brightness, contrast, saturation and hue by random amounts, in a random order.

    An array must be RGB, of uint8 or floats. The hue of floats turns as that of uint8 does, whereas MindSpore treats
    them as bytes. A PIL image stays a PIL image. With a hue of 0 that step is skipped, whereas MindSpore's trip through
    HSV moves a PIL image's pixels by up to about 10 levels.

    Args:
        brightness: The factor's (min, max), or a number n for (max(0, 1 - n), 1 + n). A factor of 1 changes nothing.
        contrast: The same, for the contrast.
        saturation: The same, for the saturation.
        hue: The (min, max) of the share of a full turn, from -0.5 to 0.5, or a number n for (-n, n).

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.RandomColorAdjust(brightness=0.4, hue=0.1)(image).shape
        (40, 60, 3)
    """

    def __init__(
        self,
        brightness: float | Floats = (1, 1),
        contrast: float | Floats = (1, 1),
        saturation: float | Floats = (1, 1),
        hue: float | Floats = (0, 0),
    ) -> None:
        self.brightness = _around("brightness", brightness, 1, 0, LARGEST)
        self.contrast = _around("contrast", contrast, 1, 0, LARGEST)
        self.saturation = _around("saturation", saturation, 1, 0, LARGEST)
        self.hue = _around("hue", hue, 0, -0.5, 0.5)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[tuple[int, float]]:
        """(which of the four, by how much), without those that would change nothing."""
        amounts = [draws.uniform(*ends) for ends in (self.brightness, self.contrast, self.saturation, self.hue)]
        order = _ORDERS[draws.below(len(_ORDERS))]
        return [(which, amounts[which]) for which in order if amounts[which] != (1, 1, 1, 0)[which]]

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        result = _rgb(self, image)
        for which, amount in params:
            result = (_brightness, _contrast, _saturation, _hue)[which](result, amount)
        return result.astype(image.dtype, copy=False)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        image = image.copy()
        for which, amount in params:
            if which < 3:
                enhancer = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[which]
                image = enhancer(image).enhance(amount)
            elif len(image.getbands()) >= 3:
                image = _hue_pil(image, amount)
        return image


class RandomGrayscale(ImageTransform):
    """In some rows, give all three channels of an RGB image its grey level.

    An image of one channel stays as it is. A PIL image stays a PIL image.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.
    """

    def __init__(self, prob: float = 0.1) -> None:
        self.prob = arguments.number("prob", prob, 0, 1)

    def _draw_params(self, draws: Draws, height: int, width: int) -> bool:
        return draws.uniform() < self.prob

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        if image.shape[2:] in ((), (1,)):
            return image.copy()
        rgb = _rgb(self, image)
        return _grey(rgb).astype(image.dtype, copy=False) if params else image.copy()

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return image.convert("L").convert("RGB") if params and image.mode != "L" else image.copy()


class RandomSharpness(ImageTransform):
    """Blur or sharpen an image by a random factor.

    A PIL image stays a PIL image.

    Args:
        degrees: The factor's (min, max). 0 blurs, 1 changes nothing, and 2 sharpens.
    """

    def __init__(self, degrees: Floats = (0.1, 1.9)) -> None:
        self.degrees = arguments.interval("degrees", degrees, 0, LARGEST)

    def _draw_params(self, draws: Draws, height: int, width: int) -> float:
        return draws.uniform(*self.degrees)

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        if image.dtype not in INTERPOLATED:
            raise fault(self, f"cannot filter {image.dtype}. Cast it to uint8 or float32.")
        return _sharpness(image, params)

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return ImageEnhance.Sharpness(image).enhance(params)


def _around(name: str, value: Any, centre: float, least: float, most: float) -> tuple[float, float]:
    if isinstance(value, Real):
        reach = arguments.number(name, value, 0, most)
        return max(centre - reach, least), centre + reach
    return arguments.interval(name, value, least, most)


def _rgb(transform: ImageTransform, image: np.ndarray) -> np.ndarray:
    """A copy, in one of the two types whose colours OpenCV converts."""
    if image.shape[2:] != (3,) or (image.dtype != np.uint8 and image.dtype.kind != "f"):
        raise fault(
            transform,
            f"the image must be RGB, uint8 or floats of shape (H, W, 3), got {image.dtype} of shape {image.shape}.",
        )
    return image.astype(np.uint8 if image.dtype == np.uint8 else np.float32, order="C")


def _blend(image: np.ndarray, other: np.ndarray, amount: float) -> np.ndarray:
    """1 gives the image, 0 the other. Integers are rounded, and clipped to their type's range."""
    return cv2.addWeighted(image, amount, other, 1 - amount, 0)


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _brightness(image: np.ndarray, amount: float) -> np.ndarray:
    return cv2.addWeighted(image, amount, image, 0, 0)


def _contrast(image: np.ndarray, amount: float) -> np.ndarray:
    mean = cv2.mean(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[0]
    return cv2.addWeighted(image, amount, image, 0, (1 - amount) * (round(mean) if image.dtype == np.uint8 else mean))


def _saturation(image: np.ndarray, amount: float) -> np.ndarray:
    return _blend(image, _grey(image), amount)


def _sharpness(image: np.ndarray, amount: float) -> np.ndarray:
    blurred = image.copy()  # whose outermost pixels stay
    blurred[1:-1, 1:-1] = cv2.filter2D(image, -1, _SMOOTH).reshape(image.shape)[1:-1, 1:-1]
    return _blend(image, blurred, amount).reshape(image.shape)


def _hue(image: np.ndarray, turns: float) -> np.ndarray:
    hsv: np.ndarray = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    if image.dtype == np.uint8:
        hsv[..., 0] += np.uint8(int(turns * 255) % 256)
    else:
        hsv[..., 0] = (hsv[..., 0] + turns * 360) % 360
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def _hue_pil(image: Image.Image, turns: float) -> Image.Image:
    hue, *others = image.convert("HSV").split()
    turned = hue.point([(level + int(turns * 255)) % 256 for level in range(256)])
    return Image.merge("HSV", (turned, *others)).convert(image.mode)
