"""map: replaces columns with what operations make of them, row by row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draw, Draws, bits
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import cells
from streamlib._graph.contract import Step, name_of
from streamlib.transforms.base import Operation, any_random, any_user_code, built_in, in_turn
from streamlib.transforms.fusion import fused

if TYPE_CHECKING:
    from streamlib._runtime.work import StepContext


class OutputLayout:
    """Where outputs land: each in its input's place if they are as many, else before the untouched columns."""

    def __init__(self, step: str, names: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.inputs = checks.column_indices(step, inputs, names, "doesn't exist")
        untouched = [index for index in range(len(names)) if index not in self.inputs]
        for index in untouched:
            if names[index] in outputs:
                raise ValueError(
                    f"{step}: the output column {names[index]!r} would overwrite a column that is not an input. "
                    "Choose another name, or project that column away first."
                )
        made = range(len(names), len(names) + len(outputs))
        if len(inputs) == len(outputs):
            replaced = dict(zip(self.inputs, made, strict=True))
            self._order = [replaced.get(index, index) for index in range(len(names))]
        else:
            self._order = [*made, *untouched]
        self.names = tuple(self.arrange(names, outputs))
        self._text = f"from {', '.join(inputs)} to {', '.join(outputs)}"

    def __str__(self) -> str:
        return self._text

    def arrange(self, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        both = [*old, *new]
        return [both[index] for index in self._order]


class Map(Step):
    compiled = False  # whether fused image transforms use their kernel, which `compiled_maps` decides

    def __init__(
        self,
        operations: Sequence[Operation],
        names: Sequence[str],
        inputs: Sequence[str],
        outputs: Sequence[str],
        workers: int | None,
        local: bool,
    ) -> None:
        self.label = f"map({', '.join(map(name_of, operations))})"
        self.operations = list(operations)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._layout = OutputLayout(self.label, names, inputs, outputs)
        self._form = RowForm(len(outputs), (tuple,), "the values returned should match the number of 'output_columns'")
        self.workers = workers
        self.user_code = any_user_code(operations)
        self._random = any_random(operations)
        self.draws = Draw.TRANSFORM if self.user_code or self._random else None
        self.local = self.user_code and local
        self.keeps_state = self.user_code and (local or workers == 1)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._layout.names

    def identity(self) -> str:
        return f"{self.label} {self._layout}"

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        """The leading transforms take whole columns for as long as they will. The rest go row by row."""
        given = [block.columns[index] for index in self._layout.inputs]
        rest = fused(self.operations, compiled=self.compiled)
        draws = Draws(bits(context.key, block.all_keys()) if self._random else np.zeros(len(block), np.uint64))
        while rest and len(given) == 1 and (transform := built_in(rest[0])) and not transform._user_code:
            own = Draws(draws.key, draws.drawn)
            if (column := transform._column(own.branch() if transform._random else own, given[0])) is None:
                break
            given, rest, draws = [column], rest[1:], own
        if not rest and len(given) == self._form.width:
            yield block.holding(self._layout.arrange(block.columns, given))
            return
        rows: list[Any] = list(map(cells, given))
        if len(rest) == 1 and not built_in(rest[0]):
            function = rest[0]
        else:
            function, rows = partial(_one_row, rest, draws.drawn), [draws.key.tolist(), *rows]
        for first, made in context.each_row(function, zip(*rows, strict=True), self._form, block):
            part = slice(first, first + len(made[0]))
            yield block.holding(self._layout.arrange([column[part] for column in block.columns], made), first)
            del made


def _one_row(operations: list[Operation], drawn: int, key: int, *values: Any) -> tuple[Any, ...]:
    return in_turn(operations, Draws(key, drawn), values)
