"""What the streams that have processes share: starting a pool, and keeping it a pass ahead."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import cloudpickle

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._base.user_draws import FRAMEWORKS
from streamlib._data.block import Cursor
from streamlib._graph.context import Pass
from streamlib._graph.contract import Op
from streamlib._plan.plan import Plan, chain_label
from streamlib.workers import Job, JobQueue, Options, OrderedPool, Pending, Pool, Series

from .streams import Stream

# Bounds on the passes after the next. Without those, each restart of a small source would wait for a worker's answer.
PASSES_AHEAD, SECONDS_AHEAD, BYTES_AHEAD = 32, 0.05, 1 << 20


class Pooled(Stream):
    """Keeps a pool, and has it start on the next pass while the end of this one is read, or on several short ones."""

    _pool: JobQueue | None = None
    _current: Series | None = None
    _one_of_many = False  # that share a pool. Only a small pass is then begun early, or each would hold one's start

    def __init__(self, plan: Plan, inputs: list[Stream]) -> None:
        super().__init__(plan, inputs)
        self._ahead: deque[tuple[Pass, Series]] = deque()
        self._pass_cost = 1.0  # of the last pass, as a share of what may be done ahead

    @cached_property
    def _runs_ahead(self) -> bool:
        return not self.plan.on_calling_thread

    @cached_property
    def _repeatable(self) -> bool:
        return all(op.repeatable for op in self.plan.all_ops())

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        raise NotImplementedError

    def new_pool(self, service: Any, workers: int, options: Options, ops: list[Op], **room: int) -> OrderedPool[Any]:
        name = pool_name(ops)
        if options.start_method != "fork":
            frameworks = [name for name in FRAMEWORKS if name in sys.modules and any(op.user_code for op in ops)]
            service = _Unforked(service, settings.current, frameworks)
        try:
            return Pool(name, service, workers, options, keeps_state=any(op.has_history for op in ops), **room)
        except Exception:
            if options.start_method != "fork":
                check_pickles(ops, cloudpickle.dumps, f"under the {options.start_method!r} start method")
            raise

    def _results(self, turn: Pass, cursor: Cursor) -> Iterator[tuple[Job, Any] | Pending]:
        pool, ahead = self._pool, self._ahead
        assert pool is not None
        if self._current:
            pool.cancel(self._current)
        if ahead and ahead[0][0].path == turn.path and cursor == Cursor():
            self._current = ahead.popleft()[1]
        else:
            while ahead:
                pool.cancel(ahead.pop()[1])
            self._current = pool.queue(self._jobs(turn, cursor))
        while (following := (ahead[-1][0] if ahead else turn).following()) and self._may_begin(following, turn):
            ahead.append((following, pool.queue(self._jobs(following, Cursor()))))
        series = self._current
        yield from pool.results(series)
        self._pass_cost = max(series.seconds / SECONDS_AHEAD, series.nbytes / BYTES_AHEAD, 1 / PASSES_AHEAD)

    def _may_begin(self, following: Pass, turn: Pass) -> bool:
        """No more passes ahead than have been read in this round, so that few are made in vain."""
        if not self._ahead:
            return self._runs_ahead and (self._pass_cost < 1 or not self._one_of_many)
        count = len(self._ahead) + 1
        near = following.path[:-1] == turn.path[:-1] != () and count <= turn.path[-1]
        return near and count * self._pass_cost <= 1 and self._repeatable


class _Unforked(NamedTuple):
    """A service, and what its worker would have inherited through a fork. A framework is seeded only once imported."""

    service: Any
    config: settings.Settings
    frameworks: list[str]

    def start(self) -> None:
        settings.adopt(self.config)
        for name in self.frameworks:
            import_module(name)
        self.service.start()

    def close(self) -> None:
        self.service.close()

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Any:
        return self.service.serve(request, checkpoint, tries)


def pool_name(ops: list[Op]) -> str:
    """A shared pool may run the same steps for many sources."""
    return chain_label(list({op.label: op for op in ops}.values()) if len(ops) > 16 else ops)


def check_pickles(ops: list[Op], dumps: Callable[[Op], bytes], where: str) -> None:
    for op in ops:
        try:
            dumps(op)
        except Exception as error:
            raise PipelineError(
                f"{op.label} cannot be sent to a worker {where}: {error}. Create that object inside the function, "
                "or pass python_multiprocessing=False to run the step on the calling thread."
            ) from error
