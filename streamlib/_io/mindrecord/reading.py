"""The rows of MindRecord files, by index.

The headers say where each row group lies. Where a row lies in its group is found by walking the group's lengths, once,
when one of its rows is first asked for. So opening reads only the headers, and the `.db` is never needed.
"""

import mmap
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise, repeat
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.block import BLOCK_BYTES
from streamlib._data.columns import Column, offsets_of
from streamlib._io.watch import Watch

from . import decoding
from .finding import find_set
from .header import MindFile, read_header
from .schema import MindField
from .spans import SLACK, RowSpans, refuse

RAW, BLOB = 0, 1
_KINDS = "raw", "blob"
_LENGTH = struct.Struct("<Q")
_WINDOW = 1 << 20  # a walk reads this much at a time,
_LARGE_RECORD = 1 << 13  # unless the records are so large that it is better to read their lengths alone
MOST_KEPT = 64 << 20  # bytes of raw records

T = TypeVar("T")


class Walked:
    """What the walks have found. Forked workers share it without a lock, as whoever writes a part writes the same."""

    def __init__(self, rows: int, raw_bytes: int) -> None:
        self._sizes = rows, raw_bytes
        # By kind and row: where the record ends in its run, or 0 until its group has been walked.
        self.ends = np.frombuffer(mmap.mmap(-1, 8 * rows + 8), np.uint32, 2 * rows).reshape(2, rows)
        # All runs of raw records, if they are small, as a call to read a label costs as much as the rest of its row.
        self.raw = mmap.mmap(-1, raw_bytes + len(SLACK)) if raw_bytes <= MOST_KEPT else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Walked, self._sizes


