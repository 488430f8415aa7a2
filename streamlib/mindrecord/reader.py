"""`FileReader`: MindRecord rows as plain dicts."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._data.columns import cells
from streamlib._io.mindrecord.reading import MindFiles


class FileReader:
    """Reads MindRecord files in order, on the calling thread. For training, use `MindDataset`.

    Args:
        file_name: One data file, which stands for its whole set, or a list of just the files to read.
        num_consumer: Has no effect, as no thread is started.
        columns: The fields to read. The default is all.
        operator: Must be None.

    Example:
        >>> ds.NumpySlicesDataset({"x": [1, 2]}, shuffle=False).save("a.mindrecord")
        >>> list(ds.mindrecord.FileReader("a.mindrecord").get_next())
        [{'x': 1}, {'x': 2}]
    """

    def __init__(
        self,
        file_name: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        num_consumer: int = 4,
        columns: Sequence[str] | None = None,
        operator: None = None,
    ) -> None:
        checks.integer("num_consumer", num_consumer, 1)
        checks.absent("operator", operator, "MindDataset shuffles and samples")
        self._files = MindFiles.named("file_name", file_name)
        self._fields = self._files.fields("columns", columns)
        self._waiting: Iterator[dict[str, Any]] = iter(())
        self._next = 0

    def get_next(self) -> Iterator[dict[str, Any]]:
        """Yield the rows that have not been read yet. A value is an `int`, `float`, `str`, `bytes` or NumPy array."""
        while self._next < self.len():
            if (row := next(self._waiting, None)) is None:
                self._waiting = iter(next(self._files.in_order(self._rows, self._next)))
            else:
                self._next += 1
                yield row

    def _rows(self, indices: np.ndarray) -> list[dict[str, Any]]:
        found = self._files.values(self._fields, indices)
        for name, kind, shape in self._fields:
            if kind == "bytes":
                found[name] = found[name].pieces()
            elif shape is not None:
                found[name] = [cell.copy() for cell in cells(found[name])]  # a kept row must not keep its neighbours
        names = [field.name for field in self._fields]
        return [dict(zip(names, row, strict=True)) for row in zip(*map(found.get, names), strict=True)]

    def len(self) -> int:
        """Return the number of rows in the files."""
        return len(self._files)

    def schema(self) -> dict[str, Any]:
        """Return the schema of the files, as `FileWriter.add_schema` takes it."""
        return self._files.schema.content()

    def close(self) -> None:
        """End the reading. It need not be called, as no file is held open between rows."""
        self._next, self._waiting = self.len(), iter(())
