"""Settings for the whole process. An iterator reads them once, when it is created."""

import json
import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from streamlib._base import checks, compat
from streamlib._base.settings import ErrorSamplesMode
from streamlib._base.settings import current as _current
from streamlib._io.urls import is_url

__all__ = [
    "ErrorSamplesMode",
    "get_auto_num_workers",
    "get_auto_offload",
    "get_autotune_interval",
    "get_backend",
    "get_callback_timeout",
    "get_debug_mode",
    "get_download_cache",
    "get_dynamic_shape",
    "get_enable_autotune",
    "get_enable_shared_mem",
    "get_enable_watchdog",
    "get_error_samples_mode",
    "get_fast_recovery",
    "get_iterator_mode",
    "get_monitor_sampling_interval",
    "get_multiprocessing_start_method",
    "get_multiprocessing_timeout_interval",
    "get_num_parallel_workers",
    "get_numa_enable",
    "get_prefetch_size",
    "get_seed",
    "load",
    "set_auto_num_workers",
    "set_auto_offload",
    "set_autotune_interval",
    "set_backend",
    "set_callback_timeout",
    "set_debug_mode",
    "set_download_cache",
    "set_dynamic_shape",
    "set_enable_autotune",
    "set_enable_shared_mem",
    "set_enable_watchdog",
    "set_error_samples_mode",
    "set_fast_recovery",
    "set_iterator_mode",
    "set_monitor_sampling_interval",
    "set_multiprocessing_start_method",
    "set_multiprocessing_timeout_interval",
    "set_num_parallel_workers",
    "set_numa_enable",
    "set_prefetch_size",
    "set_seed",
    "set_sending_batches",
]

_UNSEEDED = 5489  # as in MindSpore, so that `set_seed(get_seed())` puts back either case


def set_seed(seed: int) -> None:
    """Fix every order and random draw, and seed `random` and `numpy.random` too. By default there is no seed.

    Args:
        seed: From 0 to 2**32 - 1. As in MindSpore, 5489 stands for no seed.

    Example:
        >>> ds.config.set_seed(7)
        >>> first, second = (ds.NumpySlicesDataset(np.arange(100)) for _ in range(2))
        >>> [int(x) for (x,) in first] == [int(x) for (x,) in second]
        True
    """
    seed = checks.integer("seed", seed, 0, 2**32 - 1)
    _current.seed = None if seed == _UNSEEDED else seed
    random.seed(_current.seed)
    np.random.seed(_current.seed)


def get_seed() -> int:
    """Return the seed, or 5489 if there is none."""
    return _UNSEEDED if _current.seed is None else _current.seed


def set_num_parallel_workers(num: int) -> None:
    """Set what `num_parallel_workers=None` means.

    By default it is this rank's share of the CPUs that affinity and the cgroup quota allow, and at most 32. The ranks
    on a machine divide their launcher's CPUs, and one that is bound to fewer gets those. Workers that read remote
    Parquet mostly wait, so by default they are at least 8, except under `Shuffle.BLOCKS`.

    Args:
        num: The number of worker processes in a pool.
    """
    _current.workers = checks.integer("num", num, 1)


def get_num_parallel_workers() -> int:
    """Return what `num_parallel_workers=None` means."""
    return _current.workers_or_default()


def set_prefetch_size(size: int) -> None:
    """Set how far each worker may be ahead of its reader. A bound in bytes holds as well.

    While the reader waits for one slow row, the other workers go on up to that bound in bytes.

    Args:
        size: The number of blocks of rows, 16 by default.
    """
    _current.prefetch = checks.integer("size", size, 1)


def get_prefetch_size() -> int:
    """Return how many blocks each worker may be ahead."""
    return _current.prefetch


def set_debug_mode(debug_mode_flag: bool, debug_hook_list: None = None) -> None:
    """Run everything on the calling thread, where `pdb` works. The rows are the same.

    Args:
        debug_mode_flag: Whether to do so.
        debug_hook_list: Must be None. Put a print or a breakpoint in a map instead.
    """
    checks.absent("debug_hook_list", debug_hook_list, "put a print or a breakpoint in a map instead")
    _current.debug = checks.flag("debug_mode_flag", debug_mode_flag)


def get_debug_mode() -> bool:
    """Return whether everything runs on the calling thread."""
    return _current.debug


def set_download_cache(folder: str | os.PathLike[str] | None, max_bytes: int | None = None) -> None:
    """Keep what is read from URLs on a local disk, so that later epochs and runs need not download it again.

    A machine's ranks and workers may share the folder. If the data is larger than `max_bytes`, the part that fits stays
    and the rest is downloaded each time. A file that has changed on its server is downloaded anew.

    Args:
        folder: Where to keep it. It is made if need be. None, the default, turns the cache off and deletes nothing.
        max_bytes: The most that the cache may hold, from 2 MiB up. It is needed with a folder, and unused without.

    Example:
        >>> ds.config.set_download_cache("downloads", 50 * 2**30)
        >>> ds.config.get_download_cache()[1] // 2**30
        50
        >>> ds.config.set_download_cache(None)
    """
    if folder is None:
        _current.download_cache = None
        return
    if not isinstance(folder, str | os.PathLike) or is_url(folder):
        raise TypeError("folder must be the path of a local folder, or None to turn the download cache off.")
    max_bytes = checks.integer("max_bytes", max_bytes, 2 << 20, 2**63 - 1)
    os.makedirs(folder, exist_ok=True)
    _current.download_cache = os.path.abspath(folder), max_bytes


