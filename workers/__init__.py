"""How a pipeline runs: rings in shared memory, worker processes, and the ordered pool over them.

Nothing here knows what a row is, or imports from the rest of streamlib.
"""

import sys

if sys.platform == "win32":
    raise ImportError("streamlib needs Unix sockets and POSIX signals, which Windows lacks. Use it under WSL 2.")

from .addressed import MOST_JOBS, AddressedPool
from .descriptors import OwnedFile, temporary_fault, temporary_file, way_out
from .extras import needs_extra
from .ordered import JOBS_PER_WORKER, Job, JobQueue, OrderedPool, Series, WorkerError
from .pickles import dumps_apart, reduce_array
from .pool import RING_BYTES, Pool
from .ring import empty
from .serve import Last, note, report, worker_index
from .sharing import PoolShare
from .waiting import Options, Pending, wait
from .wire import dumps, loads, pack_error, unpack_error

__all__ = [
    "JOBS_PER_WORKER", "MOST_JOBS", "RING_BYTES", "AddressedPool", "Job", "JobQueue", "Last", "Options", "OrderedPool",
    "OwnedFile", "Pending", "Pool", "PoolShare", "Series", "WorkerError", "dumps", "dumps_apart", "empty", "loads",
    "needs_extra", "note", "pack_error", "reduce_array", "report", "temporary_fault", "temporary_file", "unpack_error",
    "wait", "way_out", "worker_index",
]  # fmt: skip
