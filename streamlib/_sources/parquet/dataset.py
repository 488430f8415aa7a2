"""`ParquetDataset`: a light flow lists the row groups of a pass, and the workers read them."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlib._api.dataset import Dataset
from streamlib._base import checks, row_order
from streamlib._base.bars import bar
from streamlib._base.errors import PipelineError
from streamlib._base.ranks import Shard
from streamlib._data.block import BLOCK_BYTES, Block, Cursor
from streamlib._data.columns import RaggedColumn, offsets_of
from streamlib._graph.context import FlowContext, StepContext
from streamlib._graph.contract import Code, Op, Rows, Size, Step, Where
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe, digest
from streamlib._io.filesystem import find_files, map_files, stamp
from streamlib._io.index_entry import EntryPlace, EntryWriter
from streamlib._io.urls import is_url
from streamlib._io.watch import Seen, Watch, confirmed, watches
from streamlib._ops.take import Take
from streamlib._sources import fills
from streamlib._sources.files import interleave, pieces
from streamlib._sources.files.listing import (
    WITHOUT_ROWS,
    Listing,
    Shuffle,
    index_folder,
    locate_row,
    origins,
    own_shard,
    shuffle_mode,
    with_buffer,
)

if TYPE_CHECKING:
    from .footer import Footer
    from .leaves import Leaf
    from .table import FileColumns

PART_BYTES = 2 << 20
_COLUMN_BYTES = 256 << 10  # of a part, where there are many. Arrow decodes shorter stretches more slowly
_SPARE_PARTS = 6  # a stream's first parts are small, and its end shows only on asking for one more
_KEPT_FOOTER_BYTES = 32 << 20  # in each worker, beside the last footer that it has read


class ParquetDataset(Dataset):
    """The rows of Parquet files. A struct's fields are columns with dotted names, such as `image.bytes`.

    The call reads every file's footer, so wrong names, types and files fail here, and `get_dataset_size` reads no rows.
    Files may differ in a column's type if one type holds all their values, as int64 does beside int32. A map is a dict,
    a list of uneven lists is a list of arrays, and a column whose type is null in every file holds None.

    Args:
        dataset_files: A path, a glob pattern, a URL, or a list of those.
        columns_list: The columns to read, in this order. The default is all. A struct's name stands for all its fields.
            A name that a file lacks is taken from a folder above it, such as `year=2024`.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs, or more for URLs.
        shuffle: A `Shuffle` or a bool. The default shuffles the files, and then 10,000 rows at a time.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        fill_nulls: `{column: value}`, for nulls, which are otherwise bad rows, and for a column that some files lack.
            None keeps the null. In a column of lists, one value stands for each null item and makes a null list empty,
            and a list stands for a null list. A value must fit its column's type, and is a `numpy.datetime64` or
            `timedelta64` for times.
        index: A folder that keeps what each file's footer says, so that a rank opens only the files that it reads.

    Example:
        >>> import pyarrow.parquet
        >>> pyarrow.parquet.write_table(pyarrow.table({"label": [1, None]}), "rows.parquet")
        >>> [int(label) for (label,) in ds.ParquetDataset("rows.parquet", shuffle=False, fill_nulls={"label": -1})]
        [1, -1]
    """

    def __init__(
        self,
        dataset_files: Any,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        fill_nulls: Mapping[str, Any] | None = None,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        mode, shard, count = shuffle_mode(shuffle), checks.shard(num_shards, shard_id), checks.sample_count(num_samples)
        if mode is Shuffle.ROWS:
            raise ValueError(
                f"Shuffle.ROWS reads rows one by one, and Parquet's are packed in groups. So {WITHOUT_ROWS}"
            )
        workers = checks.workers(num_parallel_workers)
        wanted = None if columns_list is None else checks.names("columns_list", columns_list)
        given = fills.by_column(fill_nulls)
        catalog = Catalog(find_files(dataset_files), wanted, given, index_folder(index))
        read = ReadRowGroups(catalog, given, mode is Shuffle.BLOCKS, workers)
        node = Node(read, (Node(RowGroups(catalog, mode, shard)),))
        super().__init__(with_buffer(Node(Take(count), (node,)) if count else node, mode))

    def _own_shard(self, part: Shard) -> Node | None:
        return own_shard(self._node, part)


def _footer(path: str) -> Footer:
    from .footer import Footer  # which imports pyarrow

    return Footer.of(path)


def _outline(index: str | None, wanted: tuple[str, ...] | None, path: str) -> tuple[Footer, list[Any], Seen | None]:
    """A file's footer, which from an index lacks its `metadata`, its units, and how the index saw the file."""
    from .footer import Footer
    from .table import choose, flat

    def read() -> tuple[Footer, list[Any]]:
        footer = _footer(path)
        return footer, list(footer.units(flat(choose(footer, wanted)))) if footer.firsts[-1] else []

    def build(writer: EntryWriter) -> Iterator[int]:
        footer, units = read()
        writer.summary = [footer.schema.serialize().to_pybytes(), footer.firsts, units]
        yield 0

    if not index:
        return *read(), None
    place = EntryPlace(index, path, ["parquet", wanted, row_order.UNIT_BYTES])
    deque(place.obtain(build), maxlen=0)
    assert place.entry is not None
    schema, firsts, units = place.entry.summary
    return Footer.of_outline(path, schema, firsts), units, place.entry.seen


