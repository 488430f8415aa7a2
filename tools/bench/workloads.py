"""Which workloads there are, and who runs each.

A loader's module has a function named after each workload that it runs. That takes a `Trial`, and returns the batches
of one epoch, each a list of columns.
"""

from collections.abc import Callable
from typing import NamedTuple

from . import inputs
from .inputs import CPUS


class Trial(NamedTuple):
    rows: int
    batch: int
    files: list[str]
    workers: int | None


class Workload(NamedTuple):
    rows: int  # that the source has
    batch: int
    peers: tuple[str, ...]
    files: Callable | None = None
    target: float | None = None  # streamlib's rate over the best peer's. Every workload must also keep the release's
    beside: tuple[str, ...] = ()  # loaders that are shown, but are not the peer


class Loader(NamedTuple):
    environment: str
    module: str
    package: str
    workers: tuple[int | None, ...] = (None,)  # each is tried


LOADERS = {
    "streamlib": Loader("main", "with_streamlib", "streamlib"),
    "release": Loader("main", "with_streamlib", "streamlib"),
    "PyTorch": Loader("main", "with_torch", "torch", (CPUS, 0)),
    "PyTorch, same arguments": Loader("main", "with_torch", "torch"),
    "SPDL": Loader("main", "with_spdl", "spdl", (CPUS,)),
    "tf.data": Loader("tensorflow", "with_tensorflow", "tensorflow"),
    "Paddle": Loader("paddle", "with_paddle", "paddle", (CPUS,)),
    "pyarrow": Loader("main", "with_pyarrow", "pyarrow", (CPUS, 0)),
    "polars": Loader("main", "with_polars", "polars"),
    "bare workers": Loader("main", "with_bare_workers", "numpy", (CPUS,)),
    "datasets": Loader("main", "with_datasets", "datasets", (CPUS, 0)),
    "webdataset": Loader("main", "with_webdataset", "webdataset", (CPUS, 0)),
    "Grain": Loader("grain", "with_grain", "grain"),
    "Ray Data": Loader("main", "with_ray_data", "ray", (CPUS,)),
    "MindSpore": Loader("mindspore", "with_mindspore", "mindspore", (CPUS, 1)),
}

_SAME = ("PyTorch, same arguments",)

# These end in tensors.
EVERYDAY = {
    "dicts": Workload(100_000, 32, ("PyTorch",), target=2.5),
    "nested": Workload(30_000, 64, ("PyTorch",), target=1),
    "memmap": Workload(200_000, 32, ("PyTorch",), inputs.tokens, 1.4),
    "pil": Workload(2048, 64, ("PyTorch",), inputs.jpeg, 1.2),
    "photos": Workload(256, 16, ("PyTorch",), inputs.photos, 1.2),
    "tar": Workload(2048, 64, ("webdataset",), inputs.tar, 1.5),
    "arrow": Workload(200_000, 64, ("datasets",), inputs.arrow, 5),
    "tokens": Workload(20_000, 64, ("datasets",), inputs.texts, 1),
    "lists": Workload(200_000, 64, ("datasets",), inputs.lists),
    "jsonl": Workload(300_000, 256, ("polars",), inputs.jsonl, 0.6),
    "csv_tensors": Workload(1_000_000, 1024, ("polars",), inputs.csv, 0.7),
}

ENGINE = {
    "big": Workload(12_800, 32, ("bare workers",), target=0.9, beside=("PyTorch", "MindSpore")),
    "tiny": Workload(400_000, 256, ("PyTorch", "MindSpore"), target=3.5),
    "cpu": Workload(16_000, 64, ("PyTorch", "MindSpore")),
    "cifar": Workload(50_000, 128, ("PyTorch", "MindSpore"), inputs.cifar),
    "jpeg": Workload(2048, 64, ("SPDL", "PyTorch", "MindSpore"), inputs.jpeg, 1.5),
    "csv": Workload(1_000_000, 1024, ("tf.data", "MindSpore"), inputs.csv, 4),
    "tfrecord": Workload(400_000, 256, ("tf.data", "MindSpore"), inputs.tfrecord, 5),
    "slots": Workload(200_000, 512, ("Paddle",), inputs.slots, 4),
    "mindrecord": Workload(200_000, 256, ("MindSpore",), inputs.mindrecord, 5),
    "parquet": Workload(4_000_000, 1024, ("pyarrow",), inputs.parquet),
    "pack": Workload(200_000, 8, ("Grain",), inputs.documents, 10),
    "pack_best_fit": Workload(200_000, 8, ("Grain",), inputs.documents, 10),
    "ray_map": Workload(16_000, 64, ("Ray Data",)),
}

# streamlib.DataLoader, with a worker for each CPU.
DATA_LOADER = {
    "loader_big": Workload(12_800, 32, _SAME, target=4),
    "loader_dicts": Workload(100_000, 32, _SAME, target=4),
    "loader_nested": Workload(30_000, 64, _SAME, target=4),
    "loader_memmap": Workload(200_000, 32, _SAME, inputs.tokens, 4),
    "loader_pil": Workload(2048, 64, _SAME, inputs.jpeg, 1),
    "loader_cpu": Workload(16_000, 64, _SAME, target=1),
}

# Small changes to the others, which must have no cliff.
VARIANTS = {
    "unbatched": Workload(200_000, 1, ("PyTorch",)),
    "quoted": Workload(400_000, 256, ("tf.data",), inputs.quoted),
    "lines": Workload(200_000, 64, ("PyTorch",), inputs.lines),
    "filtered": Workload(400_000, 256, ("PyTorch",)),
    "generator": Workload(400_000, 256, ("PyTorch",)),
    "one_worker": Workload(400_000, 256, ("PyTorch",)),
    "second_epoch": Workload(3200, 64, ("PyTorch",)),
}

WORKLOADS = DATA_LOADER | EVERYDAY | ENGINE | VARIANTS


def expected_rows(name: str, rows: int) -> int:
    if name.startswith("pack"):  # those that the tokens would fill, so that padding does not count as speed
        lengths = inputs.document_lengths()
        return -(-int(lengths.sum()) * (rows // len(lengths)) // inputs.PACKED_LENGTH)
    return rows * 9 // 10 if name == "filtered" else rows
