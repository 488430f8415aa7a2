"""Parts of one buffer, a part for each row, so that NumPy can parse many records at once."""

from collections.abc import Callable
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.errors import BadRow

SLACK = bytes(32)  # ends every buffer, so that four words can be read at the end of its last span


class RowSpans(NamedTuple):
    """Each span has at least 8 bytes of the buffer before it, and `SLACK` after it."""

    data: bytes | mmap
    starts: np.ndarray
    sizes: np.ndarray

    def at_each_byte(self, dtype: Any) -> np.ndarray:
        """The value of this type that begins at each byte of the buffer."""
        return np.ndarray(len(self.data) - np.dtype(dtype).itemsize + 1, dtype, self.data, strides=1)

    def pieces(self) -> list[memoryview]:
        view = memoryview(self.data)
        return [view[a:b] for a, b in zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True)]

    def joined(self) -> np.ndarray:
        """A copy of the spans, end to end, as uint8."""
        if (size := int(self.sizes[0])) and (self.sizes == size).all():
            return self.at_each_byte(f"V{size}")[self.starts].view(np.uint8)
        return np.frombuffer(bytearray().join(self.pieces()), np.uint8)


def refuse(bad: np.ndarray, reason: Callable[[int], str]) -> None:
    """Raise for the first of the rows that a mask marks."""
    if bad.any():
        raise BadRow(row := int(bad.argmax()), reason(row))
