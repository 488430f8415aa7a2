"""A bounded search of what the user's code holds: attributes, items, closures, defaults and the globals that it names.

It reads instance dictionaries and slots, so it runs no property and no `__getattr__`. Attributes come before the later
items of a container, so a source's million rows cannot hide its transform.
"""

import heapq
import logging
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamlib._base.user_draws import GENERATOR_TYPES, Held, held

MOST_STEPS = 10_000  # members that one search looks at
MOST_ITEMS = 1000  # of one container

LIBRARY = re.compile(r"(site|dist)-packages|/lib/python3|<frozen")
_LEAVES = frozenset([type(None), bool, int, float, complex, str, bytes, bytearray, range, set, frozenset])

Way = tuple[str | int, ...]  # the names and indices that lead to an object
Members = Iterator[tuple[Any, Any]]  # each with its name, or its index


def generators_in(*steps: Iterable[Any], but_for: Callable[[Any], bool] | None = None) -> list[list[Held]]:
    """The random generators of each step, known by the way to them, which is the same in a pickled copy."""
    return held(_drawn_from(list(reachable(roots, but_for))) for roots in steps)


def _drawn_from(found: list[tuple[Way, Any]]) -> list[tuple[Way, Any]]:
    """Not a bare bit generator of code that calls `jumped`: each row's stream lies at a fixed distance from it."""
    generators = [(way, value) for way, value in found if is_generator(value)]
    others = [(way, value) for way, value in generators if not issubclass(type(value), np.random.BitGenerator)]
    functions = (value for _, value in found if type(value) is FunctionType)
    jumps = len(others) < len(generators) and any("jumped" in names_in(each.__code__) for each in functions)
    return others if jumps else generators


def has_set_epoch(value: Any) -> bool:
    return any("set_epoch" in vars(kind) for kind in type(value).__mro__)


def reachable(roots: Iterable[Any], but_for: Callable[[Any], bool] | None = None) -> Iterator[tuple[Way, Any]]:
    """Each object once, nearest first, with the way to it."""
    serial, seen = count(), dict[int, Any]()
    queue: list[tuple[int, int, Way, Members]] = [(0, next(serial), (), enumerate(roots))]
    for _ in range(MOST_STEPS):
        if not queue:
            return
        distance, turn, way, members = queue[0]
        if (member := next(members, None)) is None:
            heapq.heappop(queue)
            continue
        name, value = member
        if type(name) is int:
            heapq.heapreplace(queue, (distance + 1, turn, way, members))
        if type(value) not in _LEAVES and id(value) not in seen and not (but_for and but_for(value)):
            seen[id(value)] = value
            yield (*way, name), value
            heapq.heappush(queue, (distance + 1, next(serial), (*way, name), _members(value)))


def _members(value: Any) -> Members:
    kind = type(value)
    if kind in (list, tuple, dict):
        yield from _items(value)
    elif kind is FunctionType:
        yield from _of_function(value)
    elif kind is MethodType:
        yield from (("self", value.__self__), ("function", value.__func__))
    elif kind is BuiltinFunctionType or kind is staticmethod or kind is classmethod:
        yield "self", value.__self__ if kind is BuiltinFunctionType else value.__func__
    elif kind is property:
        yield "function", value.fget
    elif issubclass(kind, type):
        yield from _of_class(value)
    elif not issubclass(kind, ModuleType | logging.Logger | np.generic) and (callable(value) or not is_ours(kind)):
        if issubclass(kind, partial):
            yield from (("function", value.func), ("args", value.args), ("keywords", value.keywords))
        yield from attributes_of(value).items()
        yield "class", kind
        yield from _items(value)


def _items(value: Any) -> Members:
    """By the built-in type's own means, as a subclass may load what it is asked for."""
    for kind in (list, tuple, deque, dict):
        if issubclass(type(value), kind):
            items = dict.values(value) if kind is dict else kind.__iter__(value)
            return enumerate(list(islice(items, MOST_ITEMS)))  # a copy, as another thread may change it
    return enumerate(value.flat[:MOST_ITEMS] if type(value) is np.ndarray and value.dtype == object else ())


def attributes_of(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for slot in slots_of(type(value)):
        with suppress(AttributeError):  # not assigned yet
            found[slot.__name__] = slot.__get__(value)
    with suppress(Exception):  # it has none, or is a proxy whose `__dict__` is a property
        found.update(object.__getattribute__(value, "__dict__"))
    return found


def slots_of(kind: type) -> list[MemberDescriptorType]:
    bodies = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [each for body in bodies for each in body.values() if type(each) is MemberDescriptorType]


def _of_function(function: FunctionType) -> Members:
    code = function.__code__
    members = [("defaults", function.__defaults__), ("keywords", function.__kwdefaults__), *vars(function).items()]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            members.append((name, cell.cell_contents))
    names = [] if is_ours(function) or LIBRARY.search(code.co_filename) else list(dict.fromkeys(names_in(code)))
    members += [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    modules: set[int] = set()
    for name, member in members:  # which grows
        yield name, member
        if id(member) not in modules and is_users_module(member):
            modules.add(id(member))
            members += [(f"{name}.{each}", vars(member)[each]) for each in names if each in vars(member)]


def _of_class(kind: type) -> Members:
    """Of a library's class only the generators, as MONAI's transforms share one."""
    for base in kind.__mro__[:-1]:
        library = is_ours(base) or is_library_class(base)
        yield from [(name, member) for name, member in vars(base).items() if not library or is_generator(member)]


def is_generator(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, GENERATOR_TYPES) or (kind.__name__ == "Generator" and kind.__module__ == "torch._C")


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it and its inner functions name."""
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in names_in(each)]
    return [*code.co_names, *inner]


def is_ours(value: Any) -> bool:
    """Of a class or a function."""
    return str(value.__module__).partition(".")[0] == "streamlib"


def is_library_class(kind: type) -> bool:
    module = str(kind.__module__)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and (module.partition(".")[0] in sys.stdlib_module_names or bool(LIBRARY.search(file)))


def is_users_module(value: Any) -> bool:
    """One that lies outside the installation, as an editable install does."""
    if not issubclass(type(value), ModuleType):
        return False
    attributes = attributes_of(value)  # without waking a lazy module
    place = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return bool(place and not LIBRARY.search(place) and attributes["__name__"].partition(".")[0] != "streamlib")
