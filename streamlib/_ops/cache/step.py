"""cache: one fixed pass of the input, written to a file as it goes by, and read from there ever after."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, Pass
from streamlib._graph.contract import Code, Flow, Op, Rows, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib.workers import way_out

from .files import Named, Nameless
from .format import CacheReader, CacheWriter
from .read import Positions, ReadCache, minding_damage, whole_reader
from .store import CacheStore, reader_of


class Cache(Flow):
    """It has no seek: while the file is not whole, every pass starts at the first row, and fills it.

    Its rows are the same whether they come from the input or the file, and so is everything downstream.
    """

    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    heavy = caches = True
    _file: Named | Nameless  # of a prepared copy, which has no `_store`
    _count = 0  # of its rows, if it stands alone
    _holds_groups = False

    def __init__(self, upstream: Node, folder: str | None, seed: int) -> None:
        self.seed = seed
        self.label = f"cache(seed {seed})"
        self.locate = upstream.locate
        self._names = upstream.columns
        self._store = CacheStore(upstream, folder, seed)

    def recipe(self) -> Recipe:
        return Recipe("cache", {"seed": self.seed})

    def after_regrouping(self, *inputs: Node) -> Cache:
        return Cache(inputs[0], self._store.folder, self._store.seed)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._names

    def stored_rows(self) -> int | None:
        reader = self._store.open(paired=False)[1] if self._store else None
        return None if reader is None else len(reader)

    def prepared(self, paired: bool) -> Cache:
        import pyarrow.ipc  # noqa: F401  # now, so that forked workers inherit it

        prepared = self.replace(_store=None)
        file, reader = self._store.open(paired, prepared)
        assert file is not None
        vars(prepared).update(
            _file=file,
            where=Where.ANYWHERE if file.travels else Where.CALLING_THREAD,
            stands_alone=reader is not None,
            _count=0 if reader is None else len(reader),
            _holds_groups=reader is not None and self._store.upstream.holds_groups,
        )
        return prepared

    def tuned(self, node: Node) -> Node:
        """One that is whole from the start is an indexable source."""
        if not self.stands_alone:
            return node
        return Node(self.read_step(self), (Node(Positions(self._count, self._holds_groups)),))

    def read_step(self, like: Op) -> ReadCache:
        return ReadCache(self._file, self._count, self._names, like)

    def is_whole(self) -> bool:
        return self.stands_alone or reader_of(self._file) is not None

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        if not self.is_whole():
            yield from awaited(self._filling(context), 0 if context.peeking else cursor.position)
            return
        with self.reading() as reader:
            yield from reader.blocks(cursor.position)

    @contextmanager
    def reading(self) -> Iterator[CacheReader]:
        with minding_damage(self._file):
            yield whole_reader(self._file)

    def _filling(self, context: FlowContext) -> Iterator[Block]:
        """It stays a block behind its input, so that the file is whole before the last row is given."""
        held: list[Block] = []
        try:
            with self._file.writing() as file:
                writer = CacheWriter(file, self._file.key, self._names)
                for block in context.inputs[0].read(Pass((0,), (1,)), Cursor()):
                    held.append(block.at(block.start, None))
                    writer.add(block)
                    del block
                    if len(held) > 1:
                        yield held.pop(0)
                writer.finish()
        except OSError as error:
            yield from held
            advice = way_out(error, "Make room there, or give cache() another path.")
            raise PipelineError(f"Cannot write {self._file}: {error}. {advice}") from error
        except Exception:
            yield from held
            raise
        yield from held


def awaited(blocks: Iterator[Block], rows: int) -> Iterator[Block]:
    """With a bar over the first rows, for which the trainer waits. Over the others it has a bar of its own."""
    if rows:
        with bar("Filling the cache", rows, "rows") as shown:
            for block in blocks:
                shown.update(min(block.stop, rows) - shown.n)
                if block.stop >= rows:
                    shown.close()
                yield block
                if block.stop >= rows:
                    break
    yield from blocks
