"""What iterators yield without `output_numpy`."""

from typing import Any

import numpy as np

from . import sparse


class _Text(str):
    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """For programs from the time when text arrived as bytes. It is decoded already."""
        return str(self)


class Tensor(np.ndarray):
    """A NumPy array that also answers as MindSpore's tensors do."""

    def asnumpy(self) -> np.ndarray:
        """The same memory as a plain array."""
        return self.view(np.ndarray)

    def item(self, *args: Any) -> Any:
        value = super().item(*args)
        return _Text(value) if isinstance(value, str) else value


def as_tensor(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return cell.view(Tensor)
    if type(cell) is sparse.Ragged:
        return sparse.unchecked(cell.values.view(Tensor), cell.offsets.view(Tensor))
    return {key: as_tensor(value) for key, value in cell.items()} if type(cell) is dict else cell
