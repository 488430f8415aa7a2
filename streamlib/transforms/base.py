"""What a built-in transform is."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from streamlib._base.randomness import Draws
from streamlib._data.columns import Column

from .pixels import Pixels

Operation = Callable[..., Any]


class Transform(ABC):
    """An operation for `map` that keeps no state, and takes its random numbers from `draws` alone.

    The planner may therefore move a shuffle past it, and give it a whole column at a time.
    """

    _random = False  # whether it draws
    _user_code = False  # whether it calls functions of the user's
    _fusable = False  # whether it has `_onto`

    def __call__(self, *values: Any) -> Any:
        """Called directly, it draws from `random`, which a seed or the user step around it has set."""
        return self._row(Draws(random.getrandbits(64) if self._random else 0), *values)

    @abstractmethod
    def _row(self, draws: Draws, *values: Any) -> Any:
        """Transform one row."""

    def _column(self, draws: Draws, column: Column) -> Column | None:
        """Transform every row at once, with exactly the result of `_row` on each. Each draw is an array.

        None declines, and the rows go through `_row` one by one. That is also the answer to a column with a bad row
        in it, which `_row` then finds and explains.
        """
        return None

    def _onto(self, draws: Draws, pixels: Pixels) -> None:
        """Do to a stack of images exactly what `_row` does to each. Each draw is one number, or one for each."""
        raise NotImplementedError

    def _as_array(self, value: Any) -> Any:
        """The value as an array, if that is how `_row` would take it."""
        return value


def built_in(operation: Operation) -> Transform | None:
    """The operation as a transform, unless it is the user's own or a subclass with its own `__call__`."""
    if isinstance(operation, Transform) and type(operation).__call__ is Transform.__call__:
        return operation
    return None


def any_user_code(operations: Iterable[Operation]) -> bool:
    return any(each is None or each._user_code for each in map(built_in, operations))


def any_random(operations: Iterable[Operation]) -> bool:
    return any(each is not None and each._random for each in map(built_in, operations))


def in_columns(transforms: Iterable[Transform], draws: Draws, column: Column) -> Column | None:
    """`in_turn` for a whole column, unless one of them declines."""
    for each in transforms:
        if (made := each._column(draws.branch() if each._random else draws, column)) is None:
            return None
        column = made
    return column


def in_turn(operations: Iterable[Operation], draws: Draws, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Apply operations to one row. Only the random ones use up draws, so like chains draw alike."""
    for operation in operations:
        if transform := built_in(operation):
            result = transform._row(draws.branch() if transform._random else draws, *values)
        else:
            result = operation(*values)
        values = result if isinstance(result, tuple) else (result,)
    return values
