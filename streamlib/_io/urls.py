"""URLs as the names of files. Nothing here loads fsspec."""

import hashlib
import re
from typing import NamedTuple
from urllib.parse import unquote

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]*://")
_SIGN_IN = re.compile(r"(?<=://)[^/?]*@")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")

# The parameters of a query that sign it, those that come with a signature, and those that may sign it or choose a file.
_SIGNATURE = re.compile(r"(x-(amz|goog|oss)-)?signature|sig", re.IGNORECASE)
_WITH_SIGNATURE = re.compile(
    r"x-(amz|goog|oss)-.*|expires|policy|key-pair-id|(aws|oss)accesskeyid|googleaccessid|s(e|t|p|v|r|i|s|ip|pr|rt|k\w+)",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"\w*token|auth|authorization|(api_?)?key|jwt|secret|password|expires", re.IGNORECASE)


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


class Version(NamedTuple):
    """What tells one content of a remote file from another."""

    size: int | None
    tag: str  # its ETag or its time of change, if the server gives one
    ranges: bool = True  # whether the server can begin in the middle
    unpacked: bool = False  # whether the server unpacks it as it sends it, so that `size` is not its length
    names: tuple[str, ...] = ()  # what its kind of `Link` needs to ask for this very content, or to know it again

    @property
    def has_etag(self) -> bool:
        return bool(self.tag) and not self.tag.endswith(" GMT")


class Url(str):
    """A remote file. As a string it lacks the URL's user, password and query, so it is fit for messages and states.

    `whole` is the URL itself. `version` is the content that every read of it must come from.
    """

    whole: str
    version: Version
    found = 0.0  # the time at which it was looked up
    tail = b""  # its last bytes, if a reader has kept them for the workers
    room = 0  # how many it may keep

    def __new__(cls, whole: str) -> "Url":
        url = super().__new__(cls, _SIGN_IN.sub("", whole).partition("?")[0])
        url.whole = whole
        return url

    def __eq__(self, other: object) -> bool:
        return self.whole == getattr(other, "whole", other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.whole)

    @property
    def length(self) -> int | None:
        """Of what reading it gives, if that is known."""
        return None if self.version.unpacked else self.version.size

    @property
    def identity(self) -> str:
        """Its name in a cache's key, with a digest of the parameters of its query that may choose what is served."""
        given = [(part.partition("=")[0], part) for part in self.whole.partition("?")[2].split("&") if part]
        left_out = [_SIGNATURE, _WITH_SIGNATURE] * any(_SIGNATURE.fullmatch(name) for name, _ in given)
        left_out += [_TOKEN] * (self.length is not None and self.version.has_etag)
        chosen = [part for name, part in given if not any(names.fullmatch(name) for names in left_out)]
        return f"{self}?{hashlib.sha256(ascii(chosen).encode()).hexdigest()[:32]}" if chosen else str(self)

    @property
    def known_without_query(self) -> bool:
        """Whether its name and version tell it from any URL that has another query."""
        signs = self.length is not None, self.version.has_etag
        return not self.version.unpacked and (any(signs) if self.identity == str(self) else all(signs))

    def conceal(self, text: str) -> str:
        """Another library's message, without the secrets of this URL or of one that it was redirected to."""
        text = _QUERY.sub("", _SIGN_IN.sub("", text))
        sign_in = _SIGN_IN.search(self.whole)
        for secret in filter(None, [self.whole.partition("?")[2], sign_in and sign_in[0][:-1].partition(":")[2]]):
            text = text.replace(secret, "...").replace(unquote(secret), "...")
        return text
