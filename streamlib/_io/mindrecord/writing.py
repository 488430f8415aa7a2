"""Writing a set: records into pages, and in the end the headers."""

import os
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from zlib import crc32

import msgspec

from streamlib._base import checks
from streamlib._base.errors import BadValue, PipelineError, PipelineWarning

from .database import indexable, read_back_alike, write_database
from .encoding import encoder
from .finding import beside, local_path
from .header import MOST_FILES, GroupEntry, IndexEntry, MindHeader, PageEntry, SchemaEntry, read_header
from .reading import BLOB, RAW, MindFiles
from .schema import MindSchema
from .staging import StagedSet, finish_commits

Pair = tuple[bytes | memoryview, bytes | memoryview]  # a row's raw record and its blob record


class SetPlan(msgspec.Struct):
    """What is to be written."""

    path: str
    names: list[str]  # of its files, which lie in the folder of `path`
    overwrite: bool
    schema: MindSchema | None = None
    desc: str = ""
    index: list[str] | None = None  # by default, all fields that can be
    header_size: int = 16 << 20
    page_size: int = 32 << 20

    @classmethod
    def of(cls, file_name: Any, argument: str, files: Any, overwrite: Any) -> "SetPlan":
        """From the user's arguments. `argument` is the name of the second."""
        path, count = local_path("file_name", file_name), checks.integer(argument, files, 1, MOST_FILES)
        if not os.path.basename(file_name) or (count == 1 and os.path.isdir(path)):
            raise ValueError(f"file_name must name a file, but {os.fspath(file_name)!r} is a folder.")
        name, width = os.path.basename(path), len(str(count - 1))
        name.encode()  # the header holds it as UTF-8
        names = [name] if count == 1 else [f"{name}{number:0{width}}" for number in range(count)]
        return cls(path, names, checks.flag("overwrite", overwrite))

    @property
    def paths(self) -> list[str]:
        return beside(self.path, self.names)


class PageWriter:
    """One data file. It is open only while it is written to, as a set may have more files than a process may open."""

    def __init__(self, path: str, header: MindHeader) -> None:
        self._path, self._header = path, header
        self.crc = 0  # of its records
        self._pages: list[PageEntry] = []
        self._raw: PageEntry | None = None
        self._blob: PageEntry | None = None  # which is the open row group
        open(path, "xb").close()

    def add(self, rows: Sequence[Pair]) -> None:
        runs: dict[int, tuple[int, list[Any]]] = {}  # by page: where in the file, and what
        for raw, blob in rows:
            raw_page, blob_page = self._pages_for(8 + len(raw), 8 + len(blob))
            blob_page.end_row_id += 1
            self.crc = crc32(blob, crc32(raw, self.crc))
            for page, record in ((raw_page, raw), (blob_page, blob)):
                if page.page_id not in runs:
                    runs[page.page_id] = self._header.start_of(page) + page.page_size, []
                runs[page.page_id][1].extend((len(record).to_bytes(8, "little"), record))
                page.page_size += 8 + len(record)
        with open(self._path, "r+b") as file:
            for start, pieces in runs.values():
                file.seek(start)
                file.writelines(pieces)

    def _pages_for(self, raw_bytes: int, blob_bytes: int) -> tuple[PageEntry, PageEntry]:
        """A row group ends when either of its pages is full, so no record has to be held back or moved."""
        raw, blob, room = self._raw, self._blob, self._header.page_size
        if raw and raw.page_size + raw_bytes > room:
            raw = None
        if raw and blob and blob.page_size + blob_bytes <= room:
            return raw, blob
        group, row = (blob.page_type_id + 1, blob.end_row_id) if blob else (0, 0)
        self._blob = self._new_page("BLOB_DATA", group, row, [GroupEntry(0, 0)])
        self._raw = raw or self._new_page("RAW_DATA", group, 0, [])
        self._raw.row_group_ids.append(GroupEntry(group, self._raw.page_size))
        return self._raw, self._blob

    def _new_page(self, kind: Any, group: int, row: int, groups: list[GroupEntry]) -> PageEntry:
        self._pages.append(PageEntry(len(self._pages), self._header.shard_id, kind, group, row, row, groups, 0))
        return self._pages[-1]

    def finish(self, index: list[str], stamp: int) -> None:
        self._header.set_stamp = stamp
        self._header.page, self._header.index_fields = self._pages or None, list(map(IndexEntry, index)) or None
        text = msgspec.json.encode(self._header)
        if 8 + len(text) > self._header.header_size:
            raise ValueError(
                f"The header of {os.path.basename(self._path)!r} takes {8 + len(text):,} bytes, but its size is "
                f"{self._header.header_size:,}. Write the set again, after set_header_size or set_page_size with more."
            )
        with open(self._path, "r+b") as file:
            file.write(len(text).to_bytes(8, "little") + text)
        write_database(self._path, self._header)


