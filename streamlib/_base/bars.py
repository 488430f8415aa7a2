"""A bar for work that would otherwise be long and silent."""

import threading
from functools import cache
from typing import Any

QUIET_SECONDS = 1  # work that is done by then shows nothing


def bar(doing: str, total: float | None, unit: str) -> Any:
    """A tqdm bar on standard error, if that is a terminal. Use it in `with`, and call its `update`."""
    return forkable_tqdm()(
        desc=doing, total=total, unit=unit, unit_scale=True, delay=QUIET_SECONDS, leave=False, disable=None
    )


@cache
def forkable_tqdm() -> Any:
    """Without tqdm's thread, as workers may be forked, and without its semaphore, which needs /dev/shm."""
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
