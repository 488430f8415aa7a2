"""How a pipeline runs: rings in shared memory, worker processes, and the ordered pool over them.

Nothing here knows what a row is, or imports from the rest of streamlib.
"""

from .pool import Job, Options, Pending, Pool, Series, WorkerError, wait
from .ring import empty
from .serve import note, report
from .wire import dumps, loads

__all__ = [
    "Job", "Options", "Pending", "Pool", "Series", "WorkerError", "dumps", "empty", "loads", "note", "report", "wait",
]  # fmt: skip
