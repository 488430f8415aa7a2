"""Transforms that change an array's values or their type."""

import operator as python
from enum import IntEnum
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.dtypes import bool_, to_numpy
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe

from .arrays import ArrayTransform, Constant, fault, fraction, is_numeric, number_type, type_name
from .base import recipe_of
from .fusion import Fusable
from .pixels import Pixels


class TypeCast(ArrayTransform, Fusable):
    """Convert numbers to another type.

    Floats become integers by dropping the fraction, and integers that do not fit wrap round. A NaN, or a float outside
    an integer type's range, is an error, where MindSpore gives an arbitrary number. For text, use `text.ToNumber`.

    Args:
        data_type: The new type: streamlib's, such as `ds.float32`, or NumPy's.

    Example:
        >>> ds.transforms.TypeCast(ds.int32)([1.9, -1.9]).tolist()
        [1, -1]
    """

    _elementwise = True

    def __init__(self, data_type: Any) -> None:
        self.data_type = to_numpy(data_type)

    def _fuse(self, draws: Draws, pixels: Pixels) -> None:
        if self.data_type.kind in {"f": "bf", "c": ""}.get(pixels.dtype.kind, "buif"):  # no value can be refused
            pixels.cast(self.data_type)
        else:
            pixels.replace(self._stack(pixels.settle()))

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        source, target = rows.dtype, self.data_type
        if target.kind == "U" and source.kind == "U":
            return rows.copy()
        if target.kind == "U" or not is_numeric(rows) or (source.kind == "c" and target.kind != "c"):
            way_out = "Use text.ToNumber." if source.kind in "SUO" and target.kind != "U" else "Map a function instead."
            name = "string" if target.kind == "U" else target
            raise fault(self, f"{type_name(rows)} cannot be cast to {name}. {way_out}")
        if source.kind == "f" and target.kind in "iu" and rows.size:  # out of range, the result depends on the CPU
            limits = np.iinfo(target)
            for value in float(rows.min()), float(rows.max()):
                if not limits.min - 1 < value < limits.max + 1:
                    raise fault(self, f"{value} is out of range for {target}. Clip the values, or use a wider type.")
        with np.errstate(over="ignore"):
            return rows.astype(target, order="C")


class OneHot(ArrayTransform):
    """Turn a label into `num_classes` values, or several labels into a row of values for each.

    Axes of length 1 are dropped. The type is the label's own, or float64 with smoothing. A label that is negative or
    too large is an error. Each of several labels is smoothed as one label would be, whereas MindSpore leaves the
    label's own value low in some rows.

    Args:
        num_classes: How many classes there are.
        smoothing_rate: The share, from 0 to 1, that is spread evenly over all the classes.

    Example:
        >>> ds.transforms.OneHot(3)(1).tolist()
        [0, 1, 0]
    """

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = checks.integer("num_classes", num_classes, 1)
        self.smoothing_rate = fraction("smoothing_rate", smoothing_rate)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        shape = [size for size in rows.shape[1:] if size != 1]
        if len(shape) > 1:
            raise fault(self, f"it takes one label or a list of them, got an array of shape {rows.shape[1:]}.")
        encoded = self._encoded(rows, np.dtype(np.float64) if self.smoothing_rate else rows.dtype)
        return encoded.reshape(len(rows), *(size for size in (*shape, self.num_classes) if size != 1))

    def _encoded(self, labels: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if labels.dtype.kind not in "iu":
            raise fault(self, f"labels must be of int type, got {type_name(labels)}. TypeCast them first.")
        for label in (int(labels.min()), int(labels.max())) if labels.size else ():
            if not 0 <= label < self.num_classes:
                raise fault(self, f"labels must be in [0, {self.num_classes - 1}], got {label}. Check num_classes.")
        share = self.smoothing_rate / self.num_classes
        encoded = np.full((labels.size, self.num_classes), share, dtype)
        encoded[np.arange(labels.size), labels.ravel()] = 1 - self.smoothing_rate + share
        return encoded.reshape(*labels.shape, self.num_classes)


class Fill(ArrayTransform):
    """Set every element to one value, keeping the shape and the type.

    Args:
        fill_value: A number or text. One that the input's type cannot hold, such as -1 for uint8, is an error;
            MindSpore cuts or wraps it.

    Example:
        >>> ds.transforms.Fill(7)([1, 2]).tolist()
        [7, 7]
    """

    _elementwise = True

    def __init__(self, fill_value: str | bytes | float) -> None:
        self._value = Constant.scalar(self, "fill_value", fill_value)

    def _recipe(self) -> Recipe:
        return recipe_of(self, fill_value=self._value)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        return np.full(rows.shape, self._value.like(rows), object if rows.dtype == object else None)


class Relational(IntEnum):
    """How `Mask` compares an element with its constant.

    `EQ` is ==, `NE` is !=, `GT` is >, `GE` is >=, `LT` is < and `LE` is <=.
    """

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


class Mask(ArrayTransform):
    """Give 1 where an element's comparison with a constant holds, and 0 elsewhere.

    Args:
        operator: The comparison, as a `Relational`.
        constant: A number or text. Integers are compared with it as it is given, whereas MindSpore first turns 1.5 into
            1, or -1 into 255 for uint8.
        dtype: The result's type: bool or a type of numbers.

    Example:
        >>> ds.transforms.Mask(ds.transforms.Relational.NE, 0, ds.int32)([5, 3, 0]).tolist()
        [1, 1, 0]
    """

    _elementwise = True

    def __init__(self, operator: Relational, constant: str | bytes | float, dtype: Any = bool_) -> None:
        if not isinstance(operator, Relational):
            raise TypeError(f"operator must be a Relational, such as Relational.EQ, got {operator!r}.")
        self._compare = getattr(python, operator.name.lower())
        self._constant = Constant.scalar(self, "constant", constant)
        self.dtype = number_type("dtype", dtype)

    def _recipe(self) -> Recipe:
        return recipe_of(self, operator=self._compare.__name__, constant=self._constant)

    def _stack(self, rows: np.ndarray) -> np.ndarray:
        self._constant.check_kind(rows)
        # Integers are compared with the constant as given, floats with its nearest value: float32 0.1 equals 0.1.
        constant = self._constant.value if rows.dtype.kind in "biu" else self._constant.like(rows)
        return self._compare(rows, constant).astype(self.dtype)
