"""Checks of the kinds of argument that several image transforms take."""

import math
from enum import Enum
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamlib._base import checks

LARGEST = 2**24

Size = int | tuple[int, int] | list[int]
Ints = int | tuple[int, ...] | list[int]
Floats = tuple[float, ...] | list[float]

Member = TypeVar("Member", bound=Enum)


class Margins(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not (math.isfinite(value) and least <= float(value) <= most):
        raise ValueError(f"{name} is not within the required interval of [{least}, {most}]: got {value}.")
    return float(value)


def positive(name: str, value: Any, most: float = math.inf) -> float:
    if number(name, value, most=most) <= 0:
        raise ValueError(f"{name} must be greater than 0, got {value}.")
    return float(value)


def items(name: str, value: Any, form: str, *lengths: int) -> list[Any]:
    """A list, tuple or 1-D array of one of these lengths, or else of any but 0."""
    found = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(found, list | tuple) or not found or (lengths and len(found) not in lengths):
        raise TypeError(f"{name} must be {form}, got {value!r}.")
    return list(found)


def interval(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    low, high = pair(name, value, "a pair (min, max)", least, most)
    if low > high:
        raise ValueError(f"{name} should be in (min,max) format, got {value!r}.")
    return low, high


def pair(name: str, value: Any, form: str, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    first, second = (number(name, each, least, most) for each in items(name, value, form, 2))
    return first, second


def either_way(name: str, value: Any) -> tuple[float, float]:
    """A (min, max), or a number n for (-n, n)."""
    return interval(name, (-number(name, value, 0), value) if isinstance(value, Real) else value)


def scale_and_ratio(scale: Any, ratio: Any) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ranges of a random box: its share of the image's area, and its width over its height."""
    scales, ratios = interval("scale", scale, 0, LARGEST), interval("ratio", ratio, 0, LARGEST)
    positive("scale[1]", scales[1])
    positive("ratio[0]", ratios[0])
    return scales, ratios


def two_ints(name: str, value: Any, form: str, least: int) -> tuple[int, int]:
    """A pair, or one number for both."""
    both = [value] * 2 if isinstance(value, Integral) else items(name, value, f"an int or {form}", 2)
    first, second = (checks.integer(name, each, least, LARGEST) for each in both)
    return first, second


def size(value: Any) -> tuple[int, int]:
    return two_ints("size", value, "(height, width)", 1)


def margins(value: Any) -> Margins:
    """One number for all sides, (left and right, top and bottom), or all four."""
    sides = [value] if isinstance(value, Integral) else items("padding", value, "an int, or 2 or 4 of them", 2, 4)
    return Margins(*[checks.integer("padding", side, 0, LARGEST) for side in sides] * (4 // len(sides)))


def colour(value: Any) -> tuple[int, ...]:
    levels = [value] * 3 if isinstance(value, Integral) else items("fill_value", value, "an int or (R, G, B)", 3)
    return tuple(checks.integer("fill_value", level, 0, 255) for level in levels)


def member(name: str, value: Any, kind: type[Member]) -> Member:
    """Plain numbers are refused, as OpenCV's and Pillow's constants mean other things."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be one of {', '.join(f'{kind.__name__}.{m.name}' for m in kind)}, got {value!r}.")
    return value
