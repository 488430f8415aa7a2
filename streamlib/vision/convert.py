"""Images in another layout or type."""

from typing import Any

import numpy as np

from .. import dtype
from ..randomness import Draws
from ..transforms import TypeCast
from .base import ImageTransform, New, StackTransform, copy
from .libraries import Image, cv2


class HWC2CHW(StackTransform):
    """(H, W, C) to (C, H, W). An image of shape (H, W) stays as it is."""

    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        return copy(rows, new) if rows.ndim == 3 else _planes(rows, rows.dtype, new)


class ToTensor(StackTransform):
    """(H, W, C) or (H, W) to (C, H, W), divided by 255."""

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = dtype.to_numpy(output_type)
        if self.output_type.kind not in "buif":
            raise TypeError(f"output_type must be a type of real numbers, got {output_type!r}.")

    def _stack(self, draws: Draws, rows: np.ndarray, new: New) -> np.ndarray:
        scaled = _planes(rows[..., None] if rows.ndim == 3 else rows, np.float32, new)
        scaled *= np.float32(1 / 255)
        if self.output_type == np.float32:
            return scaled
        result = new(scaled.shape, self.output_type)
        result[...] = scaled
        return result


class ToPIL(ImageTransform):
    """An array of shape (H, W), or (H, W, C) with up to 4 channels, as a PIL image."""

    def _array(self, draws: Draws, image: np.ndarray) -> Image.Image:
        channels = np.atleast_3d(image).shape[2]
        if channels > 4:
            raise ValueError(f"ToPIL: The channel of input image should not exceed 4, got shape {image.shape}.")
        if image.dtype != np.uint8 and (channels > 1 or image.dtype in (np.int64, np.uint64, np.float16)):
            raise TypeError(f"ToPIL: {image.dtype} of shape {image.shape} is not supported. Cast it to uint8.")
        return Image.fromarray((image if channels > 1 else image.reshape(image.shape[:2])).copy())

    def _pil(self, draws: Draws, image: Image.Image) -> Image.Image:
        return image.copy()


class ToType(TypeCast):
    """`transforms.TypeCast`, under its name in this module."""


def _planes(rows: np.ndarray, kind: Any, new: New) -> np.ndarray:
    """(N, H, W, C) to (N, C, H, W). OpenCV splits bytes several times faster than NumPy."""
    count, height, width, channels = rows.shape
    result = new((count, channels, height, width), kind)
    if rows.dtype == np.uint8 and channels == 3:
        for channel, plane in enumerate(cv2.split(rows.reshape(-1, width, 3))):
            result[:, channel] = plane.reshape(count, height, width)
    else:
        result[...] = rows.transpose(0, 3, 1, 2)
    return result
