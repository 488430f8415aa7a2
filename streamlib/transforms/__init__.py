"""General transforms, for `map` or to be called directly."""

from streamlib._base import compat

from .containers import Compose, RandomApply, RandomChoice, RandomOrder
from .shapes import Concatenate, Duplicate, PadEnd, Slice
from .values import Fill, Mask, OneHot, Relational, TypeCast

__all__ = [
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "PadEnd",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
]

__getattr__ = compat.module_getattr("transforms")
