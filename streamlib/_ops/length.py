"""The step before a bucket or a token budget, which measures each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, BadValue
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Column, RaggedColumn, cells
from streamlib._data.trees import fields_of
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Rows, Step, Where
from streamlib._graph.recipe import Recipe, name_of


class Length(Step):
    """Puts each row's length before its columns, for `Bucket` and `TokenBatch`. A row over `most` is a bad one."""

    rows, where = Rows.ONE, Where.ANYWHERE

    def __init__(self, step: str, function: Any, names: Sequence[str], measured: Any, most: int | None = None) -> None:
        self.measured = checks.names("column_names", measured)
        if function is not None:
            checks.function("element_length_function", function, *self.measured)
        elif len(self.measured) != 1:
            raise ValueError("If element_length_function is not specified, exactly one column name should be passed.")
        self.label = f"length({name_of(function or len)} of {', '.join(self.measured)})"
        self._function: Callable[..., Any] | None = function
        owners = [checks.column_of_field(step, name, names) for name in self.measured]
        self._inputs = checks.column_indices(step, owners, names)
        self._paths = [name[len(owner) + 1 :] for name, owner in zip(self.measured, owners, strict=True)]
        self._most = most
        self.code, self.draws = (Code.USER, Draw.TRANSFORM) if function is not None else (Code.BUILT_IN, None)

    def recipe(self) -> Recipe:
        return Recipe("length", {"function": name_of(self._function or len), "of": self.measured}, [self._function])

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return "length", *inputs[0]

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        given = [block.columns[at] for at in self._inputs]
        if self._function is None and not self._paths[0] and (lengths := _first_axis(given[0])) is not None:
            if good := int(np.append(lengths > (self._most or np.inf), True).argmax()):
                yield block.holding([lengths[:good], *block[:good].columns])
            if good < len(block):
                raise BadRow(good, self._too_long(lengths[good]))
            return
        rows = zip(*map(cells, given), strict=True)
        for first, (found,) in context.each_row(self._checked, rows, RowForm(1, (), ""), block):
            yield block.holding([found, *block[first : first + len(found)].columns], first)

    def _too_long(self, length: int) -> str:
        return f"its length {length} is over max_tokens, {self._most}. Truncate it in a map, or raise max_tokens."

    def _checked(self, *values: Any) -> int:
        length = self._length(*map(_field, values, self._paths))
        if self._most and length > self._most:
            raise BadValue(self._too_long(length))
        return length

    def _length(self, *values: Any) -> int:
        if self._function:
            return index(np.asarray(self._function(*values)).item())
        if isinstance(values[0], Mapping):
            example = f"{self.measured[0]}.{next(iter(values[0]), 'ids')}"
            raise BadValue(f"a dict has no length. Name one of its fields, as in {example!r}.")
        if not isinstance(values[0], list) and not np.ndim(values[0]):
            raise BadValue("a scalar has no length. Pass element_length_function.")
        return len(values[0])


def _first_axis(column: Column) -> np.ndarray | None:
    """Each row's length, where the column's form tells it."""
    if type(column) is RaggedColumn:
        return np.diff(column.offsets)
    return np.full(len(column), column.shape[1]) if isinstance(column, np.ndarray) and column.ndim > 1 else None


def _field(value: Any, path: str) -> Any:
    """What a dotted name leads to."""
    if not path:
        return value
    record = fields_of(value)
    fields = (
        value.items() if isinstance(value, Mapping) else zip(record[0].keys, record[1], strict=True) if record else ()
    )
    for key, item in fields:
        if f"{path}.".startswith(f"{key}."):
            return _field(item, path[len(str(key)) + 1 :])
    raise BadValue(f"there is no field {path!r} in {value!r:.80}.")
