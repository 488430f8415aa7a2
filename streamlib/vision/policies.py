"""Augmentation policies, which draw plain transforms and their strengths."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import Container, Operation, in_turn

from . import arguments
from .affine import Affine
from .arguments import LARGEST, Ints
from .base import BYTES, DrawnTransform, ImageTransform
from .color import AdjustBrightness, AdjustContrast, AdjustSaturation, AdjustSharpness
from .enums import AutoAugmentPolicy, Inter
from .levels import AutoContrast, Equalize, Invert, Posterize, Solarize
from .rotation import Rotate
from .subpolicies import SUBPOLICIES
from .warping import warp_filter

# What RandAugment and TrivialAugmentWide draw from. The order decides the draws for a seed, so it never changes.
_OPERATIONS = (
    "Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness", "Color", "Contrast",
    "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize",
)  # fmt: skip
_WITH_FACTOR: dict[str, Callable[[float], ImageTransform]] = {
    "Brightness": AdjustBrightness,
    "Color": AdjustSaturation,
    "Contrast": AdjustContrast,
    "Sharpness": AdjustSharpness,
}
_WITHOUT_STRENGTH = {"AutoContrast": AutoContrast(), "Equalize": Equalize(), "Invert": Invert()}


class _Reach(NamedTuple):
    """What each kind of operation does at full strength."""

    shear: float = 0.3  # radians
    pixels: int | None = None  # of a shift. None is 150/331 of the side
    degrees: float = 30
    factor: float = 0.9  # added to 1, or taken from it
    bits: int = 4  # that are dropped
    levels: int = 255  # by which the threshold of `Solarize` falls, to 0


class _Policy(DrawnTransform):
    _dtypes = BYTES
    _reach = _Reach()

    def __init__(self, interpolation: Inter, fill_value: Ints) -> None:
        self.interpolation = warp_filter("interpolation", interpolation)
        self.fill_value = arguments.colour(fill_value)

    def _checked_size(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        size = super()._checked_size(shape, dtype)
        if shape[2:] != (3,):
            raise fault(self, f"the image must be RGB, of shape (H, W, 3), got {shape}. Apply it before ToTensor.")
        return size

    def _draw_plain(self, draws: Draws, name: str, strength: float, height: int, width: int) -> list[ImageTransform]:
        """An operation at a strength from 0 to 1, in a random one of its two directions."""
        signed, reach = strength * (-1, 1)[draws.below(2)], self._reach
        warp = self.interpolation, self.fill_value
        match name:
            case "Identity":
                return []
            case "ShearX" | "ShearY":
                return [Affine(0, (0, 0), 1, _along(name, math.degrees(signed * reach.shear)), *warp)]
            case "TranslateX" | "TranslateY":
                side = width if name == "TranslateX" else height
                share = int(signed * (reach.pixels or 150 / 331 * side)) / side
                return [Affine(0, _along(name, min(max(share, -1), 1)), 1, 0, *warp)]
            case "Rotate":
                return [Rotate(signed * reach.degrees, self.interpolation, fill_value=self.fill_value)]
            case "Posterize":
                return [Posterize(round(8 - strength * reach.bits))]
            case "Solarize":
                return [Solarize(round(reach.levels * (1 - strength), 6))]
        return [_WITH_FACTOR[name](1 + signed * reach.factor) if name in _WITH_FACTOR else _WITHOUT_STRENGTH[name]]


class RandAugment(_Policy):
    """Apply a few random operations at one strength (Cubuk et al., 2020).

    Each is one of 14, all equally likely: none, `AutoContrast`, `Equalize`, or one of the following. At full strength
    it shears along x or y by 0.3 radians, shifts along x or y by 45% of the side, turns by 30 degrees, scales the
    brightness, saturation, contrast or sharpness by 1 ± 0.9, keeps 4 bits, or solarizes every level. Both directions
    are equally likely.

    The image must be RGB, of uint8. A PIL image becomes an array.

    In this and the other policies, a shift is as in the papers. MindSpore 2.10 multiplies it by the image's side once
    more, which leaves nothing but `fill_value`. It also draws `AutoContrast` twice as often as the others, and mixes
    up the channels of `fill_value` when it turns an image.

    Args:
        num_ops: How many operations each image gets.
        magnitude: The strength, from 0 to `num_magnitude_bins - 1`, which is full strength.
        num_magnitude_bins: The number of strengths.
        interpolation: `Inter.NEAREST`, `LINEAR`, `CUBIC` or `AREA`.
        fill_value: The colour outside a moved image: one level, or (R, G, B).

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.RandAugment(num_ops=2, magnitude=9)(image).shape
        (40, 60, 3)
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Ints = 0,
    ) -> None:
        self.num_ops = checks.integer("num_ops", num_ops, 0, LARGEST)
        self.num_magnitude_bins = checks.integer("num_magnitude_bins", num_magnitude_bins, 2, LARGEST)
        self.magnitude = checks.integer("magnitude", magnitude, 0, self.num_magnitude_bins - 1)
        super().__init__(interpolation, fill_value)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[ImageTransform]:
        names = [_draw_one(draws, _OPERATIONS) for _ in range(self.num_ops)]
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        return [plain for name in names for plain in self._draw_plain(draws, name, strength, height, width)]