def get_download_cache() -> tuple[str, int] | None:
    """Return the download cache's folder and `max_bytes`, or None if it is off."""
    return _current.download_cache


def set_backend(backend: str) -> None:
    """Choose where the pools of workers run.

    Args:
        backend: `"local"`, the default, or `"ray"` for the cluster that this process has joined, or else a new local
            one.
    """
    if checks.choice("backend", backend, ("local", "ray")) == "ray":
        from streamlib.workers import ray  # noqa: F401  (says how to install Ray, if it is missing)
    _current.backend = backend


def get_backend() -> str:
    """Return `"local"` or `"ray"`."""
    return _current.backend


def set_multiprocessing_start_method(start_method: str = "fork") -> None:
    """Choose how worker processes start.

    Args:
        start_method: `"fork"`, `"spawn"` or `"forkserver"`. Until this is called, it is `"fork"` on Linux and `"spawn"`
            elsewhere.
    """
    _current.start_method = checks.choice("start_method", start_method, ("fork", "spawn", "forkserver"))


def get_multiprocessing_start_method() -> str:
    """Return how worker processes start."""
    return _current.start_method


def set_multiprocessing_timeout_interval(interval: int) -> None:
    """Set how long a wait for data lasts before a warning shows the step and the stack of each awaited worker.

    Args:
        interval: In seconds, 300 by default.
    """
    _current.stall_seconds = checks.integer("interval", interval, 1)


def get_multiprocessing_timeout_interval() -> int:
    """Return the seconds without data after which there is a warning."""
    return _current.stall_seconds


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    """Choose whether a bad row raises an error, is skipped or is replaced.

    Args:
        error_samples_mode: An `ErrorSamplesMode`. The default is `RETURN`, which raises.
    """
    if not isinstance(error_samples_mode, ErrorSamplesMode):
        raise TypeError(f"error_samples_mode must be an ErrorSamplesMode, got {error_samples_mode!r}.")
    _current.error_samples = error_samples_mode


def get_error_samples_mode() -> ErrorSamplesMode:
    """Return the present `ErrorSamplesMode`."""
    return _current.error_samples


# The switches below have nothing left to do. They are checked and remembered, and change nothing.

_switches: dict[str, Any] = {}


def set_auto_num_workers(enable: bool) -> None:
    """Has no effect, as `num_parallel_workers=None` already chooses from the CPUs.

    Args:
        enable: What the getter is to return.
    """
    _switches["auto_num_workers"] = checks.flag("enable", enable)


def get_auto_num_workers() -> bool:
    """Return what `set_auto_num_workers` was given."""
    return _switches.get("auto_num_workers", False)


def set_auto_offload(offload: bool) -> None:
    """Has no effect, as there is no device queue.

    Args:
        offload: What the getter is to return.
    """
    _switches["auto_offload"] = checks.flag("offload", offload)


def get_auto_offload() -> bool:
    """Return what `set_auto_offload` was given."""
    return _switches.get("auto_offload", False)


def set_autotune_interval(interval: int) -> None:
    """Has no effect, as `num_parallel_workers=None` already chooses from the CPUs.

    Args:
        interval: What the getter is to return.
    """
    _switches["autotune_interval"] = checks.integer("interval", interval, 0)


def get_autotune_interval() -> int:
    """Return what `set_autotune_interval` was given."""
    return _switches.get("autotune_interval", 0)


def set_callback_timeout(timeout: int) -> None:
    """Has no effect, as there are no callbacks.

    Args:
        timeout: What the getter is to return.
    """
    _switches["callback_timeout"] = checks.integer("timeout", timeout, 1)


def get_callback_timeout() -> int:
    """Return what `set_callback_timeout` was given."""
    return _switches.get("callback_timeout", 60)


def set_dynamic_shape(is_dynamic: bool) -> None:
    """Has no effect, as shapes may always vary.

    Args:
        is_dynamic: What the getter is to return.
    """
    _switches["dynamic_shape"] = checks.flag("is_dynamic", is_dynamic)


def get_dynamic_shape() -> bool:
    """Return what `set_dynamic_shape` was given."""
    return _switches.get("dynamic_shape", False)


def set_enable_shared_mem(enable: bool) -> None:
    """Has no effect, as rows always travel in shared memory, which needs no `/dev/shm`.

    Args:
        enable: What the getter is to return.
    """
    _switches["enable_shared_mem"] = checks.flag("enable", enable)


def get_enable_shared_mem() -> bool:
    """Return what `set_enable_shared_mem` was given."""
    return _switches.get("enable_shared_mem", True)


