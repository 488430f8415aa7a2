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
from contextlib import closing, suppress
from functools import partial
from itertools import chain, groupby
from typing import Any, TypeVar

from streamlib._base import settings
from streamlib._base.errors import PipelineError
from streamlib._base.row_order import CHUNK_BYTES

from .download_cache import CachedFile
from .remote_links import LASTING, Busy, Http, Link, RemoteError, file_system, final, understood
from .remote_stores import STORES, ObjectStore
from .urls import Url

PAUSES = (0.0, 1.0, 4.0, 10.0)  # the seconds before each new try at one offset
_LEAST_REQUEST = 64 << 10
_AT_ONCE = 16  # requests
_KEPT_BYTES = 16 << 20  # of the ends of a dataset's files

T = TypeVar("T")


def link_to(url: Url) -> Link:
    package = file_system(url).__module__.partition(".")[0]
    return Http(url) if url.lower().startswith(("http://", "https://")) else STORES.get(package, ObjectStore)(url)


def find(patterns: list[str]) -> list[list[Url]]:
    """The files that each URL names, with their versions."""
    urls, now = list(map(Url, patterns)), time.time()
    for url in urls:
        if "::" in re.sub(r"\[.*?\]", "", url):
            raise ValueError(
                f"Chained URLs are not supported, got {url!r}. Name the file by its own URL, or unpack it."
            )
        link_to(url).refresh()
    matches = list(map(_matches, urls))
    for _, same_folder in groupby(sorted(_unknown(matches)), lambda url: url.whole.rpartition("/")[0]):
        _list_named(list(same_folder))
    unknown = _unknown(matches)
    # The Hub answers for a whole folder, which threads would each ask for.
    list((side_by_side if all(file_system(url).async_impl for url in unknown) else map)(_look_up, unknown))
    matches = [[url for url in match if hasattr(url, "version")] for match in matches]
    files = sum(map(len, matches))
    for url in chain.from_iterable(matches):
        url.found, url.room = now, _KEPT_BYTES // files
    return matches


def side_by_side(function: Callable[..., T], urls: list[Url], *more: list[Any], most: int = _AT_ONCE) -> Iterator[T]:
    """`map`, with several requests under way at once. No thread is left while the caller has a result."""
    for first in range(0, len(urls), most):
        some = [each[first : first + most] for each in (urls, *more)]
        if len(some[0]) > 1 and all(link_to(url).at_once for url in some[0]):
            with ThreadPoolExecutor(most) as pool:
                results = list(pool.map(function, *some))
            yield from results
        else:
            yield from map(function, *some)


def _matches(url: Url) -> list[Url]:
    """The name of a file that exists is no pattern. A web server may answer to any name, so it is listed first."""
    if "?" in url.whole or not re.search(r"://[^/]*/.*[*\[]", url):
        return [url]
    link, brackets = link_to(url), "[" in url
    if brackets and not isinstance(link, Http) and _exists(url):
        return [url]
    try:
        return _persist(url, link.glob) or [url] * (brackets and _exists(url))
    except RemoteError as error:
        if brackets and _exists(url):
            return [url]
        raise PipelineError(f"Failed to list {url!r}: {error}.") from None


def _unknown(matches: list[list[Url]]) -> list[Url]:
    return [url for match in matches for url in match if not hasattr(url, "version")]


def _list_named(urls: list[Url]) -> None:
    """Give versions to many files of one folder from its listing, for as long as that saves requests."""
    prefix = os.path.commonprefix([url.rpartition("/")[2] for url in urls])  # noqa: RUF071
    with suppress(Exception):  # listing may be forbidden, and any other failure will meet the look-ups too
        while len(urls) >= _AT_ONCE:
            page, before = link_to(urls[0]).listed_from(prefix), len(urls)
            for url in urls:
                if version := page.get(url.whole.rpartition("/")[2]):
                    url.version = version
            if before - len(urls := _unknown([urls])) < _AT_ONCE:
                break


def _exists(url: Url) -> bool:
    with suppress(PipelineError):
        _look_up(url)
    return hasattr(url, "version")


def _look_up(url: Url) -> None:
    """Give it its version, if there is such a file."""
    try:
        with closing(link_to(url)) as link:
            url.version = _persist(url, link.version)
    except RemoteError as error:
        if error.errno != errno.ENOENT:
            raise PipelineError(f"Failed to read file {url!r}: {error}.") from None


def _persist(url: Url, attempt: Callable[[], T]) -> T:
    """Other libraries' exceptions quote the whole URL, so none is let out, not even as a cause."""
    for pause in (*PAUSES, None):
        try:
            return attempt()
        except Exception as error:
            failure = understood(error)
        if isinstance(failure, RemoteError):
            raise failure
        said = str(failure) if isinstance(failure, Busy) else f"{type(failure).__name__}: {failure}"
        reason = url.conceal(said.rstrip(":. "))
        if isinstance(failure, LASTING) or "Credentials" in type(failure).__name__:  # botocore has found none
            raise final(reason)
        if pause is not None:
            time.sleep(max(pause, failure.seconds) if isinstance(failure, Busy) else pause)
    raise final(f"the transfer failed {len(PAUSES) + 1} times in a row, last with {reason}")


def _download(link: Link, start: int, stop: int) -> bytes:
    return _persist(link.url, partial(link.fetch, start, stop))


class RemoteFile(io.BufferedIOBase):
    """A read gives less than was asked for only at the true end. `read1` gives all that came before a failure.

    With `until`, all up to that offset is asked for at once, and nothing beyond it.
    """

    def __init__(self, url: Url, until: int | None = None) -> None:
        self.name = url
        self._link = link_to(url)
        self._download: Callable[[int, int], bytes] = partial(_download, self._link)
        if cache := settings.current.download_cache:
            self._download = CachedFile(url, *cache, self._download).fetch
        self._size, self._until = url.length, until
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
        stop = self._until or start + max(size, 4 * self._run, _LEAST_REQUEST)
        stop = stop if self._size is None else min(stop, self._size)
        piece = self._download(start, stop) if start < stop else b""
        if not piece and self._size is None and (self._run or not start):
            self._size = start
        self._piece, self._start, self._run = piece, start, self._run + len(piece)
