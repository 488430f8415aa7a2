"""A stage whose pool runs on a Ray cluster."""

import os
import re
from collections.abc import Iterator
from typing import Any

from .block import Block, Cursor
from .errors import PipelineError
from .graph import Op, Pass
from .settings import cpu_count
from .stage import Stage
from .streams import Stream, check_pickles
from .work import Work
from .workers import Job, Options, Pending

LONGER = 4  # than a local run, as a Ray task costs a few milliseconds


class RayStage(Stage):
    """`asked` is the number of workers, or None for this trainer's share of the cluster's CPUs."""

    on_ray = True

    def __init__(self, work: Work, source: Stream, asked: int | None) -> None:
        super().__init__(work, source, asked or 1)
        self.asked = asked

    def _open(self, service: Any, workers: int, options: Options, ops: list[Op], **room: int) -> None:
        from .workers import cluster, parcel, session

        ranks = max(int(os.environ.get("LOCAL_WORLD_SIZE") or 1), 1)
        cpus, shared = session.connect(max(cpu_count() // ranks, 1))
        if not self.asked:
            workers = cpus // (max(int(os.environ.get("WORLD_SIZE") or 1), 1) if shared else 1)
        elif not any(op.user_code for op in ops):
            workers = min(workers, cpus)
        try:
            self._pool = cluster.ClusterPool(" → ".join(op.label for op in ops), service, max(workers, 1), options)
        except Exception:
            check_pickles(ops, lambda op: parcel.pack(op, by_value=False), "on Ray")
            raise

    def poll(self, turn: Pass, cursor: Cursor) -> Iterator[Block | Pending]:
        try:
            for item in super().poll(turn, cursor):
                if isinstance(item, Block) and item.fault is not None and _file_only_here(item.fault):
                    raise PipelineError(item.fault)  # to skip it would make the rows depend on where a task ran
                yield item
                del item
        except PipelineError as error:
            if (path := _file_only_here(str(error))) and _ADVICE not in str(error):
                error.args = (
                    f"{error}\n\n{path!r} is on this machine, but not on the Ray node that ran this. {_ADVICE}",
                )
            raise

    def _measure(self, job: Job) -> None:
        job.seconds /= LONGER
        super()._measure(job)


_ADVICE = "A file that a step reads must be at the same path on every node."


def _file_only_here(message: str) -> str | None:
    """The file that a message says is missing, if it is not missing here."""
    found = re.search(r"No such file or directory: '(.+?)'|local file '(.+?)'.*No such file", message)
    return path if found and os.path.exists(path := found[1] or found[2]) else None
