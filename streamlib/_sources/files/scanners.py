"""Scanners: a small pool that finds the records of plain files ahead of the scan, a range of bytes at a time.

A scanner cannot know where a record starts, so it guesses (`Format.mark_near`), and splits from there. It drops what
it finds in a short run-up, during which a wrong guess about quotes or samples rights itself. Then it keeps the records
up to the next range's edge, and tells where the following one starts:

              guess  edge                              guess  edge
    ────────────┼──────┼─┬────────┬────────┬────────┬────┼──────┼──┬─────
                run-up   first                                     following

The scan takes a range only if its first record is the one that follows those that it has. Otherwise, and at any fault
or new notice, it reads that range itself. So a scanner never decides a row, an error or a warning.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import settings
from streamlib._io.filesystem import HeldPath
from streamlib._io.records import Chunk, Format, mark_at, place_of
from streamlib._io.references import FileBytes, Held
from streamlib.workers import Job, Options, Pending, Pool, WorkerError, note, wait

RUN_UP_BYTES = 32 << 10
# With its run-up, a range ends just before a chunk does, so little is read twice.
RANGE_BYTES = (16 << 20) - 4 * RUN_UP_BYTES
SCANNER_BYTES = 64 << 20  # of a pass, for each scanner, so that starting it is a small part of its work
SCANNER_CPUS = 4  # for each scanner. Finding a record takes up to a quarter as long as all that is done with it
MOST_SCANNERS = 16
MOST_ROWS = 1 << 20  # of a range, as a reference may be many times its record's size. The scan reads any other itself


def how_many(cpus: int, nbytes: int) -> int:
    """One would be no quicker than the scan itself."""
    count = min(cpus // SCANNER_CPUS, nbytes // SCANNER_BYTES, MOST_SCANNERS)
    return count if count > 1 else 0


class Stretch(NamedTuple):
    """What the scan is going to read of one file."""

    span: int  # its number in the pass
    path: str
    held: Held
    mark: Any
    stop: int  # an offset
    to_end: bool  # whether that is the file's end, beyond which it may grow


class FoundRange(NamedTuple):
    """The records of a range. Its marks and locations count lines from the guess."""

    edge: int | None  # at which it ends, unless the file does
    mark: Any
    following: Any  # the mark of the record after them, if there is one
    starts: np.ndarray
    sizes: np.ndarray
    locations: np.ndarray
    causes: list[str]  # of its notices
    file_size: int  # before it was read


def until(chunks: Iterator[Chunk], edge: int | None, following: list[Any]) -> Iterator[Chunk]:
    """The records that start before an offset. The mark of the next, if there is one, is added to `following`."""
    for chunk in chunks:
        if edge is not None and chunk.end > edge:
            starts = chunk.extents()[0]
            if (rows := int(starts.searchsorted(edge))) < len(starts):
                following.append(mark_at(chunk.mark, int(starts[rows]), int(chunk.locations[rows])))
                yield chunk.first(rows)
                return
        yield chunk


class Scanners:
    """For one pass. They are forked whatever the start method, as a scan's process runs no code of the user's."""

    def __init__(self, format: Format, count: int, notify: Callable[[Any], None]) -> None:
        self._format, self._count = format, count
        self._options = Options("fork", 2, settings.current.stall_seconds, notify)
        self._results: Generator[tuple[Job, Any], None, None] | None = None
        self._next: tuple[Job, Any] | None = None

    @property
    def started(self) -> bool:
        return self._results is not None

    def start(self, stretches: Iterable[Stretch]) -> None:
        self._results = self._run(job for stretch in stretches for job in _jobs(stretch))

    def close(self) -> None:
        if self._results:
            self._results.close()

    def next_range(self, span: int, offset: int) -> tuple[int | None, FoundRange | None]:
        """The edge of the span's next range that ends after an offset, and its records if they have been found."""
        assert self._results is not None
        while result := self._next or next(self._results, None):
            (own, edge), found = result[0].tag, result[1] and FoundRange(*result[1])
            self._next = result if own > span else None
            if self._next:
                break
            edge = found.edge if found else edge
            if own == span and (edge is None or edge > offset):
                return edge, found or None
        return None, None

    def _run(self, jobs: Iterator[Job]) -> Generator[tuple[Job, Any], None, None]:
        """If workers cannot be started, or keep dying, the scan goes on without them."""
        with (
            suppress(WorkerError, OSError),
            closing(Pool("scan", _Scanner(self._format), self._count, self._options)) as pool,
        ):
            for item in pool.results(pool.queue(jobs)):
                if isinstance(item, Pending):
                    wait(item)
                else:
                    yield item


def _jobs(stretch: Stretch) -> Iterator[Job]:
    first = place_of(stretch.mark)[0]
    offsets = [None, *range(first + RANGE_BYTES, stretch.stop - RANGE_BYTES // 4, RANGE_BYTES)]
    for start, stop in pairwise([*offsets, None if stretch.to_end else stretch.stop]):
        request = [stretch.path, list(stretch.held), stretch.mark, start, stop]
        yield Job(request, (stretch.span, stop and stop + RUN_UP_BYTES))


class _Scanner(NamedTuple):
    """A range begins at a guess near `start`, or without that at a mark."""

    format: Format

    def start(self) -> None:
        pass

    def close(self) -> None:
        pass

    def serve(self, request: Any, checkpoint: Any, tries: int) -> Generator[tuple[Any, Any], None, None]:
        path, held, mark, start, stop = request
        note(f"file {path!r}, offset {start or place_of(mark)[0]}"[-800:])
        found = None
        if not checkpoint:  # or else its worker died after it had answered
            with suppress(Exception):  # the scan meets it again, unless it is the fault of a wrong guess
                found = self._find(HeldPath(path, Held(*held).open), mark, start, stop)
            yield True, list(found or ())

    def _find(self, path: HeldPath, mark: Any, start: int | None, stop: int | None) -> FoundRange | None:
        with open(path, "rb", 0, opener=path.opener) as file:
            data, first, edge = FileBytes(file.fileno()), 0, stop
            if start is not None:
                if (mark := self.format.mark_near(data, start, start + RANGE_BYTES)) is None:
                    return None
                first = place_of(mark)[0] + RUN_UP_BYTES
            if stop is not None:
                edge = (place_of(self.format.mark_near(data, stop, stop + RANGE_BYTES))[0] or stop) + RUN_UP_BYTES
        following: list[Any] = []
        parts, causes, marks = [], set[str](), []
        for chunk in until(self.format.split(path, mark), edge, following):
            parts.append((*chunk.extents(), chunk.locations))
            causes.update(notice.cause for notice in chunk.notices)
            marks.append(chunk.mark)
            if sum(len(part[0]) for part in parts) > MOST_ROWS:
                return None
        starts, sizes, locations = map(np.concatenate, zip(*parts, strict=True))
        own = slice(starts.searchsorted(first), None)
        starts, sizes, locations = starts[own], sizes[own].astype(np.int32), locations[own]
        if not len(starts):
            return None
        mark = marks[0] if start is None else mark_at(mark, int(starts[0]), int(locations[0]))
        return FoundRange(edge, mark, next(iter(following), None), starts, sizes, locations, [*causes], len(data))
