"""The choices that image transforms take."""

from enum import IntEnum, StrEnum


class Inter(IntEnum):
    """How pixels are interpolated.

    `NEAREST`, `LINEAR` (also `BILINEAR`), `CUBIC` (also `BICUBIC`) and `AREA` are OpenCV's filters for arrays, and
    Pillow's for PIL images. `ANTIALIAS` and `PILCUBIC` are always Pillow's Lanczos and bicubic filters. Those two only
    resize, and take arrays of uint8 only.
    """

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class Border(StrEnum):
    """What padding holds.

    `CONSTANT` is `fill_value`, and `EDGE` repeats the outermost pixel. `REFLECT` is a mirror image without that pixel,
    and `SYMMETRIC` is one with it. The values are the modes of `numpy.pad`.
    """

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class AutoAugmentPolicy(StrEnum):
    """The data set on which the subpolicies of `AutoAugment` were learned: `IMAGENET`, `CIFAR10` or `SVHN`."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class ImageBatchFormat(IntEnum):
    """The order of a batch's axes: `NHWC` has the channels last, and `NCHW` has them before the height and width."""

    NHWC = 0
    NCHW = 1
