"""How a pipeline runs: rings in shared memory, worker processes, and the ordered pool over them.

Nothing here knows what a row is, or imports from the rest of streamlib.
"""

from .descriptors import OwnedFile, temporary_fault, temporary_file, way_out
from .extras import needs_extra
from .ordered import Job, Options, OrderedPool, Pending, Series, WorkerError, wait
from .pickles import dumps_apart
from .pool import Pool
from .ring import empty
from .serve import note, report
from .wire import dumps, loads

__all__ = [
    "Job", "Options", "OrderedPool", "OwnedFile", "Pending", "Pool", "Series", "WorkerError", "dumps",
    "dumps_apart", "empty", "loads",
    "needs_extra", "note", "report", "temporary_fault", "temporary_file", "wait", "way_out",
]  # fmt: skip
