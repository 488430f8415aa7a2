"""What a sampler is. `_api/samplers.py` has the ones that users pick from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks

from .recipe import Recipe

Order = Callable[[np.ndarray], np.ndarray]  # from positions in the epoch to indices of the source


class Population(NamedTuple):
    """What a sampler chooses among."""

    size: int
    labels: Any = None


class BaseSampler:
    num_samples: int | None = None
    dataset_size = 0
    _child: Any = None

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = checks.sample_count(num_samples)

    def add_child(self, sampler: Any) -> None:
        """Choose among the rows that another sampler has chosen. Call it before you give this one to a dataset.

        Args:
            sampler: The child. A sampler can have only one.
        """
        if self._child is not None:
            raise RuntimeError("This sampler has a child already. Add the new one to that child.")
        self._child = sampler

    def get_child(self) -> Any:
        """Return the sampler that `add_child` was given, or None."""
        return self._child

    def get_num_samples(self) -> int | None:
        """Return this sampler's `num_samples`, or None if it has none."""
        return self.num_samples


class BuiltinSampler(BaseSampler):
    """A pure function of the rows, a random key and the position."""

    _kind: str  # of its recipe
    _shard: tuple[int, int] | None = None

    def __init__(self, num_samples: int | None, **shown: object) -> None:
        super().__init__(num_samples)
        self._shown = shown

    def __repr__(self) -> str:
        shown = self._recipe().settings
        return (
            f"{type(self).__name__}({', '.join(f'{key}={value}' for key, value in shown.items() if value is not None)})"
        )

    def _recipe(self) -> Recipe:
        return Recipe(self._kind, self._shown | {"num_samples": self.num_samples})

    def _count(self, rows: Population) -> int:
        available = self._available(rows)
        return min(available, self.num_samples or available)

    def _available(self, rows: Population) -> int:
        raise NotImplementedError

    def _order(self, rows: Population, key: int) -> Order:
        raise NotImplementedError
