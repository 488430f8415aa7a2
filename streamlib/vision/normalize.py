"""Arithmetic on pixels."""

from functools import lru_cache
from math import prod

import numpy as np

from .. import checks
from ..randomness import Draws
from . import arguments
from .arguments import Floats
from .base import New, StackTransform

# Broadcasting over the three channels of a pixel is slow. So Normalize takes flat chunks, which stay in the cache.
_CHUNK = 1 << 15


class Rescale(StackTransform):
    """image * rescale + shift, as float32."""

    _most_axes = 32

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale = arguments.number("rescale", rescale)
        self.shift = arguments.number("shift", shift)

    def _check(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if dtype.kind not in "buif":
            raise self._fault(f"the input must be numbers, got {dtype}.")

    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        result = new(rows.shape, np.float32)
        result[...] = rows
        result *= np.float32(self.rescale)
        result += np.float32(self.shift)
        return result


class Normalize(StackTransform):
    """(image - mean) / std, as float32, with one mean and std for each channel or one for all."""

    _most_axes = 32

    def __init__(self, mean: Floats, std: Floats, is_hwc: bool = True) -> None:
        form = "a list or tuple, with a number for each channel"
        self.mean = tuple(arguments.number("mean", each, 0, 255) for each in arguments.items("mean", mean, form))
        self.std = tuple(arguments.positive("std", each, 255) for each in arguments.items("std", std, form))
        if len(self.mean) != len(self.std):
            raise ValueError(f"Length of mean and std must be equal, got {len(self.mean)} and {len(self.std)}.")
        self.is_hwc = checks.flag("is_hwc", is_hwc)

    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        channels = 1 if rows.ndim == 3 else rows.shape[-1 if self.is_hwc else -3]
        if len(self.mean) not in (1, channels):
            raise self._fault(
                f"number of channels does not match the size of mean and std: with is_hwc={self.is_hwc}, shape "
                f"{rows.shape[1:]} has {channels}, not {len(self.mean)}. After ToTensor or HWC2CHW, pass is_hwc=False."
            )
        result = new(rows.shape, self._precision(rows.dtype))
        run = 1 if self.is_hwc or len(self.mean) == 1 else prod(rows.shape[-2:])  # values in a row with one mean
        if run > _CHUNK // 8:
            mean, std = _pattern(self.mean, self.std, 1, result.dtype)[:, :channels, None, None]
            for image, out in zip(rows, result, strict=True):
                _normalize(image, mean, std, out)
            return result
        mean, std = _pattern(self.mean, self.std, run, result.dtype)
        given, made = rows.reshape(-1), result.reshape(-1)
        for start in range(0, len(made), len(mean)):
            out = made[start : start + len(mean)]
            _normalize(given[start : start + len(mean)], mean[: len(out)], std[: len(out)], out)
        return result

    def _precision(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float32)


class NormalizePad(Normalize):
    """`Normalize`, and one more channel of zeros."""

    _most_axes = 3

    def __init__(self, mean: Floats, std: Floats, dtype: str = "float32", is_hwc: bool = True) -> None:
        super().__init__(mean, std, is_hwc)
        self.dtype = checks.choice("dtype", dtype, ["float32", "float16"])

    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        axis = 3 if self.is_hwc else 1
        values = super()._stack(draws, rows if rows.ndim == 4 else np.expand_dims(rows, axis), new)
        shape = list(values.shape)
        shape[axis] += 1
        result = new(tuple(shape), self.dtype)
        for plane, channel in zip(np.moveaxis(result, axis, 0), [*np.moveaxis(values, axis, 0), 0], strict=True):
            plane[...] = channel
        return result


def _normalize(values: np.ndarray, mean: np.ndarray, std: np.ndarray, out: np.ndarray) -> None:
    out[...] = values
    out -= mean
    out /= std


@lru_cache(32)
def _pattern(mean: tuple[float, ...], std: tuple[float, ...], run: int, dtype: np.dtype) -> np.ndarray:
    """The mean and the std of each value in a chunk."""
    period = np.array([mean, std], dtype).repeat(run, axis=1)
    return np.tile(period, -(-_CHUNK // period.shape[1]))
