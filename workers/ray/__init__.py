"""The Ray back end: a pool whose jobs run as Ray tasks. Importing this package imports Ray.

`pool` is the trainer's side and `task` the node's. `connection` joins or starts a cluster, `pickling` sends code to
it, and `internals` holds every use of Ray's private names.
"""

from ..extras import needs_extra

with needs_extra("ray", 'The "ray" back end'):
    from .connection import connect, reachable
    from .pickling import pickle_code
    from .pool import RayPool

__all__ = ["RayPool", "connect", "pickle_code", "reachable"]
