"""MindSpore's helper functions for one image, which some programs call in transforms of their own.

Each has MindSpore's arguments. Most call the transform that their docstring names, so they check arguments as it does,
and take arrays as well as PIL images. An interpolation is an `Inter`, or one of Pillow's constants. The random ones
draw from Python's `random` and from `numpy.random`, which a seed or the step around them has set.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.randomness import Draws

from . import affine, arguments, color, convert, decoding, flip, legacy, levels, rotation
from . import crop as cropping
from . import resize as resizing
from .arguments import Floats, Ints, Size
from .enums import Border, Inter
from .erase import RandomErasing
from .libraries import Image, cv2
from .padding import Pad

Picture = Any  # a PIL image or an array

augment_error_message = "img should be PIL image. Got {}. Use Decode() or ToPIL() first."

_INTER = {filter_: inter for inter, filter_ in resizing.PILLOW_FILTERS.items() if inter is not Inter.PILCUBIC}
_FULL_TURN = np.array([360, 1, 1], np.float32)  # OpenCV's hue is in degrees
# The principal components of ImageNet's colours, as columns, each times its eigenvalue (Krizhevsky et al., 2012).
_LIGHTING = np.multiply(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]], [55.46, 4.794, 1.148]
)


def is_pil(img: Any) -> bool:
    """Whether it is a PIL image."""
    return isinstance(img, Image.Image)


def is_numpy(img: Any) -> bool:
    """Whether it is an array."""
    return isinstance(img, np.ndarray)


def decode(img: Any) -> Image.Image:
    """`Decode`, to a PIL image."""
    return decoding.Decode(to_pil=True)(img)


def to_pil(img: Picture) -> Image.Image:
    """`ToPIL`."""
    return convert.ToPIL()(img)


def to_tensor(img: Picture, output_type: Any) -> np.ndarray:
    """`ToTensor`."""
    return convert.ToTensor(output_type)(img)


def to_type(img: Picture, output_type: Any) -> np.ndarray:
    """`ToType`."""
    return convert.ToType(output_type)(img)


def hwc_to_chw(img: Picture) -> np.ndarray:
    """`HWC2CHW`."""
    return convert.HWC2CHW()(img)


def normalize(
    img: np.ndarray, mean: Floats, std: Floats, pad_channel: bool = False, dtype: str = "float32"
) -> np.ndarray:
    """`Normalize` of (C, H, W) floats or, with `pad_channel`, `NormalizePad`, to which alone `dtype` applies."""
    return (legacy.PyNormalizePad(mean, std, dtype) if pad_channel else legacy.PyNormalize(mean, std))(img)


def horizontal_flip(img: Picture) -> Picture:
    """Swap left and right."""
    return random_horizontal_flip(img, 1)


def vertical_flip(img: Picture) -> Picture:
    """Swap top and bottom."""
    return random_vertical_flip(img, 1)


def random_horizontal_flip(img: Picture, prob: float) -> Picture:
    """`RandomHorizontalFlip`."""
    return flip.RandomHorizontalFlip(prob)(img)


def random_vertical_flip(img: Picture, prob: float) -> Picture:
    """`RandomVerticalFlip`."""
    return flip.RandomVerticalFlip(prob)(img)


def crop(img: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    """Take a part of a PIL image. What lies outside the image is black."""
    return _pil(img).crop((left, top, left + width, top + height))


def center_crop(img: Picture, size: Size) -> Picture:
    """`CenterCrop`."""
    return cropping.CenterCrop(size)(img)


def five_crop(img: Picture, size: Size) -> tuple[Picture, ...]:
    """`FiveCrop`."""
    return cropping.FiveCrop(size)(img)


def ten_crop(img: Picture, size: Size, use_vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`TenCrop`."""
    return cropping.TenCrop(size, use_vertical_flip)(img)


def random_crop(
    img: Picture, size: Size, padding: Ints | None, pad_if_needed: bool, fill_value: Ints, padding_mode: str
) -> Picture:
    """`RandomCrop`. The mode is a `Border` or its value."""
    return cropping.RandomCrop(size, padding, pad_if_needed, fill_value, Border(padding_mode))(img)


