"""Images at another size. As in MindSpore, OpenCV resizes arrays and Pillow resizes PIL images."""

import math
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib._graph.recipe import Recipe
from streamlib.transforms.base import Operation, Transform, recipe_of
from streamlib.transforms.pixels import New, Pixels, as_frames

from . import arguments
from .arguments import Floats, Size
from .base import INTERPOLATED, ImageTransform, StackTransform
from .decoding import Box, array_decoder, decode_part, file_bytes, load_decoders
from .enums import Inter
from .libraries import Image, cv2

OPENCV_FILTERS = {
    Inter.NEAREST: cv2.INTER_NEAREST,
    Inter.LINEAR: cv2.INTER_LINEAR,
    Inter.CUBIC: cv2.INTER_CUBIC,
    Inter.AREA: cv2.INTER_AREA,
}
PILLOW_FILTERS = {
    Inter.NEAREST: Image.Resampling.NEAREST,
    Inter.ANTIALIAS: Image.Resampling.LANCZOS,
    Inter.LINEAR: Image.Resampling.BILINEAR,
    Inter.CUBIC: Image.Resampling.BICUBIC,
    Inter.AREA: Image.Resampling.BOX,
    Inter.PILCUBIC: Image.Resampling.BICUBIC,
}


class _Resizing(ImageTransform):
    _takes_frames = True

    def __init__(self, size: Size, interpolation: Inter = Inter.LINEAR) -> None:
        self.size = arguments.size(size)
        self.interpolation = arguments.member("interpolation", interpolation, Inter)
        self._keeps_aspect = isinstance(size, Integral)

    def _recipe(self) -> Recipe:
        return recipe_of(self, size=self.size[0] if self._keeps_aspect else self.size)

    def _target(self, height: int, width: int) -> tuple[int, int]:
        """The longer side is rounded down as MindSpore does it, which for arrays is in float32."""
        if not self._keeps_aspect:
            return self.size
        shorter = self.size[0]
        longer = int(np.float32(max(height, width)) / np.float32(min(height, width)) * np.float32(shorter))
        return (shorter, longer) if height < width else (longer, shorter)


class Resize(_Resizing, StackTransform):
    """Resize an image.

    As in MindSpore, OpenCV resizes arrays and Pillow resizes PIL images. Pillow smooths when it shrinks, so the two
    differ. A PIL image stays a PIL image. It also takes frames, (..., H, W, C), and treats them all alike.

    Args:
        size: The result's (height, width), or one number for the shorter side, which keeps the image's proportions.
        interpolation: How pixels are interpolated, as an `Inter`.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.Resize(20)(image).shape
        (20, 30, 3)
    """

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.replace(_resized_rows(pixels.settle(), self._target(*pixels.size), self.interpolation, pixels.new))

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        height, width = self.size
        if self._keeps_aspect:
            aspect = image.width / image.height
            height, width = (int(width / aspect), width) if aspect < 1 else (height, int(height * aspect))
        return image.resize((width, height), PILLOW_FILTERS[self.interpolation])


class RandomResize(_Resizing):
    """Resize an image with a random one of `Inter.NEAREST`, `LINEAR`, `CUBIC` and `AREA`.

    A PIL image becomes an array. Several input columns, such as an image and its mask, are changed alike. It also takes
    frames, (..., H, W, C), and treats them all alike. After `batch`, it therefore draws once for the whole batch.

    Args:
        size: The result's (height, width), or one number for the shorter side, which keeps the image's proportions.
    """

    _image_columns = "any"

    def __init__(self, size: Size) -> None:
        super().__init__(size)

    def _draw_params(self, draws: Draws, height: int, width: int) -> Inter:
        return list(OPENCV_FILTERS)[draws.below(len(OPENCV_FILTERS))]

    def _array(self, params: Any, image: np.ndarray) -> np.ndarray:
        return _resized_rows(image[None], self._target(*self._checked_size(image.shape, image.dtype)), params)[0]


