"""Image files to RGB pixels.

Pillow decodes them, since OpenCV's decoders write their complaints to stderr. An ordinary JPEG goes straight to
Pillow's libjpeg-turbo, without `Image.open` and its copies. The commonest go to the kernels in `jpeg/` once those are
ready, which give the same pixels sooner, and skip what lies above and beside a crop.
"""

import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws
from streamlib.transforms.base import Operation, Transform, built_in

from .jpeg.baseline import decode_box, load_decoder
from .libraries import Image, cv2

# Those of them that Pillow has a reader for: AVIF needs a recent Pillow, and HEIF a plugin such as pillow-heif.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF", "HEIF")

_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2  # the JPEG markers that start a frame
_TABLES_AND_NOTES = {0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # those that may come before it
_KERNEL_BYTES = 32 << 10  # in a smaller JPEG, they would not win back the time to make their tables


class Box(NamedTuple):
    """In the order that Pillow takes."""

    left: int
    top: int
    right: int
    bottom: int

    def reduced(self, scale: int) -> "Box":
        """The pixels that cover it, in an image whose sides are divided by `scale`."""
        return Box(self.left // scale, self.top // scale, -(-self.right // scale), -(-self.bottom // scale))


class Decode(Transform):
    """Decode an image file, given as `bytes` or a 1-D uint8 array, to RGB uint8 of shape (H, W, 3).

    JPEG, PNG, BMP, GIF (the first frame), PPM, TIFF and WebP are recognised by their content. Grey, palette, RGBA and
    CMYK images become RGB. Alpha is dropped, and 16-bit values keep their high byte, also with `to_pil`. A TIFF of
    signed or 32-bit pixels is an error. As in MindSpore, EXIF orientation is ignored, except in TIFF.

    An image with more than `PIL.Image.MAX_IMAGE_PIXELS` (89,478,485 unless you set it) is refused from its header. A
    file that is cut off is an error, unless you set `PIL.ImageFile.LOAD_TRUNCATED_IMAGES`; with `ImageFolderDataset`,
    the error names the file. JPEG has no checksum, so damage inside one may give wrong pixels and no error. Nothing is
    written to stderr, except by Pillow's libtiff for a damaged, compressed TIFF.

    Args:
        to_pil: Whether to give a PIL image instead of an array.
        min_size: Decode a JPEG at the smallest of 1/8, 1/4, 1/2 and its full size whose shorter side is at least this.
            Sides are rounded up. That is faster, but what is resized from it has slightly other pixels, and boxes or
            masks in other columns no longer fit. Other formats, and the rare lossless or arithmetic JPEG, keep their
            full size.

    Example:
        >>> ds.vision.Decode()(b"P6 1 1 255 abc").tolist()
        [[[97, 98, 99]]]
    """

    min_size: int | None = None  # on the class, so that the pickles and cache keys of a transform without it stay valid

    def __init__(self, to_pil: bool = False, *, min_size: int | None = None) -> None:
        self.to_pil = checks.flag("to_pil", to_pil)
        if min_size is not None:
            self.min_size = checks.integer("min_size", min_size, 1)
        load_decoders()

    def _row(self, draws: Draws, *values: Any) -> Any:
        data = file_bytes("Decode", *values)
        return _picture(data, self._least) if self.to_pil else decode_part(data, _whole, self._least)

    @property
    def _least(self) -> tuple[int, int] | None:
        return None if self.min_size is None else (self.min_size, self.min_size)

    def _in_part(self, needed: Callable[[int, int], Box], *values: Any) -> np.ndarray:
        """As `_row`, but it may be black outside the box that is `needed` of a result of that height and width."""
        data = file_bytes("Decode", *values)
        if len(data) >= _KERNEL_BYTES and (frame := _jpeg_frame(data)):
            width, height = frame.size(scale := _scale(frame, _whole(frame.height, frame.width), self._least))
            if (part := decode_box(data, box := needed(height, width), scale)) is not None:
                image = np.zeros((height, width, 3), np.uint8)
                image[box.top : box.bottom, box.left : box.right] = part
                return image
        return decode_part(data, _whole, self._least)


def array_decoder(operation: Operation) -> Decode | None:
    """The operation, if it does what a `Decode` without `to_pil` does."""
    found = built_in(operation)
    return found if isinstance(found, Decode) and type(found)._row is Decode._row and not found.to_pil else None


def decode(data: np.ndarray) -> np.ndarray:
    """As `Decode()`."""
    return decode_part(file_bytes("Decode", data), _whole)


def load_decoders() -> None:
    """Load Pillow's readers and the kernels now, so that forked workers inherit them."""
    Image.init()
    load_decoder()


def _formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def file_bytes(name: str, *values: Any) -> bytes:
    if len(values) != 1:
        raise RuntimeError(f"{name}: The op is OneToOne, can only accept one tensor as input. Got {len(values)}.")
    (data,) = values
    if isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype == np.uint8:
        return data.tobytes()
    if isinstance(data, np.ndarray) and data.size == 1 and data.dtype.kind in "OS":
        data = data.item() if data.dtype == object else data.tobytes()  # `item` would drop trailing NULs
    if isinstance(data, bytes | bytearray):
        return bytes(data)
    found = f"{data.dtype} of shape {data.shape}" if isinstance(data, np.ndarray) else type(data).__name__
    raise TypeError(
        f"{name}: Input should be an encoded image, as bytes or a 1-D uint8 array, got {found}. "
        "It may be decoded already."
    )


def decode_part(data: bytes, choose: Callable[[int, int], Box], least: tuple[int, int] | None = None) -> np.ndarray:
    """The pixels of the part of an image that `choose` picks, given its height and width.

    With `least`, a JPEG is reduced as far as leaves the part that height and width.
    """
    if (frame := _jpeg_frame(data)) is None:
        image = _any_format(data)
        return _pixels(image, choose(image.height, image.width))
    box = choose(frame.height, frame.width)
    scale = _scale(frame, box, least)
    box, (width, height) = box.reduced(scale), frame.size(scale)
    if len(data) >= _KERNEL_BYTES and (pixels := decode_box(data, box, scale)) is not None:
        return pixels
    padded = np.empty((_rows_needed(data, frame, box.bottom, height), width, 4), np.uint8)
    image = Image.frombuffer("RGBX", (width, len(padded)), cast(Any, padded), "raw", "RGBX", 0, 1)
    if _decodes(data, frame, scale, image) and image.readonly:  # which says that its memory is still the array's
        return cv2.cvtColor(padded[box.top : box.bottom, box.left : box.right], cv2.COLOR_RGBA2RGB)
    return _pixels(_any_format(data, scale), box)


def _picture(data: bytes, least: tuple[int, int] | None) -> Image.Image:
    if (frame := _jpeg_frame(data)) is None:
        return _any_format(data)
    scale = _scale(frame, _whole(frame.height, frame.width), least)
    image = Image.new("RGB", frame.size(scale), None)
    return image if _decodes(data, frame, scale, image) else _any_format(data, scale)


def _scale(frame: "_Frame", box: Box, least: tuple[int, int] | None) -> int:
    """What to divide a JPEG's sides by."""
    if least is not None:
        for scale in 8, 4, 2:
            left, top, right, bottom = box.reduced(scale)
            if bottom - top >= least[0] and right - left >= least[1] and scale <= min(frame.height, frame.width):
                return scale
    return 1


def _pixels(image: Image.Image, box: Box) -> np.ndarray:
    """Pillow holds RGB in four bytes a pixel, and OpenCV drops the fourth faster than Pillow does."""
    image = image if box == (0, 0, *image.size) else image.crop(box)
    padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)
    return cv2.cvtColor(padded, cv2.COLOR_RGBA2RGB)


def _whole(height: int, width: int) -> Box:
    return Box(0, 0, width, height)


def _too_large(height: int, width: int) -> bool:
    return Image.MAX_IMAGE_PIXELS is not None and height * width > Image.MAX_IMAGE_PIXELS


def _any_format(data: bytes, scale: int = 1) -> Image.Image:
    """`scale` is for a JPEG, and at most its shorter side."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about metadata, which is dropped, or the size, checked here
            image: Image.Image = Image.open(io.BytesIO(data), formats=_formats())
            if _too_large(image.height, image.width):
                raise Image.DecompressionBombError(f"It is {image.width} by {image.height}.")
            if image.format == "TIFF" and image.mode in ("I", "F"):
                raise RuntimeError("Failed to decode the image: its signed or 32-bit pixels have no known range.")
            if scale > 1:
                image.draft(image.mode, (image.width // scale, image.height // scale))
            image.load()
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
                image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except Image.DecompressionBombError as error:
        raise RuntimeError(
            f"Failed to decode the image: it is too large, at over {Image.MAX_IMAGE_PIXELS:,} pixels. {error} "
            "To read it, raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from None
    except Image.UnidentifiedImageError:
        raise RuntimeError(
            f"Failed to decode the image: its {len(data)} bytes, which start with {data[:8]!r}, "
            f"have no whole header of any of {', '.join(_formats())}. Replace or remove it."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise RuntimeError(
            f"Failed to decode the image: it is cut off or damaged ({error}). Replace or remove it."
        ) from None


class _Frame(NamedTuple):
    height: int
    width: int
    height_at: int  # where the file states its height
    sequential: bool
    cmyk: bool

    def size(self, scale: int) -> tuple[int, int]:
        """The width and height, reduced."""
        return -(-self.width // scale), -(-self.height // scale)


def _jpeg_frame(data: bytes) -> _Frame | None:
    """The header of an ordinary JPEG: 8 bits, grey, colour or CMYK, within the size limit."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at = 2
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker not in _TABLES_AND_NOTES:
            bits, channels = data[at + 4], data[at + 9]
            height, width = int.from_bytes(data[at + 5 : at + 7]), int.from_bytes(data[at + 7 : at + 9])
            ordinary = marker in (*_SEQUENTIAL, _PROGRESSIVE) and bits == 8 and channels in (1, 3, 4)
            if ordinary and height and width and not _too_large(height, width):
                return _Frame(height, width, at + 5, marker in _SEQUENTIAL, channels == 4)
            break
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return None


def _rows_needed(data: bytes, frame: _Frame, rows: int, height: int) -> int:
    """How many of `height` to decode for the first `rows`: a few more, as colour is interpolated from the row below.

    A file without the end marker is read in full, so that a cut fails wherever the crop lies.
    """
    return min(rows + 4, height) if frame.sequential and data.endswith(b"\xff\xd9") else height


def _decodes(data: bytes, frame: _Frame, scale: int, image: Image.Image) -> bool:
    """Fill an image with a JPEG's first rows, unless it is faulty or CMYK.

    Told that it is shorter, the decoder stops early.
    """
    if frame.cmyk:
        return False
    if (height := image.height * scale) < frame.height:
        data = b"".join([data[: frame.height_at], height.to_bytes(2), memoryview(data)[frame.height_at + 2 :]])
    try:
        image.frombytes(data, "jpeg", "RGB", "", scale)
    except ValueError:
        return False
    return True
