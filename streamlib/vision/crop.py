"""Parts of images."""

from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import Operation, Transform, recipe_of
from streamlib.transforms.fusion import Fused
from streamlib.transforms.pixels import Pixels

from . import arguments
from .arguments import Ints, Margins, Size
from .base import ImageTransform, StackTransform
from .decoding import Box, Decode, array_decoder
from .enums import Border
from .libraries import Image, ImageOps
from .moves import Surround, Window
from .padding import pad_pil
from .resize import OPENCV_FILTERS, Resize


class Crop(StackTransform):
    """Take a fixed part of an image. A part that reaches outside the image is an error.

    A PIL image becomes an array. It also takes frames, (..., H, W, C), and treats them all alike.

    Args:
        coordinates: The (y, x) of the part's top left corner.
        size: The result's (height, width), or one number for both.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.Crop((5, 10), (8, 16))(image).shape
        (8, 16, 3)
    """

    _takes_frames = True

    def __init__(self, coordinates: Size, size: Size) -> None:
        corner = arguments.items("coordinates", coordinates, "a pair (y, x)", 2)
        self.coordinates = tuple(checks.integer("coordinates", index, 0) for index in corner)
        self.size = arguments.size(size)

    def _stack(self, params: Any, pixels: Pixels) -> None:
        (top, left), (height, width) = self.coordinates, self.size
        if top + height > pixels.size[0] or left + width > pixels.size[1]:
            raise fault(
                self, f"a crop of {self.size} at {self.coordinates} exceeds the boundary of the image, {pixels.size}."
            )
        pixels.move(Window(top, left, self.size))


