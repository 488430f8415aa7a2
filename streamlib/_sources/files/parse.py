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
from streamlib._io.records import Format, Notice
from streamlib._io.references import NOT_HELD, Held, RecordBuffer, by_file
from streamlib._io.watch import Seen
from streamlib._ops.read import Read
from streamlib._ops.shuffle import BufferShuffle

from .index import Index, unreadable
from .listing import data_of, files_of, locate_row, not_plain, origins
from .scan import Scan, unpack_references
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

    def _read(self, buffer: RecordBuffer, file: int, seen: Seen, rows: np.ndarray, held: Held = NOT_HELD) -> None:
        try:
            buffer.read(self._files[file], seen, rows, held)
        except OSError as error:
            raise unreadable(self._files[file], error) from error

    def _buffer(self, starts: np.ndarray, sizes: np.ndarray) -> RecordBuffer:
        return RecordBuffer(starts, sizes, lines=self._format.unit == "line")


def _parts(sizes: np.ndarray, grain: int) -> Iterator[slice]:
    """Rows whose records fit a block, in whole batches where those do."""
    edges, first = offsets_of(sizes), 0
    while first < len(sizes):
        rows = max(int(edges.searchsorted(edges[first] + BLOCK_BYTES, "right")) - 1 - first, 1)
        rows -= rows % grain if grain < rows < len(sizes) - first else 0
        yield slice(first, first + rows)
        first += rows


class Parse(RecordStep):
    """Its input is a `Scan`'s records. Where a shuffle's buffer lies between them, large ones come as references."""

    _local = False  # whether this run's workers are on the machine that scans, and so can read its files

    def prepared(self, paired: bool) -> Op:
        return super().prepared(paired).replace(_local=settings.current.backend == "local")

    def tuned(self, node: Node) -> Node:
        flows = [node.inputs[0]]
        while len(flows[-1].inputs) == 1 and (flows[-1].op.any_rows or flows[-1].op.rotates):
            flows.append(flows[-1].inputs[0])
        below = flows.pop()
        if not isinstance(below.op, Scan) or not any(isinstance(each.op, BufferShuffle) for each in flows):
            return node
        below = Node(below.op.referring() if self._local else below.op, (), below.seed_words)
        for flow in reversed(flows):
            op = flow.op.looking_through(self.sample, node.columns) if isinstance(flow.op, BufferShuffle) else flow.op
            below = Node(op, (below,), flow.seed_words)
        return node.over(below)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for part, records in self._records(block, context.grain):
            yield from self._parsed(block, part.start, records, block.origin[part], context)

    def sample(self, block: Block) -> list[list[Column]]:
        """The rows up to a bad one, which is reported in its turn."""
        parts: list[list[Column] | Notice] = []
        with suppress(BadRow, PipelineError):
            for _, records in self._records(block, 1):
                parts.extend(self._format.parse(records))
        return [part for part in parts if not isinstance(part, Notice)]

    def _records(self, block: Block, grain: int) -> Iterator[tuple[slice, Bytes]]:
        records, referred = block.columns[0], np.asarray(block.columns[1] if len(block.columns) > 1 else False)
        assert isinstance(records, Bytes)
        if not referred.any():
            yield slice(0, len(block)), records
            return
        starts, sizes, known = unpack_references(records, referred)
        files = files_of(block.origin)
        for part in _parts(sizes, grain):
            buffer, wanted = self._buffer(starts[part], sizes[part]), np.flatnonzero(referred[part])
            for file, rows in by_file(files[part][wanted]):
                own = known[part][wanted[rows]]
                latest = own[own[:, 0].argmax()].tolist()  # of a file that grows
                self._read(buffer, file, Seen(*latest[:3]), wanted[rows], Held(*latest[3:]))
            given = np.flatnonzero(~referred[part])
            for row, record in zip(given.tolist(), records.pieces(given + part.start), strict=True):
                buffer.put(row, record)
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
            buffer = self._buffer(starts[part], sizes[part])
            for file, rows in by_file(files[part]):
                count = self._index.counts[file]
                assert count.seen is not None
                self._read(buffer, file, count.seen, rows)
                if count.notices and file not in self._told:
                    self._told.add(file)
                    for notice in map(Notice._make, count.notices):
                        self._warner.warn(context, notice, int(origins(file, np.array(notice.at))))
            yield from self._parsed(block, part.start, buffer.records, places[part], context)

    def _find(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        files = self._firsts.searchsorted(indices, "right") - 1
        return files, self._index.references(files, indices - self._firsts[files])
