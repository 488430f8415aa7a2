"""A bar for work that would otherwise be long and silent."""

from typing import Any

QUIET_SECONDS = 1  # work that is done by then shows nothing


def bar(doing: str, total: float | None, unit: str) -> Any:
    """A tqdm bar on standard error, if that is a terminal. Use it in `with`, and call its `update`."""
    from tqdm import tqdm  # which takes as long to import as a small pipeline takes to start

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # no thread, as workers may be forked

    return Bar(desc=doing, total=total, unit=unit, unit_scale=True, delay=QUIET_SECONDS, leave=False, disable=None)
