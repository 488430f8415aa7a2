"""Slot lines, read in plain Python. This is the definition: the kernel must agree with it, and explains no fault."""

import re
from typing import Any

import numpy as np

from streamlib._base.errors import BadValue
from streamlib._data.numerals import NotANumber, OutOfRange, read_number, shorten, valid_range

from .layout import DTYPES, FLOAT, ID, TEXT, Layout, SlotField, check_count

_COUNT = re.compile(rb"[0-9]{1,18}")


def parse_line(layout: Layout, line: bytes) -> bytes:
    """The line's record. Raises `BadValue`."""
    if b"\r" in line.rstrip():
        raise BadValue("the line holds a carriage return before its end. End lines with LF or CRLF.")
    tokens, at, instance = line.split(), 0, []
    for field in layout.fields:
        if at == len(tokens):
            raise BadValue(f"the line ends before slot {field.name!r}. use_var must list exactly the slots of a line.")
        if not _COUNT.fullmatch(tokens[at]):
            raise BadValue(
                f"slot {field.name!r} must begin with the number of its values, got {_shown(tokens[at])}. "
                + ("Check the count of the slot before it." if at else "If this is raw data, set pipe_command.")
            )
        count, at = int(tokens[at]), at + 1
        check_count(field, count)
        if count > len(tokens) - at:
            raise BadValue(
                f"slot {field.name!r} has the count {count}, but only {len(tokens) - at} token(s) follow. "
                "The line is cut short, or a count is wrong."
            )
        instance.append([read_value(field, token) for token in tokens[at : at + count]])
        at += count
    if at < len(tokens):
        raise BadValue(
            f"{len(tokens) - at} token(s), from {_shown(tokens[at])} on, follow the last slot, {layout.names[-1]!r}. "
            "use_var must list every slot of a line; project() drops those that you do not need."
        )
    return layout.record(instance)


def read_value(field: SlotField, token: bytes) -> Any:
    """One value, as `Layout.record` takes it."""
    if field.kind == ID and len(token) <= 20 and token.isdigit() and (value := int(token)) < 2**64:
        return value  # as most are, and this reads a small file before the kernel is compiled
    try:
        text = token.decode()
        if field.kind == TEXT:
            return token
        if field.kind == FLOAT:
            return read_number(text, DTYPES[FLOAT])
        return int(read_number(text, np.dtype(np.int64 if text.startswith("-") else np.uint64))) % 2**64
    except UnicodeDecodeError:
        reason = "is not valid text. Set encoding, or have pipe_command write UTF-8"
    except NotANumber:
        reason = "is not a number" if field.kind == FLOAT else "is not an integer. For floats, declare it as float32"
    except OutOfRange:
        reason = f"is outside {valid_range(DTYPES[FLOAT]) if field.kind == FLOAT else '[-2**63, 2**64 - 1]'}"
    raise BadValue(f"slot {field.name!r} holds {_shown(token)}, which {reason}.")


def _shown(token: bytes) -> str:
    return repr(shorten(token.decode(errors="replace")))
