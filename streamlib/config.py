"""Settings for the whole process. An iterator reads them once, when it is created."""

import random

import numpy as np

from . import checks
from .settings import ErrorSamplesMode
from .settings import current as _current

__all__ = [
    "ErrorSamplesMode",
    "get_debug_mode",
    "get_error_samples_mode",
    "get_multiprocessing_start_method",
    "get_multiprocessing_timeout_interval",
    "get_num_parallel_workers",
    "get_prefetch_size",
    "get_seed",
    "set_debug_mode",
    "set_error_samples_mode",
    "set_multiprocessing_start_method",
    "set_multiprocessing_timeout_interval",
    "set_num_parallel_workers",
    "set_prefetch_size",
    "set_seed",
]

_UNSEEDED = 5489  # as in MindSpore, so that `set_seed(get_seed())` puts back either case


def set_seed(seed: int) -> None:
    """Fix every order and draw, and seed `random` and `numpy.random`. 5489 stands for no seed."""
    seed = checks.integer("seed", seed, 0, 2**32 - 1)
    _current.seed = None if seed == _UNSEEDED else seed
    random.seed(_current.seed)
    np.random.seed(_current.seed)


def get_seed() -> int:
    return _UNSEEDED if _current.seed is None else _current.seed


def set_num_parallel_workers(num: int) -> None:
    """The size of a pool whose steps leave `num_parallel_workers` as None."""
    _current.workers = checks.integer("num", num, 1)


def get_num_parallel_workers() -> int:
    return _current.workers_or_default()


def set_prefetch_size(size: int) -> None:
    """How many blocks each worker may be ahead of its reader. A bound in bytes holds as well."""
    _current.prefetch = checks.integer("size", size, 1)


def get_prefetch_size() -> int:
    return _current.prefetch


def set_debug_mode(debug_mode_flag: bool, debug_hook_list: None = None) -> None:
    """Run everything on the calling thread, where `pdb` works. The rows are the same."""
    checks.absent("debug_hook_list", debug_hook_list, "put a print or a breakpoint in a map instead")
    _current.debug = checks.flag("debug_mode_flag", debug_mode_flag)


def get_debug_mode() -> bool:
    return _current.debug


def set_multiprocessing_start_method(start_method: str = "fork") -> None:
    _current.start_method = checks.choice("start_method", start_method, ("fork", "spawn", "forkserver"))


def get_multiprocessing_start_method() -> str:
    return _current.start_method


def set_multiprocessing_timeout_interval(interval: int) -> None:
    """After this many seconds without data, warn with the step and the stack of each worker that is awaited."""
    _current.stall_seconds = checks.integer("interval", interval, 1)


def get_multiprocessing_timeout_interval() -> int:
    return _current.stall_seconds


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    if not isinstance(error_samples_mode, ErrorSamplesMode):
        raise TypeError(f"error_samples_mode must be an ErrorSamplesMode, got {error_samples_mode!r}.")
    _current.error_samples = error_samples_mode


def get_error_samples_mode() -> ErrorSamplesMode:
    return _current.error_samples
