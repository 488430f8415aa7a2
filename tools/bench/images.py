"""The image workloads for one example, in NumPy and OpenCV, which are faster at it than torchvision or Pillow."""

import math
import random
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from .inputs import MEAN, STD

cv2.setNumThreads(0)
_MEAN, _STD = np.float32(MEAN)[:, None, None], np.float32(STD)[:, None, None]


def _finished(planes: np.ndarray) -> np.ndarray:
    result = (planes[:, :, ::-1] if random.random() < 0.5 else planes).astype(np.float32, order="C")
    result -= _MEAN
    result /= _STD
    return result


def cifar_example(record: np.ndarray) -> tuple[np.ndarray, int]:
    padded = np.zeros((3, 40, 40), np.uint8)
    padded[:, 4:36, 4:36] = record[1:].reshape(3, 32, 32)
    top, left = random.randrange(9), random.randrange(9)
    return _finished(padded[:, top : top + 32, left : left + 32]), int(record[0])


def jpeg_example(path: str) -> tuple[np.ndarray, int]:
    return _random_crop(cv2.imread(path, cv2.IMREAD_COLOR_RGB)), int(Path(path).parent.name)


def tar_example(sample: dict) -> tuple[np.ndarray, int]:
    return _random_crop(cv2.imdecode(np.frombuffer(sample["jpg"], np.uint8), cv2.IMREAD_COLOR_RGB)), int(sample["cls"])


def photo_example(path: str) -> tuple[np.ndarray, int]:
    """Pillow's `draft` chooses the scale to decode at, from the header."""
    with Image.open(path) as photo:
        photo.draft("RGB", (256, 256))
        image = np.asarray(photo)
    height, width = (side * 256 // min(image.shape[:2]) for side in image.shape[:2])
    top, left = (height - 224) // 2, (width - 224) // 2
    return cv2.resize(image, (width, height))[top : top + 224, left : left + 224], int(Path(path).parent.name)


def _random_crop(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), math.exp(random.uniform(-0.288, 0.288))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            top, left = random.randint(0, height - down), random.randint(0, width - across)
            image = image[top : top + down, left : left + across]
            break
    return _finished(cv2.resize(image, (224, 224)).transpose(2, 0, 1))
