"""The one owner of a running pipeline: its workers, its epoch, its position and its saved state.

Iterators and loaders are thin fronts on it. A front says how blocks become its rows, and reads them in one of two ways:

    next()   as MindSpore's iterators do: after a `break`, the next loop goes on where the last one was
    loop()   as a DataLoader does: each loop is an epoch, from its start or from a loaded state
"""

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any, Generic, TypeVar

from streamlib._base import ranks, settings
from streamlib._base.errors import PipelineError, PipelineWarning
from streamlib._data.block import Block, Cursor
from streamlib._graph.contract import Code, Where
from streamlib._graph.node import Node
from streamlib._ops.shard import regrouped
from streamlib._ops.snapshots import holds_snapshot
from streamlib._plan import rewrite

from . import counting, state
from .epochs import Epochs, Position, new_entropy
from .execution import Execution, resumed
from .notices import Notices
from .state import Pipeline, Progress

Row = TypeVar("Row")  # never None

# From the blocks of an epoch to its rows, in parts: (the seek of the block that they come from, the rows).
Delivery = Callable[[Iterator[Block]], Iterator[tuple[Any, Iterator[Row]]]]

_NO_ROWS: Iterator[Any] = iter(())


def by_block(rows_of: Callable[[Block], Iterator[Row]]) -> Delivery[Row]:
    return lambda blocks: map(lambda block: (block.seek, rows_of(block)), blocks)


