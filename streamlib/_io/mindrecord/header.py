"""A data file's header, and the row groups that it describes. No number in it is trusted before it is checked."""

import os
from itertools import pairwise
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple

import msgspec

from streamlib._base.errors import PipelineError

from .schema import MindSchema

LARGEST_HEADER, LARGEST_PAGE = 128 << 20, 256 << 20
MOST_FILES = 1000  # of a set

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Size = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]


class GroupEntry(msgspec.Struct):
    id: _Count
    offset: _Count


class PageEntry(msgspec.Struct):
    page_id: _Count
    shard_id: _Count
    page_type: Literal["RAW_DATA", "BLOB_DATA"]
    page_type_id: _Count  # the first row group in it
    start_row_id: _Count
    end_row_id: _Count
    row_group_ids: list[GroupEntry]
    page_size: _Count  # the bytes in use


class SchemaEntry(msgspec.Struct):
    blob_fields: list[str]
    schema: dict[str, Any]
    desc: str = ""


class IndexEntry(msgspec.Struct):
    index_field: str
    schema_id: int = 0


class MindHeader(msgspec.Struct, kw_only=True):
    """Its attributes are the keys of the JSON."""

    # Only streamlib writes it: a CRC of the whole set's records, which tells one version of a set from another. It is
    # first because a `Watch` is sure to sample only a file's start, and most of its other spots fall into gaps.
    set_stamp: int | None = None
    version: Literal["2.0", "3.0"]
    header_size: _Size
    page_size: _Size
    schema: tuple[SchemaEntry]
    shard_addresses: list[str]
    page: list[PageEntry] | None
    shard_id: int = -1  # if it is not given
    index_fields: list[IndexEntry] | None = None
    statistics: Any = None

    def start_of(self, page: PageEntry) -> int:
        return self.header_size + page.page_id * self.page_size


class MindGroup(NamedTuple):
    """A row group, and where in the file its two runs of records start and stop."""

    rows: int
    raw: tuple[int, int]
    blob: tuple[int, int]


class MindFile(NamedTuple):
    header: MindHeader
    schema: MindSchema
    groups: list[MindGroup]
    size: int

    @property
    def members(self) -> list[str]:
        """The names of the files in its set."""
        return list(map(os.path.basename, self.header.shard_addresses))


def read_header(path: str) -> MindFile:
    try:
        with open(path, "rb") as file:
            header = _decoded(file, size := os.fstat(file.fileno()).st_size)
        return MindFile(header, _schema(header), _groups(header, _pages(header, size)), size)
    except OSError as error:
        raise PipelineError(f"Failed to read file {path!r}: {error}") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise PipelineError(f"Failed to parse file {path!r}, header: {str(error).rstrip('.')}.") from None


def _decoded(file: BinaryIO, size: int) -> MindHeader:
    length = int.from_bytes(start := file.read(8), "little")
    if start == b"SQLite f":
        raise ValueError("it is the SQLite index of a MindRecord file. Leave the .db files out.")
    if not 0 < length <= min(size - 8, LARGEST_HEADER):
        file.seek(max(size - 7, 0))
        if file.read() == b"ENCRYPT":
            raise ValueError("it is encrypted. Read it with MindSpore and its key, and write it again without one.")
        raise ValueError(
            f"its first 8 bytes give the header's length as {length:,}, in a file of {size:,} bytes. It is cut short, "
            "was never committed, or is no MindRecord file."
        )
    header = msgspec.json.decode(file.read(length), type=MindHeader)
    if header.header_size < 8 + length:
        raise ValueError(f"it takes {8 + length:,} bytes, but its header_size is {header.header_size:,}.")
    return header


def _schema(header: MindHeader) -> MindSchema:
    (entry,) = header.schema
    schema = MindSchema.of(entry.schema, packed=header.version == "3.0")
    if entry.blob_fields != (names := [field.name for field in schema.blob_fields]):
        raise ValueError(f"its blob_fields are {entry.blob_fields!r:.200}, but by its schema {names!r:.200}.")
    return schema


def _pages(header: MindHeader, size: int) -> list[PageEntry]:
    """Those that hold anything."""
    pages = [page for page in header.page or [] if page.page_size or page.start_row_id != page.end_row_id]
    if len({page.page_id for page in pages}) < len(pages):
        raise ValueError("two of its pages have the same page_id.")
    for page in pages:
        if page.page_size > header.page_size:
            raise ValueError(f"page {page.page_id} uses {page.page_size:,} bytes of its {header.page_size:,}.")
        if (stop := header.start_of(page) + page.page_size) > size:
            raise ValueError(
                f"page {page.page_id} ends at offset {stop:,}, but the file has {size:,} bytes. It is cut short: copy "
                "it again."
            )
    return pages


def _groups(header: MindHeader, pages: list[PageEntry]) -> list[MindGroup]:
    raw, groups, next_row = _raw_runs(header, pages), [], 0
    for page in sorted((each for each in pages if each.page_type == "BLOB_DATA"), key=lambda each: each.start_row_id):
        rows, start = page.end_row_id - page.start_row_id, header.start_of(page)
        if page.start_row_id != next_row or rows <= 0:
            raise ValueError(
                f"page {page.page_id} has the rows from {page.start_row_id} up to {page.end_row_id}, where row "
                f"{next_row} is the next."
            )
        if not (run := raw.pop(page.page_type_id, None)):
            raise ValueError(f"no page has the raw records of row group {page.page_type_id}.")
        if 8 * rows > (room := min(page.page_size, run[1] - run[0])):
            raise ValueError(f"row group {page.page_type_id} claims {rows:,} records in {room:,} bytes.")
        groups.append(MindGroup(rows, run, (start, start + page.page_size)))
        next_row += rows
    if lone := [group for group, (start, stop) in raw.items() if start < stop]:
        raise ValueError(f"no page has the blob records of row group {lone[0]}.")
    return groups


def _raw_runs(header: MindHeader, pages: list[PageEntry]) -> dict[int, tuple[int, int]]:
    """By row group. Each run ends where the next in its page begins."""
    runs = {}
    for page in pages:
        if page.page_type == "RAW_DATA":
            entries, start = sorted(page.row_group_ids, key=lambda entry: entry.offset), header.start_of(page)
            edges = [*(entry.offset for entry in entries), page.page_size]
            if edges[0] or edges != sorted(edges):
                raise ValueError(f"the row groups of page {page.page_id} do not fill its {page.page_size:,} bytes.")
            for entry, (a, b) in zip(entries, pairwise(edges), strict=True):
                if entry.id in runs:
                    raise ValueError(f"the raw records of row group {entry.id} are listed twice.")
                runs[entry.id] = start + a, start + b
    return runs
