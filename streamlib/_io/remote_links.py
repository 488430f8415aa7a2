"""How to list, look up and fetch a remote file: in general, and over HTTP. `remote` decides when to try again."""

import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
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
LONGEST_WAIT = 900  # the seconds that a server may ask for
_TOO_LONG = "the server sent more bytes than the range that it named. Download the file first"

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


class Busy(ConnectionError):
    """The server cannot answer now."""

    seconds = 0.0  # after which it wants to be asked again


def refusal(status: int, headers: Mapping[str, str]) -> OSError:
    """What to raise for an answer with this status."""
    reason = f"the server answered {status} {responses.get(status, '')}".rstrip()
    if status in (404, 410):
        return final("there is no such file on the server", errno.ENOENT)
    if status in (401, 403):
        return final(f"{reason}. Check the credentials, and whether a signed URL has expired")
    if status == 416:
        return final(reason, errno.ERANGE)
    if status not in (408, 429) and status < 500:
        return final(reason if status >= 300 else f"{reason}, but not with the bytes that were asked for")
    busy, after = Busy(reason), headers.get("retry-after", "").strip()
    if date := parsedate_tz(after):
        busy.seconds = mktime_tz(date) - time.time()
    elif after.isdecimal():
        busy.seconds = int(after)
    elif status == 429 and (reset := re.search(r"\bt=(\d+)", headers.get("ratelimit", ""))):  # as the Hub says it
        busy.seconds = int(reset[1])
    return busy if busy.seconds <= LONGEST_WAIT else final(f"{reason}, and asks to wait {busy.seconds:,.0f} s")


def understood(error: Exception) -> Exception:
    """The `refusal` that a client's exception stands for, or else that exception."""
    if isinstance(error, FileNotFoundError):
        return refusal(404, {})
    if str(error).startswith("Forbidden"):  # gcsfs
        return refusal(403, {})
    answer = getattr(error, "response", getattr(error.__cause__, "response", None))
    if isinstance(answer, dict):  # botocore, whose 400 may be a timeout
        facts, known = answer.get("ResponseMetadata", {}), (416, 429, 503)
        return refusal(status, facts["HTTPHeaders"]) if (status := facts.get("HTTPStatusCode")) in known else error
    status = getattr(answer, "status_code", None) or getattr(error, "status", None) or vars(error).get("code")
    if isinstance(status, int) and status > 400:  # huggingface_hub, aiohttp, gcsfs
        return refusal(status, getattr(error if answer is None else answer, "headers", None) or {})
    return error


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

    @property
    def at_once(self) -> bool:
        """Whether several threads may fetch through its file system."""
        return bool(file_system(self.url).async_impl)

    def refresh(self) -> None:
        """Forget what has been listed on its server."""
        if self._key in _systems:
            self.system.invalidate_cache()

    def _disconnect(self) -> None:
        _systems.pop(self._key, None)

    @abstractmethod
    def _connect(self) -> Any:
        """The fsspec file system."""

    @abstractmethod
    def glob(self) -> list[Url]:
        """The URLs that match this one, in the order of the files' names. They have versions if the listing tells."""

    def listed_from(self, prefix: str) -> dict[str, Version]:
        """One page of its folder's files whose names have this prefix, from about this file on, if it can list so."""
        return {}

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    def fetch(self, start: int, stop: int) -> bytes:
        """Some bytes from `start` on, and none only at the end. Those up to `stop` are likely to be wanted."""

    def close(self) -> None:  # noqa: B027
        pass

    def _check(self, found: Version) -> None:
        size, tag = self.url.version[:2]
        if found.tag != tag or (found.size != size and None not in (found.size, size)):
            raise final("it has changed on the server since the dataset was made. Make the dataset again")


def file_system(url: Url) -> Any:
    """Its class. If the protocol is unknown or needs another package, fsspec says so."""
    return fsspec.get_filesystem_class(url.partition("://")[0].lower())


def _address(url: str) -> yarl.URL:
    """Only what no URL may hold is quoted, so that a signature stays as it is."""
    return yarl.URL(quote(url, "%/:?#[]@!$&'()*+,;=", errors="surrogateescape"), encoded=True)


class _Request(aiohttp.ClientRequest):
    """A redirect is not requoted, and may yet hold a space."""

    def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
        super().__init__(method, _address(str(url)), **options)


async def _client(**options: Any) -> Any:
    """A shuffle may hold more files open than the 100 connections that aiohttp would allow."""
    connector = options.pop("connector", None) or aiohttp.TCPConnector(limit=0)
    as_given: dict[str, Any] = {"requote_redirect_url": False, "request_class": _Request}
    return aiohttp.ClientSession(connector=connector, **as_given | options)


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

    def glob(self) -> list[Url]:
        return list(map(Url, sorted(self.system.glob(self.url.whole), key=unquote)))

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
        response = await (await self.system.set_session()).get(_address(self.url.whole), **options)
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
            if (response.content_length or 0) > self._stop - self._offset:
                raise final(_TOO_LONG)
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
        raise refusal(status, headers)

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
                if self._stop and self._offset + len(piece) > self._stop:
                    pieces.clear()
                    raise final(_TOO_LONG)
                if self._offset + len(piece) > start:
                    pieces.append(piece[max(start - self._offset, 0) :])
                self._offset += len(piece)
        except Exception:
            self.close()
            if not pieces:
                raise
        return b"".join(pieces)
