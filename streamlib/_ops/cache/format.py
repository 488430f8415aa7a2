"""A cache as one Arrow IPC file. It is a stored format: docs/compatibility.md describes it.

    | schema | part | part | ... | an empty record batch, whose metadata is the index | footer |

A part is a record batch with a field of `large_binary` for the rows' origins and one for each column. The index says
how to read those bytes, since a column's type and shape may change from one part to the next. It has a checksum of
each part, and a part's own metadata has one of each page.
"""

import json
import mmap
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from streamlib._data import arrow, columns
from streamlib._data.block import BLOCK_BYTES, Block, join
from streamlib._data.columns import Column, Nested, groups, offsets_of, ungrouped
from streamlib._graph import migration

from .forms import Raw, copy_of, field_of, item_bytes, opened, scalar_bytes, to_raw, view_of
from .pages import DamagedCache, Pages, page_checksums

VERSION = 2  # 1 had neither trees nor objects with buffers
PART_BYTES = 2 << 20
PART_BLOCKS = 4096  # bounds what is held of a stream that comes a row at a time
_DENSE_ROWS = 256  # so many rows of a part touch most of its pages, and are quicker to take from a view of all of it

Fields = list[tuple[np.ndarray, np.ndarray]]  # a part's offsets and data


class CacheWriter:
    def __init__(self, file: BinaryIO, key: str, names: Sequence[str]) -> None:
        import pyarrow as pa

        fields = [pa.field(name, pa.large_binary(), nullable=False) for name in ("", *names)]
        self._schema = pa.schema(fields, {"streamlib.version": str(VERSION), "streamlib.key": key})
        self._file = file
        self._arrow = pa.ipc.new_file(file, self._schema, options=pa.ipc.IpcWriteOptions(use_threads=False))
        self._index: list[dict[str, Any]] = []
        self._held: list[list[Raw]] = []
        self._bytes = 0

    def add(self, block: Block) -> None:
        step = max(len(block) * PART_BYTES // block.nbytes, 1)
        for first in range(0, len(block), step):
            rows = block[first : first + step]
            raws = list(map(to_raw, [rows.origin, *rows.columns]))
            if self._held and [raw.form for raw in raws] != [raw.form for raw in self._held[0]]:
                self._flush()
            self._held.append(raws)
            self._bytes += sum(raw.nbytes for raw in raws)
            if self._bytes >= PART_BYTES or len(self._held) >= PART_BLOCKS:
                self._flush()

    def finish(self) -> None:
        """Until this has been called, no reader takes the file."""
        if self._held:
            self._flush()
        index = json.dumps(self._index)
        metadata = {"streamlib.index": index, "streamlib.index.crc32c": str(google_crc32c.value(index.encode()))}
        self._write([(np.zeros(1, np.int64), np.empty(0, np.uint8))] * len(self._schema), metadata)
        self._arrow.close()
        self._file.flush()

    def _flush(self) -> None:
        fields = list(map(field_of, zip(*self._held, strict=True)))
        self._write(fields, {"streamlib.pages.crc32c": page_checksums(_buffers(fields))})
        self._index.append(
            {
                "rows": len(fields[0][0]) - 1,
                "bytes": self._bytes,
                "forms": [raw.form for raw in self._held[0]],
                "crc32c": _checksum(fields),
            }
        )
        self._held, self._bytes = [], 0

    def _write(self, fields: Fields, metadata: dict[str, str]) -> None:
        import pyarrow as pa

        arrays = [
            pa.Array.from_buffers(
                pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            )
            for offsets, data in fields
        ]
        self._arrow.write_batch(pa.RecordBatch.from_arrays(arrays, schema=self._schema), custom_metadata=metadata)


class CacheReader:
    """Maps a file. What it gives are copies, and come from parts or pages whose checksums it has verified."""

    def __init__(self, descriptor: int, key: str) -> None:
        import pyarrow as pa

        try:
            mapped = pa.py_buffer(mmap.mmap(descriptor, 0, prot=mmap.PROT_READ))
            options = pa.ipc.IpcReadOptions(use_threads=False)
            self._arrow = pa.ipc.open_file(mapped, options=options, memory_pool=arrow.pool())
            _, last = self._arrow.get_batch_with_custom_metadata(self._arrow.num_record_batches - 1)
            index, checksum = last["streamlib.index"], int(last["streamlib.index.crc32c"])
            stated = [self._arrow.schema.metadata[name] for name in (b"streamlib.version", b"streamlib.key")]
        except (OSError, ValueError, TypeError, KeyError, pa.ArrowException) as error:
            raise DamagedCache(f"it has no index ({error})") from None
        ours = stated[1] == key.encode() or migration.is_cache_key(stated[1].decode(errors="replace"))  # or adopted
        if stated[0] not in (b"1", b"2") or not ours or google_crc32c.value(index) != checksum:
            raise DamagedCache("its version, key or index is wrong")
        self._index = json.loads(index)
        self._starts = offsets_of([part["rows"] for part in self._index])
        self._row_bytes = np.array([part["bytes"] // part["rows"] for part in self._index], np.int64)
        layouts: dict[str, int] = {}  # the parts' forms, which are mostly the same
        self._layouts = np.array([layouts.setdefault(json.dumps(part["forms"]), len(layouts)) for part in self._index])
        self._forms = list(map(json.loads, layouts))
        self._pages = Pages(np.frombuffer(mapped, np.uint8), len(self._index), 2 * len(self._arrow.schema))
        self._added = np.zeros(len(self._index), bool)  # to `_pages`
        self._verified = np.zeros(len(self._index), bool)  # as a whole
        self._parts: dict[int, Block] = {}
        self._latest: tuple[int, Block] | None = None
        self._widths: dict[int, np.ndarray | None] = {}  # by column

    def __len__(self) -> int:
        return int(self._starts[-1])

    def blocks(self, position: int) -> Iterator[Block]:
        """From that row, or one before it."""
        for number in range(int(np.searchsorted(self._starts, position, "right")) - 1, len(self._index)):
            yield _copied(self._part(number))

    def take(self, positions: np.ndarray) -> Iterator[Block]:
        """The rows at these positions, in blocks of a bounded size. A long stretch is read by parts."""
        first, stop = int(positions[0]), int(positions[-1]) + 1
        if stop - first == len(positions) and (positions[1:] > positions[:-1]).all():
            home, last = (self._starts.searchsorted([first, stop - 1], "right") - 1).tolist()
            if len(positions) * self._row_bytes[home : last + 1].max() >= PART_BYTES // 8:
                views = map(self._part, range(home, last + 1))
                yield from _joined(part[max(first - part.start, 0) : stop - part.start] for part in views)
                return
        homes = np.searchsorted(self._starts, positions, "right") - 1
        sizes = np.cumsum(self._row_bytes[homes])
        cuts = np.flatnonzero(np.diff(sizes // BLOCK_BYTES)) + 1
        for wanted, parts in zip(np.split(positions, cuts), np.split(homes, cuts), strict=True):
            rows, found = wanted - self._starts[parts], list(groups(self._layouts[parts]))
            block = join([self._rows(self._forms[layout], parts[group], rows[group]) for layout, group in found])
            yield block if len(found) == 1 else block[ungrouped(found)]
            del block

    def lengths(self, column: int, positions: np.ndarray) -> np.ndarray | None:
        """The size of these rows' first axis, from the offsets, if the column's rows are arrays of one type."""
        if column not in self._widths:
            self._widths[column] = self._item_widths(column + 1)
        if (widths := self._widths[column]) is None:
            return None
        if not len(positions):
            return np.empty(0, np.int64)
        self._add(parts := np.searchsorted(self._starts, positions, "right") - 1)
        starts, stops = self._pages.spans(2 * column + 2, parts, positions - self._starts[parts])
        return (stops - starts) // widths[self._layouts[parts]]

    def _item_widths(self, field: int) -> np.ndarray | None:
        """For each layout. Empty arrays may have any type, as `np.array([])` has, so only then are parts looked at."""
        forms = [each[field] for each in self._forms]
        if not (widths := np.array(list(map(item_bytes, forms)), np.int64)).all():
            return None
        if all(form == forms[0] for form in forms):
            return widths
        filled = [
            form
            for layout, form in enumerate(forms)
            if any(len(self._fields(part)[0][field][1]) for part in np.flatnonzero(self._layouts == layout).tolist())
        ]
        return widths if all(form == filled[0] for form in filled) else None

    def _rows(self, forms: list[Any], parts: np.ndarray, rows: np.ndarray) -> Block:
        """Of parts that have the same forms."""
        if ["tree"] in forms or len(rows) >= _DENSE_ROWS * (1 + np.count_nonzero(np.diff(np.sort(parts)))):
            found = list(groups(parts))
            chosen = [(self._kept_part(number), rows[group]) for number, group in found]
            taken = [Block([opened(each[own]) for each in part.columns], part.origin[own]) for part, own in chosen]
            return join(taken)[ungrouped(found)]
        self._add(parts)
        origin, *values = (self._column(field, form, parts, rows) for field, form in enumerate(forms))
        return Block(values, np.asarray(origin))

    def _column(self, field: int, form: list[Any], parts: np.ndarray, rows: np.ndarray) -> Column:
        size = scalar_bytes(form)
        starts, stops = (rows * size, (rows + 1) * size) if size else self._pages.spans(2 * field, parts, rows)
        return opened(view_of(form, offsets_of(stops - starts), self._pages.copy(2 * field + 1, parts, starts, stops)))

    def _kept_part(self, number: int) -> Block:
        if number not in self._parts:
            self._parts[number] = self._part(number)
        return self._parts[number]

    def _part(self, number: int) -> Block:
        """As views of the file. The latest is kept, as tasks in order ask for one part many times."""
        if (latest := self._latest) and latest[0] == number:
            return latest[1]
        fields, _ = self._fields(number)
        self._verify(number, fields)
        forms = self._index[number]["forms"]
        origin, *values = (view_of(form, *field) for form, field in zip(forms, fields, strict=True))
        self._latest = number, (part := Block(values, np.asarray(origin), int(self._starts[number])))
        return part

    def _add(self, parts: np.ndarray) -> None:
        for number in sorted(set(parts[~self._added[parts]].tolist())):  # np.unique would import numpy.ma
            fields, checksums = self._fields(number)
            if checksums is None:  # the first release wrote none
                self._verify(number, fields)
            self._pages.add(number, _buffers(fields), checksums)
            self._added[number] = True

    def _fields(self, number: int) -> tuple[Fields, bytes | None]:
        """A part as views of the file, and the checksums of its pages."""
        import pyarrow as pa

        fields = []
        try:
            batch, metadata = self._arrow.get_batch_with_custom_metadata(number)
            for array in batch.columns:
                _, edges, data = array.buffers()
                offsets = np.frombuffer(edges, "<i8", self._index[number]["rows"] + 1)
                fields.append((offsets, np.frombuffer(data or b"", np.uint8, offsets[-1])))
        except (OSError, ValueError, TypeError, OverflowError, pa.ArrowException) as error:
            raise DamagedCache(f"part {number} cannot be read ({error})") from None
        return fields, (metadata or {}).get(b"streamlib.pages.crc32c")

    def _verify(self, number: int, fields: Fields) -> None:
        if not self._verified[number] and _checksum(fields) != self._index[number]["crc32c"]:
            raise DamagedCache(f"part {number} has the wrong checksum")
        self._verified[number] = True


def _joined(views: Iterator[Block]) -> Iterator[Block]:
    """Copies of consecutive rows. Flat parts are copied into one block, so that no batch has to be pieced together."""
    held: list[Block] = []

    def copied() -> Block:
        block = join(held)
        return _copied(block) if len(held) == 1 else Block(list(map(opened, block.columns)), block.origin, block.start)

    try:
        for view in views:
            flat = not any(isinstance(column, Nested) for column in view.columns)
            fits = flat and sum(each.nbytes for each in (*held, view)) <= BLOCK_BYTES
            if held and not (fits and _forms(view) == _forms(held[0])):
                yield copied()
                held.clear()
            held.append(view)
    except DamagedCache:
        if held:
            yield copied()
        raise
    yield copied()


def _forms(block: Block) -> list[Any]:
    return list(map(columns.form, block.columns))


def _copied(view: Block) -> Block:
    return Block(list(map(copy_of, view.columns)), view.origin.copy(), view.start)


def _buffers(fields: Fields) -> list[np.ndarray]:
    return [each for offsets, data in fields for each in (offsets.view(np.uint8), data)]


def _checksum(fields: Fields) -> int:
    return reduce(google_crc32c.extend, _buffers(fields), 0)
