"""The fields of a MindRecord set."""

import re
from collections.abc import Mapping
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

NUMBERS = ("int32", "int64", "float32", "float64")
TYPES = (*NUMBERS, "string", "bytes")
_MOST_AXES, _MOST_VALUES = 31, 2**32 - 1  # a batch adds an axis to NumPy's 32, and a packed count is a u32


class MindField(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...] | None = None

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type} of shape {list(self.shape)}"

    @property
    def in_blob(self) -> bool:
        return self.shape is not None or self.type == "bytes"

    def misfits(self, counts: Any) -> Any:
        """Of an array: whether so many values cannot take its shape. `counts` may be an array too."""
        size = prod(self.shape or ())
        return counts != size if size >= 0 else counts % -size != 0


class MindSchema(NamedTuple):
    fields: dict[str, MindField]  # sorted by name
    packed: bool = True  # whether its integer arrays are, as from version 3.0 on

    @classmethod
    def of(cls, content: Any, packed: bool = True) -> "MindSchema":
        """From what `add_schema` takes, and a header holds."""
        if not isinstance(content, Mapping):
            raise TypeError(f"A schema must be a dict such as {{'label': {{'type': 'int32'}}}}, got {content!r:.80}.")
        if not content:
            raise ValueError("The schema has no fields.")
        return cls({field.name: field for field in sorted(map(_field, content, content.values()))}, packed)

    def content(self) -> dict[str, Any]:
        return {
            name: {"type": kind} | ({} if shape is None else {"shape": list(shape)})
            for name, kind, shape in self.fields.values()
        }

    @property
    def blob_fields(self) -> list[MindField]:
        return [field for field in self.fields.values() if field.in_blob]

    @property
    def raw_fields(self) -> list[MindField]:
        return [field for field in self.fields.values() if not field.in_blob]

    def packs(self, field: MindField) -> bool:
        return self.packed and field.type in ("int32", "int64")


def _field(name: Any, entry: Any) -> MindField:
    if not isinstance(name, str) or not re.fullmatch("[0-9A-Za-z_]+", name):
        raise ValueError(f"A field's name may hold only ASCII letters, digits and '_', got {name!r:.80}.")
    if not isinstance(entry, Mapping) or entry.get("type") not in TYPES or not set(entry) <= {"type", "shape"}:
        raise ValueError(
            f"Field {name!r} must be a dict with a 'type' out of {list(TYPES)} and, for an array, a 'shape'; got "
            f"{entry!r:.80}."
        )
    if "shape" not in entry:
        return MindField(name, entry["type"])
    if entry["type"] not in NUMBERS:
        raise ValueError(f"Field {name!r} is of type {entry['type']}, and only numbers can have a shape. Leave it out.")
    if not _is_shape(entry["shape"]):
        raise ValueError(
            f"The shape of field {name!r} must be a list of up to {_MOST_AXES} sizes above 0, of which one may be -1, "
            f"with at most {_MOST_VALUES:,} values in all; got {entry['shape']!r:.80}."
        )
    return MindField(name, entry["type"], tuple(map(int, entry["shape"])))


def _is_shape(shape: Any) -> bool:
    if not isinstance(shape, list | tuple) or len(shape) > _MOST_AXES:
        return False
    if not all(isinstance(size, Integral) and not isinstance(size, bool) for size in shape):
        return False
    return [size for size in shape if size <= 0] in ([], [-1]) and abs(prod(map(int, shape))) <= _MOST_VALUES
