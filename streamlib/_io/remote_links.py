"""How to list, look up and fetch a remote file, for each kind of server. `remote` decides when to try again."""

import errno
import os
import re
from abc import ABC, abstractmethod
from typing import Any
from urllib.parse import quote, unquote

from streamlib._base.row_order import CHUNK_BYTES
from streamlib.workers import needs_extra

from .urls import Url, Version

with needs_extra("remote", "Reading from a URL"):
    import aiohttp
    import fsspec
    import fsspec.asyn
    import yarl

SILENCE = 30.0  # the seconds for which an HTTP server may stay silent
LASTING = (PermissionError, ValueError, TypeError, aiohttp.ClientSSLError)  # another try would fail alike
_MOST_HELD = 8 << 20  # of one answer, in memory

# A forked child needs an event loop and file systems of its own. It must also never finalise its parent's: that would
# take their sockets off the epoll instance that the two share. So they stay here, by process, server and options.
_systems: dict[tuple[int, str, str], Any] = {}
os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


class RemoteError(OSError):
    """A failure that another try would not mend. Its text holds no secret."""

    def __str__(self) -> str:
        return str(self.strerror)


def final(reason: str, number: int = errno.EIO) -> RemoteError:
    return RemoteError(number, reason)


class Link(ABC):
    """The way to one file. A method that raises anything but `RemoteError` may be called again."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.pid = os.getpid()
        self._key = self.pid, re.split(r"(?<![:/])/", url.whole, maxsplit=1)[0], repr(fsspec.config.conf)

    @property
    def system(self) -> Any:
        if self._key not in _systems:
            _systems[self._key] = self._connect()
        return _systems[self._key]

    @abstractmethod
    def _connect(self) -> Any:
        """The fsspec file system."""

    @abstractmethod
    def glob(self) -> list[str]:
        """The URLs that match this one, in the order of the files' names."""

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    def fetch(self, start: int, stop: int) -> bytes:
        """Some bytes from `start` on, and none only at the end. Those up to `stop` are likely to be wanted."""

    def close(self) -> None:  # noqa: B027
        pass

    def _check(self, found: Version) -> None:
        size, tag, _ = self.url.version
        if found.tag != tag or (found.size != size and None not in (found.size, size)):
            raise final("it has changed on the server since the dataset was made. Make the dataset again")


def file_system(url: Url) -> Any:
    """Its class. If the protocol is unknown or needs another package, fsspec says so."""
    return fsspec.get_filesystem_class(url.partition("://")[0].lower())


def link_to(url: Url) -> Link:
    file_system(url)
    return Http(url) if url.lower().startswith(("http://", "https://")) else ObjectStore(url)


class ObjectStore(Link):
    """Any file system but HTTP."""

    _TAGS = ("ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "modify")

    def _connect(self) -> Any:
        return fsspec.core.url_to_fs(self.url.whole, skip_instance_cache=True)[0]

    @property
    def _path(self) -> str:
        return self.system._strip_protocol(self.url.whole)  # noqa: SLF001

    def glob(self) -> list[str]:
        self.system.invalidate_cache()
        pattern = self._path.lstrip("/")  # whether the host is a part of it depends on the file system
        root = self.url.whole.removesuffix(pattern) if self.url.whole.endswith(pattern) else None
        paths = sorted(self.system.glob(self._path))
        return [self.system.unstrip_protocol(path) if root is None else root + path.lstrip("/") for path in paths]

    def version(self) -> Version:
        self.system.invalidate_cache(self._path)
        info = self.system.info(self._path)
        if info["type"] == "directory":
            raise FileNotFoundError
        if info.get("size") is None:
            raise final("its file system gives no size, so a dropped connection would look like its end")
        return Version(info["size"], next((str(info[key]) for key in self._TAGS if info.get(key)), ""))

    def fetch(self, start: int, stop: int) -> bytes:
        try:
            data = self.system.cat_file(self._path, start=start, end=min(stop, start + _MOST_HELD))
        except Exception:
            if self._key in _systems and not self.system.async_impl:  # FTP and the like never connect again
                del _systems[self._key]
            raise
        self._check(self.version())
        if not data:
            raise ConnectionError(f"no data came for offset {start}")
        return data


async def _client(**options: Any) -> Any:
    """A shuffle may hold more files open than the 100 connections that aiohttp would allow."""
    connector = options.pop("connector", None) or aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, **options)


