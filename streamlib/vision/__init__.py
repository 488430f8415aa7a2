"""Image transforms, for `map` or to be called directly. They need the extra `vision`."""

from streamlib._base import compat

from .color import RandomColorAdjust, RandomGrayscale, RandomSharpness
from .convert import HWC2CHW, ToPIL, ToTensor, ToType
from .crop import CenterCrop, Crop, RandomCrop
from .decoding import Decode
from .enums import Border, ImageBatchFormat, Inter
from .erase import CutOut, RandomErasing
from .flip import HorizontalFlip, RandomHorizontalFlip, RandomVerticalFlip, VerticalFlip
from .mix import CutMixBatch, MixUpBatch
from .normalize import Normalize, NormalizePad, Rescale
from .padding import Pad
from .resize import RandomCropDecodeResize, RandomResize, RandomResizedCrop, Resize
from .rotation import RandomRotation

__all__ = [
    "HWC2CHW",
    "Border",
    "CenterCrop",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "HorizontalFlip",
    "ImageBatchFormat",
    "Inter",
    "MixUpBatch",
    "Normalize",
    "NormalizePad",
    "Pad",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSharpness",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
    "ToPIL",
    "ToTensor",
    "ToType",
    "VerticalFlip",
]

__getattr__ = compat.module_getattr("vision")
