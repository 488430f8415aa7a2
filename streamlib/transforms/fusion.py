"""Neighbouring image transforms as one, which hand `Pixels` to each other instead of finished arrays."""

import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from streamlib._base.machine_code import load_kernels
from streamlib._base.randomness import Draws
from streamlib._data.block import BLOCK_BYTES
from streamlib._data.columns import Column, cells
from streamlib.workers import empty

from .base import Container, Operation, Transform, built_in, draws_for, in_columns, in_turn
from .pixels import KERNELS, Pixels

_PIECE_BYTES = 1 << 20


class Fusable(Transform):
    """A transform that can be part of a fused run. `vision.base.StackTransform` writes `_fuse` for its subclasses."""

    _fuses = True  # False in a subclass that takes more than an image

    @abstractmethod
    def _fuse(self, draws: Draws, pixels: Pixels) -> None:
        """Do to a stack of images exactly what `_row` does to each. Each draw is one number, or one for each."""


def fused(operations: Iterable[Operation], *, compiled: bool = False, grain: int = 1) -> list[Operation]:
    """The operations, with one `Fused` for each run of those that can be. `grain` is the size of a batch to come."""
    found: list[Any] = []
    for fuses, group in groupby(_merged(operations), fusable):
        run = list(group)
        if fuses and found and (first := built_in(found[-1])) and first._image_shape:  # noqa: SLF001
            found[-1] = FusedInPieces(first, Fused(run, True), grain)
        else:
            found += [Fused(run, compiled)] if fuses and (compiled or len(run) > 1) else run
    return found


def _merged(operations: Iterable[Operation]) -> list[Operation]:
    found: list[Operation] = []
    for operation in operations:
        merged = found and (transform := built_in(operation)) and transform._merged_after(found)  # noqa: SLF001
        found = merged or [*found, operation]
    return found


def fusable(operation: Operation) -> bool:
    if not isinstance(transform := built_in(operation), Fusable) or not transform._fuses:  # noqa: SLF001
        return False
    return not isinstance(operation, Container) or all(map(fusable, operation.transforms))


class Fused(Container, Fusable):
    """It is not `_random`, so that its members branch from the very draws that they would be given without it."""

    def __init__(self, members: list[Operation], compiled: bool) -> None:
        self.transforms = members
        self._compiled = compiled  # whether columns may go through the kernel

    def suits_kernel(self, shape: tuple[int, ...]) -> bool:
        """Whether a column of uint8 images of this shape would end in the kernel."""
        pixels = Pixels(np.zeros((1, *shape), np.uint8), column=True)
        try:
            self._fuse(Draws(0), pixels)
        except Exception:  # the first row will report it
            return False
        return pixels.suits_kernel

    def noted(self, draws: Draws, images: np.ndarray) -> Pixels:
        """The images, with all that is to be done to them."""
        self._fuse(draws, pixels := Pixels(images, compiled=self._compiled))
        return pixels

    def _fuse(self, draws: Draws, pixels: Pixels) -> None:
        fuse_each(self.transforms, draws, pixels)

    def _row(self, draws: Draws, *values: Any) -> Any:
        for index, member in enumerate(self.transforms):
            image: Any = values[0] if len(values) == 1 else None
            if getattr(member, "_pil", True) is None and is_pil(image):  # it takes PIL images as arrays
                image = np.asarray(image)
            if _images(image, 2, 32):
                pixels = Pixels(image[None])
                fuse_each(self.transforms[index:], draws, pixels)
                return pixels.result()[0]
            values = in_turn((member,), draws, values)
        return values

    def _column(self, draws: Draws, column: Column) -> Column | None:
        if _images(column, 3, 4):
            return as_pixels(self, draws, column, self._compiled)
        return in_columns(self.transforms, draws, column)


class FusedInPieces(Container):
    """A transform that makes images of one shape, row by row, and the fused run after it.

    The run takes a few images at a time, while they are in the cache, and writes its result straight into the ring.
    """

    def __init__(self, first: Transform, run: Fused, grain: int) -> None:
        self.transforms = [first, run]
        self._first, self._run, self._grain = first, run, grain
        load_kernels(KERNELS)  # the planner makes one of these, so forked workers inherit them

    def _row(self, draws: Draws, *values: Any) -> Any:
        return in_turn(self.transforms, draws, values)

    def _column(self, draws: Draws, column: Column) -> Column | None:
        shape = self._first._image_shape or ()  # noqa: SLF001
        try:
            trial = self._run.noted(Draws(0), np.zeros((1, *shape), np.uint8))
            if len(column) > self._grain and len(column) * prod(trial.shape) * trial.dtype.itemsize > 2 * BLOCK_BYTES:
                return None  # row by row, it is cut into blocks
            result, values = empty((len(column), *trial.shape[1:]), trial.dtype), iter(cells(column))
            images, drawn = np.empty((-(-_PIECE_BYTES // prod(shape)), *shape), np.uint8), draws.drawn
            for start in range(0, len(column), len(images)):
                keys = draws.key[start : start + len(images)]
                for image, key, value in zip(images, keys.tolist(), values, strict=False):
                    (image[...],) = in_turn([self._first], own := Draws(key, drawn), (value,))
                own = Draws(keys, own.drawn)
                self._run.noted(own, images[: len(keys)]).write(result[start : start + len(keys)])
                draws.drawn = own.drawn
        except Exception:  # the rows will report it
            return None
        return result


def fuse_each(members: Sequence[Any], draws: Draws, pixels: Pixels) -> None:
    for member in members:
        member._fuse(draws_for(member, draws), pixels)


def as_pixels(transform: Fusable, draws: Draws, column: Any, compiled: bool = False) -> Column | None:
    """`_column`, by way of `_fuse`."""
    pixels = Pixels(column, column=True, compiled=compiled)
    try:
        transform._fuse(draws, pixels)
        return pixels.result()
    except Exception:  # OpenCV has a class of its own
        return None


def is_pil(value: Any) -> bool:
    return (pillow := sys.modules.get("PIL.Image")) is not None and isinstance(value, pillow.Image)


def _images(value: Any, least: int, most: int) -> bool:
    return type(value) is np.ndarray and least <= value.ndim <= most and value.dtype.kind in "buif"