class Catalog:
    """What the footers of all files say. A unit is a row group, or a run of small ones."""

    def __init__(
        self, files: list[str], wanted: tuple[str, ...] | None, fill_nulls: Mapping[str, Any], index: str | None
    ) -> None:
        from .table import FileSchemas

        self.files, self._wanted = files, wanted
        schemas = FileSchemas(wanted, fill_nulls)
        self.sizes = [stamp(path)[0] for path in files]
        self.layouts: list[str] = []  # of each file's row groups
        self.seen: list[Seen | None] = []
        found: list[tuple[int, ...]] = []
        with bar("Reading Parquet footers", len(files), " files") as progress:
            for file, (footer, units, seen) in enumerate(map_files(partial(_outline, index, wanted), files)):
                self.seen.append(seen)
                self.layouts.append(digest(footer.firsts))
                if footer.firsts[-1]:  # the schema of a file without rows is often a guess
                    schemas.add(footer)
                    found += [(file, *unit) for unit in units]
                progress.update()
        if not found:
            schemas.add(_footer(files[0]))
        self.leaves: list[Leaf] = schemas.leaves()
        self.file, self.first, rows, nbytes, pages = np.array(found, np.int64).reshape(-1, 5).T
        self.units = interleave.Units(
            rows, nbytes, np.maximum(pages, 2 * row_order.STREAM_BYTES), np.zeros(len(rows), bool)
        )

    def columns_of(self, file: int, footer: Footer, checked_fills: list[Any]) -> FileColumns:
        from .table import FileColumns

        columns = FileColumns(footer, self._wanted, self.leaves, checked_fills)
        if digest(footer.firsts) != self.layouts[file] or not columns.fits:
            raise self.changed(file)
        return columns

    def current(self) -> list[Seen | None]:
        """How the index saw the files that are still so. A new iterator reads any other as it is."""
        return [seen and confirmed(path, seen) for path, seen in zip(self.files, self.seen, strict=True)]

    def neighbours(self, own: np.ndarray) -> Iterator[slice]:
        """Cut pieces into stretches that follow one another in one file, and together fit a block."""
        unit, start, stop = own.T
        file, first, nbytes = self.file[unit], self.first[unit], self.units.nbytes[unit].tolist()
        follows = (file[1:] == file[:-1]) & ((first + start)[1:] == (first + stop)[:-1])
        begin, size = 0, nbytes[0]
        for at in range(1, len(own)):
            size += nbytes[at]
            if size > BLOCK_BYTES or not follows[at - 1]:
                yield slice(begin, at)
                begin, size = at, nbytes[at]
        yield slice(begin, len(own))

    def changed(self, file: int) -> PipelineError:
        return PipelineError(f"File {self.files[file]!r} has changed since the dataset was created. Create it again.")


