"""The indices of a sampler that the user has written."""

import operator
import random
from collections.abc import Callable, Iterable, Iterator
from copy import copy, deepcopy
from typing import Any
from zlib import crc32

import numpy as np

from streamlib._base.errors import BadValue, PipelineError
from streamlib._base.randomness import Draw
from streamlib._data.block import Block, Cursor
from streamlib._data.collect import RowForm
from streamlib._data.columns import cells
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Op, Size, Where
from streamlib._graph.recipe import name_of
from streamlib._graph.sampler import BaseSampler

from .indices import chosen_by_child
from .iterated import Iterated


class UserSampler(Iterated):
    """The user's sampler, iterated once for each pass, on the calling thread.

    Its seek is [a number of indices, their checksum], to tell whether a resumed sampler gives the same ones.
    """

    draws = Draw.SOURCE_ORDER
    _kind = "sampler"

    def __init__(self, sampler: Any, source: Any) -> None:
        code = Code.USER if isinstance(sampler, list | tuple | range | np.ndarray) else Code.STATEFUL
        super().__init__(f"sampler({name_of(sampler)})", sampler, RowForm(1, (), ""), int, Where.CALLING_THREAD, code)
        self.source = source
        if not hasattr(sampler, "__iter__") and hasattr(sampler, "__len__"):  # its `__getitem__` may never raise
            self._limit = len(sampler)

    def size(self, *inputs: Size) -> Size:
        rows = inputs[0] if inputs else len(self.source)
        if rows is None:
            return None
        self._tell_size(int(rows))
        return super().size()

    def prepared(self, paired: bool) -> Op:
        return self.replace(source=range(len(self.source)))

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        among = chosen_by_child(context)
        self._tell_size(rows := len(self.source if among is None else among))
        flow = self.replace(_check=self._checker(rows))
        if context.peeking and not self._once:  # a sampler that advances its own seed must not get an epoch ahead
            flow = flow.replace(_source=_stand_in(self._source))
        (checked, expected), checksum, unchecked = cursor.seek or (0, 0), 0, []
        for block in Iterated.blocks(flow, context, cursor):
            marks = np.asarray(self._marks(block), "<i8")
            if block.start < checked <= block.stop and crc32(marks[: checked - block.start].data, checksum) == expected:
                checked = 0
            checksum = crc32(marks.data, checksum)
            unchecked.append(self._chosen(block, among).at(block.start, [block.stop, checksum]))
            if not checked:
                yield from unchecked
                unchecked.clear()
            elif block.stop >= checked:
                break
        if checked:
            raise PipelineError(
                f"Cannot resume: {self.label} gives other indices than it did when the state was saved. Make the "
                "sampler anew, and set it up as it was then. If it shuffles, it must have a seed of its own or draw "
                "from `random` or `numpy.random`."
            )

    def _checker(self, rows: int) -> Callable[[Any], Any]:
        return _Bounded(rows)

    def _chosen(self, block: Block, among: np.ndarray | None) -> Block:
        indices = np.asarray(block.columns[0], np.int64)
        return Block([], indices if among is None else among[indices])

    def _marks(self, block: Block) -> Any:
        """A number for each row, of which the checksum is made."""
        return block.columns[0]

    def _tell_size(self, rows: int) -> None:
        if isinstance(self._source, BaseSampler):
            self._source.dataset_size = rows


class UserBatchSampler(UserSampler):
    """Each of its rows is a batch's indices, in the block's one column."""

    _kind = "batch_sampler"
    gives_groups = True

    def __init__(self, sampler: Any, source: Any) -> None:
        if not hasattr(sampler, "__iter__"):
            raise TypeError(f"batch_sampler must be an iterable of lists of indices, got {sampler!r}.")
        super().__init__(sampler, source)

    def _checker(self, rows: int) -> Callable[[Any], Any]:
        def checked(batch: Any) -> np.ndarray:
            if not isinstance(batch, Iterable) or not (indices := list(map(_Bounded(rows), batch))):
                raise BadValue(f"a batch_sampler must yield lists of one or more indices, got {batch!r}.")
            return np.array(indices, "<i8")

        return checked

    def _chosen(self, block: Block, among: np.ndarray | None) -> Block:
        return block

    def _marks(self, block: Block) -> Any:
        return [crc32(indices.tobytes()) for indices in cells(block.columns[0])]


def _stand_in(sampler: Any) -> Any:
    """A copy with its own counters, index lists and generators. A deep one might copy the whole dataset."""
    twin = copy(sampler)
    for name, value in getattr(twin, "__dict__", {}).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            vars(twin)[name] = deepcopy(value)
        elif isinstance(value, list | dict | set | np.ndarray):
            vars(twin)[name] = copy(value)
    return twin


class _Bounded:
    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __call__(self, item: Any) -> int:
        try:
            index = operator.index(None if isinstance(item, bool) else item)  # type: ignore[arg-type]
        except TypeError:
            raise BadValue(f"a sampler must yield integers, got {item!r}.") from None
        if not 0 <= index < self._rows:
            raise BadValue(f"the index {index} is out of bound for a source of {self._rows} rows.")
        return index
