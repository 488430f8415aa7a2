"""bucket_batch_by_length: rows of like length make a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import index
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, BadValue, PipelineError
from streamlib._base.randomness import Draw
from streamlib._data.block import Block, Cursor, join
from streamlib._data.collect import RowForm
from streamlib._data.columns import Column, RaggedColumn, cells
from streamlib._data.stack import Padding
from streamlib._graph.contract import Flow, FlowContext, Size, Step, name_of

from .batch import Stacker

if TYPE_CHECKING:
    from streamlib._runtime.work import StepContext


class Length(Step):
    """Puts each row's length before its columns, for `Bucket` and `TokenBatch`. A row over `most` is a bad one."""

    def __init__(self, step: str, function: Any, names: Sequence[str], measured: Any, most: int | None = None) -> None:
        self.measured = checks.names("column_names", measured)
        if function is not None:
            checks.function("element_length_function", function, *self.measured)
        elif len(self.measured) != 1:
            raise ValueError("If element_length_function is not specified, exactly one column name should be passed.")
        self.label = f"length({name_of(function or len)} of {', '.join(self.measured)})"
        self._function: Callable[..., Any] | None = function
        self._inputs = checks.column_indices(step, self.measured, names)
        self._most = most
        self.user_code = function is not None
        self.draws = Draw.TRANSFORM if self.user_code else None

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return "length", *inputs[0]

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        given = [block.columns[index] for index in self._inputs]
        if self._function is None and (lengths := _first_axis(given[0])) is not None:
            if good := int(np.append(lengths > (self._most or np.inf), True).argmax()):
                yield block.holding([lengths[:good], *block[:good].columns])
            if good < len(block):
                raise BadRow(good, self._too_long(lengths[good]))
            return
        rows = zip(*map(cells, given), strict=True)
        for first, (found,) in context.each_row(self._checked, rows, RowForm(1, (), ""), block):
            yield block.holding([found, *block[first : first + len(found)].columns], first)

    def _too_long(self, length: int) -> str:
        return f"its length {length} is over max_tokens, {self._most}. Truncate it in a map, or raise max_tokens."

    def _checked(self, *values: Any) -> int:
        length = self._length(*values)
        if self._most and length > self._most:
            raise BadValue(self._too_long(length))
        return length

    def _length(self, *values: Any) -> int:
        if self._function:
            return index(np.asarray(self._function(*values)).item())
        if not np.ndim(values[0]):
            raise BadValue("a scalar has no length. Pass element_length_function.")
        return len(values[0])


def _first_axis(column: Column) -> np.ndarray | None:
    """Each row's length, where the column's form tells it."""
    if type(column) is RaggedColumn:
        return np.diff(column.offsets)
    return np.full(len(column), column.shape[1]) if isinstance(column, np.ndarray) and column.ndim > 1 else None


@dataclass
class _OpenBatch:
    size: int
    stacker: Stacker
    count: int  # of the rows in it; after a resume, also those that were not read again
    held: list[Block] = field(default_factory=list)  # each has the seek of the block that it came from


class Bucket(Flow):
    """Its seek is [input position, input's seek, batches so far, rows in each bucket] at an input block: the last
    one that is not after any row still held."""

    heavy = True
    batch_size = -1

    def __init__(
        self, boundaries: Any, sizes: Any, pads: Mapping[str, Padding], to_boundary: Sequence[str], drop_remainder: bool
    ) -> None:
        for name, given in (("bucket_boundaries", boundaries), ("bucket_batch_sizes", sizes)):
            if not isinstance(given, list | tuple | np.ndarray):
                raise TypeError(f"{name} must be a list of ints, got {given!r}.")
        self._boundaries = [checks.integer("bucket_boundaries", each, 1) for each in boundaries]
        self._sizes = [checks.integer("bucket_batch_sizes", each, 1) for each in sizes]
        if not self._boundaries or any(low >= high for low, high in pairwise(self._boundaries)):
            raise ValueError(f"bucket_boundaries should be strictly increasing, and not empty, got {boundaries}.")
        if len(sizes) != len(boundaries) + 1:
            raise ValueError(f"bucket_batch_sizes must contain one element more than bucket_boundaries, got {sizes}.")
        self.label = f"bucket_batch_by_length({self._boundaries}, {self._sizes})"
        self._pads = pads
        self._to_boundary = to_boundary
        self._drop_remainder = drop_remainder

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return inputs[0][1:]

    def size(self, *inputs: Size) -> Size:
        return None

    def identity(self) -> str:
        return f"{Stacker(self.label, self._pads).identity()}, {list(self._to_boundary)}, {self._drop_remainder}"

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        position, seek, number, counts = cursor.seek or (0, None, 0, [0] * len(self._sizes))
        buckets = list(map(_OpenBatch, self._sizes, map(self._stacker, [*self._boundaries, None]), counts))

        def emit(bucket: _OpenBatch) -> Iterator[Block]:
            nonlocal number
            if number >= cursor.position:
                batch = join(bucket.held)
                batch.keys = np.concatenate([part.all_keys() for part in bucket.held])
                batch.seek = min((each.held[0].seek for each in buckets if each.held), key=lambda seek: seek[0])
                yield from bucket.stacker.batches(batch, len(batch), context.names, number)
            number, bucket.count, bucket.held = number + 1, 0, []

        for block in context.read(Cursor(position, seek)):
            lengths = np.asarray(block.columns[0])
            homes = np.searchsorted(self._boundaries, lengths, "right")
            beyond = np.flatnonzero((homes == len(self._boundaries)) & bool(self._to_boundary))
            mark = [block.start, block.seek, number, [bucket.count for bucket in buckets]]
            block = Block(block.columns[1:], block.origin, block.start, mark)
            for bucket, rows in _deliveries(buckets, homes[: beyond[0]] if len(beyond) else homes):
                bucket.held.append(block[rows])
                bucket.count += len(rows)
                if bucket.count == bucket.size:
                    yield from emit(bucket)
            if len(beyond):
                raise PipelineError(
                    f"{self.label} failed at row {block.start + beyond[0]}: its length {lengths[beyond[0]]} has no "
                    "boundary above it for pad_to_bucket_boundary to pad to. Add a boundary."
                )
        for bucket in buckets:
            if bucket.count and not self._drop_remainder:
                yield from emit(bucket)

    def _stacker(self, boundary: int | None) -> Stacker:
        widest = {name: self._pads[name]._replace(boundary=boundary and boundary - 1) for name in self._to_boundary}
        return Stacker(self.label, {**self._pads, **widest})


def _deliveries(buckets: list[_OpenBatch], homes: np.ndarray) -> list[tuple[_OpenBatch, np.ndarray]]:
    """A block's rows in groups that each end where a batch does, or the block, in the order of their last rows."""
    groups = []
    for number, bucket in enumerate(buckets):
        rows = np.flatnonzero(homes == number)
        cuts = range(bucket.size - bucket.count, len(rows), bucket.size)
        groups += [(bucket, part) for part in np.split(rows, cuts) if len(part)]
    return sorted(groups, key=lambda group: group[1][-1])
