"""Parts of images."""

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib.transforms.pixels import Pixels

from . import arguments
from .arguments import Ints, Margins, Size
from .base import FrameTransform
from .enums import Border
from .libraries import Image
from .moves import Surround, Window
from .padding import pad_pil


class Crop(FrameTransform):
    """The part of `size` whose top left corner is at `coordinates`, (y, x)."""

    def __init__(self, coordinates: Size, size: Size) -> None:
        corner = arguments.items("coordinates", coordinates, "a pair (y, x)", 2)
        self.coordinates = tuple(checks.integer("coordinates", place, 0) for place in corner)
        self.size = arguments.size(size)

    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        (top, left), (height, width) = self.coordinates, self.size
        if top + height > pixels.size[0] or left + width > pixels.size[1]:
            raise self._fault(
                f"a crop of {self.size} at {self.coordinates} exceeds the boundary of the image, {pixels.size}."
            )
        pixels.move(Window(top, left, self.size))


class CenterCrop(FrameTransform):
    """The middle of an image. One that is too small is padded with zeros."""

    def __init__(self, size: Size) -> None:
        self.size = arguments.size(size)

    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        height, width = self.size
        down, across = max(height - pixels.size[0], 0), max(width - pixels.size[1], 0)
        if down or across:
            margins = Margins(across - across // 2, down - down // 2, across // 2, down // 2)
            pixels.move(Surround(margins, (0, 0, 0), Border.CONSTANT, pixels.channels))
        pixels.move(Window((pixels.size[0] - height) // 2, (pixels.size[1] - width) // 2, self.size))

    def _pil(self, draws: Draws, image: Image.Image) -> Image.Image:
        height, width = self.size
        top, left = round((image.height - height) / 2), round((image.width - width) / 2)
        return image.crop((left, top, left + width, top + height))


class RandomCrop(FrameTransform):
    """Pad as `Pad` does, then take a part of `size` from anywhere."""

    _random = _several = _same_size = True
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

    def _stack(self, draws: Draws, pixels: Pixels) -> None:
        for margins in self._borders(*pixels.size):
            pixels.move(Surround(margins, self.fill_value, self.padding_mode, pixels.channels))
        height, width = self.size
        top, left = draws.below(pixels.size[0] - height + 1), draws.below(pixels.size[1] - width + 1)
        pixels.move(Window(top, left, self.size))

    def _pil(self, draws: Draws, image: Image.Image) -> Image.Image:
        for margins in self._borders(image.height, image.width):
            image = pad_pil(image, margins, self.fill_value, self.padding_mode)
        height, width = self.size
        top, left = draws.below(image.height - height + 1), draws.below(image.width - width + 1)
        return image.crop((left, top, left + width, top + height))

    def _borders(self, height: int, width: int) -> list[Margins]:
        """What is missing after `padding` is added on both sides, so that the image may lie anywhere in the crop."""
        height += self.padding.top + self.padding.bottom
        width += self.padding.left + self.padding.right
        down, across = max(self.size[0] - height, 0), max(self.size[1] - width, 0)
        if (down or across) and not self.pad_if_needed:
            raise self._fault(
                f"invalid crop size: {self.size} is larger than the image, {(height, width)} with its padding. "
                "Resize it first, or pass pad_if_needed=True."
            )
        return [margins for margins in (self.padding, Margins(across, down, across, down)) if any(margins)]
