"""URLs as the names of files. Nothing here loads fsspec."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]*://")
_SIGN_IN = re.compile(r"(?<=://)[^/?]*@")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


class Version(NamedTuple):
    """What tells one content of a remote file from another."""

    size: int | None
    tag: str  # its ETag or its time of change, if the server gives one
    ranges: bool = True  # whether the server can begin in the middle


class Url(str):
    """A remote file. As a string it lacks the URL's user, password and query, so it is fit for messages and states.

    `whole` is the URL itself. `version` is the content that every read of it must come from.
    """

    whole: str
    version: Version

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

    def conceal(self, text: str) -> str:
        """Another library's message, without the secrets of this URL or of one that it was redirected to."""
        text = _QUERY.sub("", _SIGN_IN.sub("", text))
        sign_in = _SIGN_IN.search(self.whole)
        for secret in filter(None, [self.whole.partition("?")[2], sign_in and sign_in[0][:-1].partition(":")[2]]):
            text = text.replace(secret, "...").replace(unquote(secret), "...")
        return text