def pad(img: Picture, padding: Ints, fill_value: Ints, padding_mode: str) -> Picture:
    """`Pad`. The mode is a `Border` or its value."""
    return Pad(padding, fill_value, Border(padding_mode))(img)


def resize(img: Picture, size: Size, interpolation: int = Inter.BILINEAR) -> Picture:
    """`Resize`."""
    return resizing.Resize(size, _inter(interpolation))(img)


def random_resize_crop(
    img: Picture, size: Size, scale: Floats, ratio: Floats, interpolation: int = Inter.BILINEAR, max_attempts: int = 10
) -> Picture:
    """`RandomResizedCrop`."""
    return resizing.RandomResizedCrop(size, scale, ratio, _inter(interpolation), max_attempts)(img)


def rotate(img: Picture, angle: float, resample: int, expand: bool, center: Floats | None, fill_value: Ints) -> Picture:
    """`Rotate`, but a PIL image stays a PIL image."""
    return random_rotation(img, (angle, angle), resample, expand, center, fill_value)


def random_rotation(
    img: Picture, degrees: float | Floats, resample: int, expand: bool, center: Floats | None, fill_value: Ints
) -> Picture:
    """`RandomRotation`."""
    return rotation.RandomRotation(degrees, _inter(resample), expand, center, fill_value)(img)


def random_affine(
    img: Picture,
    angle: Floats,
    translations: Floats | None,
    scale: Floats | None,
    shear: Floats | None,
    resample: int,
    fill_value: Ints = 0,
) -> Picture:
    """`RandomAffine`."""
    return affine.RandomAffine(angle, translations, scale, shear, _inter(resample), fill_value)(img)


def get_perspective_params(img: Image.Image, distortion_scale: float) -> tuple[list[Any], list[Any]]:
    """A PIL image's corners, clockwise, and where each goes: inwards, by up to this share of half of each side."""
    share = arguments.number("distortion_scale", distortion_scale, 0, 1)
    right, bottom = _pil(img).width - 1, img.height - 1
    corners = [(0, 0), (right, 0), (right, bottom), (0, bottom)]
    most = [int(side / 2 * share) for side in img.size]
    moved = [tuple(abs(at - random.randint(0, far)) for at, far in zip(each, most, strict=True)) for each in corners]
    return corners, moved


def perspective(
    img: Image.Image, start_points: Sequence[Any], end_points: Sequence[Any], interpolation: int = Inter.BICUBIC
) -> Image.Image:
    """Warp a PIL image, so that four points (x, y) come to lie on four others."""
    back = cv2.getPerspectiveTransform(np.array(end_points, np.float32), np.array(start_points, np.float32))
    resample = resizing.PILLOW_FILTERS[_inter(interpolation)]
    return _pil(img).transform(img.size, Image.Transform.PERSPECTIVE, back.ravel()[:8].tolist(), resample)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """`AdjustBrightness`."""
    return color.AdjustBrightness(brightness_factor)(img)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """`AdjustContrast`."""
    return color.AdjustContrast(contrast_factor)(img)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """`AdjustSaturation`."""
    return color.AdjustSaturation(saturation_factor)(img)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """`AdjustHue`."""
    return color.AdjustHue(hue_factor)(img)


def adjust_gamma(img: Picture, gamma: float, gain: float) -> Picture:
    """`AdjustGamma`."""
    return levels.AdjustGamma(gamma, gain)(img)


def auto_contrast(img: Picture, cutoff: float, ignore: Ints | None) -> Picture:
    """`AutoContrast`."""
    return levels.AutoContrast(cutoff, ignore)(img)


def invert_color(img: Picture) -> Picture:
    """`Invert`."""
    return levels.Invert()(img)


def equalize(img: Picture) -> Picture:
    """`Equalize`."""
    return levels.Equalize()(img)