class TrivialAugmentWide(_Policy):
    """Apply one of the operations of `RandAugment`, at a random strength (Müller and Hutter, 2021).

    Full strength is more than there: a shear by 0.99 radians, a shift by 32 pixels, a turn by 135 degrees, a factor of
    1 ± 0.99, or 2 bits kept.

    The image must be RGB, of uint8. A PIL image becomes an array.

    Args:
        num_magnitude_bins: The number of strengths, from none to full, which are all equally likely.
        interpolation: `Inter.NEAREST`, `LINEAR`, `CUBIC` or `AREA`.
        fill_value: The colour outside a moved image: one level, or (R, G, B).

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.TrivialAugmentWide()(image).shape
        (40, 60, 3)
    """

    _reach = _Reach(shear=0.99, pixels=32, degrees=135, factor=0.99, bits=6)

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Inter = Inter.NEAREST, fill_value: Ints = 0
    ) -> None:
        self.num_magnitude_bins = checks.integer("num_magnitude_bins", num_magnitude_bins, 2, LARGEST)
        super().__init__(interpolation, fill_value)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[ImageTransform]:
        name, magnitude = _draw_one(draws, _OPERATIONS), draws.below(self.num_magnitude_bins)
        return self._draw_plain(draws, name, magnitude / (self.num_magnitude_bins - 1), height, width)


class AutoAugment(_Policy):
    """Apply a random one of 25 learned subpolicies (Cubuk et al., 2019).

    A subpolicy is two operations, each with a probability and a strength. They are those of `RandAugment`, and
    `Invert`. The image must be RGB, of uint8. A PIL image becomes an array.

    Args:
        policy: The data set that they were learned on, as an `AutoAugmentPolicy`.
        interpolation: `Inter.NEAREST`, `LINEAR`, `CUBIC` or `AREA`.
        fill_value: The colour outside a moved image: one level, or (R, G, B).

    Example:
        >>> image = np.zeros((32, 32, 3), np.uint8)
        >>> ds.vision.AutoAugment(ds.vision.AutoAugmentPolicy.CIFAR10)(image).shape
        (32, 32, 3)
    """

    _reach = _Reach(levels=256)

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Ints = 0,
    ) -> None:
        self.policy = arguments.member("policy", policy, AutoAugmentPolicy)
        super().__init__(interpolation, fill_value)

    def _draw_params(self, draws: Draws, height: int, width: int) -> list[ImageTransform]:
        chosen = _draw_subpolicy(draws, SUBPOLICIES[self.policy])
        return [plain for name, level in chosen for plain in self._draw_plain(draws, name, level / 9, height, width)]


class RandomSelectSubpolicy(Container):
    """Apply a random one of your subpolicies to each row, each as likely as the others.

    Args:
        policy: A list of subpolicies. Each is a list of pairs, (transform, probability), which are applied in turn,
            each with its probability. Unlike in MindSpore, a transform may also be a function of your own.

    Example:
        >>> policy = [[(ds.vision.Invert(), 1.0), (ds.vision.Rotate(30), 0.5)], [(ds.vision.Equalize(), 0.8)]]
        >>> ds.vision.RandomSelectSubpolicy(policy)(np.zeros((40, 60, 3), np.uint8)).shape
        (40, 60, 3)
    """

    _random = True

    def __init__(self, policy: Sequence[Sequence[tuple[Operation, float]]]) -> None:
        self.policy = [
            [_step(f"policy[{outer}][{inner}]", step) for inner, step in enumerate(_filled(f"policy[{outer}]", steps))]
            for outer, steps in enumerate(_filled("policy", policy))
        ]
        super().__init__([operation for steps in self.policy for operation, _ in steps])

    def _row(self, draws: Draws, *values: Any) -> Any:
        results = in_turn(_draw_subpolicy(draws, self.policy), draws, values)
        return results[0] if len(results) == 1 else results


def _filled(name: str, value: Any) -> list[Any]:
    if isinstance(value, list | tuple) and not value:
        raise ValueError(f"{name} can not be empty.")
    return arguments.items(name, value, "a list")


def _step(name: str, value: Any) -> tuple[Operation, float]:
    operation, prob = arguments.items(name, value, "a pair (transform, probability)", 2)
    checks.function(f"The transform of {name}", operation)
    return operation, arguments.number(f"The probability of {name}", prob, 0, 1)


def _draw_one(draws: Draws, choices: Sequence[Any]) -> Any:
    return choices[draws.below(len(choices))]


def _draw_subpolicy(draws: Draws, policy: Sequence[Sequence[tuple[Any, float]]]) -> list[Any]:
    return [operation for operation, prob in _draw_one(draws, policy) if draws.uniform() < prob]


def _along(name: str, amount: float) -> tuple[float, float]:
    return (amount, 0) if name.endswith("X") else (0, amount)
