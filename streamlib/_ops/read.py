"""The step of an indexable source: a sampler makes a stream of indices, and this turns them into rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from streamlib._base import checks
from streamlib._graph.contract import Rows, Step


class Read(Step):
    """`apply` gets a block without columns, whose `origin` holds the indices to read."""

    rows, reads = Rows.ONE, True
    locate: Callable[[int], str] | None = "source index {}".format
    names: tuple[str, ...]

    @abstractmethod
    def __len__(self) -> int: ...

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self.names

    def image_shape(self, name: str) -> tuple[int, ...] | None:
        """The shape of a column's rows, if they are uint8 images of one size."""
        return None

    def strided(self) -> Read:
        """The step for a reader that takes images in any memory layout."""
        return self

    def labels_in(self, name: str) -> np.ndarray:
        """Each row's class by this column, for `PKSampler`."""
        checks.choice("class_column", name, ["label"])
        return self.labels()

    def labels(self) -> np.ndarray:
        """Each row's class, for `PKSampler`."""
        raise ValueError(
            f"PKSampler is not supported by {self.label}, which has no classes. Use WeightedRandomSampler."
        )