def grayscale(img: Picture, num_output_channels: int) -> Picture:
    """`Grayscale`."""
    return color.Grayscale(num_output_channels)(img)


def random_color(img: Picture, degrees: Floats) -> Picture:
    """`RandomColor`."""
    return color.RandomColor(degrees)(img)


def random_sharpness(img: Picture, degrees: Floats) -> Picture:
    """`RandomSharpness`."""
    return color.RandomSharpness(degrees)(img)


def random_color_adjust(
    img: Picture, brightness: float | Floats, contrast: float | Floats, saturation: float | Floats, hue: float | Floats
) -> Picture:
    """`RandomColorAdjust`."""
    return color.RandomColorAdjust(brightness, contrast, saturation, hue)(img)


def random_lighting(img: Image.Image, alpha: float) -> Image.Image:
    """Add a random colour to a PIL image, as AlexNet does. `alpha` is the standard deviation of its components."""
    lit = np.asarray(_pil(img).convert("RGB")) + _LIGHTING @ np.random.normal(0, alpha, 3)
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))


def uniform_augment(img: Picture, transforms: Sequence[Callable[[Any], Any]], num_ops: int) -> Picture:
    """Pick `num_ops` of the transforms in a random order, and apply each with a probability of one half."""
    img = img.copy()
    for transform in random.sample(list(transforms), checks.integer("num_ops", num_ops, 0, len(transforms))):
        img = transform(img) if random.random() < 0.5 else img
    return img


def get_erase_params(
    np_img: np.ndarray, scale: Floats, ratio: Floats, value: Any, bounded: bool, max_attempts: int
) -> tuple[int, int, int, int, Any]:
    """Draw what `erase` takes after the image, as `RandomErasing` does. If no box fits, it is an empty one.

    Unless `bounded`, only the box's centre must lie in the image, and the box is cut to that.
    """
    erasing = RandomErasing(1, scale, ratio, value, max_attempts=max_attempts)
    channels, *sides = _array(np_img).shape
    if not (drawn := erasing._draw_params(Draws(random.getrandbits(64)), *sides)):  # noqa: SLF001
        return 0, 0, 0, 0, 0
    *spans, noise = drawn
    for axis, side in enumerate(() if bounded else sides):
        centre, half = random.randint(0, side), (spans[axis].stop - spans[axis].start) // 2
        spans[axis] = slice(max(centre - half, 0), min(centre + half, side))
    height, width = (span.stop - span.start for span in spans)
    fill = noise.standard_normal((channels, height, width)) if noise else value if np.isscalar(value) else erasing.value
    return spans[0].start, spans[1].start, height, width, fill


def erase(
    np_img: np.ndarray, i: int, j: int, height: int, width: int, erase_value: Any, inplace: bool = False
) -> np.ndarray:
    """Fill the box of a (C, H, W) array whose top is `i` and whose left is `j`. Only `inplace` changes the input."""
    result = _array(np_img) if inplace else _array(np_img).copy()
    result[:, i : i + height, j : j + width] = erase_value
    return result


def linear_transform(np_img: np.ndarray, transformation_matrix: np.ndarray, mean_vector: np.ndarray) -> np.ndarray:
    """Take the mean from the flattened array, multiply it by a square matrix, and give it its shape again."""
    size = _array(np_img).size
    if transformation_matrix.shape != (size, size) or mean_vector.shape != (size,):
        raise ValueError(
            f"An image of {size} values needs a transformation_matrix of shape {(size, size)} and a mean_vector of "
            f"{(size,)}, got {transformation_matrix.shape} and {mean_vector.shape}."
        )
    return ((np_img.ravel() - mean_vector) @ transformation_matrix).reshape(np_img.shape)


def mix_up_single(
    batch_size: int, img: np.ndarray, label: np.ndarray, alpha: float = 0.2
) -> tuple[np.ndarray, np.ndarray]:
    """Blend each image of a batch, and its one-hot label, with the next one. The shares are from Beta(alpha, alpha)."""
    shares = np.random.beta(alpha, alpha, batch_size)
    return _mixed(shares, img, np.roll(img, -1, 0)), _mixed(shares, label, np.roll(label, -1, 0))


