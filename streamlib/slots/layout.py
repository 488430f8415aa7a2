"""How an instance is held between parsing and batching: as one record of 32-bit words.

    | the count of each sparse field | the first field's values | the second field's values | ...

An id takes two words and a float one. Text is UTF-8, filled up with spaces, and counts its words. An instance is thus
one piece of memory however many slots it has, which is what makes shuffling and wide data cheap.
"""

import struct
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import BadValue
from streamlib._base.kernel_gate import KernelGate

from .slot import Slot

ID, FLOAT, TEXT = range(3)
SPARSE = 0  # in place of a width
ZERO = 1e-6  # Paddle takes a float of smaller magnitude for zero

DTYPES: dict[int, np.dtype] = {ID: np.dtype(np.int64), FLOAT: np.dtype(np.float32), TEXT: np.dtype(np.uint32)}

KERNELS = KernelGate("streamlib.slots.kernels")  # they write and read these records


class SlotField(NamedTuple):
    """A slot, or the instance's id or content."""

    name: str
    kind: int
    shape: tuple[int, ...] | None  # None if it is sparse

    @property
    def width(self) -> int:
        return SPARSE if self.shape is None else prod(self.shape)


class Layout:
    def __init__(self, slots: Sequence[Slot], texts: Sequence[str], drop_zeros: bool) -> None:
        self.fields = [SlotField(name, TEXT, None) for name in texts] + [
            SlotField(slot.name, FLOAT if slot.dtype == np.float32 else ID, None if slot.lod_level else slot.shape)
            for slot in slots
        ]
        self.drop_zeros = drop_zeros
        self.names = tuple(field.name for field in self.fields)
        if twice := checks.repeated(self.names):
            raise ValueError(
                f"Two columns would be named {twice[0]!r}. As in Paddle, use_var adds to the slots that were set "
                "before, and parse_ins_id and parse_content add the columns 'ins_id' and 'content'."
            )
        self.kinds = np.array([field.kind for field in self.fields], np.int64)
        self.widths = np.array([field.width for field in self.fields], np.int64)
        self.units = np.where(self.kinds == ID, 2, 1)  # words to a value
        self.sparse = np.flatnonzero(self.widths == SPARSE)

    def settings(self) -> list[Any]:
        """All that decides what a line means."""
        return [*map(tuple, self.fields), self.drop_zeros]

    def record(self, instance: Sequence[Any]) -> bytes:
        """From each field's values: ids as unsigned ints, floats that are in range, or one byte string."""
        counts, parts = [], []
        for field, values in zip(self.fields, instance, strict=True):
            check_count(field, len(values))
            if field.kind == TEXT:
                parts.append(values[0] + b" " * (-len(values[0]) % 4))
                counts.append(len(parts[-1]) // 4)
                continue
            if field.shape is None:
                if self.drop_zeros and values:
                    values = [value for value in values if not abs(float(np.float32(value))) < ZERO] or [0]
                counts.append(len(values))
            parts.append(struct.pack(f"<{len(values)}{'Q' if field.kind == ID else 'f'}", *values))
        return b"".join([struct.pack(f"<{len(counts)}I", *counts), *parts])


def check_count(field: SlotField, count: int) -> None:
    if field.kind == TEXT and count != 1:
        raise BadValue(f"parse_{field.name} is on, so the {field.name} must come here with the count 1, got {count}.")
    if field.shape is not None and count != field.width:
        raise BadValue(
            f"slot {field.name!r} is dense with shape {list(field.shape)}, so it takes {field.width} value(s), got "
            f"{count}. Correct its shape or, if its length varies, declare it as a Slot with lod_level=1."
        )


def strings(words: np.ndarray, offsets: np.ndarray) -> list[str]:
    """The values of a text field."""
    data, edges = words.tobytes(), (offsets * 4).tolist()
    return [data[start:stop].rstrip(b" ").decode() for start, stop in pairwise(edges)]
