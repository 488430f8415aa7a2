"""One run of a graph: starts its workers, reads its epochs block by block, and ends them."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from streamlib._base.errors import PipelineError
from streamlib._base.randomness import Draw
from streamlib._base.settings import Settings
from streamlib._data.block import Block, Cursor, after
from streamlib._graph.contract import Flow, Node, Op, Pass, Step
from streamlib._plan.plan import plan
from streamlib.workers import Options, WorkerError

from .notices import Notices
from .state import Progress
from .streams import Runtime, Stream


class Execution:
    """Its workers end when it is closed, collected, or the interpreter exits."""

    def __init__(
        self,
        node: Node,
        settings: Settings,
        progress: Progress,
        notices: Notices,
        peeking: bool = False,
        wrap: Callable[[Stream], Stream] | None = None,
    ) -> None:
        self._root = plan(node, replace(settings, seed=progress.seed), progress.entropy)
        self._root = wrap(self._root) if wrap else self._root
        self._first_epoch = progress.first_epoch
        self._notices = notices
        self._process = os.getpid()
        ops = self._root.all_ops()
        self._keeps_state = any(op.keeps_state for op in ops)
        self._replays = _replays(ops)
        self._fresh = True
        self._reading: list[Generator[Block, None, None]] = []
        self.close = weakref.finalize(self, _close, self._root, self._reading)
        options = Options(settings.start_method, settings.prefetch, settings.stall_seconds, notices)
        try:
            self._root.start(Runtime(options, progress.first_epoch, peeking))
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerError):
                raise PipelineError(str(error)) from None
            raise

    def check_owner(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("This iterator belongs to the process that created it. Create another in this one.")

    def read(self, epoch: int, cursor: Cursor, last_epoch: int | None) -> Iterator[Block]:
        """One epoch from a cursor. It holds no reference to this object, which can so be collected at once."""
        end = -1 if last_epoch is None else last_epoch + 1
        if last_epoch is None and self._keeps_state and epoch == self._first_epoch:
            end = epoch + 1  # code with effects is not run for a second epoch that nobody may want
        earlier = range(self._first_epoch, epoch) if self._fresh and self._replays else range(0)
        if self._fresh and self._keeps_state and epoch > self._first_epoch:
            self._warn_of_replay(epoch)
        self._fresh = False
        self._notices.begin(epoch)
        root, replays = self._root, self._replays

        def blocks() -> Generator[Block, None, None]:
            try:
                for past in earlier:
                    deque(root.read(Pass((past,), (end,)), Cursor()), maxlen=0)
                yield from after(root.read(Pass((epoch,), (end,)), Cursor() if replays else cursor), cursor.position)
            except WorkerError as error:
                raise PipelineError(str(error)) from None

        self._reading[:] = [blocks()]
        return self._reading[0]

    def _warn_of_replay(self, epoch: int) -> None:
        # Going through a sampler again is quick.
        if slow := [op for op in self._root.all_ops() if _has_history(op) and op.draws is not Draw.SOURCE_ORDER]:
            self._notices(
                f"{slow[0].label} may keep state, so resuming runs it through {epoch - self._first_epoch} earlier "
                "epochs first. If it keeps none, give it num_parallel_workers=None."
            )


def _close(root: Stream, reading: list[Generator[Block, None, None]]) -> None:
    root.close()
    for blocks in reading:  # now, rather than when the interpreter is half taken down
        if not blocks.gi_running:  # type: ignore[attr-defined]
            blocks.close()


def _has_history(op: Op) -> bool:
    """An indexable source is taken to answer by the index alone, whatever its worker count."""
    return op.keeps_state and not (isinstance(op, Step) and op.reads)


def _replays(ops: list[Op]) -> bool:
    """Whether a resume must run the whole pipeline from its start.

    A source that keeps state can catch up by itself, as long as each of its passes was read to the end.
    """
    stateful = list(filter(_has_history, ops))
    cut = any(isinstance(op, Flow) and op.may_stop_early for op in ops)
    return any(cut or isinstance(op, Step) for op in stateful)
