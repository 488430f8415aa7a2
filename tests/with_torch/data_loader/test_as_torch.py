"""streamlib.DataLoader, with torch's own as the oracle."""

import inspect
import multiprocessing
import os
import random
import time
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from loaders import Rows, Stream, described, draws, examples, plain, seed_everything
from torch.utils import data

import streamlib as ds

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

Pair = namedtuple("Pair", "left right")


class Tagged(torch.Tensor):
    pass


def tagged(index):
    (tensor := torch.arange(300.0).add(index).as_subclass(Tagged)).tag = "mask"
    return tensor


LEAVES = {
    "int": lambda i: i,
    "int, then float": lambda i: i / 2 if i % 3 else i,
    "float": lambda i: i / 3,
    "bool": lambda i: i % 2 == 0,
    "str": lambda i: f"row {i}",
    "bytes": lambda i: bytes([i, 0]),
    "numpy scalar": lambda i: np.float32(i),
    "numpy 0-d": lambda i: np.array(i, np.int16),
    "array": lambda i: np.arange(6, dtype=np.int32).reshape(2, 3) + i,
    "array of ones": lambda i: np.full((1, 2, 1), i, np.uint8),
    "transposed array": lambda i: (np.arange(24.0).reshape(2, 4, 3) + i).transpose(2, 0, 1),
    "empty array": lambda i: np.zeros((0, 2), np.float16),
    "mixed arrays": lambda i: np.full(2, i, np.float32 if i % 2 else np.float64),
    "uint16 array": lambda i: np.full(3, i, np.uint16),
    "large array": lambda i: np.full(9000, i),
    "tensor": lambda i: torch.arange(400) + i,
    "0-d tensor": lambda i: torch.tensor(i),
    "bfloat16": lambda i: torch.full((3, 2), i, dtype=torch.bfloat16),
    "complex": lambda i: torch.full((2,), complex(i, 1)),
    "permuted tensor": lambda i: (torch.arange(24).reshape(2, 4, 3) + i).permute(2, 0, 1),
    "column": lambda i: (torch.arange(50).reshape(5, 10) + i)[:, 3],
    "expanded": lambda i: (torch.arange(50).reshape(5, 10) + i)[:, 3:4].expand(5, 2),
    "subclass": tagged,
}
BRANCHES = {
    "tuple": tuple,
    "list": list,
    "dict": lambda values: dict(zip("ab", values, strict=True)),
    "OrderedDict": lambda values: OrderedDict(zip([2, 1], values, strict=True)),
    "defaultdict": lambda values: defaultdict(list, zip("ab", values, strict=True)),
    "UserDict": lambda values: UserDict(zip("ab", values, strict=True)),
    "named tuple": lambda values: Pair(*values),
}
TREES = st.recursive(
    st.sampled_from(list(LEAVES)), lambda inner: st.tuples(st.sampled_from(list(BRANCHES)), inner, inner), max_leaves=4
)


def sample(tree, index):
    if isinstance(tree, str):
        return LEAVES[tree](index)
    return BRANCHES[tree[0]]([sample(each, index) for each in tree[1:]])


class Eager:
    """It draws as soon as it is opened, and gives keys of another kind."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter([("key", str(index)) for index in random.sample(range(self.count), self.count)])


class Lazy:
    """It draws for each batch, from the generator that the trainer draws from."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        for _ in range(self.count // 2):
            yield torch.randint(self.count, (2,))


class Keyed(Rows):
    def __getitem__(self, key):
        return self.make(int(key[1] if isinstance(key, tuple) else key))


class Batched(Keyed):
    def __getitems__(self, keys):
        return [self[key] for key in keys][::-1]


def seeded():
    return torch.Generator().manual_seed(5)


