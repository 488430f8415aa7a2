"""Rows from user code that can only be iterated: a generator function, an iterable, or a one-shot iterator."""

from __future__ import annotations

import os
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sized
from copy import copy
from itertools import islice
from types import GeneratorType
from typing import Any, Self

import numpy as np

from ..block import Block, Cursor
from ..collect import Collector, RowForm
from ..errors import USER_FAULTS, PipelineError, explain
from ..graph import Flow, FlowContext, Size
from ..randomness import Draw, UserDraws
from ..workers import dumps, loads

BLOCK_ROWS = 2048
BLOCK_SECONDS = 0.005


class Iterated(Flow):
    """It cannot seek, so every pass starts at the first row. A pass is one stream of random draws."""

    heavy = True
    user_code = True
    draws = Draw.SOURCE_CODE

    def __init__(
        self,
        label: str,
        source: Any,
        names: tuple[str, ...],
        form: RowForm,
        check: Callable[[Any], Any],
        *,
        local: bool,
        keeps_state: bool,
    ) -> None:
        self.label = label
        self._source = source
        self._names = names
        self._form = form
        self._check = check  # given each item; returns it as a row
        self._limit: int | None = None
        self._once = _Once(label) if _is_one_shot(source) else None
        self.local = local or isinstance(source, Iterator)  # a forked copy would never advance the original
        self.keeps_state = keeps_state or self.local
        self._last: Any = None  # the generator of the pass before

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._names

    def size(self, *inputs: Size) -> Size:
        if not isinstance(self._source, Sized):
            return None
        return len(self._source) if self._limit is None else min(len(self._source), self._limit)

    def prepared(self) -> Iterated:
        return copy(self)

    def identity(self) -> str:
        return self.label + ("" if self._limit is None else f" up to {self._limit} rows")

    def first(self, count: int) -> Self:
        shorter = copy(self)
        shorter._limit = min(count, self._limit or count)
        return shorter

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        if self._once:
            keep = context.peeking or len(context.turn.path) > 1
            return self._once.blocks(lambda position: self._read(context, position), self._limit, keep)
        return self._read(context, 0)

    def _open(self, context: FlowContext) -> Iterator[Any]:
        source = self._source
        iterable = hasattr(type(source), "__iter__") or hasattr(type(source), "__getitem__")
        items = iter(source if iterable else source())
        if isinstance(items, GeneratorType) and not self._once:
            if self._last and self._last() is items:
                raise PipelineError(_read_once(self.label))
            self._last = weakref.ref(items)
        return items

    def _read(self, context: FlowContext, position: int) -> Iterator[Block]:
        draws, items, ended = UserDraws(context.key), None, False
        while not ended and position != self._limit:
            # Early rows go one by one and slow rows soon, so that neither waits for company.
            wanted = min(position // 8 + 1, BLOCK_ROWS, (self._limit or position + BLOCK_ROWS) - position)
            collector, fault = Collector(self._form, wanted), None
            with draws:
                draws.begin(0)
                try:
                    items = zip(self._open(context)) if items is None else items
                    ended = self._fill(collector, items, wanted)
                except USER_FAULTS as error:
                    fault = error
                draws.pause()
            if rows := len(collector):
                yield Block(collector.columns(), np.arange(position, position + rows), position)
            position += rows
            if fault is not None:
                raise PipelineError(f"{self.label} failed at row {position}: {explain(fault)}") from fault

    def _fill(self, collector: Collector, items: Iterator[tuple[Any]], wanted: int) -> bool:
        """Returns whether the items have run out."""
        deadline = time.perf_counter() + BLOCK_SECONDS
        while (rows := len(collector)) < wanted and not collector.full and time.perf_counter() < deadline:
            step = min(rows // 2 + 1, wanted - rows)
            collector.fill(self._check, islice(items, step))
            if len(collector) < rows + step and not collector.full:
                return True
        return False


def _itself(self: Any) -> Any:
    return self


def _is_one_shot(source: Any) -> bool:
    """An iterator whose `__iter__` does more than return it is taken to wind itself back there."""
    if not isinstance(source, Iterator):
        return False
    code = getattr(type(source).__iter__, "__code__", None)
    return code is None or code.co_code == _itself.__code__.co_code


def _read_once(label: str) -> str:
    return (
        f"{label} was given a generator object or other one-shot iterator, and that has been read already. "
        "For another pass, pass the function that makes it: `rows` in place of `rows()`."
    )


class _Once:
    """What has been taken from a one-shot iterator. For `repeat` and the getters it is kept, in an unlinked file."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._file: Any = None
        self._kept: list[tuple[int, int]] = []  # each block's offset and length in the file
        self._whole = True  # whether all that was taken has been kept
        self._ended = False
        self._fault: PipelineError | None = None

    def blocks(self, read: Callable[[int], Iterator[Block]], limit: int | None, keep: bool) -> Iterator[Block]:
        position, seen, live, mine = 0, 0, None, False
        while position != limit:
            if not self._whole and not mine:
                raise PipelineError(_read_once(self._label))
            if seen < len(self._kept):
                offset, length = self._kept[seen]
                block = Block.unpack(loads(os.pread(self._file.fileno(), length, offset)))
                block, seen, live = block[: None if limit is None else limit - position], seen + 1, None
            elif self._fault:
                raise self._fault
            elif self._ended:
                return
            else:
                live = live or read(position)
                mine, self._whole = True, False
                try:
                    block = next(live)
                except StopIteration:
                    self._ended, self._whole = True, keep
                    return
                except PipelineError as fault:
                    self._fault, self._whole = fault, keep
                    raise
                if keep:
                    self._keep(block)
                    seen, mine, self._whole = seen + 1, False, True
            position = block.stop
            yield block

    def _keep(self, block: Block) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._kept.append((self._file.tell(), self._file.write(dumps(block.pack()))))
        self._file.flush()
