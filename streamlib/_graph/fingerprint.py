"""What tells two pipelines apart when their steps have the same names: their code, arguments and data.

A fingerprint must be the same in every process that builds the same pipeline, so it never holds an address or a hash
that Python salts. What it cannot see into counts by its type alone.

The first release's cache keys rest on these rules, so they never change. `contents.py` has those that came later.
"""

import hashlib
import logging
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from enum import Enum
from functools import partial
from itertools import islice
from operator import attrgetter, itemgetter, methodcaller
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamlib._data.arrays import to_array
from streamlib._data.columns import Composite, pack

from .contract import Op
from .reach import LIBRARY, is_library_class, is_ours, names_in

DEEPEST = 10  # levels of attributes, items and functions that are followed from a step
MOST_ITEMS = 100_000  # a longer list or dict is sampled at even steps
MOST_BYTES = 64 << 20  # likewise a larger array

PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, bytearray, range, slice),
    *(Enum, date, timedelta, np.generic, np.dtype, os.PathLike),
)
# What `Walk` has a rule for. Any other object counts by its class and its attributes.
TAKEN_APART = (
    *(list, tuple, deque, dict, set, frozenset, np.ndarray, re.Pattern, logging.Logger, type, ModuleType, np.ufunc),
    *(FunctionType, BuiltinFunctionType, MethodType, CodeType, partial, staticmethod, classmethod, property),
    *(itemgetter, attrgetter, methodcaller),
)


def digest_of(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece if isinstance(piece, bytes) else ascii(piece).encode())
    return digest.hexdigest()


class Walk:
    """Takes a value apart into plain ones."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}  # keeps each object alive, so that no other gets its id

    def stand_in(self, value: Any) -> Any:
        """What counts for one of streamlib's own objects: its recipe, so that its class and attributes may change."""
        if isinstance(value, Composite):
            return pack(value)
        if not (state := value.recipe if isinstance(value, Op) else getattr(value, "_recipe", None)):
            return value
        recipe = state()
        files = [getattr(path, "identity", path) for path in recipe.files]  # a URL's text lacks its query
        return [str(recipe), recipe.data, *files, *recipe.contents]

    def members(self, value: Any) -> Iterator[Any]:
        return _members(value)

    def pieces(self, value: Any, depth: int) -> Iterator[Any]:
        original, value = value, self.stand_in(value) if is_ours(type(value)) else value
        yield type(value).__qualname__
        if isinstance(value, PLAIN):
            yield os.fspath(value) if isinstance(value, os.PathLike) else value
        elif id(original) in self._seen:
            yield self._seen[id(original)][0]
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._seen[id(original)] = len(self._seen), original
            step = value.nbytes // MOST_BYTES + 1
            yield from (value.dtype, value.shape, (value if step == 1 else value[::step]).tobytes())
        elif depth:
            self._seen[id(original)] = len(self._seen), original
            for member in self.members(value):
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
            yield from () if is_ours(kind) else _of_class(kind)
    elif isinstance(value, ModuleType | np.ufunc):
        yield value.__name__
    elif not isinstance(value, logging.Logger):
        yield from _of_object(value)


def _of_function(function: FunctionType) -> Iterator[Any]:
    """With the globals that it names, unless it is a library's."""
    yield function.__qualname__
    if is_ours(function):
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    if not LIBRARY.search(function.__code__.co_filename):
        names = names_in(function.__code__)
        yield from (function.__globals__[name] for name in names if name in function.__globals__)


def _of_class(kind: type) -> Iterator[Any]:
    """Its methods and, unless it is a library's, all else that its body defines."""
    library = is_library_class(kind)
    for name, member in vars(kind).items():
        if isinstance(member, FunctionType) or not (library or name.startswith("__")):
            yield from (name, member)


def _of_object(value: Any) -> Iterator[Any]:
    yield type(value)
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    attributes = {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))
    for name, attribute in attributes.items():
        yield from (name, attribute)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, PLAIN)


def _is_tensor(value: Any) -> bool:
    """One of torch's that NumPy can view."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return bool(value.is_cpu and value.layout == torch.strided and not value.is_quantized and not value.is_nested)
