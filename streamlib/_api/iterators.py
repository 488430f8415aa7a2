"""Iterators: hand out a pipeline's rows, epoch by epoch, and know at every row where they are."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import repeat
from math import inf
from typing import Any, Generic, Self, TypeVar

import numpy as np

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._data.columns import Column, cells
from streamlib._data.tensor import Tensor, as_tensor
from streamlib._graph.contract import Node
from streamlib._ops.iterated import Iterated
from streamlib._ops.round_robin import can_seek
from streamlib._ops.shard import RankShard
from streamlib._plan import rewrite
from streamlib._runtime import counting, state
from streamlib._runtime.execution import Execution
from streamlib._runtime.length_hints import Unhinted
from streamlib._runtime.notices import Notices
from streamlib._runtime.state import Pipeline, Progress

Row = TypeVar("Row")
_NO_ROWS: Iterator[Any] = iter(())


class Place:
    """Where an iterator is. Its dataset may keep this, without keeping the iterator and its workers."""

    __slots__ = ("position", "progress", "seek")

    def go_to(self, progress: Progress) -> None:
        self.progress, self.position, self.seek = progress, progress.position, progress.seek

    def now(self) -> Progress:
        return self.progress._replace(position=self.position, seek=self.seek)


class RowIterator(Unhinted, Generic[Row]):
    """One `for` loop covers one epoch, and the next loop the next. After a `break`, it goes on where it was."""

    _counted: int | None = None  # the rows of an epoch, if its dataset had counted them

    def __init__(
        self, node: Node, num_epochs: int, output_numpy: bool, epoch: int, finished: Callable[[int], None] | None
    ) -> None:
        self._written, self._node = node, rewrite.prepared(node)
        self._names = self._node.columns
        self._settings = replace(settings.current)
        self._pipeline = Pipeline.of(self._node, self._settings.error_samples)
        self._num_epochs = num_epochs
        self._output_numpy = output_numpy
        self._finished = finished  # told the number of each epoch that is read to its end
        self._waited = 0.0
        self._lock = threading.RLock()  # an interrupt may keep it from being released
        self._execution: Execution | None = None
        self._iterated = [op for op in self._node.ops() if isinstance(op, Iterated)]
        self._parts = [op for op in self._node.ops() if isinstance(op, RankShard)]
        self._place = Place()
        passes = [op.earlier_passes for op in self._iterated]
        self._go_to(Progress(self._settings.seed, secrets.randbits(52), passes, epoch, epoch))

    def __iter__(self) -> Self:
        self._note_iter()
        return self

    def __len__(self) -> int:
        """The rows that are left of this epoch. It runs no user code, so where only that could tell there is none."""
        self._refuse_hint()
        if self._spent():
            return 0
        counting.check_even(self._node)
        size = counting._arithmetic(self._node if self._place.progress.dealt else self._written)
        if size is None and not self._place.progress.dealt and not counting.endless(self._written):
            size = self._counted
        if size is None or size == inf:
            raise TypeError(
                "This iterator has no length: its dataset is endless, or only running it can tell. "
                "If it ends, call its get_dataset_size() before you create the iterator."
            )
        return max(int(size) - self._place.position, 0)

    def __next__(self) -> Row:
        place, position = self._place, None
        try:
            with self._lock:
                progress, position = place.progress, place.position
                while (row := next(self._rows, None)) is None:
                    self._advance()
                place.position = position + 1
                return row
        except Exception:
            raise
        except BaseException:  # Ctrl-C can strike anywhere, so start afresh from before this row
            if position is not None:
                self._wind_back(progress._replace(position=position, seek=place.seek))
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        """End the workers now. Rows that were handed out stay valid, and `state_dict` still answers."""
        self._stop(RuntimeError("This iterator is closed. Create another from the dataset."))

    def get_col_names(self) -> list[str]:
        return list(self._names)

    @property
    def bad_samples(self) -> int:
        """How many rows have been skipped or replaced since this iterator was created or last loaded a state."""
        return self._notices.bad_samples

    @property
    def wait_seconds(self) -> float:
        """How long the trainer has waited for data, in all its calls of `next`."""
        return self._waited

    def state_dict(self) -> dict[str, Any]:
        """The place after the last row received, as a small dict that JSON can hold."""
        return state.save(self._pipeline, self._place.now())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a saved place, with the rows and draws that the run which saved it would have had."""
        self._go_to(state.load(self._pipeline, state_dict))

    def _rows_of(self, values: Iterator[tuple[Any, ...]]) -> Iterator[Row]:
        raise NotImplementedError

    def _go_to(self, progress: Progress) -> None:
        self._stop(None)
        self._place.go_to(progress)
        for op, passes in zip(self._iterated, progress.passes, strict=True):
            op.earlier_passes = passes
        for part in self._parts:
            part.dealt = progress.epoch, progress.dealt
        self._notices = Notices(progress.epoch)
        if not self._spent():
            self._execution = Execution(self._node, self._settings, progress, self._notices)

    def _stop(self, reason: BaseException | None) -> None:
        """End the workers. With a reason, every later `next` raises it."""
        self._refusal = reason
        self._rows: Iterator[Row] = _NO_ROWS
        self._blocks: Iterator[Block] | None = None
        execution, self._execution = self._execution, None
        if execution:
            execution.close()

    def _begin(self, epoch: int) -> None:
        """Go to the start of an epoch. The workers stay, unless they may remember the pass that is left."""
        now = self._place.now()
        start = now._replace(epoch=epoch, position=0, seek=None, dealt=0)
        if now == start and self._blocks is None and not self._refusal:
            return
        if self._refusal or not can_seek(self._node) or any(part.dealt[1] for part in self._parts):
            self._go_to(start._replace(first_epoch=epoch, passes=[op.passes_made() for op in self._iterated]))
        else:
            self._rows, self._blocks = _NO_ROWS, None
            self._place.go_to(start)

    def _wind_back(self, progress: Progress) -> None:
        """After an interrupt. The next row starts the workers again."""
        self._place.go_to(progress)
        self._stop(self._refusal or self._after_interrupt())

    def _last_epoch(self) -> int | None:
        return None if self._num_epochs == -1 else self._place.progress.first_epoch + self._num_epochs - 1

    def _spent(self) -> bool:
        last = self._last_epoch()
        return last is not None and self._place.progress.epoch > last

    def _advance(self) -> None:
        """Load the next block, or end the epoch."""
        self._rows = _NO_ROWS
        if self._refusal:
            raise self._refusal
        if self._spent():
            raise RuntimeError(
                f"EOF buffer encountered: this iterator has given its {self._num_epochs} epoch(s). "
                "Pass a larger num_epochs, or -1 for any number."
            )
        if self._execution is None:  # after an interrupt
            self._execution = Execution(self._node, self._settings, self._place.progress, self._notices)
        self._execution.check_owner()
        asked = time.perf_counter()
        try:
            if self._blocks is None:
                cursor = Cursor(self._place.position, self._place.seek)
                self._blocks = self._execution.read(self._place.progress.epoch, cursor, self._last_epoch())
            block = next(self._blocks, None)
            if block is not None:
                self._place.seek = block.seek
                self._rows = self._rows_of(zip(*map(self._cells, block.columns), strict=True))
        except Exception as error:
            self._stop(self._refusal or error)
            raise
        finally:
            self._waited += time.perf_counter() - asked
        if self._refusal:  # closed by another thread
            raise self._refusal
        if block is None:
            self._end_epoch()
            raise StopIteration

    def _after_interrupt(self) -> PipelineError | None:
        """Why it cannot start afresh, if it cannot."""
        for op in self._node.ops():
            if op.keeps_state and (op.local or self._settings.debug):
                return PipelineError(
                    f"This iterator was interrupted, and {op.label} cannot be wound back. Create another."
                )
        return None

    def _end_epoch(self) -> None:
        epoch = self._place.progress.epoch
        self._blocks = None
        self._place.go_to(self._place.progress._replace(epoch=epoch + 1, position=0, seek=None, dealt=0))
        if self._finished:
            self._finished(epoch)
        if self._spent():
            self._stop(None)

    def _cells(self, column: Column) -> Iterable[Any]:
        if self._output_numpy:
            return cells(column)
        return cells(column.view(Tensor)) if isinstance(column, np.ndarray) else map(as_tensor, cells(column))


class DictIterator(RowIterator[dict[str, Any]]):
    def _rows_of(self, values: Iterator[tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
        return map(dict, map(zip, repeat(self._names), values))


class TupleIterator(RowIterator[list[Any]]):
    def _rows_of(self, values: Iterator[tuple[Any, ...]]) -> Iterator[list[Any]]:
        return map(list, values)
