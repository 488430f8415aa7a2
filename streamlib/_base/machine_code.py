"""Compiled kernels that nobody waits for. Whoever has a use for them also has a plain path with the same rows.

    cache is warm   `load_kernels` links the machine code through llvmlite, without importing numba
    cache is cold   it returns None, and a thread has a child process compile them (`compiling.compiled_parts`)

That thread stores each kernel as it arrives, so the next run goes on where a short one ended. It also puts the finished
code into shared memory, where the workers that were forked meanwhile find it.
"""

import atexit
import ctypes
import fcntl
import hashlib
import mmap
import os
import re
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgpack
import numpy as np

from .errors import PipelineError, PipelineWarning

# "kernel.N": [object file, result's dtype, [dtype, rank or None, layout, whether it is written to] for each argument],
# for each signature of each kernel. The last part is "constants": the module's integers.
Parts = dict[str, Any]

_PACKAGE = Path(__file__).parent.parent
_MOST_BYTES = 16 << 20  # of a module's code. Only the pages in use cost memory.
_IMPORTS_KERNEL = re.compile(rb"^from streamlib._base.compiling import .*\bkernel\b", re.MULTILINE)
_SETTINGS = "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX", "NUMBA_OPT", "NUMBA_BOUNDSCHECK"

# The socket closes however its owner ends, and the compiler ends with it.
_COMPILER = """
import os, socket, sys, threading, traceback
import msgpack
owner = socket.socket(fileno=0)
owner_ends = lambda: (owner.recv(1), os._exit(0))
threading.Thread(target=owner_ends).start()
try:
    from streamlib._base.compiling import compiled_parts
    for part in compiled_parts(*sys.argv[1:]):
        owner.sendall(msgpack.packb(part))
except Exception:
    owner.sendall(msgpack.packb({"error": traceback.format_exc()}))
finally:
    os._exit(0)
"""

_lock = threading.RLock()  # no fork sees a library half loaded, or a process half started
_loaders: dict[str, "_Loader"] = {}
_first_process = os.getpid()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load_kernels(module: str, *, wait: bool = False) -> Any:
    """A module's `compiling.kernel`s and integer constants as attributes, or None while the plain path has to do.

    Ask once before workers fork, so that they inherit the kernels or the promise of them, and again for each block.
    Only the compiler imports the module.
    """
    return (_loaders.get(module) or _loaders.setdefault(module, _Loader(module))).get(wait)


def compile_kernels() -> None:
    """Compiles all of streamlib's kernels into their cache, and waits for that.

    No pipeline needs this: it starts on slower code with the same rows, and changes over when its kernels are ready.
    Call it in a Dockerfile, or before you measure, to have full speed from the first row. The cache holds for one kind
    of processor.

    Raises:
        PipelineError: If numba cannot compile them.
    """
    from importlib.resources import files  # which is slow to import

    for module in _kernel_modules(files("streamlib"), "streamlib"):
        load_kernels(module, wait=True)


def _kernel_modules(folder: Any, package: str) -> Iterator[str]:
    """The folder may lie in a zip file."""
    for entry in sorted(folder.iterdir(), key=str):
        if entry.is_dir():
            yield from _kernel_modules(entry, f"{package}.{entry.name}")
        elif entry.name.endswith(".py") and _IMPORTS_KERNEL.search(entry.read_bytes()):
            yield f"{package}.{entry.name.removesuffix('.py')}"


