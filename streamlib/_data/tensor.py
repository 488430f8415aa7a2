"""What iterators yield without `output_numpy`."""

from typing import Any

import numpy as np

from . import sparse
from .trees import map_leaves


class _Text(str):
    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """For programs from the time when text arrived as bytes. It is decoded already."""
        return str(self)


class Tensor(np.ndarray):
    """What iterators give without `output_numpy`: a NumPy array that also has MindSpore's `asnumpy`."""

    def asnumpy(self) -> np.ndarray:
        """Return the same memory as a plain array."""
        return self.view(np.ndarray)

    def item(self, *args: Any) -> Any:
        """Return one element as a Python value. Text is a `str` that also answers `decode()`, for old programs.

        Args:
            *args: The element's index, as in `numpy.ndarray.item`.
        """
        value = super().item(*args)
        return _Text(value) if isinstance(value, str) else value


def as_tensor(cell: Any) -> Any:
    return cell.view(Tensor) if isinstance(cell, np.ndarray) else map_leaves(_leaf_as_tensor, cell)


def _leaf_as_tensor(leaf: Any) -> Any:
    if type(leaf) is sparse.Ragged:
        return sparse.unchecked(leaf.values.view(Tensor), leaf.offsets.view(Tensor))
    return leaf.view(Tensor) if type(leaf) is np.ndarray else leaf
