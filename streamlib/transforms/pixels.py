"""A stack of images, and what transforms have asked to be done to it.

Requests are only noted, as:   moves of pixels  →  channels first  →  casts and arithmetic

A move may overtake arithmetic, so it works on bytes instead of the floats to come. A request that does not fit this
order, such as a coloured border after `Normalize`, first settles those before it. There are two ways to settle them:

    plain      a pass of NumPy or OpenCV for each move, and one for all the arithmetic, which may be a table
    compiled   for uint8: the moves become an index for each line and column, the arithmetic a table, and it is one pass
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from streamlib._base.machine_code import load_kernels
from streamlib._data.block import BLOCK_BYTES
from streamlib.workers import empty

from .arithmetic import TypedOperations, compute

# A column whose result would be larger goes row by row, which cuts it into blocks.
COLUMN_BYTES = 8 * BLOCK_BYTES

KERNELS = "streamlib.transforms.kernels"

New = Callable[[tuple[int, ...], Any], np.ndarray]  # like `np.empty`

_LEVELS = np.arange(256, dtype=np.uint8)


class Move(ABC):
    """Takes each pixel of the result from one of the input. Lines (axis 0) and columns (axis 1) move independently."""

    fill: tuple[int, ...] | None = None  # for each channel, the value of what lies outside the input
    planar = False  # whether the result has its channels first

    def size(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    @abstractmethod
    def apply(self, frames: np.ndarray, new: New) -> np.ndarray:
        """Of (N, H, W, C). The result may be a view."""

    def origins(self, indices: np.ndarray, axis: int, length: int) -> np.ndarray:
        """Where on an axis of the input, of this length, these indices of the result lie: (indices, 1 or N)."""
        return indices

    def looks_up(self, frames: np.ndarray, dtype: np.dtype) -> bool:
        """Whether `look_up` takes these frames, and is faster than `apply` and then arithmetic."""
        return False

    def look_up(self, frames: np.ndarray, tables: np.ndarray, result: np.ndarray) -> None:
        """`apply`, which also replaces each uint8 level by its entry in its channel's table."""
        raise NotImplementedError


