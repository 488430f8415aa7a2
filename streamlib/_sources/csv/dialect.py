"""The syntax of a CSV record.

A field that begins with a quote is quoted: it runs to the next quote that is not doubled, and a delimiter or the
record's end must follow. In any other field a quote is data.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from streamlib._data.numerals import shorten
from streamlib._io.compiled import find
from streamlib._io.lines import CR, LF, EmptyRecords

MAX_FIELDS = 100_000

# What people separate fields with.
DELIMITERS = ";\t|,\x01\x1f"


class Fields(NamedTuple):
    values: list[str]
    fault: str | None  # what is wrong with the field after these


class Dialect:
    def __init__(self, delimiter: Any, quote: Any) -> None:
        self.quote = None if quote is None else _character("quote_char", quote)
        self.delimiter = _character("field_delim", delimiter)
        if delimiter == quote:
            raise ValueError(f"field_delim is invalid: {delimiter!r} is the quote_char.")
        # Without a quote, the patterns look for one that no text holds.
        mark = re.escape(self.quote or "\ud800")
        self._quoted = re.compile(f"{mark}((?:[^{mark}]++|{mark}{mark})*+){mark}")

    def fields(self, record: str) -> Fields:
        """A record's fields, as far as it is well formed. This is the definition; the other methods are shortcuts."""
        if self.quote is None or self.quote not in record:
            values, fault = record.split(self.delimiter, MAX_FIELDS), None
        else:
            values, fault = self._with_quotes(record, self.quote)
        if len(values) > MAX_FIELDS:
            return Fields(values[:MAX_FIELDS], f"the record has more fields than the limit of {MAX_FIELDS:,}.")
        return Fields(values, fault)

    def _with_quotes(self, record: str, quote: str) -> Fields:
        values: list[str] = []
        start = 0
        while start <= len(record) and len(values) <= MAX_FIELDS:
            if not record.startswith(quote, start):
                end = record.find(self.delimiter, start)
                end = len(record) if end < 0 else end
                values.append(record[start:end])
            elif not (match := self._quoted.match(record, start)):
                return Fields(values, f"the file ends inside the quotes of field {len(values) + 1}.")
            elif record[(end := match.end()) : end + 1] in ("", self.delimiter):
                values.append(match[1].replace(quote * 2, quote))
            else:
                field = shorten(record[start : end + 1])
                return Fields(values, f"field {len(values) + 1} has text after its closing quote: {field!r}.")
            start = end + 1
        return Fields(values, None)

    def quotes(self, data: bytes | bytearray) -> np.ndarray:
        """Where the quotes are that are not data, in bytes that begin with a record.

        A byte is inside quotes exactly when an odd number of them come before it.
        """
        if self.quote is None or ord(self.quote) not in data:
            return np.empty(0, np.int64)
        values = np.frombuffer(data, np.uint8)
        at = find(values, ord(self.quote))
        opening = _before(values, at[::2])
        if (self._ends_field(opening) | (opening == ord(self.quote))).all():
            return at

        # Some are data. Take each run of adjacent quotes as one. A run of even length changes nothing. One of odd
        # length switches between inside and outside if it follows a delimiter or a line end. Anywhere else it either
        # closes a field or is data, so what follows is outside, whatever came before.
        before = _before(values, at)
        runs = np.flatnonzero(before != ord(self.quote))
        may_open = self._ends_field(before[runs])
        lengths = np.diff(runs, append=len(at))
        odd = (lengths & 1).astype(bool)
        switches = np.cumsum(odd & may_open, dtype=np.int32)
        switches -= np.maximum.accumulate(switches * (odd & ~may_open))
        inside = np.append(False, (switches[:-1] & 1).astype(bool))
        return at[np.repeat(inside | may_open, lengths)]

    def well_quoted(self, data: bytes) -> bool:
        """Whether no text follows a closing quote, in the bytes of whole records."""
        if self.quote is None:
            return True
        after = np.frombuffer(data, np.uint8)[self.quotes(data)[1::2] + 1]
        return bool((self._ends_field(after) | (after == ord(self.quote))).all())

    def _ends_field(self, values: np.ndarray) -> np.ndarray:
        return (values == ord(self.delimiter)) | (values == LF) | (values == CR)

    def empty_rows(self) -> EmptyRecords:
        """Records whose every field is empty or holds only spaces."""
        quote, delimiter = (self.quote or "").encode(), self.delimiter.encode()
        field = b"[%b]*+" % self._spaces()
        if quote:
            field = b"(?:%b|%b)" % (re.escape(quote * 2), field)
        return EmptyRecords(b"%b(?:%b%b)*+" % (field, re.escape(delimiter), field), b" \t" + quote + delimiter)

    def space_lines(self) -> EmptyRecords:
        """Records of one field that holds only spaces."""
        return EmptyRecords(b"[%b]++" % self._spaces(), self._spaces())

    def _spaces(self) -> bytes:
        return b" \t".replace(self.delimiter.encode(), b"")

    def rival(self, record: str) -> str | None:
        """Another delimiter that the record holds more often than this one, outside quotes."""
        bare = self._quoted.sub("", record[: 1 << 16])
        best = max(self.delimiter + DELIMITERS, key=bare.count)
        return None if best == self.delimiter else best

    def advice(self, record: str) -> str:
        """The way out, for a record that shows the file to be in another dialect. Else empty."""
        if declared := re.fullmatch(r"sep=(.)\1*", record.strip('" '), re.I):
            return f"This line only names the delimiter: pass skip_rows=1, field_delim={declared[1]!r}."
        if rival := self.rival(record):
            return f"The line holds {rival!r}: pass field_delim={rival!r}."
        return ""


def _character(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is invalid: it must be a str, got {value!r}.")
    if len(value) != 1 or not value.isascii() or value in "\r\n\0":
        raise ValueError(f"{name} is invalid: it must be one ASCII character, not CR, LF or NUL, got {value!r}.")
    return value


def _before(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The byte before each offset. A line end comes before the first byte."""
    before = values.take(at - 1)
    if at[0] == 0:
        before[0] = LF
    return before
