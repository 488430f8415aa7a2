"""What a transform is. It checks its arguments in the constructor, keeps each under its own name, and has:

    _row      transforms one row
    _column   optional: transforms a block of rows at once
    _random   True if it takes numbers from `draws`. Without it, the first draw raises
    _recipe   what a cache's key holds of it. Write it only if an argument is not kept under its own name

`fusion.py` also asks for:

    _merged_after  optional: a faster transform that does the work of the last few before this, and then its own
    _image_shape   optional: the shape of its result, if that is always a uint8 image of one shape

Most transforms subclass `arrays.ArrayTransform` or a class of `vision.base`, which write `_row` and `_column` for them.
"""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from streamlib._base import checks, dtypes
from streamlib._base.randomness import Draws
from streamlib._data.columns import Column
from streamlib._graph.recipe import Recipe

Operation = Callable[..., Any]


class Transform(ABC):
    """An operation for `map` that keeps no state, and takes its random numbers from `draws` alone.

    The planner may therefore move a shuffle past it, and give it a whole column at a time.
    """

    _random = False
    _image_shape: tuple[int, ...] | None = None

    def __call__(self, *values: Any) -> Any:
        """Transform one row, outside a pipeline or within a function of your own.

        A random transform then draws from Python's `random`, which a seed or the step around it has set.

        Args:
            *values: One value for each input column.
        """
        return self._row(Draws(random.getrandbits(64)) if self._random else _NoDraws(self), *values)

    @abstractmethod
    def _row(self, draws: Draws, *values: Any) -> Any:
        """Transform one row."""

    def _column(self, draws: Draws, column: Column) -> Column | None:
        """Transform every row at once, with exactly the result of `_row` on each. Each draw is an array.

        None declines, and the rows go through `_row` one by one. That is also the answer to a column with a bad row
        in it, which `_row` then finds and explains.
        """
        return None

    def _merged_after(self, before: list[Operation]) -> list[Operation] | None:
        """What replaces all those and this. Its results, draws and errors must be theirs."""
        return None

    def _recipe(self) -> Recipe:
        return recipe_of(self)


class Container(Transform):
    """A transform made of other transforms and of the user's functions."""

    def __init__(self, transforms: Sequence[Operation]) -> None:
        if not isinstance(transforms, list | tuple):
            raise TypeError(f"transforms must be a list of transforms or functions, got {transforms!r}.")
        if not transforms:
            raise ValueError("transforms list can not be empty: pass at least one transform or function.")
        for index, each in enumerate(transforms):
            checks.function(f"transforms[{index}]", each)
            if isinstance(each, type) and issubclass(each, Transform):
                raise TypeError(f"transforms[{index}] is the class {each.__name__}: write {each.__name__}(...).")
        self.transforms = list(transforms)  # programs append to it, before they pass this to `map`


class _NoDraws(Draws):
    """For a transform that is not marked random. It has no key, so any draw ends in `__getattr__`."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Transform) -> None:
        self._owner = owner

    def __getattr__(self, name: str) -> Any:
        raise TypeError(f"{type(self._owner).__name__} uses `draws`, so its class must state `_random = True`.")

    def __bool__(self) -> bool:
        raise TypeError(f"{type(self._owner).__name__} tests its `params`, so it must have `_draw_params`.")


def draws_for(transform: Transform, draws: Draws) -> Draws:
    """Only random transforms use up draws, so like chains draw alike."""
    return draws.branch() if transform._random else draws if isinstance(transform, Container) else _NoDraws(transform)


def built_in(operation: Operation) -> Transform | None:
    """The operation as a transform, unless it is the user's own or a subclass with its own `__call__`."""
    if isinstance(operation, Transform) and type(operation).__call__ is Transform.__call__:
        return operation
    return None


def is_user_code(operation: Operation) -> bool:
    """Whether it is a function of the user's, or holds one."""
    members = operation.transforms if isinstance(operation, Container) else ()
    return built_in(operation) is None or any(map(is_user_code, members))


def any_random(operations: Iterable[Operation]) -> bool:
    return any(each is not None and each._random for each in map(built_in, operations))


def in_columns(transforms: Iterable[Any], draws: Draws, column: Column) -> Column | None:
    """`in_turn` for a whole column, unless one of them declines."""
    for each in transforms:
        if (column := each._column(draws_for(each, draws), column)) is None:
            return None
    return column


def in_turn(operations: Iterable[Operation], draws: Draws, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Apply operations to one row."""
    for operation in operations:
        transform = built_in(operation)
        result = transform._row(draws_for(transform, draws), *values) if transform else operation(*values)
        values = result if isinstance(result, tuple) else (result,)
    return values


def recipe_of(transform: Transform, **arguments: Any) -> Recipe:
    """Its name, and its constructors' arguments: from `arguments`, or else from the attribute of the same name.

    One that equals its default, or repeats it for each channel, is left out. So a new argument keeps old keys valid.
    Old pickles, and the keys of version 1, also need its default to be an attribute of the class, not of the instance.
    """
    kind, values = type(transform), vars(transform) | arguments
    constructors = [vars(base)["__init__"] for base in reversed(kind.__mro__[:-1]) if "__init__" in vars(base)]
    parameters = {
        each.name: each for init in constructors for each in [*inspect.signature(init).parameters.values()][1:]
    }
    settings, contents = {}, list[Any]()
    for name, parameter in sorted(parameters.items()):
        if name not in values:
            if getattr(kind, name, ...) is parameter.default:
                continue
            raise TypeError(f"{kind.__name__} must keep its argument as `self.{name}`, or pass it on in `_recipe`.")
        value, default = values[name], parameter.default
        if isinstance(value, np.dtype) and default not in (None, parameter.empty):
            default = dtypes.to_numpy(default)
        value, default = _plain(value, contents), _plain(default, [])
        if parameter.default is parameter.empty or default not in (value, *_repeated(value)):
            settings[name] = ascii(value)  # as text, or None and False would count as absent
    return Recipe("legacy." * kind.__module__.endswith(".legacy") + kind.__name__, settings, contents)


def _repeated(value: Any) -> list[Any]:
    return value[:1] if isinstance(value, list) and value == value[:1] * len(value) else []


def _plain(value: Any, contents: list[Any]) -> Any:
    """Numbers, text and lists of them. Any other object moves to `contents`."""
    if isinstance(value, list | tuple):
        return [_plain(item, contents) for item in value]
    if isinstance(value, Enum | np.dtype):
        return value.name
    if value is None or isinstance(value, int | float | str | bytes | slice):
        return value
    contents.append(value)
    return ...