class RandomResizedCrop(ImageTransform):
    """Take a random part of an image, and resize it.

    A PIL image stays a PIL image. Several input columns, such as an image and its mask, are changed alike. They must
    have the same height and width. It also takes frames, (..., H, W, C), and treats them all alike. After `batch`, it
    therefore draws once for the whole batch.

    When no attempt fits, the part of a PIL image may lie one pixel further on than in MindSpore, so that an image and
    its mask get one box whatever their types.

    Args:
        size: The result's (height, width), or one number for both.
        scale: The (min, max) of the part's share of the image's area. It is drawn uniformly.
        ratio: The (min, max) of the part's width divided by its height. Its logarithm is drawn uniformly.
        interpolation: How pixels are interpolated, as an `Inter`.
        max_attempts: How many parts are tried. If none fits, the largest part in the middle whose shape is within
            `ratio` is taken.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.RandomResizedCrop(24)(image).shape
        (24, 24, 3)
    """

    _takes_frames = True
    _image_columns = "same size"

    def __init__(
        self,
        size: Size,
        scale: Floats = (0.08, 1.0),
        ratio: Floats = (3.0 / 4.0, 4.0 / 3.0),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        self.size = arguments.size(size)
        self.scale, self.ratio = arguments.scale_and_ratio(scale, ratio)
        self.interpolation = arguments.member("interpolation", interpolation, Inter)
        self.max_attempts = checks.integer("max_attempts", max_attempts, 1)

    def _draw_params(self, draws: Draws, height: int, width: int) -> Box:
        """If no attempt fits, the largest part in the middle whose aspect is within `ratio`."""
        for _ in range(self.max_attempts):
            area = draws.uniform(*self.scale) * height * width
            aspect = math.exp(draws.uniform(*map(math.log, self.ratio)))
            across = round(math.sqrt(area * aspect))
            down = round(across / aspect)
            if 0 < across <= width and 0 < down <= height:
                top, left = draws.below(height - down + 1), draws.below(width - across + 1)
                break
        else:
            down = max(min(height, round(width / self.ratio[0])), 1)
            across = max(min(width, round(height * self.ratio[1])), 1)
            top, left = (height - down + 1) // 2, (width - across + 1) // 2
        return Box(left, top, left + across, top + down)

    def _array(self, box: Box, image: np.ndarray) -> np.ndarray:
        part = slice(box.top, box.bottom), slice(box.left, box.right)
        return _resized_rows(
            image[part if image.ndim == 2 else (..., *part, slice(None))][None], self.size, self.interpolation
        )[0]

    def _merged_after(self, before: list[Operation]) -> list[Operation] | None:
        plain = type(self) is RandomResizedCrop and (decode := array_decoder(before[-1])) and not decode.min_size
        return [*before[:-1], _DecodeAndCrop(self)] if plain else None

    def _of_file(self, draws: Draws, data: bytes, reduce: bool = False) -> np.ndarray:
        part = decode_part(data, partial(self._draw_params, draws), self.size if reduce else None)
        return _resized(part, self.size, self.interpolation)

    def _pil(self, box: Box, image: Image.Image) -> Image.Image:
        return image.crop(box).resize((self.size[1], self.size[0]), PILLOW_FILTERS[self.interpolation])


class RandomCropDecodeResize(RandomResizedCrop):
    """Do `Decode` and then `RandomResizedCrop`, faster.

    Of a JPEG that is not progressive, it decodes only what the crop needs. Without `reduce`, the pixels are those of a
    full decode.

    Args:
        size: The result's (height, width), or one number for both.
        scale: The (min, max) of the part's share of the image's area. It is drawn uniformly.
        ratio: The (min, max) of the part's width divided by its height. Its logarithm is drawn uniformly.
        interpolation: How pixels are interpolated, as an `Inter`.
        max_attempts: How many parts are tried. If none fits, the largest part in the middle whose shape is within
            `ratio` is taken.
        reduce: Whether to decode a JPEG at the smallest of 1/8, 1/4, 1/2 and its full size that leaves the part no
            smaller than `size`. That is faster for large photos, but the pixels differ slightly. The same part is
            drawn, and its edges move outwards by less than one reduced pixel. Other formats are decoded in full.

    Example:
        >>> ds.vision.RandomCropDecodeResize(8)(b"P6 1 1 255 abc").shape
        (8, 8, 3)
    """

    reduce = False  # on the class, so that the pickles and cache keys of a transform without it stay valid

    def __init__(
        self,
        size: Size,
        scale: Floats = (0.08, 1.0),
        ratio: Floats = (3.0 / 4.0, 4.0 / 3.0),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
        *,
        reduce: bool = False,
    ) -> None:
        super().__init__(size, scale, ratio, interpolation, max_attempts)
        if checks.flag("reduce", reduce):
            self.reduce = True
        load_decoders()

    def _row(self, draws: Draws, *values: Any) -> np.ndarray:
        return self._of_file(draws, file_bytes("RandomCropDecodeResize", *values), self.reduce)

    @property
    def _image_shape(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return (*self.size, 3) if type(self)._row is RandomCropDecodeResize._row else None


class _DecodeAndCrop(Transform):
    """`Decode` and then `RandomResizedCrop`. It draws as that one does, since `Decode` draws nothing."""

    _random = True

    def __init__(self, crop: RandomResizedCrop) -> None:
        self.crop, self._image_shape = crop, (*crop.size, 3)

    def _row(self, draws: Draws, *values: Any) -> np.ndarray:
        return self.crop._of_file(draws, file_bytes("Decode", *values))  # noqa: SLF001


def _resized_rows(rows: np.ndarray, size: tuple[int, int], interpolation: Inter, new: New = np.empty) -> np.ndarray:
    frames = as_frames(rows)
    result = new((len(frames), *size, frames.shape[3]), frames.dtype)
    for index, frame in enumerate(frames):
        result[index] = _resized(frame, size, interpolation)
    return result[..., 0] if rows.ndim == 3 else result.reshape(*rows.shape[:-3], *result.shape[1:])


def _resized(image: np.ndarray, size: tuple[int, int], interpolation: Inter) -> np.ndarray:
    """Of shape (H, W, C)."""
    height, width = size
    if interpolation not in OPENCV_FILTERS:
        if image.dtype != np.uint8:
            raise RuntimeError(f"Inter.{interpolation.name} needs uint8, got {image.dtype}. Use Inter.CUBIC.")
        planes = list(map(Image.fromarray, image.transpose(2, 0, 1)))
        for step in (width, len(image)), (width, height):  # in MindSpore's order, as each step clips
            planes = [plane.resize(step, PILLOW_FILTERS[interpolation]) for plane in planes]
        return np.dstack(list(map(np.asarray, planes)))
    if image.dtype in INTERPOLATED:
        try:
            return cv2.resize(image, (width, height), interpolation=OPENCV_FILTERS[interpolation]).reshape(*size, -1)
        except cv2.error as error:
            if image.shape[2] <= 4:
                raise
            raise RuntimeError(
                f"Inter.{interpolation.name} cannot resize {image.shape[2]} channels: the image is {image.shape}, read "
                "as (H, W, C). Resize before ToTensor or HWC2CHW, and use Inter.LINEAR for more than 4 channels."
            ) from error
    if interpolation is Inter.NEAREST:  # which only moves bytes
        return _resized(np.ascontiguousarray(image).view(np.uint8), size, interpolation).view(image.dtype)
    raise RuntimeError(
        f"Inter.{interpolation.name} cannot interpolate {image.dtype}. Cast it to float32, or use Inter.NEAREST."
    )
