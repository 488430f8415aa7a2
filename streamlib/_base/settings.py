"""The settings that an iterator copies when it is created. `config` is their public face."""

import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

MOST_DEFAULT_WORKERS = 16


class ErrorSamplesMode(IntEnum):
    """What becomes of a row whose reading, parsing, map or filter fails. Pass it to `config.set_error_samples_mode`.

    Attributes:
        RETURN: It raises `PipelineError`. This is the default.
        REPLACE: It gives way to a copy of the last good row before it, or else of the first after it. Sizes hold.
        SKIP: It is left out. Sizes become upper bounds, so ranks may fall out of step.
    """

    RETURN = 0
    REPLACE = 1
    SKIP = 2


@dataclass
class Settings:
    seed: int | None = None
    workers: int | None = None
    prefetch: int = 16
    debug: bool = False
    backend: str = "local"
    start_method: str = "fork" if sys.platform == "linux" else "spawn"
    stall_seconds: int = 300
    error_samples: ErrorSamplesMode = ErrorSamplesMode.RETURN

    def workers_or_default(self) -> int:
        return self.workers or min(cpu_share(), MOST_DEFAULT_WORKERS)


current = Settings()


def adopt(other: Settings) -> None:
    """Make `current` equal to it, in place, as modules hold that object."""
    vars(current).update(vars(other))


def cpu_share() -> int:
    """This trainer's part of the CPUs, as torchrun's trainers share a machine."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    return max(cpu_count() // max(ranks, 1), 1)


def cpu_count(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that this process may use: its affinity, cut down to the quota of its cgroup and those above it."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [[cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"]]
    with suppress(OSError):
        own = Path(membership.read_text().rpartition("::")[2].strip().lstrip("/"))
        quotas += [[cgroups / folder / "cpu.max"] for folder in (own, *own.parents)]
    for files in quotas:
        with suppress(OSError, ValueError):  # no such file, or the quota is "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count
