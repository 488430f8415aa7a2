"""Arithmetic on pixels."""

from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib.transforms.arrays import fault
from streamlib.transforms.pixels import Pixels

from . import arguments
from .arguments import Floats
from .base import StackTransform


class Rescale(StackTransform):
    """Compute `image * rescale + shift`, as float32.

    It takes numbers of any shape. A PIL image becomes an array.

    Args:
        rescale: The factor.
        shift: What is added afterwards.

    Example:
        >>> ds.vision.Rescale(0.5, 1.0)(np.array([[2, 4]])).tolist()
        [[2.0, 3.0]]
    """

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale = arguments.number("rescale", rescale)
        self.shift = arguments.number("shift", shift)

    def _checked_size(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        if dtype.kind not in "buif":
            raise fault(self, f"the input must be numbers, got {dtype}.")
        return 0, 0  # it takes any shape

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.cast(np.float32)
        pixels.compute(np.multiply, (self.rescale,))
        pixels.compute(np.add, (self.shift,))


class Normalize(StackTransform):
    """Compute `(image - mean) / std` for each channel, as float32.

    A PIL image becomes an array. It also takes frames, (..., H, W, C), and treats them all alike.

    Args:
        mean: A list with the mean of each channel, or with one for all. Each is from 0 to 255.
        std: A list of as many standard deviations. Each is above 0 and at most 255.
        is_hwc: Whether the channels are the last axis. Pass False after `ToTensor` or `HWC2CHW`.

    Example:
        >>> ds.vision.Normalize([10, 20, 30], [2, 2, 2])(np.full((1, 1, 3), 20)).tolist()
        [[[5.0, 0.0, -5.0]]]
    """

    _takes_frames = True

    def __init__(self, mean: Floats, std: Floats, is_hwc: bool = True) -> None:
        form = "a list or tuple, with a number for each channel"
        self.mean = tuple(arguments.number("mean", each, 0, 255) for each in arguments.items("mean", mean, form))
        self.std = tuple(arguments.positive("std", each, 255) for each in arguments.items("std", std, form))
        if len(self.mean) != len(self.std):
            raise ValueError(f"Length of mean and std must be equal, got {len(self.mean)} and {len(self.std)}.")
        self.is_hwc = checks.flag("is_hwc", is_hwc)

    def _stack(self, params: Any, pixels: Pixels) -> None:
        self._channels(pixels.shape[1:])
        self._normalize(pixels, self.mean, self.std)

    @property
    def _axis(self) -> int:
        return -1 if self.is_hwc else -3

    def _channels(self, shape: tuple[int, ...]) -> int:
        channels = 1 if len(shape) == 2 else shape[self._axis]
        if len(self.mean) not in (1, channels):
            raise fault(
                self,
                f"number of channels does not match the size of mean and std: with is_hwc={self.is_hwc}, shape "
                f"{shape} has {channels}, not {len(self.mean)}. After ToTensor or HWC2CHW, pass is_hwc=False.",
            )
        return channels

    def _normalize(self, pixels: Pixels, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        pixels.cast(self._precision(pixels.dtype))
        pixels.compute(np.subtract, mean, self._axis)
        pixels.compute(np.divide, std, self._axis)

    def _precision(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float32)


class NormalizePad(Normalize):
    """Do `Normalize`, and add a channel of zeros.

    With the channels last, each pixel gets one more value. MindSpore puts all the zeros at the end, which scrambles the
    pixels. A PIL image becomes an array.

    Args:
        mean: A list with the mean of each channel, or with one for all. Each is from 0 to 255.
        std: A list of as many standard deviations. Each is above 0 and at most 255.
        dtype: The result's type: "float32" or "float16".
        is_hwc: Whether the channels are the last axis. Pass False after `ToTensor` or `HWC2CHW`.
    """

    _takes_frames = False

    def __init__(self, mean: Floats, std: Floats, dtype: str = "float32", is_hwc: bool = True) -> None:
        super().__init__(mean, std, is_hwc)
        self.dtype = checks.choice("dtype", dtype, ["float32", "float16"])

    def _stack(self, params: Any, pixels: Pixels) -> None:
        """The new channel is added first, and has mean 0 and std 1."""
        rows = pixels.settle()
        rows = rows if rows.ndim == 4 else np.expand_dims(rows, self._axis)
        times = self._channels(rows.shape[1:]) // len(self.mean)
        shape = list(rows.shape)
        shape[self._axis] += 1
        padded = np.empty(shape, rows.dtype)
        planes = [*np.moveaxis(rows, self._axis, 0), 0]
        for plane, channel in zip(np.moveaxis(padded, self._axis, 0), planes, strict=True):
            plane[...] = channel
        pixels.replace(padded)
        self._normalize(pixels, (*self.mean * times, 0.0), (*self.std * times, 1.0))
        pixels.cast(self.dtype)