ORDERS = {
    "in turn": lambda rows: {},
    "shuffle": lambda rows: {"shuffle": True},
    "generator": lambda rows: {"shuffle": True, "generator": seeded()},
    "replacement": lambda rows: {"sampler": data.RandomSampler(rows, True, 70, seeded())},
    "weighted": lambda rows: {"sampler": data.WeightedRandomSampler(range(1, len(rows) + 1), 9)},
    "distributed": lambda rows: {"sampler": data.DistributedSampler(rows, 2, 1)},
    "list": lambda rows: {"sampler": list(np.arange(len(rows)))[::-1]},
    "eager": lambda rows: {"sampler": Eager(len(rows))},
    "lazy": lambda rows: {"batch_sampler": Lazy(len(rows)), "batch_size": 1, "drop_last": False},
}
COLLATES = {
    "default": None,
    "as it is": lambda samples: samples,
    "around the default": lambda samples: Pair(data.default_collate([samples]), len(str(type(samples)))),
}
ARGUMENTS = st.fixed_dictionaries(
    {
        "batch_size": st.sampled_from([None, 1, 2, 5]),
        "num_workers": st.sampled_from([0, 1, 2, 3]),
        "drop_last": st.booleans(),
        "persistent_workers": st.booleans(),
        "prefetch_factor": st.sampled_from([None, 1, 3]),
        "collate_fn": st.sampled_from(list(COLLATES)),
    }
)


def allowed(arguments):
    arguments = arguments | {"collate_fn": COLLATES[arguments["collate_fn"]]}
    if not arguments["num_workers"]:
        arguments |= {"persistent_workers": False, "prefetch_factor": None}
    return arguments | {"drop_last": arguments["drop_last"] and arguments["batch_size"] is not None}


def epochs(loader, stop):
    """The first is broken off, and the trainer draws too."""
    seed_everything(3)
    seen = []
    for epoch, most in enumerate([stop, None, None]):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        seen.append([(described(batch), draws()) for batch in islice(loader, most)])
    return seen


@examples(60)
@given(
    TREES,
    st.integers(1, 40),
    st.sampled_from([Keyed, Batched]),
    st.sampled_from(list(ORDERS)),
    ARGUMENTS,
    st.integers(0, 9),
)
def test_a_map_style_dataset_gives_torchs_batches(tree, count, kind, order, arguments, stop):
    rows = kind(count, lambda index: sample(tree, index))
    ours, theirs = (each(rows, **allowed(arguments) | ORDERS[order](rows)) for each in (ds.DataLoader, data.DataLoader))
    assert epochs(ours, stop) == epochs(theirs, stop)


@examples(20)
@given(TREES, st.integers(0, 30), ARGUMENTS, st.integers(0, 9))
def test_an_iterable_gives_torchs_batches_and_draws(tree, count, arguments, stop):
    stream = Stream(count, lambda index: (sample(tree, index), draws()))
    ours, theirs = (each(stream, **allowed(arguments)) for each in (ds.DataLoader, data.DataLoader))
    if ours.persistent_workers:
        stop = None  # how far torch's workers have drawn ahead of a broken loop is a matter of timing
    assert epochs(ours, stop) == epochs(theirs, stop)


def both(*arguments, **keywords):
    return ds.DataLoader(*arguments, **keywords), data.DataLoader(*arguments, **keywords)


def test_it_has_torchs_arguments_and_attributes():
    ours, theirs = (inspect.signature(each).parameters for each in (ds.DataLoader, data.DataLoader))
    assert [(each.name, each.kind, each.default) for each in ours.values()][: len(theirs)] == [
        (each.name, each.kind, each.default) for each in theirs.values()
    ]
    assert set(ours) - set(theirs) <= {"in_order", "snapshot_every_n_steps"}
    ours, theirs = both(range(9), 2, sampler=[1, 2, 3], num_workers=1)
    assert isinstance(ours, data.DataLoader) and vars(theirs).keys() <= vars(ours).keys()
    assert len(ours) == len(iter(ours)) == len(theirs) == 2
    assert ds.DataLoader[int](range(3)).dataset == range(3) and "DataLoader" in ds.__all__


def test_quick_batches_in_runs_keep_the_order_and_leave_the_generator_as_torch_does():
    found = []
    for kind in (ds.DataLoader, data.DataLoader):
        loader = kind(range(1500), 2, shuffle=True, generator=seeded(), num_workers=2, collate_fn=list)
        found.append([list(islice(loader, most)) for most in (740, 746, 747, None)])
    assert found[0] == found[1]


