"""map: replaces columns with what operations make of them, row by row."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.machine_code import load_kernels
from streamlib._base.randomness import Draw, Draws, bits
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import cells
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Rows, Step, Where, placing
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe, name_of
from streamlib.transforms.base import Operation, any_random, built_in, in_columns, in_turn, is_user_code
from streamlib.transforms.fusion import Fused, fused

from .read import Read

# Of uint8 pixels in one pass. From here on, the kernel is worth a compiler's time.
KERNEL_BYTES = 64 << 20
_MISMATCH = "the values returned should match the number of 'output_columns'"


class OutputLayout:
    """Where outputs land: each in its input's place if they are as many, else before the untouched columns."""

    def __init__(self, step: str, names: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.indices = checks.column_indices(step, inputs, names, "doesn't exist")
        untouched = [index for index in range(len(names)) if index not in self.indices]
        for index in untouched:
            if names[index] in outputs:
                raise ValueError(
                    f"{step}: the output column {names[index]!r} would overwrite a column that is not an input. "
                    "Choose another name, or project that column away first."
                )
        made = range(len(names), len(names) + len(outputs))
        if len(inputs) == len(outputs):
            replaced = dict(zip(self.indices, made, strict=True))
            self._order = [replaced.get(index, index) for index in range(len(names))]
        else:
            self._order = [*made, *untouched]
        self.names = tuple(self.arrange(names, outputs))

    def settings(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs}

    def arrange(self, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        both = [*old, *new]
        return [both[index] for index in self._order]


class Map(Step):
    rows = Rows.ONE
    _compiled = False  # whether fused image transforms use their kernel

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
        self._layout = OutputLayout(self.label, names, inputs, outputs)
        self._form = RowForm(len(outputs), (tuple,), _MISMATCH, self._layout.outputs, passes_none=True)
        self.workers = workers
        self.where, self.code = (
            placing(workers, local) if any(map(is_user_code, operations)) else (Where.ANYWHERE, Code.BUILT_IN)
        )
        self._random = any_random(operations)
        self.draws = Draw.TRANSFORM if self.user_code or self._random else None

    @property
    def has_random_transform(self) -> bool:
        return self._random

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._layout.names

    def recipe(self) -> Recipe:
        return Recipe(
            "map", {"functions": list(map(name_of, self.operations))} | self._layout.settings(), self.operations
        )

    def tuned(self, node: Node) -> Node:
        """With the image kernel, if that pays. It is loaded now, so that forked workers inherit it."""
        (below,), run = node.inputs, fused(self.operations, compiled=True)[0]
        if len(self._layout.inputs) != 1 or not isinstance(run, Fused):
            return node
        if (shape := _many_images(below, self._layout.inputs[0])) is None or not run.suits_kernel(shape):
            return node
        load_kernels("streamlib.transforms.kernels")
        if isinstance(below.op, Read):  # only the kernel will see its images
            below = Node(below.op.strided(), below.inputs, below.seed_words)
        return Node(self.replace(_compiled=True), (below,), node.seed_words)

    def writes(self, name: str) -> bool:
        return name in self._layout.outputs

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        """The leading transforms take whole columns for as long as they will. The rest go row by row."""
        given = [block.columns[index] for index in self._layout.indices]
        rest = fused(self.operations, compiled=self._compiled, grain=context.grain)
        draws = Draws(bits(context.key, block.all_keys()) if self._random else np.zeros(len(block), np.uint64))
        while rest and len(given) == 1 and not is_user_code(rest[0]):
            own = Draws(draws.key, draws.drawn)
            if (column := in_columns(rest[:1], own, given[0])) is None:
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


def _one_row(operations: list[Operation], drawn: int, key: int, *values: Any) -> Any:
    """The last result is not wrapped: a dict may be divided among columns, and a bare None is a slip."""
    if not operations or built_in(operations[-1]):
        results = in_turn(operations, Draws(key, drawn), values)
        return results[0] if len(results) == 1 and not isinstance(results[0], tuple) else results
    return operations[-1](*in_turn(operations[:-1], Draws(key, drawn), values))


def _many_images(node: Node, name: str) -> tuple[int, ...] | None:
    """The shape of a column's rows, if they are many uint8 images that come unchanged from an indexable source."""
    source = node
    while not isinstance(op := source.op, Read):
        if len(source.inputs) != 1 or op.gives_groups or (isinstance(op, Map) and op.writes(name)):
            return None
        source = source.inputs[0]
    if name not in source.columns or (shape := op.image_shape(name)) is None:
        return None
    rows = node.size()
    return shape if (len(op) if rows is None else rows) * prod(shape) >= KERNEL_BYTES else None