def set_enable_watchdog(enable: bool) -> None:
    """Has no effect, as a worker's death is always noticed.

    Args:
        enable: What the getter is to return.
    """
    _switches["enable_watchdog"] = checks.flag("enable", enable)


def get_enable_watchdog() -> bool:
    """Return what `set_enable_watchdog` was given."""
    return _switches.get("enable_watchdog", True)


def set_fast_recovery(fast_recovery: bool) -> None:
    """Has no effect, as a resumed iterator always gives the same rows.

    Args:
        fast_recovery: What the getter is to return.
    """
    _switches["fast_recovery"] = checks.flag("fast_recovery", fast_recovery)


def get_fast_recovery() -> bool:
    """Return what `set_fast_recovery` was given."""
    return _switches.get("fast_recovery", True)


def set_monitor_sampling_interval(interval: int) -> None:
    """Has no effect, as there is no profiler that samples.

    Args:
        interval: What the getter is to return.
    """
    _switches["monitor_sampling_interval"] = checks.integer("interval", interval, 1)


def get_monitor_sampling_interval() -> int:
    """Return what `set_monitor_sampling_interval` was given."""
    return _switches.get("monitor_sampling_interval", 1000)


def set_numa_enable(numa_enable: bool) -> None:
    """Has no effect, as workers inherit the process's affinity. Use `numactl`.

    Args:
        numa_enable: What the getter is to return.
    """
    _switches["numa_enable"] = checks.flag("numa_enable", numa_enable)


def get_numa_enable() -> bool:
    """Return what `set_numa_enable` was given."""
    return _switches.get("numa_enable", False)


def set_enable_autotune(enable: bool, filepath_prefix: None = None) -> None:
    """Has no effect, as `num_parallel_workers=None` already chooses from the CPUs.

    Args:
        enable: What the getter is to return.
        filepath_prefix: Must be None.
    """
    checks.absent("filepath_prefix", filepath_prefix, "streamlib writes no tuned settings")
    _switches["enable_autotune"] = checks.flag("enable", enable)


def get_enable_autotune() -> bool:
    """Return what `set_enable_autotune` was given."""
    return _switches.get("enable_autotune", False)


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    """Has no effect, as an array that you hold is always yours, and nothing is converted.

    Args:
        do_copy: What the getter is to return.
        parallel_convert: What the getter is to return.
    """
    _switches.update(
        do_copy=checks.flag("do_copy", do_copy), parallel_convert=checks.flag("parallel_convert", parallel_convert)
    )


def get_iterator_mode() -> dict[str, bool]:
    """Return what `set_iterator_mode` was given, as a dict."""
    return {name: _switches.get(name, False) for name in ("do_copy", "parallel_convert")}


def set_sending_batches(batch_num: int) -> None:
    """Has no effect, as there is no device queue.

    Args:
        batch_num: Is only checked.
    """
    checks.integer("batch_num", batch_num, 0)


def _set_error_samples_number(number: int) -> None:
    modes = list(ErrorSamplesMode)
    set_error_samples_mode(modes[checks.integer("the mode", number, 0, len(modes) - 1)])


_FILE_KEYS: dict[str, Callable[[Any], None]] = {
    "seed": set_seed,
    "numParallelWorkers": set_num_parallel_workers,
    "opConnectorSize": set_prefetch_size,
    "debug_mode_flag": set_debug_mode,
    "error_samples_mode": _set_error_samples_number,
    "fast_recovery": set_fast_recovery,
    "monitorSamplingInterval": set_monitor_sampling_interval,
}
_IDLE_FILE_KEYS = {
    "cacheHost", "cachePort", "cachePrefetchSize", "logFilePath", "numConnections", "prefetchSize", "rowsPerBuffer",
    "workerConnectorSize",
}  # fmt: skip


def load(file: str | os.PathLike[str]) -> None:
    """Apply the settings in a JSON file with MindSpore's keys, such as `{"seed": 1, "numParallelWorkers": 4}`.

    It applies `seed`, `numParallelWorkers`, `opConnectorSize` (the prefetch size), `debug_mode_flag`,
    `error_samples_mode`, `fast_recovery` and `monitorSamplingInterval`. It accepts `rowsPerBuffer`,
    `workerConnectorSize`, `logFilePath`, `cacheHost`, `cachePort`, `numConnections`, `prefetchSize` and
    `cachePrefetchSize` without effect. Any other key is an error.

    Args:
        file: The file's path.
    """
    location = f"Failed to load settings from {os.fspath(file)!r}"
    try:
        found = json.loads(Path(file).read_bytes())
    except ValueError as error:
        raise ValueError(f"{location}: it is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"{location}: it must hold one JSON object, got a {type(found).__name__}.")
    if unknown := sorted(found.keys() - _FILE_KEYS.keys() - _IDLE_FILE_KEYS):
        raise ValueError(f"{location}: {unknown[0]!r} is not a setting. The keys are {list(_FILE_KEYS)}.")
    for key, setter in _FILE_KEYS.items():
        if key in found:
            try:
                setter(found[key])
            except (TypeError, ValueError) as error:
                raise type(error)(f"{location}, key {key!r}: {error}") from None


__getattr__ = compat.module_getattr("config")
