"""A copy whose stores go straight to memory. An ordinary store first reads the line that it is about to overwrite."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from streamlib._base.compiling import kernel

LINE = 64  # bytes
STREAMS = 4  # parts that are copied side by side, as a processor fetches ahead within each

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


@kernel("void(uint8[::1], Array(uint8, 1, 'C', readonly=True))")
def copy(target: Any, source: Any) -> None:
    size = min(len(target), len(source))
    head = min(-numba.int64(target.ctypes.data) % LINE, size)
    part = (size - head) // (STREAMS * LINE) * LINE
    for at in range(head):
        target[at] = source[at]
    for at in range(head, head + part, LINE):
        for stream in range(STREAMS):
            _copy_line(target, source, at + stream * part)
    for at in range(head + STREAMS * part, size):
        target[at] = source[at]
    _fence()
