"""to_torch: values, epochs, states and devices."""

import collections.abc
import contextlib
import io
import itertools
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from resuming import check_resume
from support import children, eventually, lease_of, numbers, values

import streamlib as ds
from streamlib.slots import Ragged

DEVICES = pytest.mark.parametrize("device", [None, "cpu"])


def xs(batches, count=None):
    return [batch["x"].tolist() for batch in itertools.islice(batches, count)]


def only(dataset, device=None):
    with dataset.to_torch(device) as loader:
        (batch,) = loader
    return batch


def shuffled(sharded=False):
    ds.config.set_seed(3)
    source = numbers(24, shuffle=True)
    return (source.shard(2, 1) if sharded else source).map(abs).batch(3)


def epochs(dataset, count=4):
    with dataset.create_tuple_iterator(epoch=0) as iterator:
        return [[x.tolist() for (x,) in iterator] for _ in range(count)]


def test_numbers_become_what_losses_take_and_text_stays_a_list():
    kinds = ["?", "u1", "u2", "u4", "u8", "i1", "i4", "f2", "f8", "c8", ">f4"]
    data = {kind: np.array([0, 1]).astype(kind) for kind in kinds}
    batch = only(ds.NumpySlicesDataset(data | {"text": ["é", "bc"], "raw": [b"a\0", b""]}, shuffle=False).batch(2))
    wanted = "bool uint8 int64 int64 int64 int8 int64 float16 float64 complex64 float32"
    assert [(batch[kind].dtype, batch[kind].tolist()) for kind in kinds] == [
        (getattr(torch, name), [0, 1]) for name in wanted.split()
    ]
    assert (batch["text"], batch["raw"]) == (["é", "bc"], [b"a\0", b""])
    assert torch.nn.functional.cross_entropy(torch.eye(2), batch["u4"]) > 0


def test_int32_labels_and_token_ids_fit_a_loss_and_volumes_stay_as_they_are():
    data = {"label": np.int32([1, 0]), "ids": np.ones((2, 3), ">i4"), "volume": np.ones((2, 1, 1), np.int32)}
    batch = only(ds.NumpySlicesDataset(data | {"sound": np.ones((2, 3), np.int16)}, shuffle=False).batch(2))
    assert [each.dtype for each in batch.values()] == [torch.int64, torch.int64, torch.int32, torch.int16]
    assert torch.nn.functional.cross_entropy(torch.eye(2), batch["label"]) > 1
    assert torch.nn.functional.cross_entropy(torch.zeros(2, 2, 3), batch["ids"]) == pytest.approx(np.log(2))


@pytest.mark.parametrize("sharded", [False, True])
def test_a_new_loader_for_each_epoch_reshuffles_and_other_loops_do_not_move_it(sharded):
    dataset, expected = shuffled(sharded), epochs(shuffled(sharded), 3)
    assert [batch.tolist() for (batch,) in dataset] == expected[0]
    assert [xs(dataset.to_torch()) for _ in range(3)] == expected


def test_rows_that_are_not_batched_and_types_that_torch_lacks():
    day = np.array(["2020-01-02"], "M8[D]")
    row = only(ds.GeneratorDataset([(np.uint16(7), "a", b"b", day, {"back": np.arange(3)[::-1]})], list("ntbdm")))
    assert (row["n"].shape, row["n"].dtype, row["t"], row["b"]) == ((), torch.int64, "a", b"b")
    assert (row["d"].tolist(), row["m"]["back"].tolist()) == (day.tolist(), [2, 1, 0])


@DEVICES
def test_an_unsigned_value_too_large_is_an_error_after_the_batches_before_it(device):
    data = {"x": np.array([2**63 - 1, 2**63], np.uint64)}
    loader = ds.NumpySlicesDataset(data, shuffle=False).batch(1).to_torch(device)
    batches = iter(loader)
    assert xs(batches, 1) == [[2**63 - 1]]
    for _ in range(2):
        with pytest.raises(ds.PipelineError, match=f"column 'x': the uint64 {2**63} does not fit int64"):
            next(batches)
    assert (loader.state_dict()["position"], children()) == (1, [])


def test_ragged_values_fit_an_embedding_bag_and_dicts_nest():
    lists = Ragged(np.array([1, 2, 3], np.uint64), [0, 2, 2, 3])
    table = torch.nn.EmbeddingBag.from_pretrained(torch.arange(4.0)[:, None], mode="sum")
    assert table(**only(numbers(1).map(lambda _: lists))["x"]).tolist() == [[3], [0], [3]]
    nested = numbers(2).map(lambda x: {"a": {"n": np.uint32(x), "t": str(x)}}).batch(2)
    inner = only(nested, "meta")["x"]["a"]
    assert (inner["n"].is_meta, inner["n"].dtype, inner["n"].shape, inner["t"]) == (True, torch.int64, (2,), ["0", "1"])


