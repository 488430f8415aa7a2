"""Images in another layout or type."""

from typing import Any

import numpy as np

from streamlib._base import dtypes
from streamlib.transforms import TypeCast
from streamlib.transforms.pixels import Pixels

from .base import ImageTransform, StackTransform
from .libraries import Image
from .moves import Planes


class HWC2CHW(StackTransform):
    """Put the channels first: (H, W, C) becomes (C, H, W).

    An image of shape (H, W) stays as it is. A PIL image becomes an array.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.HWC2CHW()(image).shape
        (3, 40, 60)
    """

    def _stack(self, params: Any, pixels: Pixels) -> None:
        if len(pixels.shape) == 4:
            pixels.move(Planes())


class ToTensor(StackTransform):
    """Turn an (H, W, C) or (H, W) array, or a PIL image, into a (C, H, W) array divided by 255.

    Args:
        output_type: The result's type.

    Example:
        >>> ds.vision.ToTensor()(np.array([[0, 255]], np.uint8)).tolist()
        [[[0.0, 1.0]]]
    """

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = dtypes.to_numpy(output_type)
        if self.output_type.kind not in "buif":
            raise TypeError(f"output_type must be a type of real numbers, got {output_type!r}.")

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.cast(np.float32)
        pixels.compute(np.multiply, (1 / 255,))
        pixels.cast(self.output_type)
        pixels.move(Planes())


class ToPIL(ImageTransform):
    """Turn an array of shape (H, W), or (H, W, C) with up to 4 channels, into a PIL image.

    With several channels it must be uint8. Between two maps a PIL image always becomes an array again.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.ToPIL()(image).size
        (60, 40)
    """

    def _array(self, params: Any, image: np.ndarray) -> Image.Image:
        channels = np.atleast_3d(image).shape[2]
        if channels > 4:
            raise ValueError(f"ToPIL: The channel of input image should not exceed 4, got shape {image.shape}.")
        if image.dtype != np.uint8 and (channels > 1 or image.dtype in (np.int64, np.uint64, np.float16)):
            raise TypeError(f"ToPIL: {image.dtype} of shape {image.shape} is not supported. Cast it to uint8.")
        return Image.fromarray((image if channels > 1 else image.reshape(image.shape[:2])).copy())

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return image.copy()


class ToType(TypeCast):
    """Convert an image to another type, as `transforms.TypeCast` does.

    A PIL image becomes an array.

    Args:
        data_type: The new type: streamlib's, such as `ds.float32`, or NumPy's.
    """