class _Loader:
    def __init__(self, module: str) -> None:
        self._module = module
        self._linked: Any = None
        self._shared: mmap.mmap | None = None  # once this process, or one that it was forked from, began to compile
        self._thread: threading.Thread | None = None
        self._failure = ""

    def get(self, wait: bool) -> Any:
        if self._linked or os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
            return self._linked
        wait = wait or os.environ.get("STREAMLIB_WAIT_FOR_KERNELS", "0") not in ("", "0")
        self._look(wait)
        if wait and self._thread and not self._linked:
            self._thread.join()
            self._look(wait)
        if wait and self._failure:
            raise PipelineError(self._failure)
        return self._linked

    def _look(self, wait: bool) -> None:
        if (self._shared and not any(self._shared[:32])) or not _llvm_answers(30 if wait else 1):
            return
        with _lock:
            if self._linked:
                return
            if self._shared:
                parts = _unpacked(self._shared)
            elif "constants" not in (parts := _cached(name := _file_name(self._module))):
                self._shared = mmap.mmap(-1, _MOST_BYTES)
                self._thread = threading.Thread(target=self._compile, args=(name, self._shared, wait), daemon=True)
                self._thread.start()
            if "constants" in parts:
                self._linked = _link(parts)

    def _compile(self, name: str, shared: mmap.mmap, awaited: bool) -> None:
        try:
            with ExitStack() as stack:
                path = _locked(name, stack)
                if "constants" not in (parts := _cached(name)):  # another rank may have been first
                    _run_compiler(self._module, parts, path)
            shared.write(_packed(parts))
        except (OSError, PipelineError) as error:
            self._failure = f"Failed to compile {self._module}, so the rows come slowly. {error}"
            if not awaited:  # warn now, as only the workers may ever ask again
                warnings.warn(self._failure, PipelineWarning, stacklevel=1)


def _llvm_answers(seconds: float) -> bool:
    """A fork may have caught another thread inside LLVM or its import, whose lock then never opens in this process."""
    return os.getpid() == _first_process or len(_answers(os.getpid(), seconds)) == 2


