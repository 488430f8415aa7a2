"""Code for a cluster: pickled by Ray's cloudpickle, with the user's own modules by value and installed ones by name."""

import functools
import importlib
import io
import pickle
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ray import cloudpickle

from ..pickles import reduce_global_generator

PACKAGE = __name__.partition(".")[0]

_CACHED = type(functools.cache(abs))
_DISPATCHER = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]
_registering = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: set[str]) -> None:
        super().__init__(file)
        self._by_value = {"__main__", *by_value}
        self.classes: list[type] = []
        self.frameworks: set[str] = set()  # that the code names

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.frameworks |= {
                each for each in ("torch", "paddle") for name in value.co_names if name.startswith(each)
            }
        elif type(value) is functools.cached_property:  # it holds a lock, before Python 3.12
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        elif isinstance(value, type | FunctionType | _CACHED) and self._is_own(value):
            if isinstance(value, type):
                self.classes.append(value)
            elif isinstance(value, _CACHED):  # it would go by name
                return _cached, (value.__wrapped__, value.cache_parameters())
            elif value.__code__ is _DISPATCHER:  # it holds weak references
                return _dispatcher, (dict(vars(value)["registry"]),)
        return reduce_global_generator(value) or super().reducer_override(value)

    def _is_own(self, value: Any) -> bool:
        return str(value.__module__).partition(".")[0] in self._by_value


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatcher(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry[object])
    for kind, each in registry.items():
        function.register(kind, each)
    return function


def pickle_code(value: Any, *, by_value: bool = True) -> bytes:
    """Three pickles that share a memo: the value, the outermost classes of those that went by value, and some facts."""
    own = _own_packages() if by_value else set()
    with _registering, ExitStack() as stack:
        for name in own - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        pickler = _Pickler(file := io.BytesIO(), own)
        pickler.dump(value)
        pickler.dump([outer for each in pickler.classes if isinstance(outer := _outermost(each), type)])
        names = [(each, each.__qualname__) for each in pickler.classes]  # cloudpickle drops them
        pickler.dump((names, sorted(pickler.frameworks & sys.modules.keys())))
    return file.getvalue()


def _outermost(kind: type) -> Any:
    """Where `pickle` starts its search for a class. It may be a namesake: `dataclass(slots=True)` leaves one behind."""
    return getattr(sys.modules.get(kind.__module__), kind.__qualname__.partition(".")[0], None)


def _own_packages() -> set[str]:
    """The loaded packages and top-level modules that are all Python, and lie outside the installation."""
    library = sysconfig.get_path("stdlib") + "/"
    own, others = set(), {PACKAGE, "ray", "__main__"}
    for name, module in sys.modules.copy().items():
        top = name.partition(".")[0]
        if top in others or not issubclass(type(module), ModuleType):
            continue
        attributes = object.__getattribute__(module, "__dict__")  # without waking a lazy module
        for path in [attributes["__file__"]] if attributes.get("__file__") else attributes.get("__path__", ()):
            if path.startswith(library) or path.endswith(tuple(EXTENSION_SUFFIXES)) or "-packages/" in path:
                others.add(top)
            elif attributes.get("__name__") == name == top:
                own.add(top)
    return own - others


class UnpickledCode:
    """What `pickle_code` made, loaded on a node. `value` is the object."""

    def __init__(self, data: bytes) -> None:
        unpickler = pickle.Unpickler(io.BytesIO(data))
        self.value = unpickler.load()
        self._classes: list[type] = unpickler.load()
        names, frameworks = unpickler.load()
        for each, name in names:
            each.__qualname__ = name
        for framework in frameworks:  # a step that imported it only as it ran would draw from it unseeded
            with suppress(ImportError):
                importlib.import_module(framework)
        self._modules: dict[str, ModuleType] = {}
        for each in self._classes:
            for name in {each.__module__.partition(".")[0], each.__module__} - self._modules.keys():
                try:
                    self._modules[name] = importlib.import_module(name)
                except Exception:
                    self._modules[name] = ModuleType(name)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Put its classes where `pickle` looks for them, so that objects and exceptions keep them as they travel.

        It is undone afterwards, as the process serves other programs too.
        """
        entries: list[tuple[dict[str, Any], str, Any]] = [(sys.modules, *each) for each in self._modules.items()]
        entries += [(vars(self._modules[each.__module__]), each.__name__, each) for each in self._classes]
        with ExitStack() as stack:
            for table, name, value in entries:
                if name in table:
                    stack.callback(table.__setitem__, name, table[name])
                else:
                    stack.callback(table.pop, name, None)
                table[name] = value
            yield