class Runner(Generic[Row]):
    """Its workers start at once, and stay from one epoch to the next."""

    def __init__(
        self, node: Node, deliver: Delivery[Row], epochs: Epochs, epoch: int, num_epochs: int = -1, bare: bool = False
    ) -> None:
        """`bare` is for a `for` loop over the dataset itself, which uses up its epoch."""
        epochs = epochs.for_runner()
        self._deliver, self._epochs, self._num_epochs = deliver, epochs, num_epochs
        self._counted = epochs.counted
        self._settings = replace(settings.current)
        self._adopt(node)
        self._lock = threading.RLock()  # an interrupt may keep it from being released
        self._execution: Execution | None = None
        self._parts: Iterator[tuple[Any, Iterator[Row]]] | None = None  # of the epoch, once it has begun
        self._rows: Iterator[Row] = _NO_ROWS  # of the present part
        self._position = Position()
        self.wait_seconds = 0.0
        self._loops = 0
        self._asked = 0  # rows, by a loop that has not reached its end
        self._skipped = 0  # rows that the loop passes over before its next
        self._chosen = False  # whether the user has said where that loop starts
        self._loaded: Progress | None = None  # that start, if it is a saved one
        self._saved: dict[str, Any] = {}  # and the state that it is from
        self._go_to(Progress(self._settings.seed, new_entropy(), self._passes_made(), epoch, epoch))
        # Over shards only whole epochs count, so that what one rank looks at cannot put it out of step.
        self._counts = bare or self._sharded
        if self._counts:
            epochs.followed = self._position
        if bare and not self._sharded:
            epochs.finish(epoch)

    def __str__(self) -> str:
        return f"{self.node}, columns {list(self.node.columns)}, epoch {self.epoch}, row {self._position.row}"

    @property
    def epoch(self) -> int:
        return self._position.progress.epoch

    @property
    def bad_samples(self) -> int:
        return self._notices.bad_samples

    def next(self) -> Row:
        """Raises `StopIteration` once at the end of each epoch."""
        position, before = self._position, None
        try:
            with self._lock:
                progress, before = position.progress, position.row
                while True:
                    try:
                        row = next(self._rows, None)
                    except Exception as error:
                        self._stop(error)
                        raise
                    if row is not None:
                        position.row = before + 1
                        return row
                    self._advance()
        except Exception:
            raise
        except BaseException:  # Ctrl-C can strike anywhere, so the next row starts the workers afresh
            if before is not None:
                position.go_to(progress._replace(position=before, seek=position.seek))
                self._stop(self._refusal or self._cannot_wind_back())
            raise

    def loop(self, skip: int = 0) -> Iterator[Row]:
        """One epoch, but for that many rows. It ends any earlier loop."""
        self._follow_group()
        if self._asked == 1 and (self._chosen or self._sharded):  # that was only a peek
            self._begin(self.epoch)
        elif self._asked:
            self._after_break()
        self._skipped = skip
        self._loops = number = self._loops + 1
        return iter(lambda: self._next_in_loop(number), None)

    def set_epoch(self, epoch: int) -> None:
        """Have the next loop give this epoch: from its start, or from a state of it that has been loaded."""
        if self._asked > 1 or epoch != self.epoch:
            self._loaded = None
        resumed_here = self._position.row > 1 and epoch == self.epoch + 1 and not self.node.can_seek
        if self._asked > 1 or resumed_here:
            self._at_end()  # if so, code that keeps state goes on as after a whole loop
        self._begin(epoch)
        self._chosen = True

    def follow_epoch(self, epoch: int) -> None:
        """As `set_epoch`, for a trainer that may have begun the loop already, and may hold its first row."""
        if self._loaded and self._loaded.position and self._asked <= 1 and epoch != self._loaded.epoch + 1:
            epoch = self._loaded.epoch  # the run that saved the state had its own count of epochs
        if (held := self._asked == 1) and (epoch == self.epoch or self._cannot_wind_back()):
            self._chosen = True
        else:
            self.set_epoch(epoch)
            self._skipped = int(held)

    def warn(self, cause: str, message: str) -> None:
        """Tell the user, unless this dataset has warned of the same cause before."""
        self._notices([cause, message])

    def state_dict(self) -> dict[str, Any]:
        """Until an epoch has a snapshot of its source, the cursor at the end of the last is saved too, as `ended`."""
        now = self._position.now()
        saved, end = state.save(self._pipeline, now), self._ended
        if end and now.epoch == end.epoch + 1 and not holds_snapshot(now.seek):
            saved["ended"] = [end.position, state.save(self._pipeline, end)["seek"]]
        return saved

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._follow_group()
        self._loaded, self._saved = state.load(self._pipeline, saved), saved
        self._asked, self._skipped, self._chosen = 0, 0, True
        if "ended" in saved and not self._loaded.consumed and self._finish_again(saved):
            self._position.go_to(self._loaded._replace(seek=None))  # which might leave out a pass of that source
        else:
            self._go_to(self._loaded)

    def close(self, refusal: Exception) -> None:
        """End the workers. Every later row raises that."""
        self._stop(refusal)

    def rows_left(self) -> int | None:
        """Of this epoch. It runs no user code, so it is None where only that could tell, or where there is no end."""
        if self._spent():
            return 0
        counting.check_even(self.node)
        progress = self._position.progress
        size = resumed(self.node, progress).size()
        if size is None and not progress.consumed and not self.node.endless:
            size = self._counted
        return None if size is None or size == inf else max(int(size) - self._position.row, 0)

    def epoch_size(self) -> int | None:
        """The rows of a whole epoch, counted if need be. None if the count might never end."""
        self._follow_group()
        counting.check_even(self.node)
        unknown = self._epochs.counted is None and counting.may_not_end(self.node)
        return None if unknown else self._epochs.size(self.node)

    def _adopt(self, node: Node) -> None:
        self.node, self._prepared, self._sharded = node, rewrite.prepared(node), node.sharded
        self._pipeline = Pipeline.of(self._prepared, self._settings.error_samples)

    def _follow_group(self) -> None:
        """Start the epoch again if a process group, made after this runner, gives it another shard."""
        if self._refusal or (node := regrouped(self.node, ranks.in_group())) is self.node:
            return
        self._adopt(node)
        self._asked, self._counted, self._epochs.counted = 0, None, None
        if self._sharded:
            self._counts, self._epochs.followed = True, self._position
        if self._loaded:
            self.load_state_dict(self._saved)
        else:
            start = self._position.now().at_start_of(self.epoch)
            self._go_to(start._replace(first_epoch=self.epoch, passes=self._passes_made()))

    def _warn_of_doubtful_rank(self) -> None:
        for op in self.node.ops():
            if op.found_rank and (doubt := op.found_rank.doubt):
                advice = "Make the process group before the first row is read, or pass num_shards and shard_id."
                self._notices(["rank", f"shard() gives this process all the rows, as {doubt}. {advice}"])

    def _next_in_loop(self, number: int) -> Row | None:
        if number != self._loops:
            raise RuntimeError(
                "A later loop over this loader has begun. Make a loader for each loop that runs at once."
            )
        self._position.row += self._skipped
        self._asked, self._skipped = self._asked + self._skipped + 1, 0
        try:
            return self.next()
        except StopIteration:
            self._asked, self._chosen, self._loaded = 0, False, None
            self._epochs.after_loader = self.epoch
            return None

    def _at_end(self) -> bool:
        """Whether a loop that was left had received its last row. If not, this uses up a row."""
        try:
            self.next()
        except Exception as error:
            return isinstance(error, StopIteration)
        return False

    def _finish_again(self, saved: dict[str, Any]) -> bool:
        """Reach the start of a saved epoch by way of the end of the one before. Returns whether that was done."""
        position, seek = saved["ended"]
        with suppress(ValueError):  # another rank has saved it
            end = state.load(self._pipeline, saved | {"epoch": saved["epoch"] - 1, "position": position, "seek": seek})
            if end.seek:
                self._go_to(end)
                return self._at_end()
        return False

    def _after_break(self) -> None:
        epoch = self.epoch
        again = not (self._asked > 1 and self._at_end()) and self._sharded
        self._chosen, self._loaded = False, None
        self._begin(epoch if again else epoch + 1)
        if again:
            warnings.warn(
                f"The last loop was left before its end, so this one gives epoch {epoch} of the shard again. "
                "To go on to another, call set_epoch() on every rank before each loop.",
                PipelineWarning,
                stacklevel=4,
            )

    def _begin(self, epoch: int) -> None:
        """Go to where the next loop starts. The workers stay, unless they may remember the pass that is left."""
        asked, self._asked = self._asked, 0
        now = self._position.now()
        start = now.at_start_of(epoch)
        if self._loaded:
            if asked:
                self._go_to(self._loaded)
        elif now == start and self._parts is None and not self._refusal:
            pass
        elif self._refusal or not self.node.can_seek or self._started.consumed:
            self._go_to(start._replace(first_epoch=epoch, passes=self._passes_made()))
        else:
            self._rows, self._parts = _NO_ROWS, None
            self._position.go_to(start)

    def _go_to(self, progress: Progress) -> None:
        self._stop(None)
        self._position.go_to(progress)
        self._notices = Notices(progress.epoch, self._epochs.warned)
        self._started = progress
        self._ended: Progress | None = None  # the end of the last epoch, if its seek holds a snapshot
        if not self._spent():
            self._execution = Execution(self._prepared, self._settings, progress, self._notices)

    def _stop(self, refusal: Exception | None) -> None:
        self._refusal = refusal
        self._rows, self._parts = _NO_ROWS, None
        execution, self._execution = self._execution, None
        if execution:
            execution.close()

    def _advance(self) -> None:
        """Load the next rows, or end the epoch."""
        self._rows, position = _NO_ROWS, self._position
        if self._refusal:
            raise self._refusal
        if self._spent():
            raise RuntimeError(
                f"EOF buffer encountered: this iterator has given its {self._num_epochs} epoch(s). "
                "Pass a larger num_epochs, or -1 for any number."
            )
        if self._parts is None:
            self._follow_group()
            self._warn_of_doubtful_rank()
        if self._execution is None:  # after an interrupt
            self._execution = Execution(self._prepared, self._settings, position.progress, self._notices)
        self._execution.check_owner()
        asked = time.perf_counter()
        try:
            if self._parts is None:
                blocks = self._execution.read(self.epoch, Cursor(position.row, position.seek), self._last_epoch())
                self._parts = self._deliver(blocks)
            if part := next(self._parts, None):
                position.seek, self._rows = part
        except Exception as error:
            if not self._refusal:  # or else another thread has closed its descriptors
                self._stop(error)
                raise
        finally:
            self.wait_seconds += time.perf_counter() - asked
        if self._refusal:  # closed by another thread
            raise self._refusal
        if not part:
            self._end_epoch()
            raise StopIteration

    def _end_epoch(self) -> None:
        epoch, self._parts = self.epoch, None
        self._ended = self._position.now() if holds_snapshot(self._position.seek) else None
        self._position.go_to(self._position.progress.at_start_of(epoch + 1))
        if self._counts:
            self._epochs.finish(epoch)
        if self._spent():
            self._stop(None)

    def _cannot_wind_back(self) -> PipelineError | None:
        for op in self._prepared.ops():
            if op.code is Code.STATEFUL and (op.where is Where.CALLING_THREAD or self._settings.debug):
                return PipelineError(
                    f"This iterator was interrupted, and {op.label} cannot be wound back. Create another."
                )
        return None

    def _passes_made(self) -> list[int]:
        return [passes for op in self._prepared.ops() if (passes := op.passes_made()) is not None]

    def _last_epoch(self) -> int | None:
        return None if self._num_epochs == -1 else self._position.progress.first_epoch + self._num_epochs - 1

    def _spent(self) -> bool:
        return (last := self._last_epoch()) is not None and self.epoch > last
