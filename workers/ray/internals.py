"""Every use of Ray's private names. When a new Ray breaks this back end, look here first."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private import ray_constants
from ray.experimental import internal_kv

# Options of `ray.remote` under which a generator waits until its last result has been read.
BACKPRESSURE = {"_generator_backpressure_num_objects": 1}


@contextmanager
def loopback_only() -> Iterator[None]:
    """A cluster that is started in this block listens only on loopback. `ray.init` has no argument for that."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def is_client() -> bool:
    """Whether this process has joined its cluster through Ray Client, at a ray:// address."""
    return ray.util.client.ray.is_connected()


# The cluster's key-value store, whose entries outlive the worker that wrote them.


def kv_get(key: str) -> bytes | None:
    return internal_kv._internal_kv_get(key)  # noqa: SLF001


def kv_put(key: str, value: bytes) -> None:
    internal_kv._internal_kv_put(key, value)  # noqa: SLF001


def kv_delete(prefix: str) -> None:
    internal_kv._internal_kv_del(prefix, del_by_prefix=True)  # noqa: SLF001
