"""The transforms that behaved differently under `transforms.py_transforms`."""

from typing import Any

import numpy as np

from streamlib._base.randomness import Draws

from . import containers
from .base import in_turn
from .fusion import fused
from .values import OneHot


class OneHotOp(OneHot):
    """Always float64, and the labels keep their shape, whatever it is."""

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        return self._encoded(rows, np.dtype(np.float64))


class Compose(containers.Compose):
    """A direct call always returns a tuple."""

    def _row(self, draws: Draws, *values: Any) -> tuple[Any, ...]:
        return in_turn(fused(self.transforms), draws, values)


PY_TRANSFORMS = {"Compose": Compose, "OneHotOp": OneHotOp}