class RowGroups(Listing):
    """One row for each task: its pieces, and the key that shuffles them. A position is all that it needs to seek."""

    _kind = "row_groups"

    def __init__(self, catalog: Catalog, mode: Shuffle, shard: tuple[int, int] | None) -> None:
        super().__init__("row groups", catalog.files, "row", mode, shard, by_file=False)
        self._catalog = catalog

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return "pieces", "key"

    def size(self, *inputs: Size) -> Size:
        """The rows that its tasks stand for, as only `ReadRowGroups` asks."""
        return pieces.run_of(self._share, int(self._catalog.units.rows.sum()))[1]

    def prepared(self, paired: bool) -> Op:
        for file, path in enumerate(self._files):
            if stamp(path)[0] != self._catalog.sizes[file]:
                raise self._catalog.changed(file)
        return self

    def blocks(self, context: FlowContext, cursor: Cursor) -> Iterator[Block]:
        units, path = self._catalog.units, context.turn.path
        if self._mode is Shuffle.BLOCKS:
            bundles = self._bundles(units, path, context.key)
            own = np.concatenate([np.empty((0, 3), np.int64), *[bundle for bundle, _ in bundles]])
            edges, keys = offsets_of([len(bundle) for bundle, _ in bundles]), np.array([key for _, key in bundles])
        else:
            turns = np.argsort(self._order(path, context.key))[self._catalog.file]
            own = pieces.share(pieces.whole(units.rows)[np.argsort(turns, kind="stable")], self._share)
            edges, keys = np.arange(len(own) + 1), np.zeros(len(own), np.int64)
        if len(keys):
            yield Block([RaggedColumn(own, edges), keys], np.arange(len(keys)))


