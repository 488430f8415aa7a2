"""CRC-32C for the kernels, masked as TensorFlow stores it. Only the compiler imports this."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64
from numba.extending import intrinsic

from streamlib._base import simd
from streamlib._base.compiling import helper
from streamlib._data.digits import byte

_AHEAD = 2048  # how many bytes before their use the records are fetched into the cache
_POLYNOMIAL, _START, _MASK = 0x82F63B78, 0xFFFF_FFFF, 0xA282EAD8

_helper = helper(forceinline=True)
_intrinsic: Any = intrinsic


def _crc_tables() -> np.ndarray:
    """Row k holds the remainder of each byte followed by k zero bytes."""
    remainders, rows = np.arange(256, dtype=np.int64), []
    for _ in range(8):
        for _ in range(8):
            remainders = (remainders >> 1) ^ (remainders & 1) * _POLYNOMIAL
        rows.append(remainders)
    return np.array(rows)


def _earlier_starts() -> np.ndarray:
    """Item k is the state that k zero bytes turn into the usual first one."""
    states = [_START]
    for _ in range(64):
        states.append((states[-1] ^ _POLYNOMIAL) << 1 | 1 if states[-1] >> 31 else states[-1] << 1)
    return np.array(states[::8])


_CRC, _STARTS = _crc_tables(), _earlier_starts()


@_helper
def word(data: np.ndarray, at: int) -> int:
    return byte(data, at) | byte(data, at + 1) << 8 | byte(data, at + 2) << 16 | byte(data, at + 3) << 24


def _eight_by_tables(crc: int, eight: int) -> int:
    low, high = eight ^ crc, eight >> 32
    crc = _CRC[3, high & 255] ^ _CRC[2, high >> 8 & 255] ^ _CRC[1, high >> 16 & 255] ^ _CRC[0, high >> 24 & 255]
    return crc ^ _CRC[7, low & 255] ^ _CRC[6, low >> 8 & 255] ^ _CRC[5, low >> 16 & 255] ^ _CRC[4, low >> 24 & 255]


@_intrinsic
def _eight(typing: Any, crc: Any, eight: Any) -> Any:
    """The CRC after eight more bytes: by the instruction for it, if the processor that it is compiled for has one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if "+sse4.2" not in simd.FEATURES:
            return context.compile_internal(builder, _eight_by_tables, signature, values)
        kind = ir.FunctionType(values[0].type, [values[0].type] * 2)
        return builder.call(builder.module.declare_intrinsic("llvm.x86.sse42.crc32.64.64", (), kind), values)

    return int64(int64, int64), emit


@_helper
def _masked(crc: int) -> int:
    crc ^= _START
    return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFF_FFFF


@_helper
def follows_length(data: np.ndarray, at: int) -> bool:
    """Whether the eight bytes at `at` are followed by their checksum."""
    simd.prefetch(data, at + _AHEAD)
    return _masked(_eight(_START, simd.eight(data, at))) == word(data, at + 8)


@_helper
def follows_payload(data: np.ndarray, at: int, stop: int) -> bool:
    """Whether the bytes from `at` to `stop` are. Eight bytes before them must be readable.

    Zeros are put before them to make whole eights, as a loop over the odd bytes would end where it is not foreseen.
    """
    odd = (stop - at) & 7
    at += odd
    crc = _eight(_STARTS[8 - odd], np.int64(simd.eight(data, at - 8)) & ~np.int64(~np.uint64(0) >> np.uint64(8 * odd)))
    while at + 64 <= stop:
        simd.prefetch(data, at + _AHEAD)
        for _ in range(8):
            crc, at = _eight(crc, simd.eight(data, at)), at + 8
    while at < stop:
        crc, at = _eight(crc, simd.eight(data, at)), at + 8
    return _masked(crc) == word(data, stop)
