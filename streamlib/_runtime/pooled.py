"""What the streams that have processes share: starting a pool, and keeping it a pass ahead."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import cloudpickle

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._base.randomness import FRAMEWORKS
from streamlib._data.block import Cursor
from streamlib._graph.context import Pass
from streamlib._graph.contract import Op
from streamlib._plan.plan import chain_label
from streamlib.workers import Job, Options, OrderedPool, Pending, Pool, Series

from .streams import Stream


class Pooled(Stream):
    """Keeps a pool, and has it start on the next pass while the end of this one is read."""

    _pool: OrderedPool[Any] | None = None
    _current: Series | None = None
    _ahead: tuple[Pass, Series] | None = None

    @cached_property
    def _runs_ahead(self) -> bool:
        return not self.plan.on_calling_thread

    def _jobs(self, turn: Pass, cursor: Cursor) -> Iterator[Job | Pending]:
        raise NotImplementedError

    def _open(self, service: Any, workers: int, options: Options, ops: list[Op], **room: int) -> None:
        name = chain_label(ops)
        if options.start_method != "fork":
            frameworks = [name for name in FRAMEWORKS if name in sys.modules and any(op.user_code for op in ops)]
            service = _Unforked(service, settings.current, frameworks)
        try:
            self._pool = Pool(name, service, workers, options, keeps_state=any(op.has_history for op in ops), **room)
        except Exception:
            if options.start_method != "fork":
                check_pickles(ops, cloudpickle.dumps, f"under the {options.start_method!r} start method")
            raise

    def _results(self, turn: Pass, cursor: Cursor) -> Iterator[tuple[Job, Any] | Pending]:
        pool, ahead = self._pool, self._ahead
        assert pool is not None
        if self._current:
            pool.cancel(self._current)
        if ahead and ahead[0].path == turn.path and cursor == Cursor():
            self._current = ahead[1]
        else:
            if ahead:
                pool.cancel(ahead[1])
            self._current = pool.queue(self._jobs(turn, cursor))
        following = turn.following() if self._runs_ahead else None
        self._ahead = following and (following, pool.queue(self._jobs(following, Cursor())))
        return pool.results(self._current)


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


def check_pickles(ops: list[Op], dumps: Callable[[Op], bytes], where: str) -> None:
    for op in ops:
        try:
            dumps(op)
        except Exception as error:
            raise PipelineError(
                f"{op.label} cannot be sent to a worker {where}: {error}. Create that object inside the function, "
                "or pass python_multiprocessing=False to run the step on the calling thread."
            ) from error
