"""The steps that turn files' records into rows: those that a scan hands on, or those that indices name."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property

import numpy as np

from streamlib._base import settings
from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.block import BLOCK_BYTES, Block
from streamlib._data.columns import Bytes, Column, offsets_of
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Rows, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._io.record_buffer import RecordBuffer
from streamlib._io.records import Format, Notice
from streamlib._io.references import NOT_HELD, KnownFile, ReferredFiles
from streamlib._ops.read import Read
from streamlib._ops.shuffle import BufferShuffle

from .index import Index, unreadable
from .listing import data_of, files_of, locate_row, not_plain, origins
from .scan import Scan
from .warner import Warner


class RecordStep(Step):
    """What both steps share."""

    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    reads = True

    def __init__(self, name: str, files: list[str], format: Format, workers: int | None) -> None:
        self.label = name
        self._files = files
        self._format = format
        self._warner = Warner(files, format)
        self.workers = workers

    @property
    def _lines(self) -> bool:
        return self._format.unit == "line"

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._format.columns()

    def recipe(self) -> Recipe:
        return Recipe(self._format.kind, {"columns": self._format.columns()} | self._format.settings())

    def prepared(self, paired: bool) -> Op:
        return self.replace(_warner=Warner(self._files, self._format))

    def failure(self, row: int, location: str, reason: str) -> str:
        return f"Failed to parse {location}: {reason}"

    def _parsed(
        self, block: Block, first: int, records: Bytes, places: np.ndarray, context: StepContext
    ) -> Iterator[Block]:
        """The rows of a block from `first` on, given their records and each one's origin in the files."""
        row = first
        try:
            for part in self._format.parse(records):
                if isinstance(part, Notice):
                    self._warner.warn(context, part, int(places[part.at]))
                elif rows := len(part[0]):
                    yield block.holding(part, row)
                    row += rows
        except BadRow as bad:
            raise BadRow(first + bad.index, str(bad)) from bad.__cause__

    def _read(self, buffer: RecordBuffer, file: int, known: KnownFile) -> None:
        try:
            buffer.read(file, self._files[file], known)
        except OSError as error:
            raise unreadable(self._files[file], error) from error


def _parts(sizes: np.ndarray, grain: int) -> Iterator[slice]:
    """Rows whose records fit a block, in whole batches where those do."""
    edges, first = offsets_of(sizes), 0
    while first < len(sizes):
        rows = max(int(edges.searchsorted(edges[first] + BLOCK_BYTES, "right")) - 1 - first, 1)
        rows -= rows % grain if grain < rows < len(sizes) - first else 0
        yield slice(first, first + rows)
        first += rows


class Parse(RecordStep):
    """Its input is a `Scan`'s records. Those of plain files come as references, if its workers can read the files."""

    _local = False  # whether this run's workers can
    _referred: ReferredFiles | None = None
    _left: list[tuple[np.ndarray, Bytes]]  # with that: the origins and the records after the last bad row

    def prepared(self, paired: bool) -> Op:
        current = settings.current
        local = current.backend == "local" and (current.start_method == "fork" or ReferredFiles.can_be_pickled())
        return super().prepared(paired).replace(_local=local)

    def tuned(self, node: Node) -> Node:
        flows = [node.inputs[0]]
        while len(flows[-1].inputs) == 1 and (flows[-1].op.any_rows or flows[-1].op.rotates):
            flows.append(flows[-1].inputs[0])
        below = flows.pop()
        if not isinstance(below.op, Scan):
            return node
        parse = self
        if self._local and below.op.may_refer:
            parse = self.replace(_referred=(referred := ReferredFiles(self._files)), _left=[])
            buffered = any(isinstance(each.op, BufferShuffle) for each in flows)
            below = Node(below.op.referring(referred, buffered), (), below.seed_words)
        for flow in reversed(flows):
            op = flow.op.looking_through(parse.sample, node.columns) if isinstance(flow.op, BufferShuffle) else flow.op
            below = Node(op, (below,), flow.seed_words)
        return Node(parse, (below,), node.seed_words)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for part, records in self._remaining(block, context.grain):
            try:
                yield from self._parsed(block, part.start, records, block.origin[part], context)
            except BadRow as bad:
                if context.holes and self._referred and (after := bad.index + 1) < part.stop:
                    self._left[:] = [(block.origin[after : part.stop].copy(), records[after - part.start :])]
                raise

    def _remaining(self, block: Block, grain: int) -> Iterator[tuple[slice, Bytes]]:
        """The rows after a bad one come again as a block. Those that have been read are not read again for each."""
        done = 0
        if self._referred and self._left:
            origin, records = self._left.pop()
            if np.array_equal(origin, block.origin[: len(origin)]):
                yield slice(0, done := len(origin)), records
        for part, records in self._records(block[done:] if done else block, grain) if done < len(block) else ():
            yield slice(done + part.start, done + part.stop), records

    def sample(self, block: Block) -> list[list[Column]]:
        """The rows up to a bad one, which is reported in its turn."""
        parts: list[list[Column] | Notice] = []
        with suppress(BadRow, PipelineError):
            for _, records in self._records(block, 1):
                parts.extend(self._format.parse(records))
        return [part for part in parts if not isinstance(part, Notice)]

    def _records(self, block: Block, grain: int) -> Iterator[tuple[slice, Bytes]]:
        given, *reference = block.columns
        assert isinstance(given, Bytes)
        if not self._referred or not np.asarray(reference[1]).any():
            yield slice(0, len(block)), given
            return
        starts, sizes = map(np.asarray, reference)
        referred = sizes > 0 if len(given.values) else None
        files, sizes = files_of(block.origin), sizes if referred is None else sizes + np.diff(given.offsets)
        for part in _parts(sizes, grain):
            wanted = None if referred is None else referred[part]
            if wanted is not None and not wanted.any():
                yield part, given[part]
                continue
            buffer = RecordBuffer(files[part], starts[part], sizes[part], lines=self._lines, wanted=wanted)
            for file in buffer.files:
                known = self._referred.known(file)
                assert known is not None
                self._read(buffer, file, known)
            if wanted is not None:
                buffer.records.values[np.repeat(~wanted, sizes[part])] = given[part].values
            yield part, buffer.records


