"""What the operators that group rows share: turning the rows of whole groups into one row each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadRow, BadValue, PipelineError
from streamlib._data.block import Block
from streamlib._data.collation import Collation
from streamlib._data.columns import Cells, Column, Lists, Scalars, Text, cells, evened
from streamlib._data.freezing import AsItIs
from streamlib._data.padding import Padding


@dataclass(frozen=True)
class Stacker:
    """Turns the rows of whole batches into a block with one row for each batch."""

    pads: Mapping[str, Padding] = field(default_factory=dict)  # by column or field
    ragged: bool | tuple[str, ...] = False  # as `batch` takes it
    loose: bool = False  # leave each batch's rows as they are, as a column, for the step after it
    lists_text: bool = False  # a batch of text may be a list of str, as `Op.listing_text` allows

    def settings(self) -> dict[str, Any]:
        """For a recipe."""
        return {
            "pads": [[name, pad.shape, pad.value] for name, pad in self.pads.items()] or None,
            "ragged": self.ragged,
        }

    def batch_label(self, size: Any, drop_remainder: bool) -> str:
        return f"{'padded_' * bool(self.pads)}batch({size}{', drop_remainder=True' * drop_remainder})"

    def batches(self, label: str, block: Block, rows: int, names: tuple[str, ...], number: int) -> Iterator[Block]:
        stacked: list[Column] = []
        for name, column in zip(names, block.columns, strict=True):
            try:
                stacked.append(self._column(column, rows, name, names))
            except BadRow as bad:
                if len(block) == rows:
                    raise PipelineError(
                        f"{label} failed at row {block.key(bad.index)}, column {name!r}: {bad}"
                    ) from None
                for first in range(0, len(block), rows):  # one at a time, to deliver the batches before the fault
                    yield from self.batches(label, block[first : first + rows], rows, names, number + first // rows)
                return
        yield Block(stacked, block.origin[::rows], number, block.seek)

    def row(self, columns: Sequence[Column], names: tuple[str, ...]) -> list[Any]:
        """One batch of these columns, for a step to return as the user's function would."""
        values = []
        for name, column in zip(names, columns, strict=True):
            try:
                (value,) = cells(self._column(column, len(column), name, names))
            except BadRow as bad:
                raise BadValue(f"column {name!r}: {bad}") from None
            values.append(AsItIs(value) if isinstance(value, list | tuple) else value)
        return values

    def _column(self, column: Column, rows: int, name: str, names: tuple[str, ...]) -> Column:
        collation = self._collations.get(name) or self._collations.setdefault(name, self._collation(name, names))
        dense = column if self.loose or collation.pads else evened(column)
        if isinstance(dense, np.ndarray) and collation.leaves_dense(name):
            return dense.reshape(len(dense) // rows, rows, *dense.shape[1:])
        if self.lists_text and isinstance(column, Text) and not (self.loose or collation.pads or collation.listed):
            last_bytes = column.values[column.offsets[column.offsets > 0] - 1]
            if last_bytes.all():  # a `U` array drops trailing NULs, and a batch must not depend on its rows' form
                return Lists(None, [Scalars("python", [column])], np.arange(0, len(column) + 1, rows))
        parts = [column[first : first + rows] for first in range(0, len(column), rows)]
        return Cells(parts if self.loose else [collation.batch(part, name) for part in parts])

    @cached_property
    def _collations(self) -> dict[str, Collation]:
        return {}

    def _collation(self, name: str, names: tuple[str, ...]) -> Collation:
        def own(path: str) -> bool:
            return path.startswith(name) and checks.column_of_field("batch", path, names) == name

        listed = () if isinstance(self.ragged, bool) else tuple(filter(own, self.ragged))
        return Collation({path: pad for path, pad in self.pads.items() if own(path)}, listed, self.ragged is True)
