"""One native thread for each worker, unless the user has set a library's variable. The workers are the parallelism."""

import ctypes
import os
import sys
from functools import lru_cache
from typing import Any

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def loaded(method: str) -> Any:
    """The BLAS and OpenMP libraries that a forked worker inherits. Finding them once spares each worker the search."""
    return _find(len(sys.modules)) if method == "fork" else None


@lru_cache(1)
def _find(modules: int) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def limit(libraries: Any) -> None:
    if libraries:  # OpenMP's threads do not survive a fork, and it would wait for them for ever
        for library in libraries.select(user_api="openmp").lib_controllers:
            _one_thread(library)
    chosen = any(name in os.environ for name in _VARIABLES)
    if (libraries or not chosen) and (torch := sys.modules.get("torch")):
        torch.set_num_threads(1)
    if not chosen:
        os.environ.update(dict.fromkeys(_VARIABLES, "1"))  # for libraries that are yet to be loaded
        for library in (libraries or _find(0)).lib_controllers:
            _one_thread(library)
        if arrow := sys.modules.get("pyarrow"):
            arrow.set_cpu_count(1)
    if "OPENCV_FOR_THREADS_NUM" not in os.environ:
        os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
        if opencv := sys.modules.get("cv2"):
            opencv.setNumThreads(0)


def share_cores(workers: int) -> None:
    """Hugging Face's tokenizers would start a thread for every core in each of a pool's workers. A lone one may."""
    if workers > 1 and not {"RAYON_NUM_THREADS", "TOKENIZERS_PARALLELISM"} & os.environ.keys():
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1  # as on macOS
        share = max(cores // workers, 1)
        os.environ.update(RAYON_NUM_THREADS=str(share), TOKENIZERS_PARALLELISM=str(share > 1).lower())


def _one_thread(library: Any) -> None:
    """After a fork, OpenBLAS's own call first starts a thread for every CPU, and each spins for a tenth of a second."""
    try:
        ctypes.c_int.in_dll(library.dynlib, "blas_cpu_number").value = 1
    except ValueError:
        pass
    if library.num_threads != 1:
        library.set_num_threads(1)