def test_tensors_are_the_rings_memory_and_never_change(monkeypatch):
    leased, from_numpy = [], torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda array: leased.append(lease_of(array)) or from_numpy(array))
    kept = []
    with numbers(60).map(lambda x: np.full(1 << 17, x, np.uint8)).batch(2).to_torch() as loader:
        for number, batch in enumerate(loader):
            segment = leased.pop().segment
            assert segment.address <= batch["x"].data_ptr() < segment.address + segment.size
            kept += [batch["x"][1]] * (number % 5 == 0)
    assert [each.unique().tolist() for each in kept] == [[x] for x in range(1, 60, 10)]


@DEVICES
@pytest.mark.parametrize("sharded", [False, True])
def test_each_loop_is_the_next_epoch_with_the_same_workers(device, sharded):
    expected = epochs(shuffled(sharded))
    loader = shuffled(sharded).to_torch(device)
    workers = children()
    assert [xs(loader), xs(loader), xs(loader, len(loader)), xs(loader)] == expected
    assert (loader.epoch, len(loader)) == (4, len(expected[0])) and children() == workers != []
    loader.set_epoch(1)
    assert [xs(loader, 1), xs(loader)] == [expected[1][:1], expected[1]] and children() == workers
    del loader
    assert children() == []


@DEVICES
def test_after_a_peek_or_a_break_a_loop_is_a_whole_epoch(device):
    expected = epochs(shuffled())
    with shuffled().to_torch(device) as loader:
        old = iter(loader)
        assert [xs(old, 1), xs(loader, 3), xs(loader)] == [expected[0][:1], expected[1][:3], expected[2]]
        with pytest.raises(RuntimeError, match="later loop"):
            next(old)
    with pytest.raises(RuntimeError, match="closed"):
        iter(loader)
    assert loader.state_dict()["epoch"] == 3


@DEVICES
def test_what_one_rank_looks_at_does_not_put_it_out_of_step(device):
    expected = epochs(shuffled(True))
    with shuffled(True).to_torch(device) as loader:
        assert [xs(loader, 1), xs(loader), xs(loader, 3)] == [expected[0][:1], expected[0], expected[1][:3]]
        with pytest.warns(ds.PipelineWarning, match="gives epoch 1 of the shard again.*set_epoch"):
            assert xs(loader, 2) == expected[1][:2]
        loader.set_epoch(2)
        assert xs(loader) == expected[2]


class Counting:
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(range(10 * self.passes, 10 * self.passes + 3))


@DEVICES
def test_a_source_that_keeps_state_forgets_a_peek_but_not_an_epoch(device):
    with ds.GeneratorDataset(Counting(), "x").shard(1, 0).to_torch(device) as loader:
        assert [xs(loader, 1), xs(loader), xs(loader, 3)] == [[10], [10, 11, 12], [20, 21, 22]]
        loader.set_epoch(2)
        assert xs(loader) == [30, 31, 32]


def test_a_state_after_loops_that_left_an_endless_generator_resumes():
    def loader():
        return ds.GeneratorDataset(itertools.count, "x").to_torch()

    with loader() as first, loader() as second:
        assert xs(first, 3) == xs(first, 3) == [0, 1, 2]
        second.load_state_dict(first.state_dict())
        assert xs(second, 2) == [3, 4]


class Looping:
    """A loader as the resume checker wants it."""

    def __init__(self, loader):
        self.loader, self.batches = loader, None
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __next__(self):
        self.batches = self.batches or iter(self.loader)
        if (batch := next(self.batches, None)) is None:
            self.batches = None
            raise StopIteration
        return {name: tensor.numpy() for name, tensor in batch.items()}


@DEVICES
@pytest.mark.filterwarnings("ignore:.*may keep state")
def test_it_resumes_at_every_step(device):
    @contextlib.contextmanager
    def make(workers):
        noisy = numbers(21, shuffle=True).shard(2, 1).map(lambda x: x + torch.rand(()).item(), "x", None, None, workers)
        with noisy.batch(3).to_torch(device) as loader:
            yield Looping(loader)

    check_resume(make, every_step=True)


