"""Splitting a tar shard into samples: runs of members whose names agree up to the first dot of the base name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes
from streamlib._io.compression import FAILURES, content, unreadable
from streamlib._io.filesystem import open_file
from streamlib._io.records import Chunk, Notice

from . import tar

# A sample as the archive holds it, with its headers and whatever is skipped before the next one.
MAX_SAMPLE_BYTES = 1 << 30

_PIECE_BYTES = 256 << 10  # so that a piece is still in the cache when it is copied
_SEARCHED = 64 << 10  # bytes at a time, for a header
_METADATA = re.compile(rb"(?:\./)?__(?:[^/]*__(?:/|$)|MACOSX/)")


class _UnreadableSample(Exception):
    """Nothing can be read from here on, for the reason given."""


def fault(path: str, offset: int, reason: str) -> PipelineError:
    return PipelineError(f"Failed to parse file {path!r}, offset {offset}: {reason}")


def key_of(kind: int, name: bytes) -> bytes | None:
    """The sample that a member belongs to, if any. The rest of its name is a dot and its extension."""
    base = name.rfind(b"/") + 1
    dot = name.find(b".", base)
    if dot <= base or dot == len(name) - 1 or kind >= tar.OTHER or (b"__" in name and _METADATA.match(name)):
        return None
    return name[:dot]


def chunks(path: str, start: int, size: int) -> Iterator[Chunk]:
    """The samples from offset `start` of the uncompressed archive. A chunk ends with the one that passes `size` bytes.

    A sample is known to be whole only once the next one begins or the archive ends, so a fault withholds it.
    """
    with open_file(path) as file:
        pieces, data = content(file, start, _PIECE_BYTES), bytearray()
        edges: list[int] = []  # where in `data` each sample begins
        links: list[Notice] = []  # the first since the last chunk, if there is one
        at, key = 0, None
        try:
            while True:
                try:
                    kind, name, _, _, end = tar.member(data, at)
                except tar.Short as short:
                    if not edges:  # only skipped members so far
                        done = min(at, len(data))
                        del data[:done]
                        start, at, short.stop = start + done, at - done, short.stop - done
                    _fill(data, pieces, short.stop, edges[-1] if edges else 0)
                    continue
                if kind == tar.END:
                    _check_end(data[end:], pieces)
                    break
                if (found := key_of(kind, name)) != key and found is not None:
                    key = found
                    edges.append(at)
                    if at - edges[0] >= size:
                        yield _chunk(data, edges, start, links)
                        data = data[at:]  # the chunk keeps the rest
                        start, end, edges, links = start + at, end - at, [0], []
                elif kind == tar.SYMBOLIC_LINK and not links and key_of(tar.FILE, name):
                    links.append(_skipped_link(name, start + at))
                at = end
            if edges:
                yield _chunk(data, [*edges, at], start, links)
        except (_UnreadableSample, tar.DamagedTar, *FAILURES) as error:
            if len(edges) > 1:
                yield _chunk(data, edges, start, links)
            raise fault(path, start + (edges[-1] if edges else 0), _reason(error, start + at)) from None


def hop(data: Any, at: int) -> Iterator[int]:
    """Where each sample starts, from offset `at` on, up to the archive's end, a fault, or a link to warn of."""
    start, key = at, None
    with suppress(tar.Short, tar.DamagedTar):
        while at - start <= MAX_SAMPLE_BYTES:
            kind, name, _, _, end = tar.member(data, at)
            if kind in (tar.END, tar.SYMBOLIC_LINK):
                return
            if (found := key_of(kind, name)) != key and found is not None:
                key, start = found, at
                yield start
            at = end


def sample_near(data: Any, start: int, stop: int) -> int | None:
    """Where the sample after the first header in this range starts. That header may be of a tar in a member's data."""
    for first in range(start + -start % tar.BLOCK, stop, _SEARCHED):
        piece = data[first : first + _SEARCHED]
        for at in range(0, len(piece), tar.BLOCK):
            if piece.startswith(b"ustar", at + 257) and (found := next(islice(hop(data, first + at), 1, None), None)):
                return found
    return None


def _chunk(data: bytearray, edges: list[int], start: int, notices: list[Notice]) -> Chunk:
    offsets = np.array(edges, np.int64)
    values = np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]
    return Chunk(Bytes(values, offsets - edges[0]), start + offsets[:-1], start + edges[0], notices, start + edges[-1])


def _skipped_link(name: bytes, offset: int) -> Notice:
    shown = name.decode(errors="backslashreplace")
    message = f"member {shown!r} is skipped, as it is a symbolic link. To read it, pack the shard with --dereference."
    return Notice("symbolic link", message, offset)


def _fill(data: bytearray, pieces: Iterator[bytes], stop: int, sample: int) -> None:
    if stop - sample > MAX_SAMPLE_BYTES + tar.BLOCK:
        raise _UnreadableSample(f"the sample is larger than the limit of {MAX_SAMPLE_BYTES >> 20:,} MiB.")
    while len(data) < stop:
        if (piece := next(pieces, None)) is None:
            raise _UnreadableSample("the file ends before the archive's end mark. It is cut off, or is not a tar file.")
        data += piece


def _check_end(rest: bytes | bytearray, pieces: Iterator[bytes]) -> None:
    """Reading on also checks the compression's checksum."""
    if rest.strip(b"\0") or any(piece.strip(b"\0") for piece in pieces):
        raise _UnreadableSample(
            "there is data after the archive's end mark. The file is damaged, or is several archives joined: "
            "pass them one by one."
        )


def _reason(error: Exception, at: int) -> str:
    if isinstance(error, tar.DamagedTar) and at:
        return f"{error}, at offset {at}. The file is damaged."
    if isinstance(error, tar.DamagedTar):
        return "this is not a tar file. If it is a compressed one, its name must end in .gz, .tgz, .bz2, .xz or .zst."
    return str(error) if isinstance(error, _UnreadableSample) else unreadable(error)
