"""Mirror images."""

from typing import Any

from streamlib._base.randomness import Draws
from streamlib.transforms.pixels import Pixels

from . import arguments
from .base import StackTransform
from .libraries import Image
from .moves import Mirror


class HorizontalFlip(StackTransform):
    """Swap left and right."""

    _takes_frames = True

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.move(Mirror(1))


class VerticalFlip(StackTransform):
    """Swap top and bottom."""

    _takes_frames = True

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.move(Mirror(0))


class _RandomFlip(StackTransform):
    _takes_frames = True
    _image_columns = "any"
    _direction: Image.Transpose

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = arguments.number("prob", prob, 0, 1)

    def _draw_params(self, draws: Draws, height: int, width: int) -> Any:
        return draws.uniform() < self.prob

    def _stack(self, params: Any, pixels: Pixels) -> None:
        axis = 1 if self._direction is Image.Transpose.FLIP_LEFT_RIGHT else 0
        pixels.move(Mirror(axis, params))

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return image.transpose(self._direction) if params else image.copy()


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `prob`."""

    _direction = Image.Transpose.FLIP_LEFT_RIGHT


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `prob`."""

    _direction = Image.Transpose.FLIP_TOP_BOTTOM
