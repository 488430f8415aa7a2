"""The fingerprint in a cache's key. It adds to `Walk` the user's own modules, and objects written in C or Rust.

Such an object counts by what it would be pickled from. That is walked like any other value, as the bytes of a pickle
depend on the order of sets and on which objects are shared.
"""

import dis
import json
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copyreg import dispatch_table  # type: ignore[attr-defined]
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from operator import itemgetter
from pathlib import Path
from pickle import PickleBuffer
from types import CodeType, FunctionType, GeneratorType, MappingProxyType
from typing import Any

import numpy as np

from .fingerprint import DEEPEST, PLAIN, TAKEN_APART, Walk, digest_of
from .node import Node
from .reach import LIBRARY, attributes_of, is_generator, is_library_class, is_ours, is_users_module, names_in, slots_of

_HEAP_TYPE = 1 << 9  # of a class's flags. The interpreter's own classes lack it
_POINTER = 8  # bytes
_once_for_each_class: Callable[[Callable[[type], bool]], Callable[[type], bool]] = lru_cache(1024)


def of_contents(node: Node) -> tuple[str, list[str]]:
    """Of the user's functions, objects and arrays in a graph, and the objects in which a change would not be seen."""
    walks = [(op, _ContentsWalk()) for op in node.ops()]
    digest = digest_of(piece for op, walk in walks for piece in walk.whole(list(op.recipe().contents)))
    return digest, [f"the {name} in {op.label}" for op, walk in walks for name in sorted(walk.unseen)]


class _ContentsWalk(Walk):
    def __init__(self) -> None:
        super().__init__()
        self.unseen: set[str] = set()  # the names of classes
        self._later: deque[Any] = deque()  # each is walked to the full depth
        self._modules: list[tuple[dict[str, Any], set[str]]] = []  # the user's: their attributes, and those followed
        self._names: set[str] = set()  # that the user's code has
        self._texts: set[str] = set()  # which `getattr` may be given
        self._files: set[str] = set()

    def whole(self, value: Any) -> Iterator[Any]:
        """Of a module, only what some code names counts. Its functions may name more."""
        self._later.append(value)
        while self._later:
            while self._later:
                for piece in self.pieces(self._later.popleft(), DEEPEST):
                    if type(piece) is str and piece.isidentifier():
                        self._texts.add(piece)
                    yield piece
            names = self._names | self._texts if "getattr" in self._names else self._names
            for attributes, followed in self._modules:
                for name in sorted(attributes.keys() & names - followed):
                    followed.add(name)
                    self._later += [] if name.startswith("__") else [name, attributes[name]]

    def members(self, value: Any) -> Iterator[Any]:
        torch = sys.modules.get("torch")
        if isinstance(value, FunctionType) and not is_ours(value):
            self._note_code(value.__code__, value.__globals__)
        if is_users_module(value):
            self._modules.append((vars(value), set()))
        if is_generator(value):
            yield _seed_of(value)
        elif isinstance(value, GeneratorType) and value.gi_frame:
            code, frame = value.gi_code, value.gi_frame
            named = [frame.f_globals.get(name) for name in self._note_code(code, frame.f_globals)]
            yield from (code, *dict(frame.f_locals).values(), *named)
        elif isinstance(value, PickleBuffer | memoryview):
            yield np.asarray(value)
        elif isinstance(value, MappingProxyType):
            yield dict(value)
        elif torch and isinstance(value, torch.Tensor) and type(value) in (torch.Tensor, torch.nn.Parameter):
            yield from self._of_tensor(value, torch)
        elif isinstance(value, type):  # a library may have added its methods from a set
            name, *body = super().members(value)
            yield name
            for pair in sorted(zip(body[::2], body[1::2], strict=True), key=itemgetter(0)):
                yield from pair
        elif isinstance(value, TAKEN_APART) or is_ours(type(value)):
            yield from super().members(value)
        else:
            yield from self._of_instance(value)

    def _note_code(self, code: CodeType, namespace: dict[str, Any]) -> list[str]:
        """Returns its names, unless it is a library's."""
        if LIBRARY.search(code.co_filename):
            return []
        self._names.update(names := names_in(code))
        self._note_imports(code, namespace.get("__package__"))
        return names

    def _note_imports(self, code: CodeType, package: str | None) -> None:
        """A module that is imported inside a function may not be loaded yet, so all of its code counts."""
        for module in _imports(code, package):
            for name, file, inner in _users_files(module):
                if file not in self._files:
                    self._files.add(file)
                    with suppress(OSError, SyntaxError):  # the import will say so
                        self._later += [name, whole := compile(Path(file).read_bytes(), file, "exec")]
                        self._note_imports(whole, inner)

    def _of_tensor(self, tensor: Any, torch: Any) -> Iterator[Any]:
        """Its pickle would hold an address."""
        if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
            self.unseen.add("torch.Tensor")
        elif tensor.layout == torch.strided:
            yield from super().members(tensor.detach().cpu())
        else:
            sparse = tensor.detach().to_sparse_coo().coalesce()
            yield from (tuple(tensor.shape), sparse.indices(), sparse.values())

    def _of_instance(self, value: Any) -> Iterator[Any]:
        kind, attributes = type(value), attributes_of(value)
        yield kind
        if _is_opaque(kind) and "__wrapped__" in attributes:  # compiled or cached, and the rest is how far that has got
            yield attributes["__wrapped__"]
            return
        library = is_library_class(kind)
        if library or _is_opaque(kind):
            attributes = {name: _sorted(each) for name, each in attributes.items() if not _is_scratch(name, each)}
        if any(base.__name__ == "PreTrainedTokenizerBase" for base in kind.__mro__):
            attributes = _of_tokenizer(attributes)
        elif _is_opaque(kind) or (_pickles_itself(kind) and any(map(_is_foreign, map(type, attributes.values())))):
            if (state := _pickled_from(value)) is not None:
                self._later.append(state)
                if library:
                    return
                # The user's own class may leave out of its pickle what decides its rows.
                attributes = {name: each for name, each in attributes.items() if not _is_foreign(type(each))}
            elif _is_foreign(kind):
                self.unseen.add(f"{kind.__module__}.{kind.__qualname__}")
        for name, attribute in attributes.items():
            yield from (name, attribute)


