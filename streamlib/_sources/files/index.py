"""What counting finds in each file of a source: its rows, its chunks and, if it is plain, where each record lies."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import row_order, settings
from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._data.block import Block, Cursor
from streamlib._graph.context import FlowContext, StepContext
from streamlib._graph.contract import Code, Rows, Source, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._io import filesystem
from streamlib._io.compression import is_compressed
from streamlib._io.index_entry import REFERENCE, DamagedEntry, Entry, EntryPlace, EntryWriter, checks_of
from streamlib._io.records import Chunk, Format, Notice
from streamlib._io.references import by_file
from streamlib._io.urls import Url
from streamlib._io.watch import Seen, Watch, changed, confirmed
from streamlib._runtime.execution import peek

PARALLEL_BYTES = 32 << 20  # less is counted before a pool has started
PROGRESS_BYTES = 32 << 20  # a worker reports after so many

_MOST_MAPPED = 16384  # entries, in one process. Linux allows 65,530 mappings
_MOST_NOTICES = 16  # of a file
_RAW_REFERENCE = np.dtype((np.void, REFERENCE.itemsize))  # NumPy gathers these far sooner than records with fields


class Count(NamedTuple):
    """Of one file. All but the first two fields are its entry's summary, and so a stored format."""

    stamp: tuple[int, ...]
    seen: Seen | None
    rows: int
    seeks: bool  # whether starting at a mark is quick
    plain: bool  # whether it has references
    notices: list[list[Any]]


class ChunkTable(NamedTuple):
    """Of one file. These are its entry's details."""

    firsts: list[int]  # the first row of each chunk, and last the number of rows
    marks: list[Any]
    nbytes: list[int]


def read_chunks(path: str, format: Format, watch: Watch, mark: Any = None) -> Iterator[Chunk]:
    try:
        for number, chunk in enumerate(watch.checked(format.split(path, mark))):
            if chunk.mark is None or (not number and mark is not None and chunk.mark != mark):
                name = type(format).__name__
                raise TypeError(f"{name}.split must give each chunk a mark, and start at the mark that it is given.")
            yield chunk
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: str, error: OSError) -> PipelineError:
    return PipelineError(f"Failed to read file {path!r}: {error}")


def is_plain(path: str, format: Format) -> bool:
    """Whether its records can be read one by one. That may take a look at the file."""
    return format.by_reference and not isinstance(path, Url) and _seeks(path, format)


def _seeks(path: str, format: Format) -> bool:
    try:
        return not is_compressed(path) and filesystem.seeks_quickly(path) and format.seeks(path)
    except OSError as error:
        raise unreadable(path, error) from error


