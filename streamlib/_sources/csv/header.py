"""The header of a CSV file, and the signs that its first record is not one.

Nothing here changes how a file is read. It only refuses a file that would give garbled columns, and names the
argument that mends it. Passing `column_names` turns all of it off.
"""

from collections import Counter
from typing import NamedTuple

from streamlib._base.checks import repeated
from streamlib._data.numerals import shorten
from streamlib._io.text_stream import fault

from .dialect import DELIMITERS, Dialect

# How many records after the header are looked at.
SAMPLE = 20


class Line(NamedTuple):
    number: int
    text: str


class Header(NamedTuple):
    names: tuple[str, ...]
    width: int  # fields in a record: more than the names, where each line ends in a delimiter


def read_header(path: str, dialect: Dialect, line: Line, below: list[Line]) -> Header:
    """The header in `line`, given the first few records `below` it."""
    fields, broken = dialect.fields(line.text)
    by_name = f"pass column_names with skip_rows={line.number}"
    advice = dialect.advice(line.text)
    if advice and (broken or len(fields) == 1 or _rival_recurs(dialect, line, below)):
        reason = broken or f"the header {shorten(line.text)!r} reads as {_count(len(fields))}."
        raise fault(path, line.number, f"{reason} {advice} If it is right as it is, {by_name}.")
    if broken:
        raise fault(path, line.number, f"{broken} If this line is a title, pass skip_rows={line.number}.")
    _check_width(path, dialect, line, below, len(fields))
    if len(fields) == 1:
        _check_one_column(path, dialect, line, below, by_name)

    names = list(fields)
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    title = f"If this line is a title, pass skip_rows={line.number}; to name the columns yourself, {by_name}."
    under_unnamed = dialect.fields(below[0].text).values[len(names) : len(fields)] if below else []
    if "" in names[1:] or any(under_unnamed):
        unnamed = [name.strip() for name in fields].index("", 1) + 1
        raise fault(path, line.number, f"field {unnamed} of the header {shorten(line.text)!r} has no name. {title}")
    names[0] = names[0] or "column_0"  # pandas and R leave the column of row labels unnamed
    if twice := repeated(names):
        raise fault(path, line.number, f"the header holds the duplicate column name {twice[0]!r}. {title}")
    return Header(tuple(names), len(fields))


def _rival_recurs(dialect: Dialect, line: Line, below: list[Line]) -> bool:
    """Whether another delimiter would split the header and the records below it alike, or the line is `sep=,`."""
    rival = dialect.rival(line.text)
    return rival is None or all(text.count(rival) == line.text.count(rival) for _, text in below[:3])


def _check_width(path: str, dialect: Dialect, line: Line, below: list[Line], width: int) -> None:
    """Refuse a header that is narrower than the table below it: most likely it is a title."""
    widths = [len(dialect.fields(text).values) for _, text in below]
    usual = _usual(widths)
    if usual <= width or (width > 1 and widths[0] == width):
        return
    first = below[widths.index(usual)]
    reason = f"expected {_count(width)}, as in line {line.number}, found {usual}."
    advice = dialect.advice(first.text) or f"If the lines above are a title, pass skip_rows={first.number - 1}."
    if width == 1 and usual == 2 and dialect.delimiter == ",":
        advice += " If this is one column with decimal commas, pass field_delim=';', decimal_point=','."
    raise fault(path, first.number, f"{reason} {advice}")


def _check_one_column(path: str, dialect: Dialect, line: Line, below: list[Line], by_name: str) -> None:
    """Refuse one column that looks like a table: in another dialect below a title, or with each line in quotes."""
    for delimiter in DELIMITERS:
        counts = [text.count(delimiter) for _, text in below]
        usual = _usual(counts)
        if not usual:
            continue
        first = below[counts.index(usual)]
        if line.text.count(delimiter) == usual:
            advice = "If each whole line was put in quotes, remove them."
        elif dialect.rival(first.text) == delimiter:
            advice = f"If it is a table below a title, pass skip_rows={first.number - 1}, field_delim={delimiter!r}."
        else:
            continue
        reason = f"the file reads as one column, but its lines hold {delimiter!r}."
        raise fault(path, first.number, f"{reason} {advice} If it is one column, {by_name}.")


def _usual(counts: list[int]) -> int:
    """The count that two records or more, and over half of them, share. Else 0."""
    count, times = Counter(counts).most_common(1)[0] if counts else (0, 0)
    return count if times > max(1, len(counts) // 2) else 0


def _count(fields: int) -> str:
    return "1 field" if fields == 1 else f"{fields} fields"
