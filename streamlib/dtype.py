"""Data types, under MindSpore's names. Wherever one is taken, a NumPy dtype, a name or MindSpore's own will do."""

from streamlib._base.dtypes import *  # noqa: F403
from streamlib._base.dtypes import DType as DType
from streamlib._base.dtypes import __all__ as __all__
