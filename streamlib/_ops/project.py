"""project and rename: choose, order and name columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from streamlib._base import checks
from streamlib._data.block import Block
from streamlib._graph.contract import Step

if TYPE_CHECKING:
    from streamlib._runtime.work import StepContext


class Project(Step):
    free = True

    def __init__(self, label: str, indices: Sequence[int], names: Sequence[str]) -> None:
        self.label = label
        self._indices = indices
        self._names = tuple(names)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._names

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        yield block.holding([block.columns[index] for index in self._indices])


def project(names: Sequence[str], wanted: Sequence[str]) -> Project:
    return Project(f"project({', '.join(wanted)})", checks.column_indices("project", wanted, names), wanted)


def rename(names: Sequence[str], old: Sequence[str], new: Sequence[str]) -> Project:
    if len(old) != len(new):
        raise ValueError(f"rename needs as many output_columns as input_columns, got {list(new)} for {list(old)}.")
    renamed = list(names)
    for index, name in zip(checks.column_indices("rename", old, names), new, strict=True):
        renamed[index] = name
    if clash := checks.repeated(renamed):
        raise RuntimeError(f"rename would give two columns the name {clash[0]!r}. Rename the other one too.")
    return Project(f"rename({', '.join(old)} to {', '.join(new)})", range(len(names)), renamed)
