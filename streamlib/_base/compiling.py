"""How kernels are written, and how the compiler's process turns them into machine code. Importing this loads numba.

The machine code needs nothing of numba, so `machine_code.load_kernels` can link it in a few milliseconds.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, cast

import llvmlite.binding as llvm
import numba
from llvmlite import ir

# Kernels only fill arrays that they are given, so they need no reference counts.
helper: Any = partial(
    cast(Any, numba.njit), _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def kernel(*signatures: str) -> Callable[[Any], Any]:
    """For `load_kernels`. The function takes numbers and arrays, returns a number or nothing, and allocates nothing."""

    def marked(function: Any) -> Any:
        dispatcher = helper(function)
        dispatcher.kernel_signatures = signatures
        return dispatcher

    return marked


def read_only(dtype: str, rank: int = 1, layout: str = "C") -> str:
    """In a signature, an array that the kernel only reads."""
    return f"Array({dtype}, {rank}, '{layout}', readonly=True)"


def compiled_parts(module: str, *done: str) -> Iterator[dict[str, Any]]:
    """The `machine_code.Parts` of a module that are not `done`, each as soon as it is made."""
    members = vars(import_module(module))
    for name, member in members.items():
        for number, signature in enumerate(getattr(member, "kernel_signatures", ())):
            if (symbol := f"{name}.{number}") not in done:
                yield {symbol: _compiled(member, signature, symbol)}
    yield {"constants": {name: value for name, value in members.items() if name[0].isupper() and type(value) is int}}


def _compiled(dispatcher: Any, signature: str, symbol: str) -> list[Any]:
    arguments, _ = numba.core.sigutils.normalize_signature(signature)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[tuple(arguments)]
    module = llvm.parse_assembly(str(_entry(compiled, symbol)))
    module.link_in(llvm.parse_assembly(dispatcher.inspect_llvm(tuple(arguments))))
    for each in *module.functions, *module.global_variables:
        if each.name == symbol or each.name.startswith("llvm."):
            continue
        if not each.is_declaration:
            each.linkage = "internal"
        elif not hasattr(ctypes.CDLL(None), each.name):
            raise TypeError(f"{symbol} needs {each.name}, which only a process with numba has.")
    if compiled.library.has_dynamic_globals and cast(Any, numba.config).OPT:  # unoptimised code keeps unused ones
        raise TypeError(f"{symbol} holds the address of a global. Pass that as an argument.")
    triple, cpu, features = compiled.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
    result = compiled.signature.return_type
    return [machine.emit_object(module), None if result == numba.void else str(result), list(map(_stated, arguments))]


def _stated(kind: Any) -> list[Any]:
    if isinstance(kind, numba.types.Array):
        return [str(kind.dtype), kind.ndim, kind.layout, kind.mutable]
    return [str(kind), None, "", False]


def _entry(compiled: Any, symbol: str) -> Any:
    """A C function `failed(result *, arguments...)`, which takes each array as the address of its Python object."""
    context, signature = compiled.target_context, compiled.signature
    models = [context.data_model_manager[kind] for kind in (signature.return_type, *signature.args)]
    address = ir.IntType(8).as_pointer()
    types = [address if isinstance(each.fe_type, numba.types.Array) else each.get_data_type() for each in models]
    module = context.create_module(symbol)
    function = ir.Function(module, ir.FunctionType(ir.IntType(32), [types[0].as_pointer(), *types[1:]]), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    values = [
        _array(context, builder, model.fe_type, value) if value.type is address else model.from_data(builder, value)
        for model, value in zip(models[1:], function.args[1:], strict=True)
    ]
    status, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
    if signature.return_type != numba.void:
        builder.store(models[0].as_data(builder, result), function.args[0])
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    return module


def _array(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    """numba's view of an array, from the fields that NumPy's ABI puts first: data, rank, shape and strides."""
    word, item = context.get_value_type(numba.intp), context.get_data_type(kind.dtype)
    axes = ir.ArrayType(word, kind.ndim).as_pointer()
    fields = ir.LiteralStructType([item.as_pointer(), ir.IntType(32), axes, axes]).as_pointer()
    found = builder.load(builder.bitcast(builder.gep(address, [word(object.__basicsize__)]), fields))
    shape, strides = (builder.load(builder.extract_value(found, field)) for field in (2, 3))
    array, size = context.make_array(kind)(context, builder), word(context.get_abi_sizeof(item))
    data = builder.extract_value(found, 0)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()  # noqa: SLF001
