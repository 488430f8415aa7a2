"""project and rename: choose, order and name columns."""

from collections.abc import Iterator, Sequence

from streamlib._base import checks
from streamlib._data.block import Block
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Rows, Step, Where
from streamlib._graph.recipe import Recipe


class Project(Step):
    rows, where, code = Rows.ONE, Where.ANYWHERE, Code.BUILT_IN
    only_columns = True
    picks: Sequence[int]

    def __init__(self, label: str, recipe: Recipe, indices: Sequence[int], names: Sequence[str]) -> None:
        self.label = label
        self._stated = recipe
        self.picks = indices
        self._names = tuple(names)

    def recipe(self) -> Recipe:
        return self._stated

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self._names

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        yield block.holding([block.columns[index] for index in self.picks])


def project(names: Sequence[str], wanted: Sequence[str]) -> Project:
    recipe = Recipe("project", {"columns": tuple(wanted)})
    return Project(f"project({', '.join(wanted)})", recipe, checks.column_indices("project", wanted, names), wanted)


def rename(names: Sequence[str], old: Sequence[str], new: Sequence[str]) -> Project:
    if len(old) != len(new):
        raise ValueError(f"rename needs as many output_columns as input_columns, got {list(new)} for {list(old)}.")
    renamed = list(names)
    for index, name in zip(checks.column_indices("rename", old, names), new, strict=True):
        renamed[index] = name
    if clash := checks.repeated(renamed):
        raise RuntimeError(f"rename would give two columns the name {clash[0]!r}. Rename the other one too.")
    recipe = Recipe("rename", {"inputs": tuple(old), "outputs": tuple(new)})
    return Project(f"rename({', '.join(old)} to {', '.join(new)})", recipe, range(len(names)), renamed)
