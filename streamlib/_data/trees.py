"""Users' values as trees. Their branches are lists and records: dicts, tuples, named tuples and dataclasses."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from streamlib.workers import dumps, loads

MOST_FIELDS = 256  # a wider record counts as one object, as a column for each field would cost more than it saves

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")


@dataclasses.dataclass(frozen=True)
class Structure:
    """What like records share. A class that travels by value has a copy from each worker, so its name stands for it."""

    kind: str  # "dict", "ordered", "tuple", "list", "named" or "dataclass"
    keys: tuple[Any, ...]
    class_name: str = ""
    pickled_class: bytes = dataclasses.field(default=b"", compare=False)

    def build(self, fields: Iterable[Any]) -> Any:
        if self.kind in ("dict", "ordered"):
            return _BUILT_IN[self.kind](zip(self.keys, fields, strict=True))
        if self.kind in _BUILT_IN:
            return _BUILT_IN[self.kind](fields)
        kind = load_class(self.pickled_class)
        if self.kind == "named":
            return tuple.__new__(kind, fields)
        record: Any = object.__new__(kind)  # as pickle would, so that no `__post_init__` sees it a second time
        for name, value in zip(self.keys, fields, strict=True):
            object.__setattr__(record, name, value)
        return record

    def pack(self) -> list[Any]:
        return [self.kind, list(self.keys), self.class_name, self.pickled_class]

    @classmethod
    def unpack(cls, packed: Sequence[Any]) -> "Structure":
        return cls(packed[0], tuple(packed[1]), *packed[2:])


_BUILT_IN: dict[str, Any] = {"dict": dict, "ordered": OrderedDict, "tuple": tuple, "list": list}


@lru_cache(256)
def load_class(pickled: bytes) -> type:
    return loads(pickled)


def fields_of(value: Any) -> tuple[Structure, Iterable[Any]] | None:
    """A record's structure and its values. None for anything else, and for a record that holds more than its fields."""
    kind = type(value)
    if kind is dict or kind is OrderedDict:
        structure = _of_dict(kind, tuple(value)) if 0 < len(value) <= MOST_FIELDS else None
        return None if structure is None else (structure, value.values())
    if kind is tuple:
        return (positional("tuple", len(value)), value) if 0 < len(value) <= MOST_FIELDS else None
    if (structure := _of_class(kind)) is None:  # type: ignore[arg-type]
        return None
    others = getattr(value, "__dict__", {}).keys()
    if structure.kind == "named":
        return None if others else (structure, value)
    if others - structure.keys or not all(hasattr(value, name) for name in structure.keys):
        return None
    return structure, [getattr(value, name) for name in structure.keys]


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same tree, with the function's result for each leaf that is not a plain number, text or None."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return value if ATOMS.issuperset(map(type, value)) else kind(map_leaves(function, item) for item in value)
    if record := fields_of(value):
        return record[0].build([map_leaves(function, item) for item in record[1]])
    return function(value)


@lru_cache(1024)
def positional(kind: str, length: int) -> Structure:
    return Structure(kind, tuple(range(length)))


@lru_cache(1024)
def _of_dict(kind: type, keys: tuple[Any, ...]) -> Structure | None:
    """Other keys than text may be equal without being the same, as 1 and True are."""
    return Structure("dict" if kind is dict else "ordered", keys) if set(map(type, keys)) == {str} else None


@lru_cache(1024)
def _of_class(kind: type) -> Structure | None:
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        label, keys = "named", tuple(kind._fields)
    elif dataclasses.is_dataclass(kind) and kind.__new__ is object.__new__:
        label, keys = "dataclass", tuple(field.name for field in dataclasses.fields(kind))
    else:
        return None
    methods = [vars(base)[name] for base in kind.__mro__[:-1] for name in _PICKLING if name in vars(base)]
    if (
        any(getattr(method, "__module__", "") != "dataclasses" for method in methods)
        or not 0 < len(keys) <= MOST_FIELDS
    ):
        return None  # it has its own idea of what travels
    return Structure(label, keys, f"{kind.__module__}.{kind.__qualname__}", dumps(kind))