def test_a_buffer_that_a_collate_fills_again_is_not_sent_late():
    buffer = np.zeros(500, np.int64)

    def collate(samples):
        buffer[:] = samples[0]
        return buffer

    assert [batch[-1] for batch in ds.DataLoader(range(900), num_workers=1, collate_fn=collate)] == list(range(900))


@pytest.mark.parametrize("workers", [0, 2])
def test_two_loops_at_once(workers):
    found = []
    for loader in both(range(12), 2, shuffle=True, num_workers=workers):
        seed_everything(1)
        found.append(plain(zip(loader, loader, strict=True)))
    assert found[0] == found[1]


def test_workers_are_set_up_and_take_turns_as_in_torch():
    def prepare(worker):
        data.get_worker_info().dataset.own = np.random.default_rng(torch.initial_seed()), worker, draws()

    def make(index):
        info = data.get_worker_info()
        generator, worker, first = info.dataset.own
        return index, info.id, info.num_workers, info.seed, torch.initial_seed(), generator.random(), worker, first

    found = []
    for loader in both(Rows(300, make), 2, num_workers=3, worker_init_fn=prepare, collate_fn=list):
        seed_everything(2)
        found.append([*loader, *loader])
    assert found[0] == found[1]


def test_a_worker_without_a_batch_is_set_up_too(tmp_path):
    list(ds.DataLoader([1], num_workers=2, worker_init_fn=lambda worker: (tmp_path / str(worker)).touch()))
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("kind", [Rows, Stream])
def test_each_epoch_sees_the_dataset_as_it_is_unless_workers_persist(kind, persistent):
    loader = ds.DataLoader(dataset := kind(2), num_workers=1, persistent_workers=persistent)
    first = torch.cat(list(loader)).tolist()
    dataset.make = lambda index: index + 10
    assert (first, torch.cat(list(loader)).tolist()) == ([0, 1], [0, 1] if persistent else [10, 11])


class Odd(Exception):
    def __init__(self, row, why):
        super().__init__(f"{row} is {why}")
        self.row = row


def outcomes(loader):
    iterator, found = iter(loader), []
    while True:
        try:
            found.append(next(iterator).tolist())
        except StopIteration:
            return found
        except Exception as error:
            found.append(type(error))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [Rows, Stream])
def test_an_error_has_its_own_type_and_the_loop_goes_on_as_in_torch(kind, workers):
    ours, theirs = both(kind(20, lambda index: {}[index] if index in (4, 15) else index), 2, num_workers=workers)
    assert KeyError in (found := outcomes(ours)) and found == outcomes(theirs)


def test_an_error_keeps_its_attributes_and_shows_where_it_came_from():
    def fail(index):
        raise Odd(index, "odd")

    with pytest.raises(Odd, match=r"(?s)0 is odd.*Caught Odd in DataLoader worker process 0.*in fail") as caught:
        next(iter(ds.DataLoader(Rows(3, fail), num_workers=1)))
    assert caught.value.row == 0


def test_faults_of_the_set_up_the_batch_and_the_keys_are_errors():
    assert outcomes(ds.DataLoader([1, 2], num_workers=1, worker_init_fn=lambda _: 1 / 0)) == [ZeroDivisionError] * 2
    assert outcomes(ds.DataLoader([1], num_workers=1, collate_fn=lambda rows: (row for row in rows))) == [TypeError]
    assert outcomes(ds.DataLoader(Rows(1, exit), num_workers=1)) == [RuntimeError]
    with pytest.raises(TypeError, match="cannot pickle 'generator'"):
        list(ds.DataLoader([1], num_workers=1, batch_sampler=[(key for key in [0])]))
    assert outcomes(ds.DataLoader([7], batch_sampler=[(key for key in [0])])) == [[7]]


def test_timeout_comes_after_the_batches_before_and_the_loop_can_go_on(tmp_path):
    def make(index):
        while index == 30 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    iterator, got = iter(ds.DataLoader(Rows(32, make), None, num_workers=2, timeout=0.3)), []
    while len(got) < 30:  # a busy machine may time out before
        with pytest.raises(RuntimeError, match=r"DataLoader timed out after 0\.3 seconds"):
            for index in iterator:
                got.append(index)
    (tmp_path / "go").touch()
    assert got + [each for each in outcomes_of(iterator) if each is not RuntimeError] == list(range(32))


