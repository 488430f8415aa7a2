"""map: replaces columns with what operations make of them, row by row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import checks
from ..block import Block
from ..collect import RowForm
from ..columns import Column, cells
from ..graph import Step, name_of
from ..randomness import Draw
from ..transforms.base import Transform

if TYPE_CHECKING:
    from ..work import StepContext


class Layout:
    """Where outputs land: each in its input's place if they are as many, else before the untouched columns."""

    def __init__(self, step: str, names: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.inputs = checks.places(step, inputs, names, "doesn't exist")
        untouched = [place for place in range(len(names)) if place not in self.inputs]
        for place in untouched:
            if names[place] in outputs:
                raise ValueError(
                    f"{step}: the output column {names[place]!r} would overwrite a column that is not an input. "
                    "Choose another name, or project that column away first."
                )
        made = range(len(names), len(names) + len(outputs))
        if len(inputs) == len(outputs):
            replaced = dict(zip(self.inputs, made, strict=True))
            self._order = [replaced.get(place, place) for place in range(len(names))]
        else:
            self._order = [*made, *untouched]
        self.names = tuple(self.arrange(names, outputs))

    def arrange(self, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        both = [*old, *new]
        return [both[place] for place in self._order]


class Map(Step):
    def __init__(
        self,
        operations: Sequence[Callable[..., Any]],
        names: Sequence[str],
        inputs: Sequence[str],
        outputs: Sequence[str],
        workers: int | None,
        local: bool,
    ) -> None:
        self.label = f"map({', '.join(map(name_of, operations))})"
        self._operations = list(operations)
        self._layout = Layout(self.label, names, inputs, outputs)
        self._form = RowForm(len(outputs), (tuple,), "the values returned should match the number of 'output_columns'")
        self._identity = f"{self.label} from {', '.join(inputs)} to {', '.join(outputs)}"
        self.workers = workers
        self.user_code = not all(isinstance(operation, Transform) for operation in operations)
        self.draws = Draw.TRANSFORM if self.user_code else None
        self.local = self.user_code and local
        self.keeps_state = self.user_code and (local or workers == 1)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._layout.names

    def identity(self) -> str:
        return self._identity

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        given = [block.columns[place] for place in self._layout.inputs]
        if (whole := self._at_once(given)) is not None:
            yield block.holding(self._layout.arrange(block.columns, [whole]))
            return
        function = self._operations[0] if len(self._operations) == 1 else self._in_turn
        for first, made in context.each_row(function, zip(*map(cells, given), strict=True), self._form, block):
            rows = slice(first, first + len(made[0]))
            yield block.holding(self._layout.arrange([column[rows] for column in block.columns], made), first)
            del made

    def _in_turn(self, *values: Any) -> tuple[Any, ...]:
        for operation in self._operations:
            result = operation(*values)
            values = result if isinstance(result, tuple) else (result,)
        return values

    def _at_once(self, given: list[Column]) -> Column | None:
        if self.user_code or len(given) != 1 or self._form.width != 1:
            return None
        column: Column | None = given[0]
        for operation in self._operations:
            assert isinstance(operation, Transform)
            column = None if column is None else operation._column(column)
        return column