@cache
def _answers(process: int, seconds: float) -> list[str]:
    """Two threads ask at once, as one may get the identity of the thread that the fork lost, and with it the lock."""

    def ask() -> None:
        both.wait()
        with suppress(AttributeError, ImportError):  # it is half imported
            answers.append(import_module("llvmlite.binding").get_host_cpu_name())

    answers: list[str] = []
    both, threads = threading.Barrier(2), [threading.Thread(target=ask, daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(seconds)
    return answers


def _run_compiler(module: str, parts: Parts, path: Path | None) -> None:
    """Add the missing parts, and store them at `path`. Some stay missing if the program ends first."""
    if getattr(sys, "frozen", False) or not sys.executable:  # the former would start the whole program again
        raise PipelineError("This program has no Python interpreter to start. Set NUMBA_DISABLE_JIT=1 to do without.")
    # site-packages must stay behind the standard library, as it may hold old backports of that.
    home, paths = str(_PACKAGE.parent), list(map(str, sys.path))
    paths = paths if home in paths else [home, *paths]
    with _lock:
        ours, theirs = socket.socketpair()
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-Wignore", "-c", _COMPILER, module, *parts],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # a Ctrl-C that the trainer survives must not end it
            )
    owner, arriving, ending = os.getpid(), msgpack.Unpacker(), threading.Event()

    @atexit.register
    def end() -> None:
        if os.getpid() == owner:
            ending.set()
            child.kill()
            child.wait()

    with ours:
        ours.settimeout(None)
        while data := ours.recv(1 << 20):
            arriving.feed(data)
            for part in arriving:
                parts |= part
                if path and "error" not in part:
                    with suppress(OSError):  # the disk is full
                        path.write_bytes(_packed(parts))
        child.wait()
    atexit.unregister(end)
    if "constants" not in parts and not ending.is_set():
        raise PipelineError(parts.get("error", f"{sys.executable} ended early, with status {child.returncode}."))


def _file_name(module: str) -> str:
    """It differs with all that the code depends on: the processor, LLVM and the source."""
    import llvmlite.binding as llvm

    machine = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    tools = import_module("llvmlite").__version__, object.__basicsize__, [os.environ.get(each) for each in _SETTINGS]
    version = import_module("streamlib").__version__  # an install may hold no source
    digest = hashlib.sha256(repr((machine, tools, version)).encode())
    for source in _sources(module, set()):
        digest.update(source.encode())
    return f"{module}-{digest.hexdigest()[:24]}"


def _sources(module: str, seen: set[str]) -> Iterator[str]:
    """Its text and, if it holds compiled code, that of the modules that it imports from."""
    if module in seen:
        return
    seen.add(module)
    loader: Any = __spec__.loader  # it also reads from a zip file
    try:
        source = loader.get_data(str(_PACKAGE.parent / f"{module.replace('.', '/')}.py")).decode()
    except OSError:  # the name is not that of a module
        return
    yield source
    if "_base.compiling import" in source:
        for origin, names in re.findall(r"\nfrom (\.\S*|streamlib\S*) import (\([^)]*|.*)", source):
            parent = resolve_name(origin, module.rpartition(".")[0])
            for each in parent, *(f"{parent}.{name}" for name in re.findall(r"\b[a-z_]+\b", names)):
                yield from _sources(each, seen)


def _folders(make: bool) -> Iterator[Path]:
    """Where the code may lie, best first. Everyone can write to the temporary folder, so there it must be our own."""
    chosen, users = os.environ.get("NUMBA_CACHE_DIR"), os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    usual = [_PACKAGE / "__pycache__", Path(users, "streamlib", "kernels")]
    last = Path(os.environ.get("TMPDIR") or "/tmp", f"streamlib-kernels-{os.getuid()}")
    for folder in *([Path(chosen, "streamlib")] if chosen else usual), last:
        with suppress(OSError, RuntimeError):  # the latter without a home
            if make:
                folder.expanduser().mkdir(0o700 if folder is last else 0o777, parents=True, exist_ok=True)
            if folder is not last or (last.lstat().st_uid == os.getuid() and not last.lstat().st_mode & 0o022):
                yield folder.expanduser()


def _locked(name: str, stack: ExitStack) -> Path | None:
    """Where to store the code, in the first folder that can be written to, once no other process compiles into it."""
    for folder in _folders(make=True):
        with suppress(OSError):
            lock = stack.enter_context(open(folder / f"{name}.lock", "wb", buffering=0))  # noqa: SIM115
            with suppress(OSError):  # some file systems have no locks
                fcntl.lockf(lock, fcntl.LOCK_EX)  # not `flock`, which forked workers would hold too
            return folder / name
    return None


def _cached(name: str) -> Parts:
    found: list[Parts] = [{}]
    for folder in _folders(make=False):
        with suppress(OSError):
            found.append(_unpacked((folder / name).read_bytes()))
    return max(found, key=len)


def _packed(parts: Parts) -> bytes:
    data = msgpack.packb(parts)
    return hashlib.sha256(data).digest() + len(data).to_bytes(4) + data


def _unpacked(packed: bytes | mmap.mmap) -> Parts:
    """What is damaged, or still being written, has no parts."""
    data = packed[36 : 36 + int.from_bytes(packed[32:36])]
    return msgpack.unpackb(data) if hashlib.sha256(data).digest() == packed[:32] else {}


def _link(parts: Parts) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    constants = parts.pop("constants")
    for code, _, _ in parts.values():
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    kernels: dict[str, Any] = {}
    for symbol, (_, result, arguments) in reversed(parts.items()):
        name = symbol.partition(".")[0]
        kernels[name] = _function(name, engine.get_function_address(symbol), result, arguments, kernels.get(name))
    engine.detach()  # the code stays for as long as any thread may run it
    return SimpleNamespace(**constants, **kernels)


def _function(name: str, address: int, result: str | None, arguments: list[Any], other: Any) -> Callable[..., Any]:
    """One signature of a kernel, which releases the GIL. Arrays that do not fit it go to the `other` signatures."""
    number: Any = np.ctypeslib.as_ctypes_type
    types = [number(dtype) if rank is None else ctypes.py_object for dtype, rank, _, _ in arguments]
    result_type = number(result or "int64")
    run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(result_type), *types)(address)
    arrays = [
        (at, np.dtype(dtype), rank, {"A": 0, "C": 1, "F": 2}[layout] | 0x400 * written)  # as in `flags.num`
        for at, (dtype, rank, layout, written) in enumerate(arguments)
        if rank is not None
    ]

    def call(*given: Any) -> Any:
        for at, dtype, rank, flags in arrays:
            it = given[at]
            if not isinstance(it, np.ndarray) or it.dtype != dtype or it.ndim != rank or flags & ~it.flags.num:
                if other:
                    return other(*given)
                raise TypeError(f"Argument {at} of the kernel {name} must be {arguments[at]}, but is {it!r:.200}.")
        if run(value := result_type(), *given):
            raise RuntimeError(f"The kernel {name} raised an exception.")
        return value.value if result else None

    return call
