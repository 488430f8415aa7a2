"""batch and padded_batch: consecutive rows become one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

from streamlib._data.block import Block, Cursor, join
from streamlib._graph.context import FlowContext
from streamlib._graph.contract import Code, Group, Op, Size, Where
from streamlib._graph.recipe import Recipe

from .stacker import Stacker


@dataclass(frozen=True)
class BatchInfo:
    """What a `per_batch_map` and a callable batch size are told. Both numbers count from 0."""

    _epoch: int
    _batch: int

    def get_epoch_num(self) -> int:
        """Return the epoch, from 0."""
        return self._epoch

    def get_batch_num(self) -> int:
        """Return the batch's number, which starts from 0 again on each pass."""
        return self._batch


class Batch(Group):
    where, code = Where.ANYWHERE, Code.BUILT_IN
    batch_size: int

    def __init__(self, rows: int, drop_remainder: bool, workers: int | None, stacker: Stacker) -> None:
        self.batch_size = rows
        self.workers = workers
        self.label = stacker.batch_label(rows, drop_remainder)
        self._drop_remainder = drop_remainder
        self._stacker = stacker

    def recipe(self) -> Recipe:
        settings = {"batch_size": self.batch_size, "drop_remainder": self._drop_remainder}
        return Recipe("batch", settings | self._stacker.settings())

    def size(self, *inputs: Size) -> Size:
        (rows,) = inputs
        if rows is None or rows == inf:
            return rows
        return rows // self.batch_size if self._drop_remainder else -(-rows // self.batch_size)

    def listing_text(self) -> Op:
        return self.replace(_stacker=replace(self._stacker, lists_text=True))

    def is_heavy_after(self, below: Op) -> bool:
        """Not if most batches are views of its blocks."""
        return bool(self._stacker.pads) or 4 * self.batch_size > below.dense_rows

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        return self.groups(context.read(Cursor(cursor.position * self.batch_size, cursor.seek)), context.names)

    def groups(self, blocks: Iterator[Block], names: tuple[str, ...]) -> Iterator[Block]:
        """Whole batches inside a block are views of it. Only those at its edges are copied."""

        def stacked(block: Block) -> Iterator[Block]:
            return self._stacker.batches(
                self.label, block, min(self.batch_size, len(block)), names, block.start // self.batch_size
            )

        held: list[Block] = []
        missing = self.batch_size
        for block in blocks:
            if held:
                held.append(block[:missing])
                block, missing = block[missing:], missing - len(held[-1])
                if missing:
                    continue
                yield from stacked(join(held))
            whole = len(block) - len(block) % self.batch_size
            held, missing = (
                [block[whole:]] if whole < len(block) else [],
                self.batch_size - len(block) % self.batch_size,
            )
            if whole:
                yield from stacked(block[:whole] if held else block)
            del block
        if held and not self._drop_remainder:
            yield from stacked(join(held))