class ReadRecords(RecordStep, Read):
    """For `Shuffle.ROWS`. Index i is row i of the files, taken one after another."""

    _fixed = False  # whether it is of a run, which goes by the counts that it began with

    def __init__(self, name: str, index: Index, workers: int | None) -> None:
        super().__init__(name, index.files, index.format, workers)
        self._index = index
        self._told: set[int] = set()  # the files whose notices have been passed on

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._format.columns()

    def __len__(self) -> int:
        if not self._fixed:
            self._index.count()
            vars(self).pop("_firsts", None)
        return int(self._firsts[-1])

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Each file's first index, and last the number of rows."""
        if not self.knows_size:
            self._index.count()
        counts = [self._index.counts[file] for file in range(len(self._files))]
        for path, count in zip(self._files, counts, strict=True):
            if count.rows and not count.plain:
                raise PipelineError(not_plain(path, self._format))
        firsts = offsets_of([count.rows for count in counts])
        if not firsts[-1]:
            self._format.check_may_be_empty(self._files)
        return firsts

    @property
    def knows_size(self) -> bool:
        return len(self._index.counts) == len(self._files)

    def recipe(self) -> Recipe:
        return super().recipe()._replace(data=data_of(self._files), files=self._files)

    def prepared(self, paired: bool) -> Op:
        """Its `Indices` has just asked for its length, and both must go by the same counts."""
        self._format.prepare()
        vars(self).pop("_firsts", None)
        firsts, index = self._firsts, self._index.snapshot()
        if paired and self._format.unit == "line":
            self._note_shifts(index)
        return super().prepared(paired).replace(_firsts=firsts, _index=index, _fixed=True, _told=set())

    def _note_shifts(self, index: Index) -> None:
        """Add the notices of what would pair rows wrongly, which only a reading for a zip looks for."""
        self._paired_index.count()
        for file, count in self._paired_index.counts.items():
            index.counts[file] = index.counts[file]._replace(notices=count.notices)

    @cached_property
    def _paired_index(self) -> Index:
        format = copy(self._format)
        format.paired = True
        return Index(self._files, format, self._index.folder)

    def locate(self, index: int) -> str:  # type: ignore[override]
        files, references = self._find(np.array([index]))
        return locate_row(self._files, self._format.unit, int(origins(files, references["location"])[0]))

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        files, references = self._find(block.origin)
        starts, sizes = references["start"], references["size"].astype(np.int64)
        places = origins(files, references["location"])
        for part in _parts(sizes, context.grain):
            buffer = RecordBuffer(files[part], starts[part], sizes[part], lines=self._lines, exact=True)
            for file in buffer.files:
                count = self._index.counts[file]
                assert count.seen is not None
                self._read(buffer, file, KnownFile(count.seen, NOT_HELD, count.seen.size))
                if count.notices and file not in self._told:
                    self._told.add(file)
                    for notice in map(Notice._make, count.notices):
                        self._warner.warn(context, notice, int(origins(file, np.array(notice.at))))
            yield from self._parsed(block, part.start, buffer.records, places[part], context)

    def _find(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        files = self._firsts.searchsorted(indices, "right") - 1
        return files, self._index.references(files, indices - self._firsts[files])