def mix_up_muti(
    tmp: Any, batch_size: int, img: np.ndarray, label: np.ndarray, alpha: float = 0.2
) -> tuple[np.ndarray, np.ndarray]:
    """Blend a batch with the last result, which `tmp` keeps as `image` and `label`, unless its `is_first` is true."""
    shares = np.ones(batch_size) if tmp.is_first else np.random.beta(alpha, alpha, batch_size)
    tmp.is_first, tmp.image, tmp.label = False, _mixed(shares, img, tmp.image), _mixed(shares, label, tmp.label)
    return tmp.image, tmp.label


def rgb_to_bgrs(np_rgb_imgs: np.ndarray, is_hwc: bool) -> np.ndarray:
    """Reverse the three channels of an image or a batch."""
    return np.flip(np_rgb_imgs, _channel_axis(np_rgb_imgs, is_hwc)).copy()


def rgb_to_hsvs(np_rgb_imgs: np.ndarray, is_hwc: bool) -> np.ndarray:
    """Convert an image or a batch as `colorsys.rgb_to_hsv` does, in float32's precision. The hue is from 0 to 1."""
    return _converted(np_rgb_imgs, is_hwc, lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV) / _FULL_TURN)


def hsv_to_rgbs(np_hsv_imgs: np.ndarray, is_hwc: bool) -> np.ndarray:
    """Undo `rgb_to_hsvs`."""
    return _converted(np_hsv_imgs, is_hwc, lambda pixels: cv2.cvtColor(pixels * _FULL_TURN, cv2.COLOR_HSV2RGB))


def rgb_to_bgr(np_rgb_img: np.ndarray, is_hwc: bool) -> np.ndarray:
    """`rgb_to_bgrs`."""
    return rgb_to_bgrs(np_rgb_img, is_hwc)


def rgb_to_hsv(np_rgb_img: np.ndarray, is_hwc: bool) -> np.ndarray:
    """`rgb_to_hsvs`."""
    return rgb_to_hsvs(np_rgb_img, is_hwc)


def hsv_to_rgb(np_hsv_img: np.ndarray, is_hwc: bool) -> np.ndarray:
    """`hsv_to_rgbs`."""
    return hsv_to_rgbs(np_hsv_img, is_hwc)


def _pil(img: Any) -> Image.Image:
    if not is_pil(img):
        raise TypeError(augment_error_message.format(type(img)))
    return img


def _array(img: Any) -> np.ndarray:
    if not is_numpy(img):
        raise TypeError(f"img should be NumPy array. Got {type(img)}.")
    return img


def _inter(value: Any) -> Inter:
    if not isinstance(value, Inter) and value not in _INTER:
        raise ValueError(f"The interpolation must be an Inter, or a filter of Pillow's but HAMMING, got {value!r}.")
    return value if isinstance(value, Inter) else _INTER[value]


def _mixed(shares: np.ndarray, rows: np.ndarray, others: Any) -> np.ndarray:
    shares = shares.reshape(-1, *[1] * (rows.ndim - 1))
    return shares * rows + (1 - shares) * others


def _channel_axis(images: np.ndarray, is_hwc: bool) -> int:
    axis = -1 if checks.flag("is_hwc", is_hwc) else -3
    if _array(images).ndim not in (3, 4) or images.shape[axis] != 3:
        raise TypeError(f"img should be an image or a batch with 3 channels. Got {images.shape} with {is_hwc=}.")
    return axis


def _converted(images: np.ndarray, is_hwc: bool, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    axis = _channel_axis(images, is_hwc)
    pixels = np.moveaxis(images, axis, -1)
    result = change(pixels.reshape(-1, 1, 3).astype(np.float32)).reshape(pixels.shape)
    return np.moveaxis(result, -1, axis).astype(np.result_type(images.dtype, np.float32), order="C")


__all__ = [name for name, value in globals().items() if getattr(value, "__module__", "") == __name__ and name[0] != "_"]
