"""What to do about a slow step. Each text continues "... takes 90% of the time"."""

from streamlib._base.settings import cpu_count
from streamlib._graph.contract import Op, Where
from streamlib._ops.iterated import Iterated
from streamlib._ops.map import Map
from streamlib._ops.user_sampler import UserSampler
from streamlib.slots.commands import Piped

RING = ": make the rows that cross it smaller, or let the steps on both sides share one pool."
_LESS = ", and is built in: give it less to do, such as fewer columns or smaller rows"


def for_flow(op: Op) -> str:
    """No worker count divides a flow."""
    if isinstance(op, Piped):
        return ": make the command faster, or give it more files and a higher thread_num."
    if isinstance(op, Iterated) and not isinstance(op, UserSampler):
        return ", in one process: have it yield names or raw bytes, and do the work in a map."
    return ", in one process: make it faster." if op.user_code else f"{_LESS}. It runs in one process."


def for_step(op: Op, pool: int, *, user_code: bool) -> str:
    """`pool` is the number of workers, or 0 where the step's reader runs it."""
    if op.where is Where.CALLING_THREAD:
        return ", in one process: drop python_multiprocessing=False, or move its work into a map that lacks it."
    if op.where is Where.ONE_PROCESS:
        return ", in one process: give it num_parallel_workers=None, or move its work into a map that has."
    if not pool and user_code:
        return ", in one process: leave debug mode or, in a join of many datasets, apply it after the join."
    if 0 < pool < cpu_count():
        return f", on {pool} of {cpu_count()} CPUs: raise num_parallel_workers."
    if user_code:
        batched = ", or apply it after batch" if isinstance(op, Map) else ""
        return f": make it faster{batched}; if it waits for I/O, raise num_parallel_workers."
    return f"{_LESS}, or more CPUs." if pool else f"{_LESS}."
