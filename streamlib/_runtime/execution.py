"""One run of a graph: starts its workers, reads its epochs block by block, and ends them."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from streamlib._base.errors import PipelineError
from streamlib._base.randomness import Draw
from streamlib._base.settings import Settings, current
from streamlib._data.block import Block, Cursor, after
from streamlib._graph.context import Pass
from streamlib._graph.contract import Code, Op, Where
from streamlib._graph.node import Node
from streamlib._ops.snapshots import holds_snapshot
from streamlib._plan import rewrite
from streamlib._plan.plan import ChainPlan, FlowPlan, Plan, ProducerPlan, RayStagePlan, StagePlan
from streamlib._plan.planner import plan
from streamlib.workers import Options, WorkerError, way_out

from .changes import Changes
from .notices import Notices
from .producer import Producer
from .ray_stage import RayStage
from .shared_pools import start
from .stage import ChainEnd, Stage
from .state import Progress
from .streams import FlowStream, Runtime, Stream

_STREAMS: dict[type[Plan], Callable[[Any, list[Stream]], Stream]] = {
    FlowPlan: FlowStream,
    ProducerPlan: Producer,
    StagePlan: Stage,
    RayStagePlan: RayStage,
    ChainPlan: ChainEnd,
}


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
        self._root = _stream(plan(resumed(node, progress), replace(settings, seed=progress.seed), progress.entropy))
        self._root = wrap(self._root) if wrap else self._root
        self._first_epoch = progress.first_epoch
        self._notices = notices
        self._process = os.getpid()
        ops = self._root.plan.all_ops()
        self._keeps_state = any(op.code is Code.STATEFUL for op in ops)
        self._replays = _replays(ops)
        self._changes = Changes([] if peeking else ops, settings.debug)
        self._fresh = True
        self._reading: list[Generator[Block, None, None]] = []
        self.close = weakref.finalize(self, _close, self._root, self._reading)
        options = Options(settings.start_method, settings.prefetch, settings.stall_seconds, notices)
        try:
            with _as_pipeline_errors():
                start(self._root, Runtime(options, progress.first_epoch, peeking))
        except BaseException:
            self.close()
            raise

    def check_owner(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("This iterator belongs to the process that created it. Create another in this one.")

    def read(self, epoch: int, cursor: Cursor, last_epoch: int | None) -> Iterator[Block]:
        """One epoch from a cursor. It holds no reference to this object, which can so be collected at once."""
        end = -1 if last_epoch is None else last_epoch + 1
        if last_epoch is None and self._keeps_state and epoch == self._first_epoch:
            end = epoch + 1  # code with effects is not run for a second epoch that nobody may want
        if self._changes.reach_workers:
            end = epoch + 1
        if missed := self._changes.missed():
            self._notices(["set_epoch", missed])
        earlier = range(self._first_epoch, epoch) if self._fresh and self._replays else range(0)
        restores = holds_snapshot(cursor.seek) and not self._replays
        if self._fresh and self._keeps_state and epoch > self._first_epoch and not restores:
            self._warn_of_replay(epoch)
        self._fresh = False
        self._notices.begin(epoch)
        root, replays = self._root, self._replays

        def blocks() -> Generator[Block, None, None]:
            with _as_pipeline_errors():
                for past in earlier:
                    deque(root.read(Pass((past,), (end,)), Cursor()), maxlen=0)
                yield from after(root.read(Pass((epoch,), (end,)), Cursor() if replays else cursor), cursor.position)

        self._reading[:] = [blocks()]
        return self._reading[0]

    def _warn_of_replay(self, epoch: int) -> None:
        # Going through a sampler again is quick.
        if slow := [op for op in self._root.plan.all_ops() if op.has_history and op.draws is not Draw.SOURCE_ORDER]:
            self._notices(
                f"{slow[0].label} may keep state, so resuming runs it through {epoch - self._first_epoch} earlier "
                "epochs first. If it keeps none, give it num_parallel_workers=None."
            )


def peek(node: Node, notices: Notices | None = None, wrap: Any = None) -> Generator[Block, None, None]:
    """One pass that is not one of the user's epochs."""
    progress = Progress.start(current.seed, 0)
    execution = Execution(rewrite.prepared(node), replace(current), progress, notices or Notices(0), True, wrap)
    try:
        yield from execution.read(0, Cursor(), 0)
    finally:
        execution.close()


def resumed(node: Node, progress: Progress) -> Node:
    passes = iter(progress.passes)
    return node.with_ops(lambda op: op.resumed(progress.epoch, progress.consumed, passes))


@contextmanager
def _as_pipeline_errors() -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise PipelineError(str(error)) from None
    except OSError as error:
        if advice := way_out(error):
            raise PipelineError(f"The pipeline cannot go on: {error}. {advice}") from error
        raise


def _stream(plan: Plan) -> Stream:
    return _STREAMS[type(plan)](plan, list(map(_stream, plan.inputs)))


def _replays(ops: list[Op]) -> bool:
    """Whether a resume must run the whole pipeline from its start.

    A source that keeps state can catch up by itself, as long as each of its passes was read to the end, and no other
    branch goes through the same object in between.
    """
    held = [
        id(op.recipe().contents[0]) for op in ops if op.passes_made() is not None and op.where is Where.CALLING_THREAD
    ]
    cut = not all(op.reads_all for op in ops) or len(set(held)) < len(held)
    return any(op.has_history and (cut or op.passes_made() is None) for op in ops)


def _close(root: Stream, reading: list[Generator[Block, None, None]]) -> None:
    root.close()
    for blocks in reading:  # now, rather than when the interpreter is half taken down
        if not blocks.gi_running:  # type: ignore[attr-defined]
            blocks.close()
