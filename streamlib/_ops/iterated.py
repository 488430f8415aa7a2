"""Rows from user code that can only be iterated: a generator function, an iterable, or a one-shot iterator."""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat
from math import inf
from types import GeneratorType
from typing import Any, Self

import numpy as np

from streamlib._base.errors import USER_FAULTS, BadValue, PipelineError, explain
from streamlib._base.randomness import Draw
from streamlib._base.user_draws import PassDraws, UserDraws
from streamlib._data.block import Block, Cursor
from streamlib._data.collect import Collector, RowForm
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Op, Size, Source, Where
from streamlib._graph.reach import generators_in, has_set_epoch
from streamlib._graph.recipe import Recipe, name_of

from . import snapshots
from .one_shot import READ_ONCE, OneShot, is_one_shot

BLOCK_ROWS = 2048
BLOCK_SECONDS = 0.005

_REPLAYED = (
    "is replayed, as load_state_dict() does not lead to the rows that it gave from row {} on. For a quicker resume, "
    "bring its state up to date before each yield, and have __iter__ go on from it."
)
_STILL_LOADED = (
    "has given only {} rows in this pass, as many as were left when its state was loaded. If __iter__ starts from that "
    "state again, rows are lost: have it start from the beginning once it has used the state."
)


def is_framework_stream(source: Any) -> bool:
    """Whether it is an IterableDataset of torch or Paddle, which inherits a `__getitem__` that only raises."""
    modules = map(sys.modules.get, ("torch.utils.data", "paddle.io"))
    return isinstance(source, tuple(getattr(module, "IterableDataset", ()) for module in modules))


class _History:
    """What has been done with a source in this process. All copies of its operator share it."""

    passes = 0
    had_rows = False
    reader: Any = None  # of the last pass
    distrusted = False  # whether a snapshot has led to other rows
    rest: int | None = None  # the rows after the snapshot that the last pass began at
    _items: Any = None

    def is_last(self, items: Iterator[Any]) -> bool:
        """Whether this is the iterator of the last pass."""
        return self._items is not None and self._items() is items

    def begin(self, items: Iterator[Any], reader: Any) -> None:
        """A generator is not kept alive, so that its `finally` runs when its pass is left."""
        self._items = weakref.ref(items) if isinstance(items, GeneratorType) else lambda: items
        self.reader = reader

    def __reduce__(self) -> tuple[Any, ...]:
        return _History, (), {"passes": self.passes}


