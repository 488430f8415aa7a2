"""Mirror images."""

import numpy as np

from ..randomness import Draws
from . import arguments
from .base import FrameTransform, New, copy
from .libraries import Image, cv2


class HorizontalFlip(FrameTransform):
    """Swap left and right."""

    def _frames(self, draws: Draws, frames: np.ndarray, new: New) -> np.ndarray:
        return copy(_mirrored(frames), new)


class VerticalFlip(FrameTransform):
    """Swap top and bottom."""

    def _frames(self, draws: Draws, frames: np.ndarray, new: New) -> np.ndarray:
        return copy(frames[:, ::-1], new)


class _RandomFlip(FrameTransform):
    _random = _several = True
    _direction: Image.Transpose

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = arguments.number("prob", prob, 0, 1)

    def _frames(self, draws: Draws, frames: np.ndarray, new: New) -> np.ndarray:
        chosen = draws.uniform() < self.prob
        if isinstance(chosen, bool):
            return copy(self._flipped(frames) if chosen else frames, new)
        result = copy(frames, new)
        if chosen.any():
            result[chosen] = self._flipped(frames[chosen])
        return result

    def _flipped(self, frames: np.ndarray) -> np.ndarray:
        return _mirrored(frames) if self._direction is Image.Transpose.FLIP_LEFT_RIGHT else frames[:, ::-1]

    def _pil(self, draws: Draws, image: Image.Image) -> Image.Image:
        return image.transpose(self._direction) if draws.uniform() < self.prob else image.copy()


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `prob`."""

    _direction = Image.Transpose.FLIP_LEFT_RIGHT


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `prob`."""

    _direction = Image.Transpose.FLIP_TOP_BOTTOM


def _mirrored(frames: np.ndarray) -> np.ndarray:
    """OpenCV, given the frames as one tall image, is many times faster than a copy of the reversed view."""
    if frames.dtype not in (np.uint8, np.float32) or frames.shape[3] > 4:
        return frames[:, :, ::-1]
    return cv2.flip(frames.reshape(-1, *frames.shape[2:]), 1).reshape(frames.shape)
