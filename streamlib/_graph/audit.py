"""Holds what a step yields against what it has stated, so that a slip gives an error instead of wrong rows."""

from typing import NoReturn

from streamlib._data.block import Block
from streamlib._data.columns import Column

from .contract import Rows, Step


class Audit:
    """Of the result for one block."""

    def __init__(self, step: Step, names: tuple[str, ...]) -> None:
        self._step, self._names = step, names
        self._rows = 0

    def part(self, part: Block) -> Block:
        rows = len(part)
        self._rows += rows
        if part.fault is None and self._names:  # a step that names no columns is read only by streamlib itself
            if len(part.columns) != len(self._names):
                self._fail(f"{len(part.columns)} column(s), but its `columns` are {list(self._names)}")
            for name, column in zip(self._names, part.columns, strict=True):
                if not isinstance(column, Column):
                    self._fail(f"a {type(column).__name__} for {name!r}, which must be an array or another `Column`")
                if len(column) != rows:
                    self._fail(f"{len(column)} value(s) of {name!r} for {rows} row(s)")
        return part

    def end(self, given: int) -> None:
        """`given` counts the block's rows, or those before a bad one."""
        if self._step.rows is Rows.ONE and self._rows != given:
            self._fail(
                f"{self._rows} row(s) for {given}, but its `rows` is ONE. At a bad row, it must yield all the rows "
                "before it, and raise `BadRow`"
            )

    def _fail(self, what: str) -> NoReturn:
        raise TypeError(f"{self._step.label} yielded {what}: see CONTRIBUTING.md.")