class Pixels:
    def __init__(self, rows: np.ndarray, *, column: bool = False, compiled: bool = False) -> None:
        self.shape = rows.shape  # with all that is noted
        self._rows = self._given = rows  # never written to
        self._column = column
        self._compiled = compiled
        self._moves: list[tuple[Move, tuple[int, int]]] = []  # each with the size of its input
        self._casts: list[TypedOperations] = []
        self._axis: int | None = None  # along which the arithmetic differs, counted from the end

    @property
    def dtype(self) -> np.dtype:
        return self._casts[-1].dtype if self._casts else self._rows.dtype

    @property
    def size(self) -> tuple[int, int]:
        """Height and width, taking the images for (H, W) or (..., H, W, C)."""
        return self.shape[1:] if len(self.shape) == 3 else self.shape[-3:-1]

    @property
    def channels(self) -> int:
        return 1 if len(self.shape) == 3 else self.shape[-1]

    def move(self, move: Move) -> None:
        if self._planar or self._axis not in (None, -1) or (move.fill and self._casts):
            self.settle()
        self._moves.append((move, self.size))
        size = move.size(*self.size)
        if move.planar:
            self.shape, self._axis = (self.shape[0], self.channels, *size), self._axis and -3
        else:
            self.shape = (self.shape[0], *size) if len(self.shape) == 3 else (*self.shape[:-3], *size, self.shape[-1])

    def cast(self, dtype: Any) -> None:
        if not self._casts or self.dtype != dtype:
            self._casts.append(TypedOperations(np.dtype(dtype), []))

    def compute(self, operation: np.ufunc, operands: tuple[float, ...], axis: int | None = None) -> None:
        """`operation(value, operand)`, in the present type. Several operands are one for each index of `axis`."""
        if len(operands) > 1:
            if self._axis not in (None, axis):
                self.settle()
            self._axis = axis
        self.cast(self.dtype)
        self._casts[-1].operations.append((operation, operands))

    def replace(self, rows: np.ndarray) -> None:
        """Go on with what has been made of `settle()`."""
        self._rows, self.shape, self._moves, self._casts, self._axis = rows, rows.shape, [], [], None

    def settle(self, new: New | None = None) -> np.ndarray:
        """The images as they are by now. It may be a view of the input."""
        new = new or self._scratch
        kernels = self._compiled and self.suits_kernel and load_kernels(KERNELS)
        self.replace(self._by_kernel(kernels, new) if kernels else self._plainly(new))
        return self._rows

    def result(self) -> np.ndarray:
        """A new, contiguous array."""
        rows = self.settle(self.new)
        if rows.flags.c_contiguous and rows.size and not np.may_share_memory(rows, self._given):
            return rows
        result = self.new(rows.shape, rows.dtype)
        result[...] = rows
        return result

    def write(self, result: np.ndarray) -> None:
        """Into a contiguous array of this shape and type."""
        rows = self.settle(lambda shape, dtype: result.reshape(shape))
        if not np.may_share_memory(rows, result):
            result[...] = rows

    def new(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """For what may be the result. That of a column lies in the ring."""
        return self._scratch(shape, dtype, empty if self._column else np.empty)

    def _scratch(self, shape: tuple[int, ...], dtype: Any, new: New = np.empty) -> np.ndarray:
        if self._column and prod(shape) * np.dtype(dtype).itemsize > COLUMN_BYTES:
            raise RuntimeError("too large for one block")
        return new(shape, dtype)

    @property
    def _planar(self) -> bool:
        return bool(self._moves) and self._moves[-1][0].planar

    def _plainly(self, new: New) -> np.ndarray:
        rows = as_frames(self._rows) if self._moves else self._rows
        for number, (move, _) in enumerate(self._moves, 1):
            if number == len(self._moves) and self._has_tables and move.looks_up(rows, self.dtype):
                move.look_up(rows, self._tables(rows.shape[3]), result := new(self.shape, self.dtype))
                return result
            rows = move.apply(rows, new if number == len(self._moves) and not self._casts else self._scratch)
        if not self._casts:
            return rows.reshape(self.shape)
        result, axis = new(self.shape, self.dtype), self._axis
        channels, run = (1, rows.size) if axis is None else (self.shape[axis], prod(self.shape[axis:][1:]))
        compute(rows.reshape(-1), self._casts, channels, run, result.reshape(-1))
        return result

    @property
    def _has_tables(self) -> bool:
        """Whether there is arithmetic, and it depends only on a uint8 level and its channel."""
        return self._rows.dtype == np.uint8 and bool(self._casts) and self._axis in (None, -3 if self._planar else -1)

    def _tables(self, channels: int) -> np.ndarray:
        tables = np.empty((channels, len(_LEVELS)), self.dtype)
        with np.errstate(invalid="ignore"):  # it may concern a level that no pixel has
            compute(np.tile(_LEVELS, channels), self._casts, channels, len(_LEVELS), tables.reshape(-1))
        return tables

    @property
    def suits_kernel(self) -> bool:
        """Moves alone, or arithmetic alone, are as fast without it."""
        return (
            self._has_tables
            and any(not move.planar for move, _ in self._moves)
            and len({move.fill for move, _ in self._moves if move.fill}) <= 1
            and self.dtype.itemsize <= 8
        )

    def _by_kernel(self, kernels: Any, new: New) -> np.ndarray:
        frames, result = as_frames(self._rows), new(self.shape, self.dtype)
        made = result.transpose(0, 2, 3, 1) if self._planar else as_frames(result)
        count, height, width, channels = made.shape
        tables = self._tables(channels)
        fill = np.array(next((move.fill for move, _ in self._moves if move.fill), [0] * channels), np.uint8)
        ys, xs = self._origins(count, 0, height), self._origins(count, 1, width)
        bits = f"u{self.dtype.itemsize}"
        kernels.gather(frames, ys, xs, fill, tables.view(bits), made.view(bits), np.empty((2, width), np.int64))
        return result

    def _origins(self, count: int, axis: int, length: int) -> np.ndarray:
        """Each line or column of the result, followed back through the moves to the input, or to -1 in a border."""
        indices: np.ndarray = np.arange(length, dtype=np.int32)[:, None]
        inside: Any = True
        for move, size in reversed(self._moves):
            indices = move.origins(indices, axis, size[axis])
            if move.fill:
                within = (indices >= 0) & (indices < size[axis])
                indices, inside = indices * within, inside & within
        origins = np.empty((count, length), np.int32)
        origins.T[...] = (indices + 1) * inside - 1
        return origins


def as_frames(rows: np.ndarray) -> np.ndarray:
    """(N, H, W) or (N, ..., H, W, C) as (frames, H, W, C)."""
    return rows[..., None] if rows.ndim == 3 else rows.reshape(-1, *rows.shape[-3:])
