"""Transforms made of other transforms and of the user's functions."""

import sys
from collections.abc import Sequence
from typing import Any

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._data.columns import Column

from .arrays import fraction
from .base import Operation, Transform, any_random, any_user_code, built_in, in_columns, in_turn
from .fusion import fusable, fused, onto_each
from .pixels import Pixels


class _Container(Transform):
    def __init__(self, transforms: Sequence[Operation]) -> None:
        if not isinstance(transforms, list | tuple):
            raise TypeError(f"transforms must be a list of transforms or functions, got {transforms!r}.")
        if not transforms:
            raise ValueError("transforms list can not be empty: pass at least one transform or function.")
        for place, each in enumerate(transforms):
            checks.function(f"transforms[{place}]", each)
            if isinstance(each, type) and issubclass(each, Transform):
                raise TypeError(f"transforms[{place}] is the class {each.__name__}: write {each.__name__}(...).")
        self.transforms = list(transforms)  # programs append to it, before they pass this to `map`

    @property
    def _user_code(self) -> bool:  # type: ignore[override]
        return any_user_code(self.transforms)


class Compose(_Container):
    """Apply each of `transforms` to what the one before returned.

    As in MindSpore, a direct call returns a tuple, even of one value, if a PIL image went in or was made on the way.
    """

    @property
    def _random(self) -> bool:  # type: ignore[override]
        return any_random(self.transforms)

    @property
    def _fusable(self) -> bool:  # type: ignore[override]
        return all(map(fusable, self.transforms))

    def _onto(self, draws: Draws, pixels: Pixels) -> None:
        onto_each(self.transforms, draws, pixels)

    def _row(self, draws: Draws, *values: Any) -> Any:
        pillow = _any_pillow(values)
        for each in fused(self.transforms):
            values = in_turn((each,), draws, values)
            pillow = pillow or _any_pillow(values)
        return values if pillow else _unwrapped(values)

    def _column(self, draws: Draws, column: Column) -> Column | None:
        operations = fused(self.transforms)
        members = [each for each in map(built_in, operations) if each and _takes_columns(each)]
        return in_columns(members, draws, column) if len(members) == len(operations) else None


class RandomApply(_Container):
    """With probability `prob` apply all of `transforms`, and otherwise none."""

    _random = True

    def __init__(self, transforms: Sequence[Operation], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = fraction("prob", prob)

    def _row(self, draws: Draws, *values: Any) -> Any:
        return _unwrapped(in_turn(fused(self.transforms), draws, values) if draws.uniform() < self.prob else values)


class RandomChoice(_Container):
    """Apply one of `transforms`, each as likely as the others."""

    _random = True

    def _row(self, draws: Draws, *values: Any) -> Any:
        return _unwrapped(in_turn([self.transforms[draws.below(len(self.transforms))]], draws, values))


class RandomOrder(_Container):
    """Apply all of `transforms`, in a random order."""

    _random = True

    def _row(self, draws: Draws, *values: Any) -> Any:
        left = list(self.transforms)
        order = [left.pop(draws.below(len(left))) for _ in self.transforms]
        return _unwrapped(in_turn(order, draws, values))


def _unwrapped(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else values


def _any_pillow(values: tuple[Any, ...]) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and any(isinstance(value, pillow.Image) for value in values)


def _takes_columns(transform: Transform) -> bool:
    return type(transform)._column is not Transform._column
