"""Data types, under MindSpore's names. They are also at the top level, as in `streamlib.float32`.

Wherever one is taken, a NumPy dtype, a name such as `"float32"` or MindSpore's own dtype will do too.

- `bool_` and `string`
- `int8` (`byte`), `int16` (`short`), `int32` (`intc`) and `int64` (`intp`)
- `uint8` (`ubyte`), `uint16` (`ushort`), `uint32` (`uintc`) and `uint64` (`uintp`)
- `float16` (`half`), `float32` (`single`) and `float64` (`double`)
- `complex64` and `complex128`
"""

from streamlib._base.dtypes import *  # noqa: F403
from streamlib._base.dtypes import DType as DType
from streamlib._base.dtypes import __all__ as __all__
