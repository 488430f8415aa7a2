"""What a built-in transform is."""

from abc import ABC, abstractmethod
from typing import Any

from ..columns import Column


class Transform(ABC):
    """An operation for `map` that keeps no state and draws nothing from the global generators.

    The planner may therefore move a shuffle past it, and give it a whole column at a time.
    """

    @abstractmethod
    def __call__(self, *values: Any) -> Any:
        """Transform one row."""

    def _column(self, column: Column) -> Column | None:
        """Transform every row at once, with exactly the result of calling on each.

        None declines, and the rows go through `__call__` one by one. That is also the answer to a column with a bad
        row in it, which `__call__` then finds and explains.
        """
        return None
