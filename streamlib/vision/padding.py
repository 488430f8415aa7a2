"""Borders around images."""

from typing import Any, cast

import numpy as np

from ..randomness import Draws
from . import arguments
from .arguments import Ints, Margins
from .base import FrameTransform, New
from .enums import Border
from .libraries import Image, ImageOps


class Pad(FrameTransform):
    """Add a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    _margins = staticmethod(arguments.margins)

    def __init__(self, padding: Ints, fill_value: Ints = 0, padding_mode: Border = Border.CONSTANT) -> None:
        self.padding = self._margins(padding)
        self.fill_value = arguments.colour(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def _frames(self, draws: Draws, frames: np.ndarray, new: New) -> np.ndarray:
        return pad(frames, self.padding, self.fill_value, self.padding_mode, new)

    def _pil(self, draws: Draws, image: Image.Image) -> Image.Image:
        return pad_pil(image, self.padding, self.fill_value, self.padding_mode)


def pad(frames: np.ndarray, margins: Margins, fill: tuple[int, ...], mode: Border, new: New) -> np.ndarray:
    count, height, width, channels = frames.shape
    left, top, right, bottom = margins
    padded = new((count, top + height + bottom, left + width + right, channels), frames.dtype)
    if mode is Border.CONSTANT:
        levels = fill_levels(fill, channels)
        line = np.array(levels).astype(frames.dtype)
        padded[...] = line[0] if len(set(levels)) == 1 else np.tile(line, (padded.shape[2], 1))
        padded[:, top : top + height, left : left + width] = frames
    else:
        padded[...] = np.pad(frames, ((0, 0), (top, bottom), (left, right), (0, 0)), cast(Any, mode.value))
    return padded


def pad_pil(image: Image.Image, margins: Margins, fill: tuple[int, ...], mode: Border) -> Image.Image:
    if mode is Border.CONSTANT:
        return ImageOps.expand(image, margins, fill_colour(fill, image))
    frames = pad(np.atleast_3d(np.asarray(image))[None], margins, fill, mode, np.empty)
    padded = Image.fromarray(frames[0] if frames.shape[-1] > 1 else frames[0, ..., 0])
    if palette := image.getpalette():
        padded.putpalette(palette)
    return padded if padded.mode == image.mode else Image.frombytes(image.mode, padded.size, frames.tobytes())


def fill_levels(fill: tuple[int, ...], channels: int) -> tuple[int, ...]:
    """`fill_value` for each channel of an array."""
    if channels == 3:
        return fill
    if channels > 1 and len(set(fill)) > 1:
        raise RuntimeError(f"fill_value {fill} is for 3 channels, but the image has {channels}. Pass one number.")
    return fill[:1] * channels


def fill_colour(fill: tuple[int, ...], image: Image.Image) -> Any:
    """`fill_value` as Pillow wants it for this image."""
    return fill if image.mode == "P" or len(image.getbands()) >= 3 else fill[0]
