"""cache: one fixed pass of the input, written to a file as it goes by, and read from there ever after."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import settings
from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._graph import fingerprint
from streamlib._graph.contract import Flow, FlowContext, Node, Pass
from streamlib._ops.shuffle import BufferShuffle

from .files import Named, Nameless, Scratch, sweep
from .format import VERSION, CacheReader, CacheWriter, DamagedCache

BLOCK_POSITIONS = 1 << 16


class Cache(Flow):
    """It has no seek: while the file is not whole, every pass starts at the first row, and fills it.

    Its rows are the same whether they come from the input or the file, and so is everything downstream.
    """

    heavy = True
    _zipped = False

    def __init__(self, upstream: Node, folder: str | None, seed: int, locate: Callable[[int], str] | None) -> None:
        self.upstream = upstream  # a prepared copy has none, and a file instead
        self.seed = seed
        self.label = f"cache(seed {seed})"
        self.locate = locate
        self._names = upstream.columns
        self._folder = folder
        self._scratch = Scratch(), Scratch()  # the second is for when it is zipped
        self._recipe = "" if folder is None else fingerprint.of_graph(upstream)
        self._file: Named | Nameless

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._names

    def stored_rows(self) -> int | None:
        """None unless it is whole."""
        reader = self._whole(self._key())[1]
        return None if reader is None else len(reader)

    def zipped(self) -> Cache:
        """For where a zip follows, and a bad row is an error. It must not find a file from which some were left out."""
        zipped = copy(self)
        zipped._zipped = settings.current.error_samples is not settings.ErrorSamplesMode.RETURN
        return zipped

    def prepared(self) -> Cache:
        import pyarrow.ipc  # noqa: F401  # now, so that forked workers inherit it

        prepared, key = copy(self), self._key()
        del prepared.upstream, prepared._scratch
        file, reader = self._whole(key)
        prepared._file = file or self._scratch[self._zipped].fresh(key, prepared)
        prepared.local = not prepared._file.travels
        if reader is not None:
            prepared.stands_alone = True
            # Tasks downstream depend on whether there are batches upstream, which the planner will no longer see.
            prepared.batch_size = next((op.batch_size for op in self.upstream.ops() if op.batch_size), None)
            if self._folder:
                sweep(Path(self._folder))
        return prepared

    def _key(self) -> str:
        ops = self.upstream.ops()
        mode = settings.current.error_samples.name, self._zipped
        parts: list[Any] = [VERSION, self.seed, mode, self._names, self._recipe]
        parts += [(op.identity(), op.shard, op.data(), fingerprint.of_files(op)) for op in ops]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    def _whole(self, key: str) -> tuple[Named | Nameless | None, CacheReader | None]:
        file = self._scratch[self._zipped].whole(key) if self._folder is None else Named(self._folder, key)
        return file, _reader(file) if file else None

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        if not self.stands_alone and _reader(self._file) is None:
            yield from _awaited(self._filling(context), 0 if context.peeking else cursor.position)
            return
        with self.reading() as reader:
            yield from reader.blocks(cursor.position)

    @contextmanager
    def reading(self) -> Iterator[CacheReader]:
        if (reader := _reader(self._file)) is None:
            raise PipelineError(f"Cannot read {self._file}: it was removed or damaged. A new iterator fills it anew.")
        try:
            yield reader
        except DamagedCache as error:
            self._file.discard()
            raise PipelineError(
                f"Cannot read {self._file}: it is damaged, as {error}. Once it is gone, a new iterator fills it anew."
            ) from None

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
            raise PipelineError(
                f"Cannot write {self._file}: {error}. Make room there, or give cache() another path."
            ) from error
        except Exception:
            yield from held
            raise
        yield from held


def _reader(file: Named | Nameless) -> CacheReader | None:
    try:
        return file.reader()
    except OSError as error:
        raise PipelineError(f"Cannot read {file}: {error}. Give cache() another path.") from error


def _awaited(blocks: Iterator[Block], rows: int) -> Iterator[Block]:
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


class CachedShuffle(BufferShuffle):
    """A shuffle right after a cache. Once that is whole, the buffer holds positions instead of rows."""

    any_rows = False  # it belongs with its input

    def __init__(self, size: int, cache: Cache) -> None:
        super().__init__(size)
        self._cache: Cache | None = cache

    def zipped(self) -> CachedShuffle:
        assert self._cache is not None
        return CachedShuffle(self._size, self._cache.zipped())

    def prepared(self) -> CachedShuffle:
        assert self._cache is not None
        prepared, cache = copy(self), self._cache.prepared()
        prepared._cache = cache if cache.stands_alone else None
        return prepared

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        if self._cache is None:
            rows = 0 if context.peeking or context.turn.path[0] else self._size
            yield from super().blocks(context._replace(inputs=[_Awaited(context.inputs[0], rows)]), cursor)
            return
        with self._cache.reading() as reader:
            for chosen in super().blocks(context._replace(inputs=[_Positions(len(reader))]), cursor):
                start = chosen.start
                for block in reader.take(chosen.origin):
                    yield block.at(start, chosen.seek)
                    start += len(block)


class _Awaited(NamedTuple):
    source: Any
    rows: int

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        return _awaited(self.source.read(turn, cursor), self.rows)


class _Positions(NamedTuple):
    rows: int

    def read(self, turn: Pass, cursor: Cursor) -> Iterator[Block]:
        for start in range(cursor.position, self.rows, BLOCK_POSITIONS):
            yield Block([], np.arange(start, min(start + BLOCK_POSITIONS, self.rows)), start)