class Index:
    """It lies in a folder or, without one, in memory. There it holds references only if asked to."""

    def __init__(self, files: list[str], format: Format, folder: str | None, *, references: bool = False) -> None:
        self.files, self.format, self.folder = files, format, folder
        self.counts: dict[int, Count] = {}
        self._references = references or folder is not None
        self._entries: dict[int, Entry] = {}  # all, or those that are mapped

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_entries": {}} if self.folder else vars(self)

    def snapshot(self) -> Index:
        """For one run, which goes by these counts even if files grow."""
        other = copy(self)
        vars(other).update(counts=dict(self.counts), _entries={} if self.folder else dict(self._entries))
        return other

    def count(self, files: list[int] | None = None) -> None:
        """Bring the counts of these files, or of all, up to date."""
        stale = [file for file in (range(len(self.files)) if files is None else files) if not self._load(file)]
        if not stale:
            return
        sizes = {file: filesystem.stamp(self.files[file])[0] for file in stale}
        done: Counter[int] = Counter()
        with bar("Indexing" if self._references else "Counting rows", sum(sizes.values()), "B") as shown:

            def advance(file: int, nbytes: int) -> None:
                shown.update(step := min(nbytes, sizes[file] - done[file]))
                done[file] += step

            for file, nbytes in self._shared_out(stale, sum(sizes.values())) if self.folder else ():
                advance(file, nbytes)
            for file in stale:  # with a folder, this waits for those that other ranks have taken
                place = self._place(file)
                for nbytes in place.obtain(partial(self._build, file)):
                    advance(file, nbytes)
                self._adopt(file, place)
                advance(file, sizes[file])

    def chunks(self, file: int) -> ChunkTable:
        try:
            return ChunkTable(*self._entry(file).details())
        except DamagedEntry:
            return ChunkTable(*self._rebuilt(file).details())

    def references(self, files: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each of these rows of plain files."""
        raw = np.empty(len(rows), _RAW_REFERENCE)
        for file, own in by_file(files):
            raw[own] = self._entry(file).references.view(_RAW_REFERENCE).take(rows[own])
        found = raw.view(REFERENCE)
        for file in set(files[found["check"] != checks_of(found, rows)].tolist()):
            found[files == file] = self._rebuilt(file).references[rows[files == file]]
        return found

    def claim(self, file: int) -> Iterator[int]:
        """Build a file's entry, unless another process has or does."""
        return self._place(file).obtain(partial(self._build, file), wait=False)

    def _shared_out(self, files: list[int], nbytes: int) -> Iterator[tuple[int, int]]:
        """Yields a file's number, and how many more of its bytes have been read."""
        workers = min(settings.current.workers_or_default(), len(files))
        if workers < 2 or nbytes < PARALLEL_BYTES:
            yield from ((file, more) for file in files for more in self.claim(file))
            return
        self.format.prepare()
        for block in peek(Node(BuildEntries(self, workers), (Node(FileNumbers(files)),))):
            yield int(block.origin[0]), int(np.asarray(block.columns[0])[0])

    def _place(self, file: int) -> EntryPlace:
        format = self.format
        how = self.folder and [format.kind, format.split_settings(), format.paired, row_order.CHUNK_BYTES]
        return EntryPlace(self.folder, self.files[file], how)

    def _load(self, file: int) -> bool:
        """Whether the file has a count that holds, or a stored entry gives it one."""
        path, count = self.files[file], self.counts.get(file)
        same = count and (isinstance(path, Url) or count.stamp == filesystem.stamp(path))
        if count and same and (not count.seen or confirmed(path, count.seen)):
            return True
        if self.folder and (place := self._place(file)).is_current():
            self._adopt(file, place)
            return True
        return False

    def _adopt(self, file: int, place: EntryPlace) -> None:
        assert place.entry is not None
        self.counts[file] = Count(place.entry.stamp, place.entry.seen, *place.entry.summary)
        self._entries.pop(file, None)
        if not self.folder:
            self._entries[file] = place.entry

    def _entry(self, file: int) -> Entry:
        if file in self._entries:
            return self._entries[file]
        entry, count = self._place(file).load(), self.counts[file]
        if not entry or entry.stamp != count.stamp or (entry.seen and count.seen and not entry.seen.alike(count.seen)):
            return self._rebuilt(file)
        return self._kept(file, entry)

    def _rebuilt(self, file: int) -> Entry:
        """For an entry that is gone or damaged in the middle of a run. Its file may have grown, but not changed."""
        path, count, place = self.files[file], self.counts[file], self._place(file)
        deque(place.obtain(partial(self._build, file), whole=True), maxlen=0)
        assert place.entry is not None
        if place.entry.summary[0] < count.rows or (count.seen and not confirmed(path, count.seen)):
            raise changed(path, "other content")
        return self._kept(file, place.entry)

    def _kept(self, file: int, entry: Entry) -> Entry:
        if len(self._entries) >= _MOST_MAPPED:
            self._entries.popitem()  # rows come at random, so any will do
        self._entries[file] = entry
        return entry

    def _build(self, file: int, writer: EntryWriter) -> Iterator[int]:
        path, table, content = self.files[file], ChunkTable([0], [], []), 0
        plain, notices = self._references and is_plain(path, self.format), dict[str, Notice]()
        for chunk in read_chunks(path, self.format, writer.watch):
            for notice in chunk.notices[: _MOST_NOTICES - len(notices)]:
                notices.setdefault(notice.cause, notice)
            if len(chunk.records):
                table.firsts.append(table.firsts[-1] + len(chunk.records))
                table.marks.append(chunk.mark)
                table.nbytes.append(chunk.records.nbytes)
                content += len(chunk.records.values)
                if plain:
                    writer.add(*chunk.extents(), chunk.locations)
                yield len(chunk.records.values)
        # Records that outgrow their file, by more than a last line end, were unpacked from it, whatever its name.
        seeks = len(table.marks) < 2 or (content <= filesystem.stamp(path)[0] + 1 and _seeks(path, self.format))
        writer.summary, writer.details = [table.firsts[-1], seeks, plain, list(notices.values())], table


class FileNumbers(Source):
    label = "files"
    where, code = Where.ANYWHERE, Code.BUILT_IN

    def __init__(self, files: list[int]) -> None:
        self._files = files

    def recipe(self) -> Recipe:
        return Recipe("file_numbers")

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        yield Block([], np.array(self._files))


class BuildEntries(Step):
    """Its rows only tell how many more bytes of a file it has read."""

    label = "indexing"
    rows, where, code = Rows.MORE, Where.THIS_MACHINE, Code.BUILT_IN
    reads = True

    def __init__(self, index: Index, workers: int) -> None:
        self._index = index
        self.workers = workers

    def recipe(self) -> Recipe:
        return Recipe("build_entries")

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for row, file in enumerate(block.origin.tolist()):
            for nbytes in _gathered(self._index.claim(file)):
                yield Block([np.array([nbytes])], np.array([file]), block.start, None, np.array([block.key(row)]))


def _gathered(amounts: Iterator[int]) -> Iterator[int]:
    total = 0
    for amount in amounts:
        if (total := total + amount) >= PROGRESS_BYTES:
            yield total
            total = 0
    yield total