class Iterated(Source):
    """A pass is one stream of random draws. It starts at the first row, unless snapshots.py has a seek for it."""

    heavy = True
    draws = Draw.SOURCE_CODE
    _kind = "generator"

    def __init__(
        self, label: str, source: Any, form: RowForm, check: Callable[[Any], Any], where: Where, code: Code
    ) -> None:
        self.label = label
        self._source = source
        self._form = form
        self._check = check  # given each item; returns it as a row
        self._limit: int | None = None
        self._once = OneShot(label) if is_one_shot(source) else None
        # A forked copy of a one-shot iterator would never advance the original.
        self.where, self.code = (Where.CALLING_THREAD, Code.STATEFUL) if self._once else (where, code)
        self._history = _History()

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._form.keys

    def size(self, *inputs: Size) -> Size:
        try:
            rows = len(self._source)
        except TypeError:  # it has no `__len__` or, as a DataLoader may, one that cannot tell
            return None
        except RuntimeError:
            if is_framework_stream(self._source):  # Paddle's inherits one that only raises
                return None
            raise
        return rows if self._limit is None else min(rows, self._limit)

    def resumed(self, epoch: int, consumed: int, passes: Iterator[int]) -> Op:
        return self.replace(earlier_passes=next(passes, 0))

    def passes_made(self) -> int:
        return self._history.passes

    def recipe(self) -> Recipe:
        contents = [self._source, self._form.keys, self._check]
        return Recipe(self._kind, {"source": name_of(self._source), "limit": self._limit}, contents)

    def first(self, count: int) -> Self:
        return self.replace(_limit=min(count, self._limit or count))

    @property
    def _takes_snapshots(self) -> bool:
        """A sampler has a seek of its own."""
        return self.draws is Draw.SOURCE_CODE and not self._history.distrusted

    def restores(self, seek: Any) -> bool:
        return self._takes_snapshots and snapshots.can_restore(self._source, seek)

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        keep = bool(self._once) and (context.peeking or len(context.turn.path) > 1)
        seek = cursor.seek if not keep and self.restores(cursor.seek) else None
        self._history.passes += not (seek or context.peeking)
        # What has `set_epoch`, as a Hugging Face stream does, makes its own order for each epoch.
        holds = [] if self.has_history else generators_in([self._source], but_for=has_set_epoch)[0]
        # Where it outlives its iterators, so does the count of the epochs of a dataset that it reads.
        outlives = self.has_history and (self.where is Where.CALLING_THREAD or self.earlier_passes)
        draws = PassDraws(context.key, holds, 0 if outlives else context.turn.number, self.has_history)
        read, start = partial(self._read, context, seek), seek[1] if seek else 0
        return self._once.blocks(read, draws, start, self._limit, keep=keep) if self._once else read(draws, start)

    def _open(self) -> Iterator[Any]:
        source = self._source
        iterable = hasattr(type(source), "__iter__") or hasattr(type(source), "__getitem__")
        return iter(source if iterable else source())

    def _read(self, context: FlowContext, seek: Any, draws: UserDraws, position: int) -> Iterator[Block]:
        def warn(cause: str, message: str) -> None:
            context.warn(cause, f"{self.label} {message}")

        history, me = self._history, object()
        items, again, ended, start = None, False, False, position
        taken = snapshots.Snapshots(self._source, seek[2] if seek else history.passes, warn)
        trial = snapshots.Trial(self._source, seek) if seek else None
        while not ended and position != self._limit:
            # Early rows go one by one and slow rows soon, so that neither waits for company.
            wanted = min(position // 8 + 1, BLOCK_ROWS, (self._limit or position + BLOCK_ROWS) - position)
            wanted, seconds = (trial.rows, inf) if trial else (wanted, BLOCK_SECONDS)
            collector, fault = Collector(self._form, wanted), None
            with draws:
                draws.begin(0)
                try:
                    if items is None:
                        taken.begin()
                        items = snapshots.restored(self._source, seek, self._open) if seek else self._open()
                        again = history.is_last(items) and not position
                        history.begin(items, me)
                    elif history.is_last(items) and history.reader is not me and not self._once:
                        raise BadValue(
                            "it is its own iterator, and a second reader has moved it. Make __iter__ a generator."
                        )
                    elif self._takes_snapshots:
                        seek = taken.take(items, position)
                    if again and isinstance(items, GeneratorType) and history.had_rows:
                        raise BadValue(READ_ONCE)
                    ended = self._fill(collector, zip(map(next, repeat(items))), wanted, seconds)  # no second `iter`
                    if again and ended and history.had_rows and not position + len(collector):
                        raise BadValue(READ_ONCE)
                except USER_FAULTS as error:
                    fault = error
                draws.pause()
            rows = len(collector)
            made = [Block(collector.columns(), np.arange(position, position + rows), position)] if rows else []
            if trial and (fault is None or isinstance(fault, NotImplementedError)):
                if not trial.passes(made):
                    trial.undo(items)
                    history.distrusted = True
                    history.begin(iter(()), None)
                    warn("load_state_dict", message := _REPLAYED.format(position))
                    raise snapshots.WrongSnapshot(f"{self.label} {message}")
                history.passes, trial = seek[2], None
            if made:
                history.had_rows = True
                made[0].seek = taken.seek_of(made[0], seek)
                yield made.pop()
            position += rows
            if fault is not None:
                raise PipelineError(f"{self.label} failed at row {position}: {explain(fault)}") from fault
        if ended and not start and position == history.rest:
            warn("loaded state", _STILL_LOADED.format(position))
        history.rest = position - start if ended and start else None

    def _fill(self, collector: Collector, items: Iterator[tuple[Any]], wanted: int, seconds: float) -> bool:
        """Returns whether the items have run out."""
        deadline = time.perf_counter() + seconds
        while (rows := len(collector)) < wanted and not collector.full and time.perf_counter() < deadline:
            step = min(rows // 2 + 1, wanted - rows)
            collector.fill(self._check, islice(items, step))
            if len(collector) < rows + step and not collector.full:
                return True
        return False
