"""The settings that an iterator copies when it is created. `config` is their public face."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from . import ranks

MOST_DEFAULT_WORKERS = 32  # past this, the calling thread holds most pipelines back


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
    download_cache: tuple[str, int] | None = None  # its folder, and its most bytes

    def workers_or_default(self) -> int:
        return self.workers or min(cpu_share(), MOST_DEFAULT_WORKERS)


current = Settings()


def adopt(other: Settings) -> None:
    """Make `current` equal to it, in place, as modules hold that object."""
    vars(current).update(vars(other))


def cpu_share() -> int:
    """This rank's part of the CPUs that its launcher has. A rank that is bound to its part is not divided again."""
    own, sharing = cpu_count(), ranks.on_this_machine()
    return own if sharing == 1 else max(min(own, max(cpu_count(ranks.launcher_pid()), own) // sharing), 1)


def cpu_count(
    pid: int = 0, cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The CPUs in a process's affinity, cut down to the quota of this process's cgroup and those above it."""
    count = os.cpu_count() or 1
    with suppress(AttributeError, OSError):  # macOS has no affinity
        count = len(os.sched_getaffinity(pid))
    for files in _quota_files(cgroups, membership):
        with suppress(OSError, ValueError):  # no such file, or the quota is "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count


def _quota_files(cgroups: Path, membership: Path) -> Iterator[list[Path]]:
    """A container may see its own group as the root, so that only the end of its path, or none of it, is there."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            parts = Path(path).parts[1:]
            stretches = {parts[first:last] for last in range(len(parts) + 1) for first in range(last + 1)}
            for stretch in stretches:
                if not controllers:
                    yield [cgroups.joinpath(*stretch, "cpu.max")]
                elif "cpu" in controllers.split(","):
                    for mount in {"cpu", controllers}:
                        yield [cgroups.joinpath(mount, *stretch, f"cpu.cfs_{name}_us") for name in ("quota", "period")]
