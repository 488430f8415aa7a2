"""What tells two pipelines apart when their steps have the same names: their code, arguments and data.

A fingerprint must be the same in every process that builds the same pipeline, so it never holds an address or a hash
that Python salts. What it cannot see into counts by its type alone.
"""

import hashlib
import logging
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import date, timedelta
from enum import Enum
from functools import partial
from itertools import islice
from operator import attrgetter, itemgetter, methodcaller
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamlib._data.collect import to_array
from streamlib._io import filesystem

from .contract import Node, Op

DEEPEST = 10  # levels of attributes, items and functions that are followed from a step
MOST_ITEMS = 100_000  # a longer list or dict is sampled at even steps
MOST_BYTES = 64 << 20  # likewise a larger array

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, bytearray, range, slice),
    *(Enum, date, timedelta, np.generic, np.dtype, os.PathLike),
)
_LIBRARY = re.compile(r"(site|dist)-packages|/lib/python3|<frozen")
# Attributes of streamlib's own objects that say how a step runs, or what it has done so far.
_IDLE = {"workers", "local", "keeps_state", "places", "_indexes", "_history", "_once", "_scratch", "upstream"}


def of_graph(node: Node) -> str:
    digest = hashlib.sha256()
    for op in node.ops():
        for piece in _Walk().pieces(op, DEEPEST):
            digest.update(piece if isinstance(piece, bytes) else ascii(piece).encode())
    return digest.hexdigest()


def of_files(op: Op) -> list[Any]:
    """The files that a source reads, as they are now."""
    return [(path, filesystem.stamp(path)) for path in getattr(op, "_files", ()) if isinstance(path, str)]


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}  # keeps each object alive, so that no other gets its id

    def pieces(self, value: Any, depth: int) -> Iterator[Any]:
        yield type(value).__qualname__
        if isinstance(value, _PLAIN):
            yield os.fspath(value) if isinstance(value, os.PathLike) else value
        elif id(value) in self._seen:
            yield self._seen[id(value)][0]
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._seen[id(value)] = len(self._seen), value
            step = value.nbytes // MOST_BYTES + 1
            yield from (value.dtype, value.shape, (value if step == 1 else value[::step]).tobytes())
        elif depth:
            self._seen[id(value)] = len(self._seen), value
            for member in _members(value):
                yield from self.pieces(member, depth - 1)


def _members(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | deque | dict | np.ndarray):
        items = value.items() if isinstance(value, dict) else value.flat if isinstance(value, np.ndarray) else value
        count = value.size if isinstance(value, np.ndarray) else len(value)
        yield count
        for item in islice(items, 0, None, count // MOST_ITEMS + 1):
            yield from item if isinstance(value, dict) else [item]
        if type(value) not in (list, tuple, deque, dict, np.ndarray):
            yield from _of_object(value)
            yield value.default_factory if isinstance(value, defaultdict) else None
    elif _is_tensor(value):
        yield to_array(value)
    elif isinstance(value, set | frozenset):
        yield sorted(ascii(item) for item in value if _is_plain(item))
    elif isinstance(value, re.Pattern):
        yield from (value.pattern, value.flags)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, itemgetter | attrgetter | methodcaller):
        yield value.__reduce__()
    elif isinstance(value, BuiltinFunctionType):
        yield from (value.__name__, value.__self__)
    elif isinstance(value, FunctionType):
        yield from _of_function(value)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, *value.co_consts)
    elif isinstance(value, type):
        yield value.__qualname__
        for kind in value.__mro__[:-1]:
            yield from () if _ours(kind) else _of_class(kind)
    elif isinstance(value, ModuleType | np.ufunc):
        yield value.__name__
    elif not isinstance(value, logging.Logger):
        yield from _of_object(value)


def _of_function(function: FunctionType) -> Iterator[Any]:
    """With the globals that it names, unless it is a library's."""
    yield function.__qualname__
    if _ours(function):
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    if not _LIBRARY.search(function.__code__.co_filename):
        yield from (function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__)


def _of_class(kind: type) -> Iterator[Any]:
    """Its methods and, unless it is a library's, all else that its body defines."""
    module = str(kind.__module__)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    library = module != "__main__" and (module.partition(".")[0] in sys.stdlib_module_names or _LIBRARY.search(file))
    for name, member in vars(kind).items():
        if isinstance(member, FunctionType) or not (library or name.startswith("__")):
            yield from (name, member)


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


def _of_object(value: Any) -> Iterator[Any]:
    yield type(value)
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    attributes = {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))
    for name, attribute in attributes.items():
        if not (name in _IDLE and _ours(type(value))):
            yield from (name, attribute)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def _is_tensor(value: Any) -> bool:
    """One of torch's that NumPy can view."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return bool(value.is_cpu and value.layout == torch.strided and not value.is_quantized and not value.is_nested)


def _ours(value: Any) -> bool:
    return str(value.__module__).startswith("streamlib.")
