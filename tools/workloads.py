"""The benchmark's workloads, each written for streamlib and for its peers. A loader yields lists of columns."""

import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SPIN_STEPS = 7000  # about 0.3 ms of pure Python


class Workload(NamedTuple):
    rows: int
    loaders: dict[str, Callable[[], Iterable]]


@cache
def ready_arrays(shape: tuple[int, ...]) -> list[np.ndarray]:
    return list(np.random.default_rng(0).random((64, *shape), np.float32))


class Ready:
    """An indexable source of arrays that are there already, each with a label."""

    def __init__(self, rows: int, shape: tuple[int, ...]) -> None:
        self.rows, self.arrays = rows, ready_arrays(shape)

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.arrays[index % 64], index % 10


class Mapped(Ready):
    """PyTorch has no map step: the dataset applies the function."""

    def __init__(self, rows: int, shape: tuple[int, ...], function: Callable) -> None:
        super().__init__(rows, shape)
        self.function = function

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.function(self.arrays[index % 64]), index % 10


def spin(x: np.ndarray) -> np.ndarray:
    total = 0
    for step in range(SPIN_STEPS):
        total += step
    return x * 2


def with_streamlib(rows: int, shape: tuple[int, ...], function: Callable | None, batch: int, workers: int | None):
    import streamlib as ds

    dataset = ds.GeneratorDataset(Ready(rows, shape), ["x", "label"], num_parallel_workers=workers, shuffle=False)
    dataset = dataset.map(function, "x") if function else dataset
    return dataset.batch(batch).create_tuple_iterator(num_epochs=1, output_numpy=True)


def with_torch(rows: int, shape: tuple[int, ...], function: Callable | None, batch: int, workers: int):
    from torch.utils.data import DataLoader

    return DataLoader(Mapped(rows, shape, function) if function else Ready(rows, shape), batch, num_workers=workers)


def from_python(rows: int, shape: tuple[int, ...], function: Callable | None, batch: int) -> Workload:
    job = rows, shape, function, batch
    return Workload(
        rows,
        {
            "streamlib": partial(with_streamlib, *job, None),
            "streamlib, source on one worker": partial(with_streamlib, *job, 1),
            f"PyTorch, {CPUS} workers": partial(with_torch, *job, CPUS),
            "PyTorch, no workers": partial(with_torch, *job, 0),
        },
    )


WORKLOADS = {
    "big": from_python(12_800, (3, 224, 224), None, 32),
    "tiny": from_python(400_000, (16,), lambda x: x * 2, 256),
    "cpu": from_python(16_000, (16,), spin, 64),
}