class ReadRowGroups(Step):
    rows, where, code = Rows.MORE, Where.ANYWHERE, Code.BUILT_IN
    reads = True
    label = "ParquetDataset"
    _watches: list[Watch]  # for one run

    def __init__(self, catalog: Catalog, fill_nulls: Mapping[str, Any], interleaves: bool, workers: int | None) -> None:
        from .leaves import filler

        self.workers = workers
        self._catalog = catalog
        self._interleaves = interleaves
        self.waits = not interleaves and any(map(is_url, catalog.files))  # a shuffling worker holds a whole window
        widths = [leaf.row_bytes for leaf in catalog.leaves]
        is_dense = all(widths) and all(value is not None for value in fill_nulls.values())
        self.dense_rows = PART_BYTES // 2 // sum(widths) if is_dense else 0
        self._footers: dict[int, tuple[Footer, FileColumns]] = {}
        checks.column_indices("fill_nulls", list(fill_nulls), self.columns())
        self._fills = [
            filler(leaf, fill_nulls[leaf.name]) if leaf.name in fill_nulls else None for leaf in catalog.leaves
        ]

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(leaf.name for leaf in self._catalog.leaves)

    def size(self, *inputs: Size) -> Size:
        return inputs[0]

    def prepared(self, paired: bool) -> Op:
        return self.replace(
            _footers={}, _watches=watches(self._catalog.files, grows=False, seen=self._catalog.current())
        )

    def recipe(self) -> Recipe:
        types = [leaf.kind for leaf in self._catalog.leaves]
        return Recipe(
            "parquet", {"columns": self.columns(), "types": types, "fills": list(map(fills.stated, self._fills))}
        )

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        tasks, keys = block.columns
        assert isinstance(tasks, RaggedColumn) and isinstance(keys, np.ndarray)
        faults: dict[int, str] = {}  # by origin, of the rows that have been read and not yet given
        task_keys = block.all_keys().astype(np.int32)
        if self._interleaves:
            parts = self._interleaved(tasks, keys, task_keys, faults)
        else:
            parts = self._in_order(np.concatenate(list(tasks.cells())), task_keys, faults)
        for part in parts:
            yield from self._with_holes(part, faults, context) if faults else [part]
            del part

    def _interleaved(
        self, tasks: RaggedColumn, keys: np.ndarray, task_keys: np.ndarray, faults: dict[int, str]
    ) -> Iterator[Block]:
        for task, key, task_key in zip(tasks.cells(), keys.tolist(), task_keys, strict=True):
            streams = [
                (self._stream(unit, ranges, faults), sum(stop - start for start, stop in ranges))
                for unit, ranges in pieces.by_unit(task).items()
            ]
            for part in interleave.interleaved(streams, key):
                part.keys = np.broadcast_to(task_key, len(part))
                yield part
                del part

    def _in_order(self, own: np.ndarray, task_keys: np.ndarray, faults: dict[int, str]) -> Iterator[Block]:
        """Each task is one piece. Small neighbours are read as one, as each read costs much for every column."""
        for tasks in self._catalog.neighbours(own):
            unit, start, _ = own[tasks.start].tolist()
            stops = start + pieces.sizes(own[tasks]).cumsum()
            for part in self._stream(unit, [(start, int(stops[-1]))], faults):
                part.keys = np.repeat(task_keys[tasks], np.diff(stops.clip(part.start, part.stop), prepend=part.start))
                yield part
                del part

    def _stream(self, unit: int, ranges: list[tuple[int, int]], faults: dict[int, str]) -> Iterator[Block]:
        from .footer import PartSize

        file, first = int(self._catalog.file[unit]), int(self._catalog.first[unit])
        units, width = self._catalog.units, len(self._catalog.leaves)
        usual = min(max(PART_BYTES, width * _COLUMN_BYTES), BLOCK_BYTES)
        nbytes = row_order.STREAM_BYTES if self._interleaves else usual  # then the parts decide the order of the rows
        size = PartSize(max(nbytes, width * row_order.STREAM_COLUMN_BYTES), rounded=not self._interleaves)

        def parts(row: int, stop: int) -> Iterator[Block]:
            footer, convert = self._opened(file)
            for columns, bad in footer.read(convert.stored, convert, first + row, first + stop, size):
                origin = origins(file, np.arange(first + row, first + row + len(columns[0])))
                for at, reason in bad.items():
                    if any(start <= row + at < stop for start, stop in ranges):
                        faults[int(origin[at])] = reason
                yield Block(columns, origin, row)
                row += len(origin)

        blocks = self._watches[file].checked(parts(ranges[0][0], ranges[-1][1]))
        if self._interleaves and units.nbytes[unit] <= 2 * units.open_bytes[unit]:
            # While it is open, a small unit holds its file's footer, which may be far larger. So read it at once.
            blocks = chain(list(islice(blocks, int(units.nbytes[unit]) // size.nbytes + _SPARE_PARTS)), blocks)
        yield from pieces.within(blocks, ranges)

    def _opened(self, file: int) -> tuple[Footer, FileColumns]:
        if file not in self._footers:
            footer = _footer(self._catalog.files[file])
            columns = self._catalog.columns_of(file, footer, self._fills)
            kept = sum(each.nbytes for each, _ in self._footers.values())
            while kept > _KEPT_FOOTER_BYTES:
                kept -= self._footers.pop(next(iter(self._footers)))[0].nbytes
            self._footers[file] = footer, columns
        return self._footers[file]

    def _with_holes(self, part: Block, faults: dict[int, str], context: StepContext) -> Iterator[Block]:
        first = 0
        for row, origin in enumerate(part.origin.tolist()):
            if reason := faults.pop(origin, None):
                if first < row:
                    yield part[first:row]
                where = locate_row(self._catalog.files, "row", origin)
                yield context.hole(part[row : row + 1], f"Failed to parse {where}: {reason}")
                first = row + 1
        if first < len(part):
            yield part[first:]
