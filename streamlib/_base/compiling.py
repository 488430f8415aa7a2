"""How kernels are compiled. Importing this loads numba."""

from collections.abc import Callable
from functools import partial
from pickle import UnpicklingError
from typing import Any, cast

import numba
import numpy.ma  # noqa: F401  (numba would import it at the first call, once in every worker)

# Kernels only fill arrays that they are given, so they need no reference counts.
_compile: Any = partial(cast(Any, numba.njit), _nrt=False, nogil=True, error_model="numpy")

helper = partial(_compile, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def kernel(*signatures: str) -> Callable[[Any], Any]:
    """Compile now, through numba's cache. That is beside the kernel's source, or else in the user's cache folder."""

    def compiled(function: Any) -> Any:
        try:
            return _compile(list(signatures), cache=True)(function)
        except (RuntimeError, OSError, EOFError, UnpicklingError):  # no folder is writable, or it is full or damaged
            return _compile(list(signatures))(function)

    return compiled