@DEVICES
@pytest.mark.parametrize("steps", [3, 8])
def test_a_loaded_state_outlasts_a_peek_and_set_epoch(device, steps):
    expected, file = epochs(shuffled()), io.BytesIO()
    with shuffled().to_torch(device) as loader:
        xs(loader), xs(loader, steps)
        torch.save(loader.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    with shuffled().to_torch(device) as loader:
        loader.load_state_dict(state)
        if steps < len(loader):
            xs(loader, 1)
            loader.set_epoch(1)
            xs(loader, 1)
        assert (loader.epoch, xs(loader), xs(loader)) == (1, expected[1][steps:], expected[2])
        loader.load_state_dict(state)
        loader.set_epoch(2)
        assert xs(loader) == expected[2]


def test_an_epoch_that_other_ranks_began_is_whole_when_it_is_asked_for_again():
    with numbers(9).shard(2, 0).to_torch() as old, numbers(9).shard(1, 0).to_torch() as new:
        xs(old, 2)
        new.load_state_dict(old.state_dict())
        assert xs(new) == [4, 5, 6, 7, 8]
        new.set_epoch(0)
        assert xs(new) == list(range(9))


@DEVICES
def test_an_error_comes_after_the_batches_before_it_and_a_new_loop_starts_anew(device):
    loader = numbers(9).map(lambda x: x + 0 // (int(x) - 5)).batch(2).to_torch(device)
    for epoch in range(2):
        got = []
        with pytest.raises(ds.PipelineError, match="row 5"):
            got.extend(batch["x"].tolist() for batch in loader)
        assert (got, loader.epoch, loader.state_dict()["position"], children()) == ([[0, 1], [2, 3]], epoch, 2, [])


@DEVICES
def test_an_interrupt_loses_no_batch(device, monkeypatch):
    def interrupt(array):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with numbers(6).map(abs).to_torch(device) as loader:
        batches = iter(loader)
        assert xs(batches, 2) == [0, 1]
        monkeypatch.setattr(torch, "from_numpy", interrupt)
        with pytest.raises(KeyboardInterrupt):
            next(batches)
        assert xs(batches) == [2, 3, 4, 5]


def test_a_length_is_counted_only_if_it_is_asked_for_and_sure_to_end():
    calls = []
    ds.config.set_debug_mode(True)
    loader = numbers(5).filter(lambda x: calls.append(1) or x > 1).to_torch()
    assert (bool(loader), len(list(loader)), len(calls), len(loader)) == (True, 3, 5, 3)
    with pytest.raises(TypeError, match="no length"):
        len(ds.GeneratorDataset(itertools.count, "x").to_torch())
    assert len(ds.GeneratorDataset(itertools.count, "x").take(7).to_torch()) == 7


def test_a_device_that_is_not_there_is_refused_before_any_worker_starts(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no CUDA device"):
        shuffled().to_torch("cuda:1")
    with pytest.raises(RuntimeError, match="device string"):
        shuffled().to_torch("gpu")


class LateCuda:
    """A side stream whose copies happen at the last moment: when their event is waited for."""

    device = torch.device("cuda", 0)

    def __init__(self, monkeypatch):
        self.queued, self.started, self.ended, self.recorded, self.chosen = [], 0, 0, [], []
        self.local = threading.local()
        cuda = {"is_available": lambda: True, "device_count": lambda: 1, "set_device": self.chosen.append}
        cuda |= {"Stream": lambda device: self, "stream": self.made_current}
        for name, value in (cuda | {"current_stream": lambda device: getattr(self.local, "stream", "trainer")}).items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())
        monkeypatch.setattr(torch.Tensor, "to", lambda *given, **named: self.copy(*given, **named))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: self.recorded.append(stream))

    @contextlib.contextmanager
    def made_current(self, stream):
        self.local.stream = stream
        yield
        del self.local.stream

    def copy(self, source, device, non_blocking):
        assert (self.local.stream, device, non_blocking) == (self, self.device, True)
        assert threading.current_thread() is not threading.main_thread()
        assert source.untyped_storage().resizable(), "it is NumPy's memory, not the pinned copy"
        self.queued.append((weakref.ref(source), target := torch.full_like(source, -1)))
        self.started += 1
        return target

    def record_event(self):
        copies, self.queued = self.queued, []

        def synchronize():
            for source, target in copies:
                target.copy_(source())  # None, if the pinned memory was let go
                self.ended += 1

        return types.SimpleNamespace(synchronize=synchronize)


def test_cuda_copies_run_ahead_on_a_side_stream_and_keep_their_memory(monkeypatch):
    dataset = numbers(12).map(lambda x: np.full(1 << 14, x)).batch(2)
    expected, cuda = values(dataset), LateCuda(monkeypatch)
    with dataset.to_torch("cuda") as loader:
        for step, batch in enumerate(loader, 1):
            assert batch["x"].tolist() == expected[step - 1]
            eventually(lambda: cuda.started == min(step + 1, 6))  # noqa: B023
            assert (cuda.ended, loader.state_dict()["position"]) == (step, step)
        assert (cuda.recorded, cuda.chosen) == (["trainer"] * 6, [0])
        xs(loader, 2)
    assert cuda.started == cuda.ended == 9
    assert not [thread for thread in threading.enumerate() if "pinning" in thread.name]


def test_cuda_gets_the_tensors_of_any_mapping_and_other_objects_pin_themselves(monkeypatch):
    class Own:
        def pin_memory(self):
            return "pinned"

    class Frozen(collections.abc.Mapping):
        def __init__(self, items):
            self.inner = items

        __getitem__ = lambda self, key: self.inner[key]  # noqa: E731
        __iter__ = lambda self: iter(self.inner)  # noqa: E731
        __len__ = lambda self: len(self.inner)  # noqa: E731

    dataset = numbers(2).batch(2, collate_fn=lambda rows: [Own(), Frozen({"n": torch.tensor(len(rows))})])
    cuda = LateCuda(monkeypatch)
    own, frozen = only(dataset, "cuda")
    assert (own, type(frozen).__name__, frozen["n"].item(), cuda.ended) == ("pinned", "Frozen", 2, 1)
    with pytest.raises(ValueError, match="only 1 CUDA device"):
        dataset.to_torch("cuda:1")


def test_a_batch_may_be_a_tuple():
    dataset = ds.NumpySlicesDataset({"x": np.int32([1, 2]), "name": ["a", "b"]}, shuffle=False).batch(2)
    ((x, name),) = dataset.to_torch(as_tuple=True)
    assert (x.tolist(), x.dtype, name) == ([1, 2], torch.int64, ["a", "b"])
    with pytest.raises(TypeError, match="as_tuple"):
        dataset.to_torch(as_tuple="yes")


KINDS = [torch.int32, torch.uint16, torch.uint64, torch.bfloat16, torch.float8_e5m2, torch.float32]
WAYS = {
    "batch": lambda rows: rows.batch(4),
    "shuffle": lambda rows: rows.map(lambda x: x).filter(lambda x: True).shuffle(3).batch(4),
    "padded": lambda rows: rows.padded_batch(4),
    "nested": lambda rows: rows.map(lambda x: {"inner": [x]}).batch(4),
    "cache": lambda rows: rows.cache().batch(4),
}


@pytest.mark.parametrize("width", [3, 5000])
@pytest.mark.parametrize("way", WAYS)
def test_dtypes_may_be_kept_as_a_dataloader_keeps_them(way, width):
    for kind in KINDS:
        table = torch.utils.data.TensorDataset((torch.arange(6 * width).reshape(6, width) % 7).to(kind))
        with WAYS[way](ds.GeneratorDataset(table, "x", shuffle=False)).to_torch(keep_dtypes=True) as loader:
            for _ in range(2):
                got = [leaf for batch in loader for leaf in torch.utils._pytree.tree_leaves(batch)]
                assert {leaf.dtype for leaf in got} == {kind}
                rows = [row for leaf in got for row in leaf.reshape(-1, width).float().tolist()]
                assert sorted(rows) == sorted(table.tensors[0].float().tolist())


def test_keeping_dtypes_never_rounds_what_a_map_has_worked_out():
    halves = ds.GeneratorDataset([torch.tensor([1, torch.nan], dtype=torch.bfloat16)], "x")
    (batch,), (thirds,) = halves.to_torch(keep_dtypes=True), halves.map(lambda x: x / 3).to_torch(keep_dtypes=True)
    assert (batch["x"].dtype, only(halves)["x"].dtype) == (torch.bfloat16, torch.float32)
    assert thirds["x"][0].item() == np.float32(1) / 3


@pytest.mark.parametrize("sharded", [False, True])
def test_the_sampler_names_the_epoch_before_or_after_the_loop_has_begun(sharded):
    expected = epochs(shuffled(sharded))
    with shuffled(sharded).to_torch() as loader:
        loader.sampler.set_epoch(2)
        assert xs(loader, 2) == expected[2][:2]
        loader.sampler.set_epoch(0)
        batches = iter(loader)
        loader.sampler.set_epoch(1)
        assert xs(batches) == expected[1]
        for epoch in (2, 0):  # Lightning takes a batch first, where there is no length
            first = xs(batches := iter(loader), 1)
            loader.sampler.set_epoch(epoch)
            assert first + xs(batches) == [expected[2][0], *expected[epoch][1:]]
            loader.sampler.set_epoch(2)


def test_a_state_in_mid_epoch_counts_even_if_the_trainer_numbers_its_epochs_otherwise():
    with shuffled().to_torch() as first, shuffled().to_torch() as second:
        xs(first, 3)
        second.load_state_dict(first.state_dict())
        second.sampler.set_epoch(2)
        assert xs(second) == epochs(shuffled())[0][3:]


def test_a_source_that_keeps_state_goes_on_from_a_state_of_its_last_batch():
    def loader():
        return ds.GeneratorDataset(Counting(), "x").to_torch()

    with loader() as first, loader() as second:
        xs(first, 3)
        second.load_state_dict(first.state_dict())
        second.sampler.set_epoch(1)
        assert xs(second) == [20, 21, 22]
