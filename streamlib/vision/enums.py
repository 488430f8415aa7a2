"""The choices that image transforms take."""

from enum import IntEnum, StrEnum


class Inter(IntEnum):
    """How pixels are interpolated."""

    NEAREST = 0
    ANTIALIAS = 1  # Pillow's Lanczos filter
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5  # Pillow's bicubic filter, also for arrays


class Border(StrEnum):
    """What padding holds. The values are the modes of `numpy.pad`."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"  # a mirror image, without the edge
    SYMMETRIC = "symmetric"  # a mirror image that repeats the edge


class ImageBatchFormat(IntEnum):
    """The order of a batch's axes."""

    NHWC = 0
    NCHW = 1
