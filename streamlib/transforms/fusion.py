"""Neighbouring image transforms as one, which hand `Pixels` to each other instead of finished arrays."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from streamlib._base.randomness import Draws
from streamlib._data.columns import Column

from .base import Operation, Transform, built_in, in_columns, in_turn
from .pixels import Pixels


def fused(operations: Iterable[Operation], *, compiled: bool = False) -> list[Operation]:
    """The operations, with one `Fused` for each run of those that can be."""
    found: list[Operation] = []
    for fuses, group in groupby(operations, fusable):
        run: list[Any] = list(group)
        found += [Fused(run, compiled)] if fuses and (compiled or len(run) > 1) else run
    return found


def fusable(operation: Operation) -> bool:
    return (transform := built_in(operation)) is not None and transform._fusable


class Fused(Transform):
    """It is not `_random`, so that its members branch from the very draws that they would be given without it."""

    def __init__(self, members: list[Transform], compiled: bool) -> None:
        self._members = members
        self._compiled = compiled  # whether columns may go through the kernel

    def suits_kernel(self, shape: tuple[int, ...]) -> bool:
        """Whether a column of uint8 images of this shape would end in the kernel."""
        pixels = Pixels(np.zeros((1, *shape), np.uint8), column=True)
        try:
            self._onto(Draws(0), pixels)
        except Exception:  # the first row will report it
            return False
        return pixels.suits_kernel

    def _onto(self, draws: Draws, pixels: Pixels) -> None:
        onto_each(self._members, draws, pixels)

    def _row(self, draws: Draws, *values: Any) -> Any:
        for place, member in enumerate(self._members):
            if len(values) == 1 and _images(image := member._as_array(values[0]), 2, 32):
                pixels = Pixels(image[None])
                onto_each(self._members[place:], draws, pixels)
                return pixels.result()[0]
            values = in_turn((member,), draws, values)
        return values

    def _column(self, draws: Draws, column: Column) -> Column | None:
        if _images(column, 3, 4):
            return as_pixels(self, draws, column, self._compiled)
        return in_columns(self._members, draws, column)


def onto_each(members: Sequence[Any], draws: Draws, pixels: Pixels) -> None:
    for member in members:
        member._onto(draws.branch() if member._random else draws, pixels)


def as_pixels(transform: Transform, draws: Draws, column: Any, compiled: bool = False) -> Column | None:
    """`_column`, by way of `_onto`."""
    pixels = Pixels(column, column=True, compiled=compiled)
    try:
        transform._onto(draws, pixels)
        return pixels.result()
    except Exception:  # OpenCV has a class of its own
        return None


def _images(value: Any, least: int, most: int) -> bool:
    return type(value) is np.ndarray and least <= value.ndim <= most and value.dtype.kind in "buif"
