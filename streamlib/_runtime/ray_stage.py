"""A stage whose pool runs on a Ray cluster."""

import os
import re
import traceback
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from streamlib._base import ranks, settings
from streamlib._base.errors import PipelineError
from streamlib._data import objects, trees
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import Pass
from streamlib._graph.contract import Op
from streamlib._plan.plan import RayStagePlan
from streamlib.workers import Options, OrderedPool, Pending

from .pooled import check_pickles, pool_name
from .stage import RUN_SECONDS, Stage
from .work import Work

LONGER = 4  # than a local run, as a Ray task costs a few milliseconds


class RayStage(Stage):
    plan: RayStagePlan
    _run_seconds = LONGER * RUN_SECONDS

    def new_pool(self, service: Any, workers: int, options: Options, ops: list[Op], **room: int) -> OrderedPool[Any]:
        from streamlib.workers.ray import RayPool, connect, pickle_code

        cpus, shared = connect(settings.cpu_share())
        if not self.plan.asked:
            workers = cpus // (ranks.world_size() if shared else 1)
        elif not any(op.user_code for op in ops):
            workers = min(workers, cpus)
        name = pool_name(ops)
        service = _Visit(name, service, replace(settings.current, backend="local"))
        try:
            return RayPool(name, service, max(workers, 1), options)
        except Exception:
            check_pickles(ops, lambda op: pickle_code(op, by_value=False), "on Ray")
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


class _Visit(NamedTuple):
    """Work in a process of Ray's, which has neither the trainer's settings nor its modules, and serves others too."""

    name: str
    work: Work
    config: settings.Settings

    def start(self) -> None:
        self.work.start()

    def close(self) -> None:
        self.work.close()

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        before = replace(settings.current)
        settings.adopt(self.config)
        try:
            yield from self.work.serve(request, checkpoint, tries)
        except (AttributeError, ImportError) as error:
            if all(frame.f_code not in _UNPICKLING for frame, _ in traceback.walk_tb(error.__traceback__)):
                raise
            raise PipelineError(
                f"{self.name} was given an object whose class its Ray node lacks: {error}. A class of your own "
                "travels with a function that names it, as in `def step(row: Sample)`."
            ) from error
        finally:
            settings.adopt(before)


_UNPICKLING = (objects.from_bytes.__code__, trees.Structure.build.__code__)
_ADVICE = "A file that a step reads must be at the same path on every node."
_MISSING = (
    r"No such file or directory: '(.+?)'",  # Python
    r"local file '(.+?)'.*No such file",  # Arrow
    r"FileNotFoundError: (.+) not found\.",  # NumPy's text readers
)


def _file_only_here(message: str) -> str | None:
    """The file that a message says is missing, if it is not missing here."""
    paths = (found[1] for wording in _MISSING if (found := re.search(wording, message)))
    return next(filter(os.path.exists, paths), None)
