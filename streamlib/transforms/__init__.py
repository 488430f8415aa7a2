"""General transforms. Pass them to `map`, alone or in a list with your own functions, or call them directly.

A transform never changes its input. A bad argument fails in the constructor. Bad data is a `RuntimeError`, which in a
pipeline names the row. Unlike MindSpore's, these transforms take empty arrays, and bytes as text.
"""

from streamlib._base import compat

from .containers import Compose as Compose
from .containers import RandomApply as RandomApply
from .containers import RandomChoice as RandomChoice
from .containers import RandomOrder as RandomOrder
from .shapes import Concatenate as Concatenate
from .shapes import Duplicate as Duplicate
from .shapes import PadEnd as PadEnd
from .shapes import Slice as Slice
from .values import Fill as Fill
from .values import Mask as Mask
from .values import OneHot as OneHot
from .values import Relational as Relational
from .values import TypeCast as TypeCast

__all__ = [name for name, value in globals().items() if callable(value)]  # the classes and functions above
__getattr__ = compat.module_getattr("transforms")
