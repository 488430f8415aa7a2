"""A copy whose stores go straight to memory. An ordinary store first reads the line that it is about to overwrite."""

from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.extending import intrinsic

from streamlib._base import simd
from streamlib._base.compiling import kernel, read_only

LINE = 64  # bytes
# An Intel Xeon is quickest on several parts side by side, as it fetches ahead within each. AMD's Zen is quickest on one
# that is fetched a page ahead and past the caches, which then keep the interpreter.
STREAMS, AHEAD = (1, 4096) if llvm.get_host_cpu_name().startswith("znver") else (4, 0)

_intrinsic: Any = intrinsic


@_intrinsic
def _copy_line(typing: Any, target: Any, source: Any, at: Any) -> Any:
    """The target's line must be aligned."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = ir.VectorType(ir.IntType(64), LINE // 8).as_pointer()
        to, of = (
            builder.bitcast(builder.gep(context.make_array(kind)(context, builder, array).data, values[2:]), line)
            for kind, array in zip(signature.args[:2], values[:2], strict=True)
        )
        store = builder.store(builder.load(of, align=1), to, align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(target, source, numba.int64), emit


@_intrinsic
def _fence(typing: Any) -> Any:
    """Without it, another core may see such stores after the signal that they are done."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), emit


@kernel(f"void(uint8[::1], {read_only('uint8')})")
def copy(target: Any, source: Any) -> None:
    size = min(len(target), len(source))
    head = min(-numba.int64(target.ctypes.data) % LINE, size)
    part = (size - head) // (STREAMS * LINE) * LINE
    for at in range(head):
        target[at] = source[at]
    for at in range(head, head + part, LINE):
        if AHEAD:
            simd.prefetch_once(source, at + AHEAD)
        for stream in range(STREAMS):
            _copy_line(target, source, at + stream * part)
    for at in range(head + STREAMS * part, size):
        target[at] = source[at]
    _fence()
