"""Batches that are copied past the cache, with torch's loader as the oracle."""

import numpy as np
import pytest
import torch
from torch.utils import data

import streamlib as ds
from streamlib._data import slabs

ROW = np.arange(512 * 512, dtype=np.float32).reshape(512, 512)


@pytest.fixture(autouse=True)
def kernel_at_once(monkeypatch):
    monkeypatch.setattr(slabs, "KERNEL_AFTER_BYTES", 0)
    monkeypatch.setattr(slabs, "KERNEL_BYTES_PER_SECOND", 0)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("odd", [ROW, ROW.T, ROW.astype(np.float64)], ids=["alike", "transposed", "wider"])
def test_they_are_torchs(odd, workers):
    rows = [odd if n == 11 else ROW + n for n in range(16)]
    loaders = [kind(rows, 8, num_workers=workers) for kind in (ds.DataLoader, data.DataLoader)]
    for ours, theirs in zip(*loaders, strict=True):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)


def test_a_row_of_another_shape_is_not_broadcast():
    with pytest.raises(RuntimeError, match="equal size"):
        list(ds.DataLoader([ROW] * 7 + [ROW[:, :1]], 8))
