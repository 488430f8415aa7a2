"""What a file format has to say: how to split a file into records, and how to turn records into columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes, Column

FAR_LINE = 1 << 40  # stands for a line whose number is not known, and that is below any header


class Notice(NamedTuple):
    """A warning about one record. The user gets the first of each cause, with the file and the place before it."""

    cause: str  # as in "late key: weight". Only the first few that agree up to the colon are told
    message: str  # what happens to the data, and the way out
    at: int  # in a `Chunk`, a location. From `Format.parse`, the record's index, as in `BadRow`


class Chunk(NamedTuple):
    """Consecutive records of one file. Each record is exactly one row."""

    records: Bytes
    locations: np.ndarray  # int64: each record's line or byte offset, for messages
    mark: Any  # ints, or a list of them, with which `split` starts again at this chunk
    notices: Sequence[Notice] = ()
    end: int = 0  # for `Format.by_reference`: the offset in the file at which the records end
    sizes: np.ndarray | None = None  # of the records, if the file has other bytes in place of the rest of some

    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Where in a plain file each record starts, and its size."""
        offsets = self.records.offsets
        return offsets[:-1] + (self.end - offsets[-1]), np.diff(offsets) if self.sizes is None else self.sizes

    def first(self, rows: int) -> "Chunk":
        offsets, sizes = self.records.offsets, None if self.sizes is None else self.sizes[:rows]
        end = self.end - int(offsets[-1] - offsets[rows])
        return Chunk(self.records[:rows], self.locations[:rows], self.mark, self.notices, end, sizes)


# The marks of a format that is read `by_reference` are offsets, or [offset, line, whatever holds for all the file].


def place_of(mark: Any) -> tuple[int, int]:
    """The offset and the location of such a mark."""
    return (mark[0], mark[1]) if isinstance(mark, list) else (mark or 0, mark or 0)


def mark_at(other: Any, offset: int, location: int) -> Any:
    """The mark of a record, given another mark of its file."""
    return [offset, location, *other[2:]] if isinstance(other, list) else offset


class Format(ABC):
    """A file format. It is pickled for workers that are not forked, so it holds no open file."""

    unit = "line"  # what `Chunk.locations` counts
    encoding = "utf-8"  # of a text format
    may_be_empty = False  # whether files that hold no row at all are an empty dataset rather than an error
    by_reference = False  # whether the records of a file that `seeks` are its own bytes, up to each `Chunk.end`
    paired = False  # whether a zip comes later, so that `split` should warn of what shifts the rows

    @property
    @abstractmethod
    def kind(self) -> str:
        """The format's name in saved states and cache keys, so it never changes. A class attribute will do."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The arguments that decide which rows and values a file gives, as the settings of a `Recipe`."""

    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The column names. Asked in the user's process before any worker starts; it may read the files' heads."""

    @abstractmethod
    def split(self, path: str, mark: Any = None) -> Iterator[Chunk]:
        """Stream a file's records, from its start or from a chunk's mark.

        One process may split for all workers, so this does as little as it can, with no Python per record. Headers
        and blank lines are left out here. A fault that hides where the next record begins is a `PipelineError`, raised
        after the records before it.
        """

    @abstractmethod
    def parse(self, records: Bytes) -> Iterator[list[Column] | Notice]:
        """Convert records, which may be shuffled and come from several files, to columns of writable arrays.

        Runs in the workers. Yields the rows in one or more parts. At a bad record it raises `BadRow`, after yielding
        the rows before it. A row's value never depends on its neighbours. To warn, it yields a `Notice` at any time.
        """

    def seeks(self, path: str) -> bool:
        """Whether `split` goes straight to a mark, in a file whose name does not say that it is compressed."""
        return self.encoding == "utf-8"

    def split_settings(self) -> Any:
        """All that decides what `split` gives or raises. Datasets that agree on it share the entries of an index."""
        return self.settings()

    def hop(self, data: Any, mark: Any) -> Iterator[int]:
        """Of a format whose marks and locations are offsets: where each record starts, found from headers alone.

        `data` is a plain file that is sliced like bytes. It may stop anywhere, and does at whatever is unusual.
        """
        return iter(())

    def mark_near(self, data: Any, start: int, stop: int) -> Any:
        """A guess at a mark between these offsets of a plain file, or None. A wrong one costs time, and nothing else.

        `data` is sliced like bytes. Lines can be split from anywhere, and their numbers are put right later.
        """
        return [start, FAR_LINE] if self.unit == "line" else None

    def check_may_be_empty(self, files: list[str]) -> None:
        if not self.may_be_empty:
            raise PipelineError(f"There are no rows in {files[:3]}: can't read the data file. Is it empty?")

    def prepare(self) -> None:  # noqa: B027
        """Load whatever is slow to load. Called in the user's process, so that forked workers inherit it."""
