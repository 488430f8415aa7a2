"""Remote files, read through fsspec. This module is imported only once a URL is named.

fsspec's own file objects can take a short answer for the end of the file, and can join parts of two versions of it.
So `RemoteFile` keeps the offset and tries again, and a `Link` says for each kind of server how to fetch bytes.
"""

import errno
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from streamlib._base.errors import PipelineError
from streamlib._base.row_order import CHUNK_BYTES

from .remote_links import LASTING, RemoteError, file_system, final, link_to
from .urls import Url

PAUSES = (0.0, 1.0, 4.0, 10.0)  # the seconds before each new try at one offset
_LEAST_REQUEST = 64 << 10
_AT_ONCE = 16  # files that are looked up, or whose footers are read

T = TypeVar("T")


def find(patterns: list[str]) -> list[list[Url]]:
    """The files that each URL names, with their versions."""
    matches = [_matches(Url(pattern)) for pattern in patterns]
    found = side_by_side(_look_up, [url for match in matches for url in match])
    return [[url for url in match if next(found)] for match in matches]


def side_by_side(function: Callable[[Url], T], urls: list[Url]) -> Iterator[T]:
    """`map`, with several requests under way at once. No thread is left while the caller has a result."""
    for first in range(0, len(urls), _AT_ONCE):
        some = urls[first : first + _AT_ONCE]
        if all(file_system(url).async_impl for url in some):
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                results = list(pool.map(function, some))
            yield from results
        else:
            yield from map(function, some)


def _matches(url: Url) -> list[Url]:
    if "::" in re.sub(r"\[.*?\]", "", url):
        raise ValueError(f"Chained URLs are not supported, got {url!r}. Name the file by its own URL, or unpack it.")
    if "?" in url.whole or not re.search(r"://[^/]*/.*[*\[]", url):
        return [url]
    try:
        return list(map(Url, _persist(url, link_to(url).glob)))
    except RemoteError as error:
        raise PipelineError(f"Failed to list {url!r}: {error}.") from None


def _look_up(url: Url) -> bool:
    try:
        with closing(link_to(url)) as link:
            url.version = _persist(url, link.version)
    except RemoteError as error:
        if error.errno == errno.ENOENT:
            return False
        raise PipelineError(f"Failed to read file {url!r}: {error}.") from None
    return True


def _persist(url: Url, attempt: Callable[[], T]) -> T:
    """Other libraries' exceptions quote the whole URL, so none is let out, not even as a cause."""
    for pause in (*PAUSES, None):
        try:
            return attempt()
        except RemoteError:
            raise
        except Exception as error:
            kind, reason = type(error), url.conceal(f"{type(error).__name__}: {error}".rstrip(":. "))
        if issubclass(kind, FileNotFoundError):
            raise final("there is no such file on the server", errno.ENOENT)
        if issubclass(kind, LASTING):
            raise final(reason)
        if pause is not None:
            time.sleep(pause)
    raise final(f"the transfer failed {len(PAUSES) + 1} times in a row, last with {reason}")


class RemoteFile(io.BufferedIOBase):
    """A read gives less than was asked for only at the true end. `read1` gives all that came before a failure."""

    def __init__(self, url: Url) -> None:
        self.name = url
        self._link = link_to(url)
        self._size = url.version.size
        self._position = 0
        self._piece, self._start = b"", 0  # the bytes last fetched, and their offset
        self._run = 0  # bytes fetched since the last jump

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            while self._size is None:  # the server tells it only by ending
                self._position = self._start + len(self._piece)
                self._fetch(CHUNK_BYTES)
            offset += self._size
        elif whence == os.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = offset
        return offset

    def peek(self, size: int = 0) -> bytes:
        return self._ahead(size or io.DEFAULT_BUFFER_SIZE)

    def read1(self, size: int = -1) -> bytes:
        data = self._ahead(CHUNK_BYTES if size < 0 else size) if size else b""
        self._position += len(data)
        return data

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(self.read1, b""))
        pieces = []
        while piece := self.read1(size):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def close(self) -> None:
        if hasattr(self, "_link"):
            self._link.close()
        super().close()

    def _ahead(self, size: int) -> bytes:
        if not 0 <= self._position - self._start < len(self._piece):
            self._fetch(size)
        at = self._position - self._start
        return self._piece[at : at + size]

    def _fetch(self, size: int) -> None:
        """Requests grow while the reads follow one another, and are small again after a jump."""
        start = self._position
        if start != self._start + len(self._piece):
            self._run = 0
        stop = start + max(size, 4 * self._run, _LEAST_REQUEST)
        stop = stop if self._size is None else min(stop, self._size)
        piece = _persist(self.name, lambda: self._link.fetch(start, stop)) if start < stop else b""
        if not piece and self._size is None and (self._run or not start):
            self._size = start
        self._piece, self._start, self._run = piece, start, self._run + len(piece)
