"""Both loaders on a real GPU. STREAMLIB_TEST_DEVICE=cpu runs what can run without one, to test these tests."""

import collections
import os
import threading
import types

import pytest
import torch

import streamlib as ds

DEVICE = os.environ.get("STREAMLIB_TEST_DEVICE", "cuda")
CUDA = DEVICE == "cuda"
needs_cuda = pytest.mark.skipif(not CUDA, reason="it has no meaning without a GPU")
needs_two = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")

Pair = collections.namedtuple("Pair", "left right")
WIDTH = 1 << 18


class Filled(torch.utils.data.Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, index):
        return torch.full((WIDTH,), index, dtype=torch.float32)


class Own:
    def __init__(self, tensor):
        self.tensor, self.pinned_on = tensor, None

    def pin_memory(self):
        self.tensor = self.tensor.pin_memory()
        self.pinned_on = threading.current_thread().name, torch.cuda.current_device()
        return self


def nested(samples):
    rows = torch.stack(samples)
    return collections.UserDict(pair=Pair(rows, ["text", rows[:, :2].bfloat16()]), own=Own(rows[:, 0].clone()))


def pipeline():
    return ds.GeneratorDataset(Filled(), "x", num_parallel_workers=2, shuffle=False).batch(4)


def described(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.stride(), CUDA and value.is_pinned(), value.double().sum().item()
    if isinstance(value, Own):
        return Own, described(value.tensor)
    items = value.values() if isinstance(value, collections.abc.Mapping) else value
    return value if isinstance(value, str) else (type(value), list(map(described, items)))


def keep_busy():
    """Holds the current stream up, so that what is queued after this runs long after Python has gone on."""
    if CUDA:
        torch.cuda._sleep(20_000_000)


def test_the_device_is_there():
    """Or else the tests of pinning would pass without pinning."""
    assert torch.ones(1, device=DEVICE).item() == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_pins_as_torchs_does(workers):
    def epoch(kind):
        return list(map(described, kind(Filled(), 4, num_workers=workers, collate_fn=nested, pin_memory=True)))

    assert epoch(ds.DataLoader) == epoch(torch.utils.data.DataLoader)


def test_pinned_batches_outlast_their_late_copies_and_the_forks_of_later_loops():
    loader = ds.DataLoader(Filled(), 4, num_workers=2, pin_memory=True)
    other = iter(ds.DataLoader(Filled(), 4, num_workers=1, pin_memory=True))
    for epoch in range(3):
        assert next(other)[0, 0] == 4 * epoch  # so a pinning thread lives while the next workers are forked
        means = []
        for batch in loader:
            assert not CUDA or batch.is_pinned()
            keep_busy()
            means.append(batch.to(DEVICE, non_blocking=True).double().mean(1))
        assert torch.cat(means).tolist() == list(range(96))


@pytest.mark.parametrize("own_stream", [False, pytest.param(True, marks=needs_cuda)])
def test_a_pipelines_batch_is_not_overwritten_while_kernels_wait_to_read_it(own_stream):
    with pipeline().to_torch(DEVICE) as loader, torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for _ in range(2):
            means = []
            for batch in loader:
                assert batch["x"].device.type == DEVICE
                keep_busy()
                means.append(batch["x"].double().mean(1))
            assert torch.cat(means).tolist() == list(range(96))


def test_a_pipeline_moves_the_tensors_of_any_container():
    def collate(rows):
        x = torch.stack([torch.as_tensor(row) for row in rows])
        return [collections.UserDict(pair=Pair(x, "text")), Own(x), types.SimpleNamespace(n=len(rows)), x.to_sparse()]

    source = ds.GeneratorDataset(Filled(), "x", shuffle=False).take(4)
    ((mapping, own, other, sparse),) = source.batch(4, collate_fn=collate).to_torch(DEVICE)
    assert (type(mapping), type(mapping["pair"]), other.n) == (collections.UserDict, Pair, 4)
    assert (mapping["pair"].left.device.type, mapping["pair"].left[:, 0].tolist()) == (DEVICE, [0, 1, 2, 3])
    assert sparse.is_sparse and torch.equal(sparse.to_dense(), mapping["pair"].left)
    assert not CUDA or (own.tensor.is_pinned() and own.pinned_on[0].startswith("streamlib pinning"))


def test_a_state_counts_only_the_batches_received_and_closing_ends_the_thread():
    with pipeline().to_torch(DEVICE) as first, pipeline().to_torch(DEVICE) as second:
        batches = iter(first)
        next(batches), next(batches)
        second.load_state_dict(first.state_dict())
        assert [batch["x"][0, 0].item() for batch in second] == list(range(8, 96, 4))
        threads = set(threading.enumerate())
    assert len(threads - set(threading.enumerate())) >= CUDA


@needs_two
def test_the_device_is_the_one_that_is_current_at_the_first_batch():
    loader = ds.DataLoader(Filled(), 4, num_workers=1, collate_fn=nested, pin_memory=True)
    with pipeline().to_torch("cuda") as moving, torch.cuda.device(1):
        assert next(iter(moving))["x"].device == torch.device("cuda", 1)
        assert next(iter(loader))["own"].pinned_on[1] == 1