def outcomes_of(iterator):
    return outcomes(map(torch.tensor, iterator))


@pytest.mark.parametrize("kind", [Rows, Stream])
def test_without_in_order_a_slow_batch_is_overtaken(tmp_path, kind):
    def make(index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    iterator = iter(ds.DataLoader(kind(40, make), None, num_workers=2, in_order=False))
    early = list(islice(iterator, 8))
    (tmp_path / "go").touch()
    assert 0 not in early and sorted([*early, *iterator]) == sorted(data.DataLoader(kind(40), None, num_workers=2))


def test_any_tensor_arrives_as_it_was():
    def make(_):
        return [
            torch.ones(3, requires_grad=True),
            torch.nn.Parameter(torch.ones(400)),
            torch.tensor([1 + 2j]).conj(),
            torch.eye(3).to_sparse(),
            torch.zeros(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
            torch.zeros(0, 3).T,
            torch.arange(9.0)[::2],
            torch.ones(2, dtype=torch.bool),
        ]

    assert plain(ds.DataLoader(Rows(1, make), None, num_workers=1)) == plain([make(0)])


class Counted:
    """It holds what only multiprocessing can hand to a process that it starts."""

    def __init__(self, context):
        self.reads, self.offset = context.Value("i", 0), torch.zeros(()).share_memory_()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with self.reads.get_lock():
            self.reads.value += 1
        return index + self.offset.item(), os.getppid()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods_share_what_torchs_workers_share(method):
    dataset = Counted(multiprocessing.get_context(method))
    loader = ds.DataLoader(dataset, 4, num_workers=1, multiprocessing_context=method, persistent_workers=True)
    ((first, parents),) = loader
    dataset.offset += 10
    ((second, _),) = loader
    assert (first.tolist(), second.tolist(), dataset.reads.value) == ([0, 1, 2, 3], [10, 11, 12, 13], 8)
    assert (parents[0] == os.getpid()) == (method == "spawn")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_pipe_is_shuffled_and_sharded_as_in_torch(workers):
    from torch.utils.data.datapipes.iter import IterableWrapper

    found = []
    for kind in (ds.DataLoader, data.DataLoader):
        loader = kind(IterableWrapper(range(20)).shuffle().sharding_filter(), 3, shuffle=True, num_workers=workers)
        seed_everything(1)
        found.append(plain([*loader, *loader]))
    assert found[0] == found[1]


def test_pin_memory_without_an_accelerator_warns_as_in_torch():
    if torch.cuda.is_available():
        pytest.skip("tests/with_gpu pins for real")
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert plain(ds.DataLoader([1], pin_memory=True)) == plain([torch.tensor([1])])


def test_a_worker_knows_from_multiprocessing_that_it_is_one():
    def make(_):
        return multiprocessing.current_process().name.partition("-")[0], multiprocessing.parent_process().pid

    ours, theirs = both(Rows(2, make), None, num_workers=2)
    assert list(ours) == list(theirs) == [["Process", os.getpid()]] * 2


def test_a_batch_size_that_is_changed_inside_a_loop_counts():
    found = []
    for loader in both(range(30), 2):
        found.append([setattr(loader.batch_sampler, "batch_size", 7) or len(batch) for batch in loader])
    assert found[0] == found[1] == [2, 7, 7, 7, 7]


def test_a_loop_never_asks_a_users_sampler_for_its_length():
    class Unsized(Eager):
        def __len__(self):
            pytest.fail("it may shuffle")

    loader = ds.DataLoader(Keyed(4), sampler=Unsized(4), num_workers=1)
    assert sum(bool(loader.state_dict()) for _ in loader) == 4


@pytest.mark.parametrize("shapes", [[(2,), (1,), (3,)], [(2, 1), (2, 2)], [(1,), ()]])
def test_uneven_arrays_fail_as_in_torch(shapes):
    assert list(map(outcomes, both([np.ones(shape) for shape in shapes], 3))) == [[RuntimeError]] * 2


def test_a_batch_is_no_view():
    (batch,) = ds.DataLoader([torch.ones(500)], num_workers=1)
    assert batch.detach_().unsqueeze_(0).shape == (1, 1, 500)
