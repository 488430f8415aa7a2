"""bucket_batch_by_length: rows of like length make a batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor, join
from streamlib._data.padding import Padding
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Group, Where
from streamlib._graph.recipe import Recipe

from .stacker import Stacker


@dataclass
class _OpenBatch:
    size: int
    stacker: Stacker
    count: int  # of the rows in it; after a resume, also those that were not read again
    held: list[Block] = field(default_factory=list)  # each has the seek of the block that it came from


class Bucket(Group):
    """Its seek is [input position, input's seek, batches so far, rows in each bucket] at an input block: the last
    one that is not after any row still held."""

    where, code = Where.ANYWHERE, Code.BUILT_IN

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

    def recipe(self) -> Recipe:
        settings = {"boundaries": self._boundaries, "sizes": self._sizes, "drop_remainder": self._drop_remainder}
        return Recipe("bucket", settings | Stacker(self._pads).settings() | {"to_boundary": list(self._to_boundary)})

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        position, seek, number, counts = cursor.seek or (0, None, 0, [0] * len(self._sizes))
        buckets = list(map(_OpenBatch, self._sizes, map(self._stacker, [*self._boundaries, None]), counts))

        def emit(bucket: _OpenBatch) -> Iterator[Block]:
            nonlocal number
            if number >= cursor.position:
                batch = join(bucket.held)
                batch.keys = np.concatenate([part.all_keys() for part in bucket.held])
                batch.seek = min((each.held[0].seek for each in buckets if each.held), key=lambda seek: seek[0])
                yield from bucket.stacker.batches(self.label, batch, len(batch), context.names, number)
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
        last = boundary and boundary - 1
        widest = {name: self._pads.get(name, Padding())._replace(boundary=last) for name in self._to_boundary}
        return Stacker({**self._pads, **widest})


def _deliveries(buckets: list[_OpenBatch], homes: np.ndarray) -> list[tuple[_OpenBatch, np.ndarray]]:
    """A block's rows in groups that each end where a batch does, or the block, in the order of their last rows."""
    groups = []
    for number, bucket in enumerate(buckets):
        rows = np.flatnonzero(homes == number)
        cuts = range(bucket.size - bucket.count, len(rows), bucket.size)
        groups += [(bucket, part) for part in np.split(rows, cuts) if len(part)]
    return sorted(groups, key=lambda group: group[1][-1])
