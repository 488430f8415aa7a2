"""Image transforms, for `map` or to be called directly. They need the extra `vision`.

An image is an array of shape (H, W, C) or (H, W), or a PIL image. Between two maps, a PIL image becomes an array. The
input is never changed, and the result is never a view of it. In a `map`, a row's random numbers depend on the seed, the
epoch and the row's position alone.

Unless a transform says otherwise, its types and shapes are those of MindSpore 2.10, and its pixels agree within one
grey level. Random transforms have the same distributions, but not the same draws. Many take more than MindSpore's do:
int64 masks, four channels, and arrays in place of PIL images. They run on the CPU, so there is no `.device()`.
"""

from streamlib._base import compat

from . import py_transforms_util as py_transforms_util
from .affine import Affine as Affine
from .affine import RandomAffine as RandomAffine
from .blur import GaussianBlur as GaussianBlur
from .boxes import BoundingBoxAugment as BoundingBoxAugment
from .boxes import RandomCropWithBBox as RandomCropWithBBox
from .boxes import RandomHorizontalFlipWithBBox as RandomHorizontalFlipWithBBox
from .boxes import RandomResizedCropWithBBox as RandomResizedCropWithBBox
from .boxes import RandomResizeWithBBox as RandomResizeWithBBox
from .boxes import RandomVerticalFlipWithBBox as RandomVerticalFlipWithBBox
from .boxes import ResizeWithBBox as ResizeWithBBox
from .color import AdjustBrightness as AdjustBrightness
from .color import AdjustContrast as AdjustContrast
from .color import AdjustHue as AdjustHue
from .color import AdjustSaturation as AdjustSaturation
from .color import AdjustSharpness as AdjustSharpness
from .color import Grayscale as Grayscale
from .color import RandomAdjustSharpness as RandomAdjustSharpness
from .color import RandomColor as RandomColor
from .color import RandomColorAdjust as RandomColorAdjust
from .color import RandomGrayscale as RandomGrayscale
from .color import RandomSharpness as RandomSharpness
from .convert import HWC2CHW as HWC2CHW
from .convert import ToPIL as ToPIL
from .convert import ToTensor as ToTensor
from .convert import ToType as ToType
from .crop import CenterCrop as CenterCrop
from .crop import Crop as Crop
from .crop import FiveCrop as FiveCrop
from .crop import RandomCrop as RandomCrop
from .crop import TenCrop as TenCrop
from .decoding import Decode as Decode
from .enums import AutoAugmentPolicy as AutoAugmentPolicy
from .enums import Border as Border
from .enums import ImageBatchFormat as ImageBatchFormat
from .enums import Inter as Inter
from .erase import CutOut as CutOut
from .erase import RandomErasing as RandomErasing
from .flip import HorizontalFlip as HorizontalFlip
from .flip import RandomHorizontalFlip as RandomHorizontalFlip
from .flip import RandomVerticalFlip as RandomVerticalFlip
from .flip import VerticalFlip as VerticalFlip
from .levels import AdjustGamma as AdjustGamma
from .levels import AutoContrast as AutoContrast
from .levels import Equalize as Equalize
from .levels import Invert as Invert
from .levels import Posterize as Posterize
from .levels import RandomAutoContrast as RandomAutoContrast
from .levels import RandomEqualize as RandomEqualize
from .levels import RandomInvert as RandomInvert
from .levels import RandomPosterize as RandomPosterize
from .levels import RandomSolarize as RandomSolarize
from .levels import Solarize as Solarize
from .mix import CutMixBatch as CutMixBatch
from .mix import MixUpBatch as MixUpBatch
from .normalize import Normalize as Normalize
from .normalize import NormalizePad as NormalizePad
from .normalize import Rescale as Rescale
from .padding import Pad as Pad
from .padding import PadToSize as PadToSize
from .policies import AutoAugment as AutoAugment
from .policies import RandAugment as RandAugment
from .policies import RandomSelectSubpolicy as RandomSelectSubpolicy
from .policies import TrivialAugmentWide as TrivialAugmentWide
from .resize import RandomCropDecodeResize as RandomCropDecodeResize
from .resize import RandomResize as RandomResize
from .resize import RandomResizedCrop as RandomResizedCrop
from .resize import Resize as Resize
from .rotation import RandomRotation as RandomRotation
from .rotation import Rotate as Rotate

__all__ = [name for name, value in globals().items() if callable(value)]  # the classes and functions above
__getattr__ = compat.module_getattr("vision")
