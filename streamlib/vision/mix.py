"""Batches whose images, and one-hot labels, are mixed with others of the same batch."""

from abc import abstractmethod
from typing import Any

import numpy as np

from streamlib._base.randomness import Draws
from streamlib.transforms.base import Transform

from . import arguments
from .enums import ImageBatchFormat


class _BatchMixing(Transform):
    _random = True

    def _row(self, draws: Draws, *values: Any) -> tuple[np.ndarray, np.ndarray]:
        name = type(self).__name__
        if len(values) != 2:
            raise RuntimeError(f"{name}: it takes 2 columns, got {len(values)}. Pass input_columns=[images, labels].")
        images, labels = map(np.asarray, values)
        if images.ndim != 4 or images.dtype.kind not in "uif":
            raise RuntimeError(
                f"{name}: the images must be numbers on 4 axes, got {images.dtype} of shape {images.shape}. "
                "Apply it after `batch`."
            )
        if labels.ndim not in (2, 3) or len(labels) != len(images) or labels.dtype.kind not in "buif":
            raise RuntimeError(
                f"{name}: the labels of {len(images)} images must be numbers of shape (N, classes) or (N, L, classes), "
                f"got {labels.dtype} of shape {labels.shape}. Apply OneHot before `batch`."
            )
        generator = draws.generator()
        partners = generator.permutation(len(images))
        mixed, kept = self._mix(generator, images, partners)
        kept = kept.reshape(-1, *[1] * (labels.ndim - 1))
        return mixed, (kept * labels + (1 - kept) * labels[partners]).astype(np.float32)

    @abstractmethod
    def _mix(
        self, generator: np.random.RandomState, images: np.ndarray, partners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new images, and the share of each that is its own."""


class MixUpBatch(_BatchMixing):
    """Blend each image of a batch with another.

    Use it after `batch`, on two columns: the images, and their one-hot labels. The labels are mixed in the same
    proportion, and become float32.

    Args:
        alpha: The batch has one weight, which is drawn from Beta(alpha, alpha).

    Example:
        >>> images, labels = ds.vision.MixUpBatch()(np.zeros((4, 8, 8, 3)), np.eye(4))
        >>> images.shape, labels.shape
        ((4, 8, 8, 3), (4, 4))
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = arguments.positive("alpha", alpha)

    def _mix(
        self, generator: np.random.RandomState, images: np.ndarray, partners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        kept = float(generator.beta(self.alpha, self.alpha))
        precision = np.promote_types(images.dtype, np.float32)
        mixed = np.multiply(images, kept, dtype=precision)
        mixed += np.multiply(images[partners], 1 - kept, dtype=precision)
        if images.dtype.kind != "f":
            np.rint(mixed, out=mixed)
        return mixed.astype(images.dtype, copy=False), np.full(len(images), kept)


class CutMixBatch(_BatchMixing):
    """Paste a random box into each image of a batch from another.

    Use it after `batch`, on two columns: the images, and their one-hot labels. The labels are mixed in the same
    proportion, and become float32. The images must have 1 or 3 channels.

    Args:
        image_batch_format: The order of the batch's axes, as an `ImageBatchFormat`.
        alpha: The box's share of the area is drawn from Beta(alpha, alpha). The box is then cut off at the edges.
        prob: The probability, from 0 to 1, that an image gets a box.
    """

    def __init__(self, image_batch_format: ImageBatchFormat, alpha: float = 1.0, prob: float = 1.0) -> None:
        self.image_batch_format = arguments.member("image_batch_format", image_batch_format, ImageBatchFormat)
        self.alpha = arguments.positive("alpha", alpha)
        self.prob = arguments.number("prob", prob, 0, 1)

    def _mix(
        self, generator: np.random.RandomState, images: np.ndarray, partners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mixed, kept = images.copy(), np.ones(len(images))
        axes = (0, 1, 2, 3) if self.image_batch_format is ImageBatchFormat.NHWC else (0, 2, 3, 1)
        source, target = images.transpose(axes), mixed.transpose(axes)
        _, height, width, channels = source.shape
        if channels not in (1, 3):
            raise RuntimeError(
                f"CutMixBatch: as {self.image_batch_format.name}, shape {images.shape} has {channels} channels, "
                "not 1 or 3. Check image_batch_format."
            )
        for index in np.flatnonzero(generator.random_sample(len(images)) < self.prob):
            share = generator.beta(self.alpha, self.alpha) ** 0.5
            box = _span(generator, height, share), _span(generator, width, share)
            patch = source[partners[index]][box]
            target[index][box] = patch
            kept[index] -= patch.size / source[index].size
        return mixed, kept


def _span(generator: np.random.RandomState, side: int, share: float) -> slice:
    centre, reach = generator.randint(side + 1), int(side * share) // 2
    return slice(max(centre - reach, 0), min(centre + reach, side - 1))
