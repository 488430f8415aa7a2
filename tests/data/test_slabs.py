"""Large rows reach their slab through a kernel, with the bytes that NumPy's assignment gives."""

import numpy as np
import pytest

import streamlib as ds
from streamlib._base.machine_code import load_kernels
from streamlib._data import slabs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kernels():
    return load_kernels("streamlib._data.slab_kernel", wait=True)


def test_the_kernel_copies_any_size_at_any_alignment_and_no_more(kernels):
    source = np.random.default_rng(0).integers(1, 256, 2000, np.uint8)
    source.flags.writeable = False
    for size in (0, 1, 63, 64, 255, 256, 257, 319, 320, 511, 1025, 1900):
        for start in range(65):
            target, expected = np.zeros((2, 2100), np.uint8)
            expected[start : start + size] = source[3 : 3 + size]
            kernels.copy(target[start : start + size], source[3 : 3 + size])
            assert np.array_equal(target, expected)


@pytest.mark.parametrize("dtype", ["u1", ">f4", "M8[s]", "U3", "i2,f8", "?"])
def test_rows_of_any_type_and_layout(kernels, dtype):
    values = np.arange(3 * 37 * 37).reshape(3, 37, 37).astype(dtype)
    rows, slab = [values[0], values[1].T, values[2, ::-1]], np.zeros_like(values)
    writer = slabs.UncachedWriter(slab, kernels)
    for at, row in enumerate(rows):
        writer[at] = row
    assert np.array_equal(slab, np.array(rows, dtype))


class Refilled:
    def __init__(self):
        self.buffer = np.arange(150_001, dtype=np.int32)

    def __len__(self):
        return 200

    def __getitem__(self, index):
        self.buffer[::1000] = index
        return self.buffer


def test_a_refilled_buffer_gives_the_same_rows_before_and_after_the_kernel_is_loaded(kernels, monkeypatch):
    monkeypatch.setattr(slabs, "KERNEL_AFTER_BYTES", 20 << 20)
    monkeypatch.setattr(slabs, "KERNEL_BYTES_PER_SECOND", 0)
    source, index = Refilled(), 0
    for (batch,) in ds.GeneratorDataset(Refilled(), "x", shuffle=False, num_parallel_workers=2).batch(16):
        for row in batch:
            assert np.array_equal(row, source[index])
            index += 1
    assert index == 200


@pytest.mark.parametrize(
    ("source", "method", "loads"),
    [(Refilled(), "fork", True), (Refilled(), "spawn", False), (np.zeros((200, 4)), "fork", False)],
)
def test_the_parent_loads_the_kernel_where_later_workers_of_large_rows_inherit_it(source, method, loads, monkeypatch):
    ds.config.set_multiprocessing_start_method(method)
    asked = []
    monkeypatch.setattr(slabs, "KERNEL_BYTES_PER_SECOND", 0)
    monkeypatch.setattr(slabs, "load_kernels", asked.append)
    rows = ds.GeneratorDataset(source, "x", shuffle=False, num_parallel_workers=2).batch(16)
    assert sum(len(batch) for (batch,) in rows) == 200
    assert bool(asked) == loads
