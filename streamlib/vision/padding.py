"""Borders around images."""

from typing import Any

import numpy as np

from streamlib.transforms.arrays import fault
from streamlib.transforms.pixels import Pixels

from . import arguments
from .arguments import Ints, Margins, Size
from .base import StackTransform
from .enums import Border
from .libraries import Image, ImageOps
from .moves import Surround


class Pad(StackTransform):
    """Add a border around an image.

    A PIL image stays a PIL image. The border of a palette image has the colour asked for, which MindSpore drops from
    the palette. It also takes frames, (..., H, W, C), and treats them all alike.

    Args:
        padding: The border's width: one number, (left and right, top and bottom), or (left, top, right, bottom).
        fill_value: The colour of a constant border: one level from 0 to 255, or (R, G, B).
        padding_mode: What the border holds, as a `Border`.

    Example:
        >>> image = np.zeros((40, 60, 3), np.uint8)
        >>> ds.vision.Pad((1, 2))(image).shape
        (44, 62, 3)
    """

    _takes_frames = True
    _margins = staticmethod(arguments.margins)

    def __init__(self, padding: Ints, fill_value: Ints = 0, padding_mode: Border = Border.CONSTANT) -> None:
        self.padding = self._margins(padding)
        self.fill_value = arguments.colour(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def _stack(self, params: Any, pixels: Pixels) -> None:
        pixels.move(Surround(self.padding, self.fill_value, self.padding_mode, pixels.channels))

    def _pil(self, params: Any, image: Image.Image) -> Image.Image:
        return pad_pil(image, self.padding, self.fill_value, self.padding_mode)


class PadToSize(StackTransform):
    """Add a border that brings an image to a size. An image that does not fit is an error.

    A PIL image becomes an array. It also takes frames, (..., H, W, C), and treats them all alike.

    Args:
        size: The result's (height, width), or one number for both.
        offset: The border's (top, left), or one number for both. By default the image lies in the middle.
        fill_value: The colour of a constant border: one level from 0 to 255, or (R, G, B).
        padding_mode: What the border holds, as a `Border`.

    Example:
        >>> ds.vision.PadToSize((2, 3), offset=0)(np.array([[1, 2]])).tolist()
        [[1, 2, 0], [0, 0, 0]]
    """

    _takes_frames = True

    def __init__(
        self, size: Size, offset: Ints | None = None, fill_value: Ints = 0, padding_mode: Border = Border.CONSTANT
    ) -> None:
        self.size = arguments.size(size)
        self.offset = None
        if offset is not None and np.size(offset):
            self.offset = arguments.two_ints("offset", offset, "(top, left)", 0)
        self.fill_value = arguments.colour(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def _stack(self, params: Any, pixels: Pixels) -> None:
        down, across = self.size[0] - pixels.size[0], self.size[1] - pixels.size[1]
        top, left = self.offset or (down // 2, across // 2)
        if min(margins := Margins(left, top, across - left, down - top)) < 0:
            place = f" at offset {self.offset}" if self.offset else ""
            raise fault(self, f"an image of {pixels.size}{place} does not fit into size {self.size}. Resize it first.")
        pixels.move(Surround(margins, self.fill_value, self.padding_mode, pixels.channels))


def pad_pil(image: Image.Image, margins: Margins, fill: tuple[int, ...], mode: Border) -> Image.Image:
    if mode is Border.CONSTANT:
        return ImageOps.expand(image, margins, fill_colour(fill, image))
    frames = np.atleast_3d(np.asarray(image))[None]
    frames = Surround(margins, fill, mode, frames.shape[3]).apply(frames, np.empty)
    padded = Image.fromarray(frames[0] if frames.shape[-1] > 1 else frames[0, ..., 0])
    if palette := image.getpalette():
        padded.putpalette(palette)
    return padded if padded.mode == image.mode else Image.frombytes(image.mode, padded.size, frames.tobytes())


def fill_colour(fill: tuple[int, ...], image: Image.Image) -> Any:
    """`fill_value` as Pillow wants it for this image."""
    return fill if image.mode == "P" or len(image.getbands()) >= 3 else fill[0]
