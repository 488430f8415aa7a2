"""streamlib feeds training loops: describe a pipeline, and worker processes deliver its rows in a fixed order."""

import sys

if sys.platform == "win32":
    raise ImportError("streamlib needs Unix sockets and POSIX signals, which Windows lacks. Use it under WSL 2.")

from . import compat, config, dtype, text, transforms
from .dataset import Dataset, zip
from .dtype import *  # noqa: F403
from .errors import PipelineError, PipelineWarning
from .ops.batch import BatchInfo
from .samplers import (
    DistributedSampler,
    PKSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from .settings import ErrorSamplesMode
from .sources.cifar import Cifar10Dataset, Cifar100Dataset
from .sources.clue import CLUEDataset
from .sources.csv import CSVDataset
from .sources.files import Shuffle
from .sources.generator import GeneratorDataset
from .sources.image_folder import ImageFolderDataset
from .sources.mnist import FashionMnistDataset, MnistDataset
from .sources.numpy_slices import NumpySlicesDataset, PaddedDataset
from .sources.schema import Schema
from .sources.text_file import TextFileDataset
from .sources.tfrecord import TFRecordDataset
from .tensor import Tensor

__all__ = [
    "BatchInfo",
    "CLUEDataset",
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "Dataset",
    "DistributedSampler",
    "ErrorSamplesMode",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "PaddedDataset",
    "PipelineError",
    "PipelineWarning",
    "RandomSampler",
    "Sampler",
    "Schema",
    "SequentialSampler",
    "Shuffle",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TFRecordDataset",
    "Tensor",
    "TextFileDataset",
    "WeightedRandomSampler",
    "config",
    "dtype",
    "text",
    "transforms",
    "zip",
]
__all__ += dtype.__all__

__getattr__ = compat.module_getattr("")  # `vision`, `slots` and `engine` load on first use
