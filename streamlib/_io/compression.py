"""A file's content, whatever its compression. That is known by the ending of its name."""

import bz2
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader
from typing import Any

from streamlib._base.row_order import CHUNK_BYTES

# What reading may raise.
FAILURES = (OSError, EOFError, zlib.error, lzma.LZMAError)


def is_compressed(path: str) -> bool:
    return path.lower().endswith((".gz", ".tgz", ".bz2", ".xz", ".txz", ".zst"))


def load_codecs(paths: list[str]) -> None:
    """Import what these files need now, so that forked workers inherit it."""
    if any(path.lower().endswith(".zst") for path in paths):
        _zstd()


def content(file: BufferedReader, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    """The content from `offset` on, in pieces. A plain file seeks, and is read by `size`; any other is unpacked."""
    if is_compressed(file.name):
        yield from from_offset(_decompressed(file), offset)
    else:
        if offset:
            file.seek(offset)
        yield from iter(partial(file.read1, size or CHUNK_BYTES), b"")


def from_offset(pieces: Iterable[bytes], start: int) -> Iterator[bytes]:
    for piece in pieces:
        if start < len(piece):
            yield piece[start:]
        start = max(start - len(piece), 0)


def unreadable(error: Exception) -> str:
    """One of the `FAILURES`, as the end of a message."""
    if isinstance(error, OSError) and error.errno:
        return f"cannot read the file: {error.strerror}."
    return f"cannot decompress the file: {error}. It is damaged, cut short, or not what its name says."


def _decompressed(file: BufferedReader) -> Iterator[bytes]:
    """In pieces, so that damage takes no earlier row with it."""
    name = file.name.lower()
    if not file.peek():
        raise EOFError("it is empty")
    if name.endswith(".bz2"):
        return _streams(file, bz2.BZ2Decompressor)
    if name.endswith((".xz", ".txz")):
        return _streams(file, lzma.LZMADecompressor, padding=b"\0")
    if name.endswith(".zst"):
        return _zstd_frames(file)
    return inflate(file)


def inflate(file: BufferedReader, *, or_zlib: bool = False) -> Iterator[bytes]:
    """The content of gzip streams laid end to end, in pieces that are not empty. Raises `zlib.error` or `EOFError`.

    Zeros may pad a stream, as the gzip tool allows. With `or_zlib`, each may be a zlib stream, and none is padded.
    """
    new_stream = partial(zlib.decompressobj, zlib.MAX_WBITS | (32 if or_zlib else 16))
    stream, packed = new_stream(), b""
    while packed := packed or file.read1(1 << 16):
        if stream.eof:
            if not (packed := packed if or_zlib else packed.lstrip(b"\0")):
                continue
            stream = new_stream()
        before = stream.copy()
        try:
            if piece := stream.decompress(packed, 1 << 18):
                yield piece
        except zlib.error:
            # zlib drops what it has inflated in a call that fails, and that holds the rows before the damage.
            with suppress(zlib.error):
                yield from filter(None, (before.decompress(packed[at : at + 1]) for at in range(len(packed))))
            raise
        packed = stream.unused_data or stream.unconsumed_tail
    if not stream.eof and (piece := stream.flush()):
        yield piece
    if not stream.eof:
        raise EOFError("it ends inside a stream")


def _streams(file: BufferedReader, new_stream: Callable[[], Any], padding: bytes = b"") -> Iterator[bytes]:
    """`bz2.open` and its like take damage near the start of a later stream for trailing garbage, and end in silence."""
    data, between = b"", b""
    while data := data or file.read1(1 << 13):
        if not (data := data.lstrip(between)):
            continue
        stream = new_stream()
        while not stream.eof:
            if stream.needs_input and not (data := data or file.read1(1 << 13)):
                raise EOFError("it ends inside a stream")
            piece, data = stream.decompress(data, 1 << 16), b""
            if piece:
                yield piece
        data, between = stream.unused_data, padding


def _zstd_frames(file: BufferedReader) -> Iterator[bytes]:
    """With any window, up to the 2 GiB of `zstd --long=31`. It takes memory only as it fills."""
    zstd = _zstd()
    window = zstd.DecompressionParameter.window_log_max
    try:
        yield from _streams(file, partial(zstd.ZstdDecompressor, options={window: window.bounds()[1]}))
    except zstd.ZstdError as error:
        raise OSError(str(error)) from None


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