class MindFiles:
    """Files of one schema, whose rows are numbered from 0 across them all. It holds no file open."""

    def __init__(self, paths: list[str], members: list[str] | None = None) -> None:
        """With `members`, each file must list just those as its set."""
        self.paths, self._watches = paths, [Watch(path, grows=False) for path in paths]
        self.sizes: list[int] = []  # in bytes
        self.counts: list[int] = []  # of rows
        self.row_bytes = 1  # about how much a row takes when it is unpacked, in the file with the largest rows
        groups, stamps = [], dict[tuple[str, str], tuple[int | None, str]]()
        for number, path in enumerate(paths):
            file = read_header(path)
            if not number:
                self.schema = file.schema
            self._check_belongs(number, file, members)
            _check_stamp(path, file, stamps)
            groups += [(number, group.rows, *group.raw, *group.blob) for group in file.groups]
            self.sizes.append(file.size)
            self.counts.append(sum(group.rows for group in file.groups))
            stored = sum(stop - start for group in file.groups for start, stop in (group.raw, group.blob))
            self.row_bytes = max(self.row_bytes, 4 * stored // max(self.counts[-1], 1))
        table = np.array(groups, np.int64).reshape(-1, 6).T.copy()
        self._files, self._firsts = table[0], offsets_of(table[1])  # of each group
        self._starts, self._stops = table[2::2], table[3::2]  # by kind of record, and then by group
        self._kept_at = offsets_of(self._stops[RAW] - self._starts[RAW])
        self._walked = Walked(len(self), int(self._kept_at[-1]))
        self._faults: dict[tuple[int, int], str] = {}  # of the walks that have failed

    @classmethod
    def named(cls, name: str, value: Any) -> "MindFiles":
        """Those that the user's argument names."""
        return cls(*find_set(name, value))

    def _check_belongs(self, number: int, file: MindFile, members: list[str] | None) -> None:
        path, place = self.paths[number], file.header.shard_id
        if members is not None and file.members != members:
            raise PipelineError(
                f"File {path!r} belongs to the set {file.members!r:.200}, and not to {members!r:.200}. One set has "
                "been written over a part of the other."
            )
        if members is not None and len(members) > 1 and place not in (number, -1):
            raise PipelineError(
                f"File {path!r} should be number {number} of its set, but by its header it is number {place}. It has "
                "been copied or renamed from another member. To read it all the same, pass a list of the files."
            )
        if file.schema != self.schema:
            found, first = (f"{each.content()} in version {2 + each.packed}.0" for each in (file.schema, self.schema))
            raise PipelineError(
                f"File {path!r} has the schema {found}, but {self.paths[0]!r} has {first}. Read each by itself."
            )

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def fields(self, name: str, wanted: Any) -> list[MindField]:
        """Those that the user's argument names, or with None or [] all."""
        known = self.schema.fields
        names = list(known) if wanted in (None, []) else checks.names(name, wanted)
        checks.column_indices(name, names, list(known))
        return [known[each] for each in names]

    def locate(self, index: int) -> str:
        firsts = offsets_of(self.counts)
        file = int(firsts.searchsorted(index, "right")) - 1
        return f"file {self.paths[file]!r}, row {index - firsts[file]}"

    def columns(self, fields: list[MindField], indices: np.ndarray) -> list[Column]:
        found: dict[str, Any] = self.values(fields, indices)
        return [found[each.name] if each.in_blob else decoding.raw_column(each, found[each.name]) for each in fields]

    def values(self, fields: list[MindField], indices: np.ndarray) -> dict[str, Any]:
        """A list of Python's values for each raw field, and a column for each blob field."""
        found: dict[str, Any] = {}
        if raw := [field for field in fields if not field.in_blob]:
            found |= self._decoded(RAW, indices, lambda records: decoding.raw_values(records, raw))
        if blob := [field for field in fields if field.in_blob]:
            found |= self._decoded(BLOB, indices, lambda records: decoding.blob_columns(records, self.schema, blob))
        return found

    def _decoded(self, kind: int, indices: np.ndarray, decode: Callable[[RowSpans], T]) -> T:
        records = self.records(kind, indices)
        try:
            return decode(records)
        except BadRow as bad:
            offset = self.places(kind, indices)[1][bad.index]
            raise BadRow(bad.index, f"{bad} The record is at offset {offset}.") from None

    def in_order(self, read: Callable[[np.ndarray], T], start: int = 0, stop: int | None = None) -> Iterator[T]:
        """What a function makes of a range of rows, a part at a time. A bad row raises `PipelineError`."""
        step, stop = max(BLOCK_BYTES // self.row_bytes, 1), len(self) if stop is None else stop
        parts = ((first, np.arange(first, min(first + step, stop))) for first in range(start, stop, step))
        try:
            yield from map(itemgetter(1), until_bad(read, parts))
        except BadRow as bad:
            raise PipelineError(f"Failed to parse {self.locate(bad.index)}: {bad}") from None

    def records(self, kind: int, indices: np.ndarray) -> RowSpans:
        groups, starts, stops = self.places(kind, indices)
        if kind == RAW and (data := self._walked.raw):
            at = self._kept_at[groups] + starts - self._starts[RAW][groups]
        else:
            data, at = self._read(indices.argsort(), groups, starts, stops)
        records = RowSpans(data, at + 8, stops - starts - 8)
        refuse(
            records.at_each_byte("<i8")[at] != records.sizes,
            lambda row: f"the record at offset {starts[row]} has changed since the dataset was created.",
        )
        return records

    def _read(
        self, order: np.ndarray, groups: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """These ranges in one buffer, and where each is in it. They are read in order, and neighbours with one call."""
        sizes = stops - starts
        files, starts_read, edges = self._files[groups[order]], starts[order], offsets_of(sizes[order])
        apart = (files[1:] != files[:-1]) | (starts_read[1:] != stops[order[:-1]])
        firsts = np.append(0, apart.nonzero()[0] + 1)
        files, offsets = files[firsts], starts_read[firsts].tolist()
        lengths, pieces = np.diff(edges[firsts], append=edges[-1]).tolist(), list[bytes]()
        for a, b in pairwise([0, *(np.diff(files).nonzero()[0] + 1).tolist(), len(files)]):
            with self._opened(int(files[a])) as descriptor:
                pieces += map(os.pread, repeat(descriptor), lengths[a:b], offsets[a:b])
        at = np.empty_like(starts)
        at[order] = edges[:-1]
        if len(data := b"".join([*pieces, SLACK])) != edges[-1] + len(SLACK):
            raise _changed(self.paths[files[np.not_equal(lengths, list(map(len, pieces))).argmax()]])
        return data, at

    def places(self, kind: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's group, and the offsets in its file at which its record, with the length, starts and stops."""
        groups, ends = self._firsts.searchsorted(indices, "right") - 1, self._walked.ends[kind]
        later = indices > self._firsts[groups]
        for row in ((ends[indices] == 0) | (ends[indices - later] == 0)).nonzero()[0].tolist():
            if not (ends[indices[row]] and ends[indices[row] - later[row]]):
                key = kind, int(groups[row])
                if fault := self._faults.get(key) or self._walk(*key):
                    raise BadRow(row, self._faults.setdefault(key, fault))
        starts = self._starts[kind][groups]
        return groups, starts + ends[indices - later] * later, starts + ends[indices]

    def _walk(self, kind: int, group: int) -> str | None:
        """Note where a group's records end, or say why not.

        A damaged length may show only some records later, so no row of a group is read unless all its lengths add up.
        """
        start, stop = int(self._starts[kind][group]), int(self._stops[kind][group])
        first, after = self._firsts[group : group + 2].tolist()
        with self._opened(int(self._files[group])) as descriptor:
            ends = _record_ends(descriptor, start, stop - start, after - first)
            kept = self._walked.raw if kind == RAW else None
            run = os.pread(descriptor, stop - start, start) if kept else b""
        if len(ends) == after - first and ends[-1] == stop - start:  # and the file is known not to have changed
            if kept:
                kept[self._kept_at[group] : self._kept_at[group + 1]] = run
            self._walked.ends[kind, first:after] = ends
            return None
        *_, before, last = 0, 0, *ends
        return (
            f"its row group is damaged. The group's {after - first:,} {_KINDS[kind]} records must reach from offset "
            f"{start} to {stop}, but number {len(ends):,} of them, at offset {start + before}, ends at {start + last}."
        )

    @contextmanager
    def _opened(self, file: int) -> Iterator[int]:
        path = self.paths[file]
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                yield descriptor
            finally:
                os.close(descriptor)
            self._watches[file].check()
        except OSError as error:
            raise PipelineError(f"Failed to read file {path!r}: {error}") from error
        except PipelineError:
            raise _changed(path) from None


def _check_stamp(path: str, file: MindFile, seen: dict[tuple[str, str], tuple[int | None, str]]) -> None:
    """`seen` has the stamp and the path of the first file of each set, by the set's folder and members."""
    folder, name = os.path.split(path)
    if name in (members := file.members):
        stamp, first = seen.setdefault((folder, "/".join(members)), (file.header.set_stamp, path))
        if stamp != file.header.set_stamp:
            raise PipelineError(
                f"Files {first!r} and {path!r} are from different versions of their set. Copy or write all of it again."
            )


def until_bad(read: Callable[[np.ndarray], T], parts: Iterable[tuple[int, np.ndarray]]) -> Iterator[tuple[int, T]]:
    """Read each (first row, indices), as far as the first bad row, whose `BadRow` counts as `first` does."""
    for first, indices in parts:
        fault = None
        while len(indices):
            try:
                result = read(indices)
            except BadRow as bad:  # an earlier row may yet fail a later check
                fault, indices = BadRow(first + bad.index, str(bad)), indices[: bad.index]
            else:
                yield first, result
                del result
                break
        if fault:
            raise fault


def _record_ends(descriptor: int, start: int, size: int, rows: int) -> list[int]:
    """Where each of a run's records ends, up to the first that leaves no room for another."""
    window = 8 if size > _LARGE_RECORD * rows else _WINDOW
    ends: list[int] = []
    at, length_at = 0, _LENGTH.unpack_from
    while len(ends) < rows and at < size and len(data := os.pread(descriptor, min(window, size - at), start + at)) >= 8:
        base, last = at, at + len(data) - 8
        for _ in range(rows - len(ends)):
            at += 8 + length_at(data, at - base)[0]
            ends.append(at)
            if at > last:
                break
    return ends


def _changed(path: str) -> PipelineError:
    return PipelineError(f"File {path!r} has changed since it was opened. Create the dataset or reader again.")