class SetWriter:
    """A set under way. Nothing shows in its place until `commit`, and after a failed write nothing ever does."""

    def __init__(self, plan: SetPlan, schema: MindSchema) -> None:
        self._plan, self._encode = plan, encoder(schema)
        self._index = indexable(schema, list(schema.fields) if plan.index is None else plan.index)
        self._types = {name: schema.fields[name].type for name in self._index}
        self._copied: dict[str, tuple[int, ...]] = {}  # the files that are appended to, as they were
        self._rows, self._process = 0, os.getpid()
        checks.folder("The folder of file_name", os.path.dirname(plan.path))
        self._check_place()
        self._staged = StagedSet(plan.path)
        self._cleanup = weakref.finalize(self, _abandon, self._staged, plan.path, self._process)
        with self._guarded():
            paths = [str(self._staged.files / name) for name in plan.names]
            self._files = [PageWriter(path, _header(plan, schema, number)) for number, path in enumerate(paths)]

    def copy(self, paths: list[str]) -> None:
        """Begin each file with the rows of another."""
        with self._guarded():
            for file, path in zip(self._files, paths, strict=True):
                self._copied[path] = _identity(path)
                for rows in _stored_rows(MindFiles([path])):
                    file.add(rows)

    def write(self, rows: Sequence[Any]) -> None:
        """All of them or, if one does not fit, none. Each file gets a run, and the odd rows go round the files."""
        self._check_open()
        records = [self._records(row, number) for number, row in enumerate(rows)]
        self._index = [name for name in self._index if read_back_alike(self._types[name], (row[name] for row in rows))]
        each, odd = divmod(len(records), count := len(self._files))
        longer, at = {(self._rows + turn) % count for turn in range(odd)}, 0
        with self._guarded():
            for number in range(count) if each else sorted(longer):
                self._files[number].add(records[at : (at := at + each + (number in longer))])
            self._rows += len(records)

    def _records(self, row: Any, number: int) -> Pair:
        try:
            records = self._encode(row)
            if (size := 8 + max(map(len, records))) > self._plan.page_size:
                raise BadValue(
                    f"it takes {size:,} bytes, but a page has {self._plan.page_size:,}. A FileWriter's set_page_size "
                    "makes pages of up to 256 MiB."
                )
        except BadValue as error:
            raise ValueError(f"Failed to write row {self._rows + number} of {self._plan.path!r}: {error}") from None
        return records

    def commit(self) -> None:
        with self._guarded():
            stamp = crc32(repr([file.crc for file in self._files]).encode())
            for file in self._files:
                file.finish(self._index, stamp)
            replaced = self._replaced()
            self._staged.commit(self._check_place)
            self._cleanup.detach()
        if left := [path for path in replaced if path not in self._plan.paths and os.path.exists(path)]:
            message = f"{left[0]!r} is one of {len(left)} file(s) left of the set that was overwritten. Remove them."
            warnings.warn(message, PipelineWarning, stacklevel=3)

    def discard(self) -> None:
        if os.getpid() == self._process and self._cleanup.detach():
            self._staged.discard()

    def _replaced(self) -> list[str]:
        """The files of the set that lies in its place."""
        with suppress(PipelineError):
            if self._plan.names[0] in (members := read_header(self._plan.paths[0]).members):
                return beside(self._plan.path, members)
        return []

    def _check_place(self) -> None:
        finish_commits(os.path.dirname(self._plan.path))
        for path in self._plan.paths:
            if folders := list(filter(os.path.isdir, [path, f"{path}.db"])):
                raise RuntimeError(f"Cannot write {folders[0]!r}, which is a folder.")
            if os.path.lexists(path) and not self._plan.overwrite:
                raise RuntimeError(f"File {path!r} already exists. Remove it, or pass overwrite=True.")
            if path in self._copied and _identity(path) != self._copied[path]:
                raise RuntimeError(
                    f"File {path!r} has been written since open_for_append, and this commit would undo that. Append "
                    "with one writer at a time."
                )

    def _check_open(self) -> None:
        if os.getpid() != self._process:
            raise forked_error(self._plan)
        if not self._cleanup.alive:
            raise RuntimeError(f"The writing of {self._plan.path!r} has ended or failed. Make a new FileWriter.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever fails in here may have written a part of a row."""
        self._check_open()
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError):
                error.add_note(f"This happened while writing {self._plan.path!r}.")
            raise


def forked_error(plan: SetPlan) -> RuntimeError:
    return RuntimeError(
        f"The writer of {plan.path!r} belongs to another process, which would never see these rows. Send the rows to "
        "that process, or give each process a FileWriter with a name of its own."
    )


def _header(plan: SetPlan, schema: MindSchema, number: int) -> MindHeader:
    entry = SchemaEntry([field.name for field in schema.blob_fields], schema.content(), plan.desc)
    return MindHeader(
        version="3.0" if schema.packed else "2.0",
        header_size=plan.header_size,
        page_size=plan.page_size,
        schema=(entry,),
        shard_addresses=plan.names,
        page=None,
        shard_id=number,
    )


def _identity(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _stored_rows(files: MindFiles) -> Iterator[list[Any]]:
    return files.in_order(
        lambda at: list(zip(*[files.records(kind, at).pieces() for kind in (RAW, BLOB)], strict=True))
    )


def _abandon(staged: StagedSet, path: str, process: int) -> None:
    if os.getpid() == process:  # not a forked child's to remove
        staged.discard()
        warnings.warn(f"{path!r} was not written, as its FileWriter never got to commit().", PipelineWarning, 1)
