"""streamlib feeds training loops: describe a pipeline, and worker processes deliver its rows in a fixed order."""

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError("streamlib needs Unix sockets and POSIX signals, which Windows lacks. Use it under WSL 2.")

from . import compat

if TYPE_CHECKING:
    from . import config, dtype, text, transforms
    from .dataset import Dataset, mix, zip
    from .dtype import *  # noqa: F403
    from .errors import PipelineError, PipelineWarning
    from .ops.batch import BatchInfo
    from .profiler.run import profile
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
    from .sources.json_lines import JSONLinesDataset
    from .sources.mnist import FashionMnistDataset, MnistDataset
    from .sources.numpy_slices import NumpySlicesDataset, PaddedDataset
    from .sources.parquet import ParquetDataset
    from .sources.schema import Schema
    from .sources.text_file import TextFileDataset
    from .sources.tfrecord import TFRecordDataset
    from .sources.webdataset import WebDataset
    from .tensor import Tensor

# Each name is imported on first use, so that a slot generator's script, which starts once per file, loads no NumPy.
_HOMES = {
    "dataset": "Dataset mix zip",
    "dtype": """
        bool_ byte complex64 complex128 double float16 float32 float64 half int8 int16 int32 int64 intc intp short
        single string ubyte uint8 uint16 uint32 uint64 uintc uintp ushort""",
    "errors": "PipelineError PipelineWarning",
    "ops.batch": "BatchInfo",
    "profiler.run": "profile",
    "samplers": """
        DistributedSampler PKSampler RandomSampler Sampler SequentialSampler SubsetRandomSampler SubsetSampler
        WeightedRandomSampler""",
    "settings": "ErrorSamplesMode",
    "sources.cifar": "Cifar10Dataset Cifar100Dataset",
    "sources.clue": "CLUEDataset",
    "sources.csv": "CSVDataset",
    "sources.files": "Shuffle",
    "sources.generator": "GeneratorDataset",
    "sources.image_folder": "ImageFolderDataset",
    "sources.json_lines": "JSONLinesDataset",
    "sources.mnist": "FashionMnistDataset MnistDataset",
    "sources.numpy_slices": "NumpySlicesDataset PaddedDataset",
    "sources.parquet": "ParquetDataset",
    "sources.schema": "Schema",
    "sources.text_file": "TextFileDataset",
    "sources.tfrecord": "TFRecordDataset",
    "sources.webdataset": "WebDataset",
    "tensor": "Tensor",
}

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
    "JSONLinesDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "PaddedDataset",
    "ParquetDataset",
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
    "WebDataset",
    "WeightedRandomSampler",
    "config",
    "dtype",
    "mix",
    "profile",
    "text",
    "transforms",
    "zip",
]
__all__ += _HOMES["dtype"].split()

__getattr__ = compat.module_getattr("", _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
