"""Transforms made of other transforms and of the user's functions."""

from collections.abc import Sequence
from typing import Any

from streamlib._base.randomness import Draws
from streamlib._data.columns import Column

from .arrays import fraction
from .base import Container, Operation, Transform, any_random, built_in, in_columns, in_turn
from .fusion import Fusable, fuse_each, fused, is_pil
from .pixels import Pixels


class Compose(Container, Fusable):
    """Apply each transform to what the one before returned.

    As in MindSpore, a direct call returns a tuple, even of one value, if a PIL image went in or was made on the way, so
    programs write `compose(image)[0]`. With arrays alone it never returns a tuple of one, which MindSpore's does when
    it holds `RandomOrder` or `RandomErasing`.

    Args:
        transforms: A list of transforms and functions of your own, in any mix. They may pass on arrays, PIL images or
            several columns.

    Example:
        >>> ds.transforms.Compose([ds.transforms.PadEnd([3]), np.negative])([1, 2]).tolist()
        [-1, -2, 0]
    """

    @property
    def _random(self) -> bool:  # type: ignore[override]
        return any_random(self.transforms)

    def _fuse(self, draws: Draws, pixels: Pixels) -> None:
        fuse_each(self.transforms, draws, pixels)

    def _row(self, draws: Draws, *values: Any) -> Any:
        pillow = any(map(is_pil, values))
        for each in fused(self.transforms):
            values = in_turn((each,), draws, values)
            pillow = pillow or any(map(is_pil, values))
        return values if pillow else _unwrapped(values)

    def _column(self, draws: Draws, column: Column) -> Column | None:
        operations = fused(self.transforms)
        members = [each for each in map(built_in, operations) if each and _takes_columns(each)]
        return in_columns(members, draws, column) if len(members) == len(operations) else None


class RandomApply(Container):
    """Apply all the transforms in turn to some rows, and none to the others.

    Args:
        transforms: A list of transforms and functions of your own, in any mix. They may pass on arrays, PIL images or
            several columns.
        prob: The probability, from 0 to 1, that a row is changed.

    Example:
        >>> ds.transforms.RandomApply([abs], prob=1.0)(-3)
        3
    """

    _random = True

    def __init__(self, transforms: Sequence[Operation], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = fraction("prob", prob)

    def _row(self, draws: Draws, *values: Any) -> Any:
        return _unwrapped(in_turn(fused(self.transforms), draws, values) if draws.uniform() < self.prob else values)


class RandomChoice(Container):
    """Apply one of the transforms to each row, each as likely as the others.

    Args:
        transforms: A list of transforms and functions of your own, in any mix. They may pass on arrays, PIL images or
            several columns.

    Example:
        >>> ds.transforms.RandomChoice([min, max])([1, 2]) in (1, 2)
        True
    """

    _random = True

    def _row(self, draws: Draws, *values: Any) -> Any:
        return _unwrapped(in_turn([self.transforms[draws.below(len(self.transforms))]], draws, values))


class RandomOrder(Container):
    """Apply all the transforms to each row, in a uniformly random order.

    Args:
        transforms: A list of transforms and functions of your own, in any mix. They may pass on arrays, PIL images or
            several columns.
    """

    _random = True

    def _row(self, draws: Draws, *values: Any) -> Any:
        left = list(self.transforms)
        order = [left.pop(draws.below(len(left))) for _ in self.transforms]
        return _unwrapped(in_turn(order, draws, values))


def _unwrapped(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else values


def _takes_columns(transform: Transform) -> bool:
    return type(transform)._column is not Transform._column