class CenterCrop(StackTransform):
    """Take the middle of an image. One that is too small is padded with zeros.

    A PIL image stays a PIL image. It also takes frames, (..., H, W, C), and treats them all alike.

    Args:
        size: The result's (height, width), or one number for both.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.CenterCrop(32)(image).shape
        (32, 32, 3)
    """

    _takes_frames = True

    def __init__(self, size: Size) -> None:
        self.size = arguments.size(size)

    def _stack(self, params: Any, pixels: Pixels) -> None:
        height, width = self.size
        down, across = max(height - pixels.size[0], 0), max(width - pixels.size[1], 0)
        if down or across:
            margins = Margins(across - across // 2, down - down // 2, across // 2, down // 2)
            pixels.move(Surround(margins, (0, 0, 0), Border.CONSTANT, pixels.channels))
        pixels.move(Window((pixels.size[0] - height) // 2, (pixels.size[1] - width) // 2, self.size))

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        height, width = self.size
        top, left = round((image.height - height) / 2), round((image.width - width) / 2)
        return image.crop((left, top, left + width, top + height))

    def _merged_after(self, before: list[Operation]) -> list[Operation] | None:
        decode, resize = array_decoder(before[-2]) if len(before) > 1 else None, before[-1]
        if decode and type(self) is CenterCrop and type(resize) is Resize and resize.interpolation in OPENCV_FILTERS:
            return [*before[:-2], _DecodeMiddle(decode, resize, self)]
        return None


class _DecodeMiddle(Transform):
    """`Decode`, `Resize` and `CenterCrop`, without decoding the pixels that cannot reach the result."""

    def __init__(self, decode: Decode, resize: Resize, crop: CenterCrop) -> None:
        self.decode, self.resize, self.crop, self._image_shape = decode, resize, crop, (*crop.size, 3)

    def _row(self, draws: Draws, *values: Any) -> Any:
        image = self.decode._in_part(self._needed, *values)  # noqa: SLF001
        return Fused([self.resize, self.crop], False)._row(draws, image)

    def _needed(self, height: int, width: int) -> Box:
        """A cubic filter reaches two pixels further than the crop, and there is one more for rounding."""
        sides = zip((height, width), self.resize._target(height, width), self.crop.size, strict=True)  # noqa: SLF001
        down, across = (max((resized - kept) // 2 * given // resized - 3, 0) for given, resized, kept in sides)
        return Box(across, down, width - across, height - down)


class RandomCrop(StackTransform):
    """Pad an image as `Pad` does, and then take a part from anywhere in it.

    A PIL image stays a PIL image. The border of a palette image has the colour asked for, which MindSpore drops from
    the palette. Several input columns, such as an image and its mask, are changed alike. They must have the same height
    and width. It also takes frames, (..., H, W, C), and treats them all alike. After `batch`, it therefore draws once
    for the whole batch.

    Args:
        size: The result's (height, width), or one number for both.
        padding: The border's width: one number, (left and right, top and bottom), or (left, top, right, bottom).
        pad_if_needed: Whether to pad an image that is still smaller than `size`. Otherwise that is an error.
        fill_value: The colour of a constant border: one level from 0 to 255, or (R, G, B).
        padding_mode: What the border holds, as a `Border`.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.RandomCrop(32, padding=4)(image).shape
        (32, 32, 3)
    """

    _takes_frames = True
    _image_columns = "same size"
    _margins = staticmethod(arguments.margins)

    def __init__(
        self,
        size: Size,
        padding: Ints | None = None,
        pad_if_needed: bool = False,
        fill_value: Ints = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        self.size = arguments.size(size)
        self.padding = self._margins(0 if padding is None else padding)
        self.pad_if_needed = checks.flag("pad_if_needed", pad_if_needed)
        self.fill_value = arguments.colour(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def _recipe(self) -> Recipe:
        return recipe_of(self, padding=self.padding if any(self.padding) else None)

    def _draw_params(self, draws: Draws, height: int, width: int) -> tuple[list[Margins], Any, Any]:
        """The borders to add, and the crop's top and left.

        What is missing after `padding` is added on both sides, so that the image may lie anywhere in the crop.
        """
        height += self.padding.top + self.padding.bottom
        width += self.padding.left + self.padding.right
        down, across = max(self.size[0] - height, 0), max(self.size[1] - width, 0)
        if (down or across) and not self.pad_if_needed:
            raise fault(
                self,
                f"invalid crop size: {self.size} is larger than the image, {(height, width)} with its padding. "
                "Resize it first, or pass pad_if_needed=True.",
            )
        borders = [margins for margins in (self.padding, Margins(across, down, across, down)) if any(margins)]
        top = draws.below(height + 2 * down - self.size[0] + 1)
        return borders, top, draws.below(width + 2 * across - self.size[1] + 1)

    def _stack(self, params: Any, pixels: Pixels) -> None:
        borders, top, left = params
        for margins in borders:
            pixels.move(Surround(margins, self.fill_value, self.padding_mode, pixels.channels))
        pixels.move(Window(top, left, self.size))

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        borders, top, left = params
        for margins in borders:
            image = pad_pil(image, margins, self.fill_value, self.padding_mode)
        return image.crop((left, top, left + self.size[1], top + self.size[0]))


class FiveCrop(ImageTransform):
    """Take five parts of an image, as a tuple: top left, top right, bottom left, bottom right, and the middle.

    In a `map`, name five `output_columns`, or follow it with a function of five images. PIL images stay PIL images.

    Args:
        size: Each part's (height, width), or one number for both. A smaller image is an error.

    Example:
        >>> [part.item() for part in ds.vision.FiveCrop(1)(np.arange(9).reshape(3, 3))]
        [0, 2, 6, 8, 4]
    """

    def __init__(self, size: Size) -> None:
        self.size = arguments.size(size)

    def _corners(self, height: int, width: int) -> list[tuple[int, int]]:
        down, across = height - self.size[0], width - self.size[1]
        if min(down, across) < 0:
            raise fault(self, f"Crop size {self.size} is larger than the image, {(height, width)}. Resize it first.")
        return [(0, 0), (0, across), (down, 0), (down, across), (round(down / 2), round(across / 2))]

    def _array(self, params: Any, image: np.ndarray) -> tuple[np.ndarray, ...]:
        height, width = self.size
        return tuple(image[y : y + height, x : x + width].copy() for y, x in self._corners(*image.shape[:2]))

    def _pil(self, params: Any, image: Image.Image) -> tuple[Image.Image, ...]:
        height, width = self.size
        return tuple(image.crop((x, y, x + width, y + height)) for y, x in self._corners(image.height, image.width))


class TenCrop(FiveCrop):
    """Take the parts that `FiveCrop` takes, and then those of the mirror image, as a tuple of ten.

    Args:
        size: Each part's (height, width), or one number for both. A smaller image is an error.
        use_vertical_flip: Whether the mirror swaps top and bottom, instead of left and right.
    """

    def __init__(self, size: Size, use_vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.use_vertical_flip = checks.flag("use_vertical_flip", use_vertical_flip)

    def _array(self, params: Any, image: np.ndarray) -> tuple[np.ndarray, ...]:
        mirrored = np.flip(image, 0 if self.use_vertical_flip else 1)
        return super()._array(params, image) + super()._array(params, mirrored)

    def _pil(self, params: Any, image: Image.Image) -> tuple[Image.Image, ...]:
        mirrored = (ImageOps.flip if self.use_vertical_flip else ImageOps.mirror)(image)
        return super()._pil(params, image) + super()._pil(params, mirrored)
