"""Mirror images."""

from streamlib._base.randomness import Draws
from streamlib.transforms.pixels import Pixels

from . import arguments
from .base import FrameTransform
from .libraries import Image
from .moves import Mirror


class HorizontalFlip(FrameTransform):
    """Swap left and right."""

    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        pixels.move(Mirror(1))


class VerticalFlip(FrameTransform):
    """Swap top and bottom."""

    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        pixels.move(Mirror(0))


class _RandomFlip(FrameTransform):
    _random = _several = True
    _direction: Image.Transpose

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = arguments.number("prob", prob, 0, 1)

    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        axis = 1 if self._direction is Image.Transpose.FLIP_LEFT_RIGHT else 0
        pixels.move(Mirror(axis, draws.uniform() < self.prob))

    def _pil(self, draws: Draws, image: Image.Image) -> Image.Image:
        return image.transpose(self._direction) if draws.uniform() < self.prob else image.copy()


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `prob`."""

    _direction = Image.Transpose.FLIP_LEFT_RIGHT


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `prob`."""

    _direction = Image.Transpose.FLIP_TOP_BOTTOM
