"""The transforms that behaved differently under MindSpore's old paths, `c_transforms` and `py_transforms`."""

from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import recipe_of

from . import arguments, convert, crop, decoding, erase, normalize, padding
from .arguments import Floats, Margins


class Decode(decoding.Decode):
    def __init__(self, rgb: bool = True) -> None:
        if not checks.flag("rgb", rgb):
            raise ValueError("rgb=False is not supported: images decode to RGB. Reverse the channels afterwards.")
        super().__init__()

    def _recipe(self) -> Recipe:
        return recipe_of(self, rgb=True)


class PyDecode(decoding.Decode):
    def __init__(self) -> None:
        super().__init__(to_pil=True)


class PyNormalize(normalize.Normalize):
    def __init__(self, mean: Floats, std: Floats) -> None:
        super().__init__(mean, std, is_hwc=False)

    def _precision(self, given: np.dtype) -> np.dtype:
        if given.kind != "f":
            raise fault(self, f"Unsupported image datatype {given}. Apply ToTensor first.")
        return given


class PyNormalizePad(normalize.NormalizePad):
    def __init__(self, mean: Floats, std: Floats, dtype: str = "float32") -> None:
        super().__init__(mean, std, dtype, is_hwc=False)


class PyToType(convert.ToType):
    def __init__(self, output_type: Any) -> None:
        super().__init__(output_type)

    def _recipe(self) -> Recipe:
        return recipe_of(self, output_type=self.data_type)


class Cutout(erase.CutOut):
    """Channels first, and each square's centre lies in the image."""

    def __init__(self, length: int, num_patches: int = 1) -> None:
        super().__init__(length, num_patches, is_hwc=False)

    def _span(self, draws: Draws, side: int) -> slice:
        centre = draws.below(side + 1)
        return slice(max(centre - self.length // 2, 0), centre + self.length // 2)


def _old_margins(value: Any) -> Margins:
    """A pair was (left and top, right and bottom)."""
    sides = arguments.margins(value)
    return Margins(sides.left, sides.left, sides.top, sides.top) if np.size(value) == 2 else sides


class Pad(padding.Pad):
    _margins = staticmethod(_old_margins)


class RandomCrop(crop.RandomCrop):
    _margins = staticmethod(_old_margins)


C_TRANSFORMS: dict[str, type] = {"Decode": Decode, "Pad": Pad, "RandomCrop": RandomCrop}
PY_TRANSFORMS: dict[str, type] = {
    "Cutout": Cutout,
    "Decode": PyDecode,
    "Normalize": PyNormalize,
    "NormalizePad": PyNormalizePad,
    "Pad": Pad,
    "RandomCrop": RandomCrop,
    "ToType": PyToType,
}