class Http(Link):
    """An answer is streamed, on the session and with the options of fsspec's HTTP file system."""

    _response: Any = None
    _offset = 0  # of the answer's next byte
    _stop: int | None = None  # where it should end, if it has said so

    def _connect(self) -> Any:
        timeout = aiohttp.ClientTimeout(total=None, connect=SILENCE, sock_read=SILENCE)
        chosen = fsspec.config.apply_config(file_system(self.url), {})
        return fsspec.filesystem(
            "http", **{"timeout": timeout, "get_client": _client} | chosen, skip_instance_cache=True
        )

    def glob(self) -> list[str]:
        return sorted(self.system.glob(self.url.whole), key=unquote)

    def version(self) -> Version:
        """By GET, since a URL that is signed for GET refuses HEAD."""
        return fsspec.asyn.sync(self.system.loop, self._request, 0, 1)

    def fetch(self, start: int, stop: int) -> bytes:
        return fsspec.asyn.sync(self.system.loop, self._fetch, start, stop)

    def close(self) -> None:
        response, self._response = self._response, None
        if response is not None and self.pid == os.getpid():
            self.system.loop.call_soon_threadsafe(response.release)

    async def _request(self, start: int, stop: int) -> Version:
        self.close()
        options = self.system.kwargs | {"auto_decompress": False, "read_bufsize": CHUNK_BYTES}
        asked = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **asked}
        address = yarl.URL(quote(self.url.whole, "%/:?#[]@!$&'()*+,;="), encoded=True)  # a signature stays as it is
        response = await (await self.system.set_session()).get(address, **options)
        try:
            version = self._begin(response, start)
        except Exception:
            response.release()
            raise
        self._response = response
        return version

    def _begin(self, response: Any, start: int) -> Version:
        """Learn from an answer's headers what part of which file it holds."""
        status, headers = response.status, response.headers
        tag = headers.get("ETag") or headers.get("Last-Modified", "")
        part = re.fullmatch(r"bytes (\d+)-(\d+)/(?:(\d+)|\*)", headers.get("Content-Range", ""))
        if status == 206 and part and int(part[1]) <= start <= int(part[2]):
            self._offset, self._stop = int(part[1]), int(part[2]) + 1
            return Version(int(part[3]) if part[3] else None, tag)
        if status == 416:  # nothing lies there
            self._offset = self._stop = start
            return Version(start, self.url.version.tag if start else "")
        if status == 200 and not part:
            self._offset, self._stop = 0, response.content_length
            if self._stop is None and "chunked" not in headers.get("Transfer-Encoding", "").lower():
                raise final(
                    "the server sends neither a length nor chunks, so a dropped connection would look like the end of "
                    "the file. Download it first"
                )
            return Version(self._stop, tag, ranges=False)
        reason = f"the server answered {status} {response.reason}"
        if status in (404, 410):
            raise FileNotFoundError
        if status in (408, 429) or status >= 500:
            raise ConnectionError(reason)
        if status in (401, 403):
            raise final(f"{reason}. Check the credentials, and whether a signed URL has expired")
        raise final(reason if status >= 300 else f"{reason}, but not with the bytes that were asked for")

    async def _fetch(self, start: int, stop: int) -> bytes:
        """aiohttp discards what it holds when a connection drops, so the request and the reading are one coroutine."""
        whole = self._response is not None and self._response.status == 200  # asking anew would begin at 0 again
        goes_on = self._offset == start != self._stop or (whole and self._offset <= start)
        pieces: list[bytes] = []
        try:
            if self._response is None or not goes_on:
                self._check(await self._request(start, stop))
            while self._offset < min(stop, start + CHUNK_BYTES) and self._offset != self._stop:
                if not (piece := await self._response.content.readany()):
                    if self._stop or self._offset < (self.url.version.size or 0):
                        raise ConnectionError("the answer ended early")
                    break
                if self._offset + len(piece) > start:
                    pieces.append(piece[max(start - self._offset, 0) :])
                self._offset += len(piece)
        except Exception:
            self.close()
            if not pieces:
                raise
        return b"".join(pieces)
