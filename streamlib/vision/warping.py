"""What the transforms that turn, shear and shift an image share."""

from typing import Any

import numpy as np

from streamlib.transforms.arrays import fault

from . import arguments
from .base import INTERPOLATED, ImageTransform
from .enums import Inter
from .libraries import Image, cv2
from .moves import fill_levels
from .resize import OPENCV_FILTERS, PILLOW_FILTERS


def warp_filter(name: str, value: Any) -> Inter:
    if arguments.member(name, value, Inter) not in OPENCV_FILTERS:
        raise ValueError(f"{name}: Inter.{value.name} is only for resizing. Pass Inter.BICUBIC.")
    return value


def pillow_filter(owner: ImageTransform, resample: Inter) -> Image.Resampling:
    if resample is Inter.AREA:
        raise fault(owner, "Inter.AREA is not supported with PIL input. Pass Inter.BILINEAR.")
    return PILLOW_FILTERS[resample]


def warped(
    owner: ImageTransform,
    image: np.ndarray,
    matrix: np.ndarray,
    size: tuple[int, ...],
    resample: Inter,
    colour: tuple[int, ...],
) -> np.ndarray:
    """`matrix` takes an (x, y, 1) of the image to its (x, y) in the result, whose height and width are `size`."""
    if image.dtype not in INTERPOLATED and (resample is not Inter.NEAREST or image.dtype != np.int32):
        raise fault(owner, f"Inter.{resample.name} cannot turn {image.dtype}. Cast it to uint8 or float32.")
    fill = (fill_levels(colour, np.atleast_3d(image).shape[2]) * 4)[:4]
    result = cv2.warpAffine(image, matrix, size[::-1], flags=OPENCV_FILTERS[resample], borderValue=fill)
    return result.reshape(*size, *image.shape[2:])
