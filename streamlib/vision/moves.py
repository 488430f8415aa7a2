"""The ways in which transforms move pixels. A corner or a choice is one for all rows, or an array of one for each."""

from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamlib.transforms.pixels import Move, New

from .arguments import Margins
from .enums import Border
from .libraries import cv2


class Window(Move):
    def __init__(self, top: Any, left: Any, size: tuple[int, int]) -> None:
        self._corner = top, left
        self._size = size

    def size(self, height: int, width: int) -> tuple[int, int]:
        return self._size

    def apply(self, frames: np.ndarray, new: New) -> np.ndarray:
        (top, left), (height, width) = self._corner, self._size
        if isinstance(top, int):
            return frames[:, top : top + height, left : left + width]
        windows = sliding_window_view(frames, (1, height, width, frames.shape[3]))
        return windows[np.arange(len(frames)), top, left, 0, 0]

    def origins(self, indices: np.ndarray, axis: int, length: int) -> np.ndarray:
        return indices + np.asarray(self._corner[axis], np.int32)


class Mirror(Move):
    def __init__(self, axis: int, chosen: Any = True) -> None:
        self._axis = axis
        self._chosen = chosen

    def apply(self, frames: np.ndarray, new: New) -> np.ndarray:
        if isinstance(self._chosen, bool):
            return self._mirrored(frames) if self._chosen else frames
        result = new(frames.shape, frames.dtype)
        if _are_large(frames):
            for frame, made, chosen in zip(frames[:, None], result[:, None], self._chosen.tolist(), strict=True):
                made[...] = self._mirrored(frame) if chosen else frame
            return result
        result[...] = frames
        if self._chosen.any():
            result[self._chosen] = self._mirrored(frames[self._chosen])
        return result

    def _mirrored(self, frames: np.ndarray) -> np.ndarray:
        """OpenCV, given the frames as one tall image, is many times faster than a copy of the reversed view."""
        if self._axis == 0 or frames.dtype not in (np.uint8, np.float32) or frames.shape[3] > 4:
            return np.flip(frames, 1 + self._axis)
        return cv2.flip(frames.reshape(-1, *frames.shape[2:]), 1).reshape(frames.shape)

    def origins(self, indices: np.ndarray, axis: int, length: int) -> np.ndarray:
        if axis != self._axis:
            return indices
        return np.where(self._chosen, length - 1 - indices, indices)


class Surround(Move):
    def __init__(self, margins: Margins, colour: tuple[int, ...], mode: Border, channels: int) -> None:
        self._widths = (margins.top, margins.bottom), (margins.left, margins.right)
        self._mode = cast(Any, mode.value)
        self.fill = fill_levels(colour, channels) if mode is Border.CONSTANT else None

    def size(self, height: int, width: int) -> tuple[int, int]:
        return height + sum(self._widths[0]), width + sum(self._widths[1])

    def apply(self, frames: np.ndarray, new: New) -> np.ndarray:
        count, height, width, channels = frames.shape
        padded = new((count, *self.size(height, width), channels), frames.dtype)
        if self.fill is None:
            padded[...] = np.pad(frames, ((0, 0), *self._widths, (0, 0)), self._mode)
            return padded
        (top, _), (left, _) = self._widths
        line = np.array(self.fill).astype(frames.dtype)
        padded[...] = line[0] if len(set(self.fill)) == 1 else np.tile(line, (padded.shape[2], 1))
        padded[:, top : top + height, left : left + width] = frames
        return padded

    def origins(self, indices: np.ndarray, axis: int, length: int) -> np.ndarray:
        if self.fill is None:
            return np.pad(np.arange(length, dtype=np.int32), self._widths[axis], self._mode)[indices]
        return indices - self._widths[axis][0]


class Planes(Move):
    """(N, H, W, C) to (N, C, H, W)."""

    planar = True

    def apply(self, frames: np.ndarray, new: New) -> np.ndarray:
        count, height, width, channels = frames.shape
        if frames.dtype != np.uint8 or not 1 < channels <= 4:
            return frames.transpose(0, 3, 1, 2)
        planes = new((count, channels, height * width), np.uint8)  # OpenCV splits bytes several times faster
        cv2.split(frames.reshape(count, -1, channels), [planes[:, channel] for channel in range(channels)])
        return planes.reshape(count, channels, height, width)

    def looks_up(self, frames: np.ndarray, dtype: np.dtype) -> bool:
        return _are_large(frames) and frames.shape[3] <= 4 and dtype == np.float32

    def look_up(self, frames: np.ndarray, tables: np.ndarray, result: np.ndarray) -> None:
        for frame, planes in zip(frames, result, strict=True):
            for levels, table, plane in zip(cv2.split(frame), tables, planes, strict=True):
                cv2.LUT(levels, table, plane)


def _are_large(frames: np.ndarray) -> bool:
    """Whether a call for each frame costs less than another pass over them all."""
    return frames.shape[1] * frames.shape[2] >= 128 * 128


def fill_levels(fill: tuple[int, ...], channels: int) -> tuple[int, ...]:
    """`fill_value` for each channel of an array."""
    if channels == 3:
        return fill
    if channels > 1 and len(set(fill)) > 1:
        raise RuntimeError(f"fill_value {fill} is for 3 channels, but the image has {channels}. Pass one number.")
    return fill[:1] * channels
