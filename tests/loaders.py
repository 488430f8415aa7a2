"""What the tests of streamlib.DataLoader share. They need torch."""

import os
import random
from collections.abc import Mapping

import numpy as np
import torch
from hypothesis import Phase, settings
from torch.utils.data import IterableDataset, get_worker_info


def examples(count):
    """Without shrinking, which takes minutes where each example starts processes."""
    count *= int(os.environ.get("STREAMLIB_TEST_EFFORT", 1))
    return settings(max_examples=count, deadline=None, derandomize=True, database=None, phases=[Phase.generate])


def described(value):
    """As plain values that are equal only if the containers, dtypes, strides and contents are."""
    if isinstance(value, torch.Tensor):
        layout = value.stride() if value.layout == torch.strided else None
        contents = value.detach().to_dense().resolve_conj().tolist()
        return type(value), value.dtype, tuple(value.shape), layout, value.requires_grad, contents, vars(value)
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, Mapping):
        return type(value), [(key, described(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    return type(value), value


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def plain(batches):
    return list(map(described, batches))


class Rows:
    def __init__(self, count, make=lambda index: index):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Stream(IterableDataset):
    """Each worker has its share of the rows, and the later workers have fewer."""

    def __init__(self, count, make=lambda index: index):
        self.count, self.make = count, make

    def share(self):
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return range(worker, self.count // (worker + 1), workers)

    def __iter__(self):
        return (self.make(index) for index in self.share())