def _seed_of(generator: Any) -> Any:
    """The seed that it was given, if it can tell. The state of one that was given none differs in every run."""
    if isinstance(generator, random.Random | np.random.RandomState):
        return None
    if not isinstance(generator, np.random.Generator | np.random.BitGenerator):
        return None if generator is sys.modules["torch"].default_generator else generator.initial_seed()
    source = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
    entropy = getattr(source.seed_seq, "entropy", None)
    return None if isinstance(entropy, int) and entropy >> 64 else entropy


def _is_scratch(name: str, value: Any) -> bool:
    """What a library's object notes as it is used."""
    return isinstance(value, dict) and name.endswith(("cache", "warnings"))


def _sorted(value: Any) -> Any:
    """A library may have filled a dict from a set, whose order differs between processes."""
    is_table = type(value) is dict and all(type(key) is str for key in value)
    return {key: value[key] for key in sorted(value)} if is_table else value


def _of_tokenizer(attributes: dict[str, Any]) -> dict[str, Any]:
    """One of transformers' sets the truncation and the padding of its backend anew in each call."""
    try:
        state = json.loads(attributes["_tokenizer"].to_str()) | {"truncation": None, "padding": None}
    except Exception:  # it has no backend, or one with a part in Python, which is reported when it is reached
        return attributes
    return attributes | {"_tokenizer": json.dumps(state)}


@_once_for_each_class
def _is_opaque(kind: type) -> bool:
    """Whether its instances hold more than their attributes."""
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + _POINTER * pointers


@_once_for_each_class
def _is_foreign(kind: type) -> bool:
    """Opaque, and no part of Python. What of Python's own has no pickle is a handle, such as a lock or a file."""
    if issubclass(kind, (*PLAIN, *TAKEN_APART)) or not _is_opaque(kind):
        return False
    base = [each for each in kind.__mro__ if _is_opaque(each)][-1]
    if base.__module__ == "builtins":  # or it names no module
        return bool(base.__flags__ & _HEAP_TYPE) or base.__name__.startswith("Swig")
    package = str(base.__module__).partition(".")[0]
    return package not in (*sys.stdlib_module_names, "_multiprocess") and "function_record" not in base.__name__


def _pickles_itself(kind: type) -> bool:
    return any(name in vars(base) for base in kind.__mro__[:-1] for name in ("__getstate__", "__reduce__"))


def _pickled_from(value: Any) -> Any:
    """The arguments, the state and the items that `pickle` would store, or None if it cannot."""
    try:
        parts = dispatch_table[type(value)](value) if type(value) in dispatch_table else value.__reduce_ex__(5)
    except Exception:
        return None
    return parts if isinstance(parts, str) else [*parts[1:3], *[list(items or ()) for items in parts[3:5]]]


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules that it may import."""
    if bytes([dis.opmap["IMPORT_NAME"]]) in code.co_code[::2]:
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):
                    yield (module := resolve_name("." * level.argval + step.argval, package))
                    yield from (f"{module}.{name}" for name in names.argval or ())
    for inner in code.co_consts:
        yield from _imports(inner, package) if isinstance(inner, CodeType) else ()


def _users_files(module: str) -> Iterator[tuple[str, str, str | None]]:
    """(name, file, package) of a module and the packages above it, if they are the user's. Nothing is imported."""
    top, *rest = module.split(".")
    with suppress(ValueError):  # it is loaded, and has no spec
        spec, name = find_spec(top) if top != "streamlib" else None, top
        while spec and not LIBRARY.search(spec.origin or ""):
            folders = list(spec.submodule_search_locations or ())
            if spec.origin and spec.origin.endswith(".py"):
                yield name, spec.origin, name if folders else name.rpartition(".")[0]
            name += f".{rest[0]}" if rest else ""
            spec = PathFinder.find_spec(rest.pop(0), folders) if rest else None
