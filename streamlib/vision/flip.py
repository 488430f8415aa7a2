"""Mirror images."""

from typing import Any

from streamlib._base.randomness import Draws
from streamlib.transforms.pixels import Pixels

from . import arguments
from .base import StackTransform
from .libraries import Image
from .moves import Mirror


class HorizontalFlip(StackTransform):
    """Swap left and right.

    A PIL image becomes an array. It also takes frames, (..., H, W, C), and treats them all alike.

    Example:
        >>> ds.vision.HorizontalFlip()(np.array([[1, 2]])).tolist()
        [[2, 1]]
    """

    _takes_frames = True

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.move(Mirror(1))


class VerticalFlip(StackTransform):
    """Swap top and bottom.

    A PIL image becomes an array. It also takes frames, (..., H, W, C), and treats them all alike.
    """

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
    """Swap left and right in some rows.

    A PIL image stays a PIL image. Several input columns, such as an image and its mask, are changed alike. It also
    takes frames, (..., H, W, C), and treats them all alike. After `batch`, it therefore draws once for the whole batch.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.

    Example:
        >>> ds.vision.RandomHorizontalFlip(prob=1.0)(np.array([[1, 2]])).tolist()
        [[2, 1]]
    """

    _direction = Image.Transpose.FLIP_LEFT_RIGHT


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom in some rows.

    A PIL image stays a PIL image. Several input columns, such as an image and its mask, are changed alike. It also
    takes frames, (..., H, W, C), and treats them all alike. After `batch`, it therefore draws once for the whole batch.

    Args:
        prob: The probability, from 0 to 1, that a row is changed.
    """

    _direction = Image.Transpose.FLIP_TOP_BOTTOM
