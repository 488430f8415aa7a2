"""A generator instance in place of a command: it runs in the workers, and its values become records directly."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamlib._base.errors import BadValue
from streamlib._base.randomness import Draw
from streamlib._data.block import Block
from streamlib._data.collect import RowForm
from streamlib._data.columns import Bytes, cells, offsets_of
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Rows, Step, placing
from streamlib._graph.node import Node
from streamlib._graph.recipe import Recipe
from streamlib._ops.batch import Batch
from streamlib._ops.stacker import Stacker
from streamlib.workers import dumps, loads

from .generators import DataGenerator, instances_of, pairs_of, regenerated
from .layout import FLOAT, ID, TEXT, Layout, SlotField
from .parser import read_value


def generated(lines: Node, generator: DataGenerator, layout: Layout, workers: int | None) -> Node:
    """The records that the generator makes of these lines."""
    if getattr(generator.generate_batch, "__func__", None) is DataGenerator.generate_batch:
        return Node(GenerateSample(generator, layout, workers), (lines,))
    samples = Node(GenerateSample(generator, None, workers), (lines,))
    lists = Node(Batch(generator.batch_size_, False, None, Stacker(loose=True)), (samples,))
    return Node(GenerateBatch(generator, layout, workers), (lists,))


class _Generate(Step):
    """Makes any number of instances of each row: records or, without a layout, pickles for `generate_batch`."""

    rows, draws = Rows.MORE, Draw.SOURCE_CODE
    method: str

    def __init__(self, generator: DataGenerator, layout: Layout | None, workers: int | None) -> None:
        self.label = f"{type(generator).__name__}.{self.method}"
        self._generator = generator
        self._layout = layout
        self.workers = workers
        self.where, self.code = placing(workers)

    def columns(self, *inputs: tuple[str, ...]) -> tuple[str, ...]:
        return ("instance",)

    def recipe(self) -> Recipe:
        settings = {"generator": type(self._generator).__name__, "layout": self._layout and self._layout.settings()}
        return Recipe(self.method, settings, [self._generator])

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        (column,) = block.columns
        given = zip(column.pieces() if isinstance(column, Bytes) else cells(column))
        for first, (sizes, data) in context.each_row(self._frozen, given, RowForm(2, (tuple,), ""), block):
            assert isinstance(sizes, Bytes) and isinstance(data, Bytes)
            rows = first + np.repeat(np.arange(len(sizes)), np.diff(sizes.offsets) // 8)
            if len(rows):
                instances = Bytes(data.values, offsets_of(sizes.values.view(np.int64)))
                yield Block([instances], block.origin[rows], block.start, block.seek, block.all_keys()[rows])

    def _frozen(self, row: Any) -> tuple[bytes, bytes]:
        """The sizes of a row's instances, and their bytes."""
        layout = self._layout
        made = [_record(layout, each) if layout else dumps(each) for each in self._instances(row)]
        return np.array(list(map(len, made)), np.int64).tobytes(), b"".join(made)

    def _instances(self, row: Any) -> Iterable[Any]:
        raise NotImplementedError


class GenerateSample(_Generate):
    method = "generate_sample"

    def _instances(self, row: bytes) -> Iterable[Any]:
        return instances_of(self._generator, row.splitlines(keepends=True)[0].decode())


class GenerateBatch(_Generate):
    method = "generate_batch"

    def _instances(self, row: Bytes) -> Iterable[Any]:
        return regenerated(self._generator, list(map(loads, row.pieces())))


def _record(layout: Layout, instance: Any) -> bytes:
    pairs = pairs_of(instance)
    if len(pairs) != len(layout.fields):
        raise BadValue(
            f"an instance has {len(pairs)} slots, but {len(layout.fields)} are declared. "
            "Yield one (name, values) pair for each, in the order of use_var."
        )
    return layout.record([_values(field, values) for field, (_, values) in zip(layout.fields, pairs, strict=True)])


def _values(field: SlotField, values: Any) -> list[Any]:
    """What would be read from the values' text. Only unusual ones really go that way."""
    if not isinstance(values, list | tuple | np.ndarray):
        raise BadValue(f"the values of slot {field.name!r} must be in list type, got {type(values).__name__}.")
    found: list[Any] = []
    for value in values.tolist() if isinstance(values, np.ndarray) else values:
        if type(value) is int and field.kind == ID and -(2**63) <= value < 2**64:
            found.append(value % 2**64)
        elif type(value) in (int, float) and field.kind == FLOAT and abs(value) < 3e38:
            found.append(float(value))
        elif field.kind == TEXT and len(str(value).encode().split()) != 1:
            raise BadValue(f"the {field.name} must be one word without spaces, got {value!r}.")
        else:
            found.append(read_value(field, str(value).encode().strip()))
    return found
