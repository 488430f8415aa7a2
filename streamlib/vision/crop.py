"""Parts of images."""

from typing import Any

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.arrays import fault
from streamlib.transforms.base import recipe_of
from streamlib.transforms.pixels import Pixels

from . import arguments
from .arguments import Ints, Margins, Size
from .base import StackTransform
from .enums import Border
from .libraries import Image
from .moves import Surround, Window
from .padding import pad_pil


class Crop(StackTransform):
    """The part of `size` whose top left corner is at `coordinates`, (y, x)."""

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
    """The middle of an image. One that is too small is padded with zeros."""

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


class RandomCrop(StackTransform):
    """Pad as `Pad` does, then take a part of `size` from anywhere."""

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
