"""A cache as one Arrow IPC file. It is a stored format: docs/compatibility.md describes it.

    | schema | part | part | ... | an empty record batch, whose metadata is the index | footer |

A part is a record batch with a field of `large_binary` for the rows' origins and one for each column. The index says
how to read those bytes, since a column's type and shape may change from one part to the next.
"""

import json
import mmap
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from streamlib._data import arrow
from streamlib._data.block import BLOCK_BYTES, Block, join
from streamlib._data.columns import offsets_of
from streamlib._graph import migration

from .forms import Raw, copy_of, field_of, opened, to_raw, view_of

VERSION = 2  # 1 had neither trees nor objects with buffers
PART_BYTES = 2 << 20
PART_BLOCKS = 4096  # bounds what is held of a stream that comes a row at a time


class DamagedCache(Exception):
    """The file is not what a writer has finished."""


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
        self._write(fields, None)
        self._index.append(
            {
                "rows": len(fields[0][0]) - 1,
                "bytes": self._bytes,
                "forms": [raw.form for raw in self._held[0]],
                "crc32c": _checksum(fields),
            }
        )
        self._held, self._bytes = [], 0

    def _write(self, fields: list[tuple[np.ndarray, np.ndarray]], metadata: dict[str, str] | None) -> None:
        import pyarrow as pa

        arrays = [
            pa.Array.from_buffers(
                pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            )
            for offsets, data in fields
        ]
        self._arrow.write_batch(pa.RecordBatch.from_arrays(arrays, schema=self._schema), custom_metadata=metadata)


class CacheReader:
    """Maps a file. What it gives are copies, and come from parts whose checksums it has verified."""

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
        self._parts: dict[int, Block] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def blocks(self, position: int) -> Iterator[Block]:
        """From that row, or one before it."""
        for number in range(int(np.searchsorted(self._starts, position, "right")) - 1, len(self._index)):
            part = self._part(number)
            yield Block(list(map(copy_of, part.columns)), part.origin.copy(), part.start)

    def take(self, positions: np.ndarray) -> Iterator[Block]:
        """The rows at these positions, in blocks of a bounded size."""
        homes = np.searchsorted(self._starts, positions, "right") - 1
        cuts = np.flatnonzero(np.diff(np.cumsum(self._row_bytes[homes]) // BLOCK_BYTES)) + 1
        for wanted, numbers in zip(np.split(positions, cuts), np.split(homes, cuts), strict=True):
            order, found = np.argsort(numbers), []
            for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                if (number := int(numbers[group[0]])) not in self._parts:
                    self._parts[number] = self._part(number)
                part = self._parts[number]
                rows = wanted[group] - part.start
                found.append(Block([opened(column[rows]) for column in part.columns], part.origin[rows]))
            yield join(found)[np.argsort(order)]

    def _part(self, number: int) -> Block:
        """As views of the file."""
        import pyarrow as pa

        entry, fields = self._index[number], []
        try:
            for array in self._arrow.get_batch(number).columns:
                _, edges, data = array.buffers()
                offsets = np.frombuffer(edges, "<i8", entry["rows"] + 1)
                fields.append((offsets, np.frombuffer(data or b"", np.uint8, offsets[-1])))
        except (OSError, ValueError, TypeError, OverflowError, pa.ArrowException) as error:
            raise DamagedCache(f"part {number} cannot be read ({error})") from None
        if _checksum(fields) != entry["crc32c"]:
            raise DamagedCache(f"part {number} has the wrong checksum")
        origin, *values = (view_of(form, *field) for form, field in zip(entry["forms"], fields, strict=True))
        return Block(values, np.asarray(origin), int(self._starts[number]))


def _checksum(fields: list[tuple[np.ndarray, np.ndarray]]) -> int:
    checksum = 0
    for offsets, data in fields:
        checksum = google_crc32c.extend(google_crc32c.extend(checksum, offsets.view(np.uint8)), data)
    return checksum
