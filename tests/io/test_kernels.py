"""The scan's kernels give what NumPy does."""

import numpy as np
import pytest
from recordfiles import read, rest, source, state_after

import streamlib as ds
from streamlib._base.machine_code import load_kernels
from streamlib._base.randomness import below
from streamlib._io import compiled, references

pytestmark = pytest.mark.slow


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(compiled.KERNELS, "_open", True)
    return load_kernels("streamlib._io.kernels", wait=True)


@pytest.mark.parametrize("kinds", [1, 4, 16, 256])
def test_bytes_are_found_at_any_length_and_density(kinds, kernels):
    random = np.random.default_rng(kinds)
    for size in [*range(200), 1000, 4096, 100_001]:
        values = random.integers(256 - kinds, 256, size + 64, np.uint8)[:size]
        assert compiled.find(values, 255).tolist() == [at for at, value in enumerate(values.tolist()) if value == 255]
        assert np.array_equal(compiled.find(values, 254, 255), np.flatnonzero(values >= 254))


@pytest.mark.parametrize("key", [0, 5, 2**63 + 9, 2**64 - 1])
def test_draws_are_those_of_the_stored_format(key, kernels):
    for first, bound in (0, 1), (10_000, 10_000), (2**40, 2**33 + 1):
        kernels.draw(key, first, bound, indices := np.empty(500, np.int64))
        assert np.array_equal(indices, below(key, np.arange(first, first + 500), bound))


@pytest.mark.parametrize("size", [3, 100])
def test_a_shuffled_file_has_the_same_rows_and_resumes(size, kernels, tmp_path, monkeypatch, shrink):
    ds.config.set_seed(5)
    shrink(GLOBAL_BUFFER=size, CHUNK_BYTES=1000)
    monkeypatch.setattr(references, "LARGE_FILE_BYTES", 1000)
    make = source(tmp_path, "csv", 900, 5, 700)
    found, resumed = read(make()), rest(make(), state_after(make(), 1000))
    monkeypatch.setattr(compiled.KERNELS, "_open", False)
    assert found == read(make()) and resumed == found[1000:]
