"""Saving and resuming streamlib.DataLoader. The loop that was not interrupted is the oracle."""

import copy
import io
import json
import pickle
import random
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from loaders import Rows, Stream, described, draws, examples, plain, seed_everything
from torch.utils import data
from torchdata.stateful_dataloader.sampler import RandomSampler as StatefulRandomSampler
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import streamlib as ds

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "error::streamlib.PipelineWarning")

EPOCHS = 3


class Shuffling:
    """It draws from the global generators, and from its own, and counts its own epochs."""

    def __init__(self, count):
        self.count, self.epoch, self.rng = count, 0, np.random.default_rng(1)

    def __iter__(self):
        order = np.random.permutation(random.sample(range(self.count), self.count))
        for index in np.roll(order, self.epoch):
            yield int(index + self.rng.integers(3)) % self.count
        self.epoch += 1


class Rewinding:
    """A sampler with a state, which sets itself back at its end."""

    def __init__(self, count):
        self.count, self.at, self.round = count, 0, 0

    def __iter__(self):
        while self.at < self.count:
            self.at += 1
            yield (self.at + self.round) % self.count
        self.at, self.round = 0, self.round + 1

    def state_dict(self):
        return {"at": self.at, "round": self.round}

    def load_state_dict(self, state):
        vars(self).update(state)


class Resumable(Stream):
    """An iterable with a state, which sets itself back at its end."""

    at = round = 0

    def __iter__(self):
        while self.at < len(share := self.share()):
            self.at += 1
            yield self.make(share[self.at - 1] + 100 * self.round)
        self.at, self.round = 0, self.round + 1

    state_dict, load_state_dict = Rewinding.state_dict, Rewinding.load_state_dict


class ResumableIterator:
    def __init__(self, stream):
        self.stream, self.at = stream, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.at == len(share := self.stream.share()):
            raise StopIteration
        self.at += 1
        return self.stream.make(share[self.at - 1])

    def state_dict(self):
        return {"at": self.at}

    load_state_dict = Rewinding.load_state_dict


class WithIterator(Stream):
    def __iter__(self):
        return ResumableIterator(self)


class Holding(Stream):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rng = random.Random(4)

    def __iter__(self):
        return ((self.make(index), self.rng.random()) for index in self.share())


def seeded():
    return torch.Generator().manual_seed(5)


ORDERS = {
    "in turn": lambda rows: {},
    "shuffle": lambda rows: {"shuffle": True},
    "generator": lambda rows: {"shuffle": True, "generator": seeded()},
    "replacement": lambda rows: {"sampler": data.RandomSampler(rows, True, 40, seeded())},
    "distributed": lambda rows: {"sampler": data.DistributedSampler(rows, 2, 1)},
    "shuffling": lambda rows: {"sampler": Shuffling(len(rows))},
    "rewinding": lambda rows: {"sampler": Rewinding(len(rows))},
    "torchdata's": lambda rows: {"sampler": StatefulDistributedSampler(rows, 2, 0)},
    "torchdata's random": lambda rows: {"sampler": StatefulRandomSampler(rows, generator=seeded())},
}


def stored(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


def train(loader, first_epoch=0, states=None):
    """What a trainer that draws too sees. `states` gets (its epoch, the batches so far, the state) at every point."""
    seen = []

    def save(epoch):
        if states is not None:
            states.append((epoch, len(seen), stored(loader.state_dict())))

    save(first_epoch)
    for epoch in range(first_epoch, EPOCHS):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            seen.append((epoch, described(batch), torch.rand(()).item()))
            save(epoch)
        save(epoch + 1)
    return seen


def check_resumes(make, remake, picks):
    seed_everything(1)
    states = []
    expected = train(make(), states=states)
    edges = [at for at in range(1, len(states)) if states[at][0] > states[at - 1][0]]
    for pick in {picks[0] % len(states), edges[picks[1] % 2] - picks[2] % 3}:
        epoch, done, state = states[pick]
        seed_everything(99)
        (loader := remake()).load_state_dict(state)
        later = []
        assert train(loader, epoch, later) == expected[done:]
        epoch, more, state = later[picks[2] % len(later)]
        (loader := remake()).load_state_dict(state)
        assert train(loader, epoch) == expected[done + more :]


PICKS = st.tuples(*[st.integers(0, 200)] * 3)
COMMON = {"batch_size": st.sampled_from([None, 1, 3]), "snapshot_every_n_steps": st.sampled_from([1, 3])}
WORKERS = st.sampled_from([(0, False), (1, False), (2, False), (2, True), (3, True)])


@examples(25)
@given(st.integers(2, 14), st.sampled_from(list(ORDERS)), st.fixed_dictionaries(COMMON), WORKERS, st.booleans(), PICKS)
def test_a_map_style_dataset_resumes_exactly(count, order, arguments, workers, more_workers, picks):
    def make(extra=0):
        rows = Rows(count, lambda index: (index, draws()))
        pool = {"num_workers": workers[0] + extra, "persistent_workers": workers[1]}
        return ds.DataLoader(rows, **arguments, **pool, **ORDERS[order](rows))

    check_resumes(make, lambda: make(more_workers and workers[0] > 0), picks)


@examples(25)
@given(
    st.integers(1, 14),
    st.sampled_from([Stream, Holding, Resumable, WithIterator]),
    st.fixed_dictionaries(COMMON),
    WORKERS,
    PICKS,
)
def test_an_iterable_resumes_exactly(count, kind, arguments, workers, picks):
    def make():
        replayed = kind in (Stream, Holding) and workers[0]
        stream = kind(count, lambda index: (index, draws() if replayed else 0))
        return ds.DataLoader(stream, **arguments, num_workers=workers[0], persistent_workers=workers[1])

    check_resumes(make, make, picks)


def state_after(loader, batches):
    list(islice(loader, batches))
    return loader.state_dict()


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0), (3, 1)])
def test_the_rest_of_an_epoch_is_the_same_for_any_workers_and_reads_no_finished_row(tmp_path, before, after):
    def read(index):
        with open(tmp_path / "reads", "a") as file:
            print(index, file=file)
        return index, draws()

    def make(workers):
        seed_everything(workers)
        return ds.DataLoader(Rows(600, read), 2, shuffle=True, num_workers=workers)

    iterator = iter(loader := make(before))
    list(islice(iterator, 200))
    state, expected = json.loads(json.dumps(loader.state_dict())), list(iterator)
    (tmp_path / "reads").unlink()
    (loader := make(after)).load_state_dict(state)
    assert plain(loader) == plain(expected)
    assert sorted(map(int, (tmp_path / "reads").read_text().split())) == sorted(torch.cat([i for i, _ in expected]))


@pytest.mark.parametrize(("every", "first_read"), [(1, 14), (3, 12), (None, 0)])
@pytest.mark.parametrize("kind", [Resumable, WithIterator])
def test_an_iterable_with_a_state_is_read_from_its_last_snapshot(kind, every, first_read):
    reads = []

    def make():
        return ds.DataLoader(kind(20, lambda index: reads.append(index) or index), 2, snapshot_every_n_steps=every)

    state = state_after(make(), 7)
    reads.clear()
    (loader := make()).load_state_dict(state)
    assert torch.cat(list(loader)).tolist() == list(range(14, 20)) and reads == list(range(first_read, 20))


class Counting(Rows):
    at = 0

    def __getitem__(self, index):
        self.at += 1
        return index, self.at

    state_dict, load_state_dict = ResumableIterator.state_dict, Rewinding.load_state_dict


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_the_state_of_a_map_style_dataset_is_kept_for_each_worker(workers):
    def make():
        return ds.DataLoader(Counting(9), 2, **workers)

    check_resumes(make, make, (3, 0, 0))


def test_without_in_order_no_batch_is_lost_or_repeated():
    def make():
        return ds.DataLoader(range(60), None, num_workers=3, in_order=False)

    first = list(islice(loader := make(), 25))
    (resumed := make()).load_state_dict(loader.state_dict())
    assert sorted(first + list(resumed)) == list(range(60))


def distributed(workers=2):
    return ds.DataLoader(range(12), 2, sampler=data.DistributedSampler(range(12), 1, 0), num_workers=workers)


def epoch_of(loader, epoch):
    loader.sampler.set_epoch(epoch)
    return plain(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_that_is_set_before_the_first_batch_counts(workers):
    iterator = iter(loader := distributed(workers))
    loader.sampler.set_epoch(4)
    assert plain(iterator) == epoch_of(distributed(), 4) != epoch_of(distributed(), 0)


def test_a_state_brings_its_epoch_along_and_another_epoch_starts_whole():
    (loader := distributed()).sampler.set_epoch(3)
    state = state_after(loader, 2)
    (resumed := distributed()).load_state_dict(state)
    iter(resumed)  # a loop that gives no batch leaves the state for the next
    assert resumed.state_dict() == state and plain(resumed) == epoch_of(distributed(), 3)[2:]
    resumed.load_state_dict(state)
    assert epoch_of(resumed, 4) == epoch_of(distributed(), 4)


def test_a_state_from_before_the_first_batch_gives_the_whole_epoch():
    iterator = iter(loader := ds.DataLoader(range(9), shuffle=True, num_workers=1))
    (resumed := ds.DataLoader(range(9), shuffle=True, num_workers=1)).load_state_dict(loader.state_dict())
    assert plain(resumed) == plain(iterator)


@pytest.mark.parametrize(
    ("saved", "other", "message"),
    [
        (ds.DataLoader(range(8), 2), ds.DataLoader(range(8), 4), "with batch_size=2, and this loader has 4"),
        (ds.DataLoader(range(8), 2), ds.DataLoader(range(10), 2), "with batches=4, and this loader has 5"),
        (
            ds.DataLoader(Stream(8)),
            ds.DataLoader(Stream(8), num_workers=1),
            "with num_workers=0, and this loader has 1",
        ),
        (ds.DataLoader(Stream(8)), ds.DataLoader(range(8)), "with iterable=True, and this loader has False"),
    ],
)
def test_a_state_of_other_batches_is_refused_in_mid_epoch_only(saved, other, message):
    with pytest.raises(ValueError, match=message):
        other.load_state_dict(state_after(saved, 1))
    other.load_state_dict(state_after(saved, None))
    assert torch.cat(list(other)).tolist()[:8] == list(range(8))


def test_what_is_no_state_is_refused():
    loader = ds.DataLoader(range(3))
    with pytest.raises(ValueError, match="no state of streamlib's DataLoader"):
        loader.load_state_dict({"_num_yielded": 2})
    with pytest.raises(ValueError, match="version 2, and only 1 is known"):
        loader.load_state_dict(loader.state_dict() | {"version": 2})


def test_a_sampler_that_cannot_be_replayed_is_warned_of():
    state = state_after(ds.DataLoader(range(4), sampler=[0, 1, 2, 3]), 2)
    (loader := ds.DataLoader(range(4), sampler=[3, 2, 1, 0])).load_state_dict(state)
    with pytest.warns(ds.PipelineWarning, match="another order"):
        list(loader)


def test_a_loader_can_be_copied_and_pickled_in_mid_epoch():
    iterator = iter(loader := ds.DataLoader(range(4), num_workers=1))
    next(iterator)
    assert copy.copy(loader).state_dict()["finished"] and not loader.state_dict()["finished"]
    assert len(list(copy.deepcopy(loader))) == len(list(pickle.loads(pickle.dumps(loader)))) == 4


def pinned_loaders():
    return {
        "map": ds.DataLoader(Rows(12, lambda index: (index, *draws())), 2, shuffle=True, num_workers=2),
        "sampler": ds.DataLoader(range(12), 2, sampler=Rewinding(12)),
        "iterable": ds.DataLoader(Resumable(24), 2, num_workers=2, persistent_workers=True),
        "replayed": ds.DataLoader(Stream(12, lambda index: (index, *draws())), 2, num_workers=1),
    }


def two_loops(loader):
    return json.loads(json.dumps([*loader, *loader], default=torch.Tensor.tolist))


@pytest.mark.parametrize("name", list(pinned_loaders()))
def test_states_of_version_1_load(name):
    pinned = json.loads((Path(__file__).parents[2] / "fixtures" / "data-loader-state-v1.json").read_text())[name]
    (loader := pinned_loaders()[name]).load_state_dict(pinned["state"])
    assert two_loops(loader) == pinned["batches"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_replay_goes_past_the_errors_that_the_saved_loop_had_and_no_others(workers):
    def make(count, bad):
        class Mapped(Stream):
            def __iter__(self):
                return map(lambda index: {}[index] if index in bad else index, range(count))

        return ds.DataLoader(Mapped(0), None, num_workers=workers)

    iterator = iter(loader := make(6, {1}))
    next(iterator)
    with pytest.raises(KeyError):
        next(iterator)
    assert next(iterator) == 2
    for resumed, outcome in ((make(6, {1}), [3, 4, 5]), (make(6, {1, 2}), KeyError), (make(2, {1}), ds.PipelineError)):
        resumed.load_state_dict(loader.state_dict())
        if isinstance(outcome, list):
            assert list(resumed) == outcome
            continue
        iterator = iter(resumed)
        with pytest.raises(outcome):
            next(iterator)
        with pytest.raises(outcome):
            next(iterator)  # and it does not then start from the top


class Turning(Stream):
    def __init__(self, count):
        super().__init__(count)
        self.epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.roll(range(self.count), self.epoch))


def test_an_iterable_that_counts_its_epochs_resumes_or_is_warned_of():
    check_resumes(*[lambda: ds.DataLoader(Turning(6), 2)] * 2, (6, 1, 0))
    first, resumed = (ds.DataLoader(Turning(6), 2, num_workers=1, persistent_workers=True) for _ in range(2))
    list(first)
    resumed.load_state_dict(state_after(first, 1))
    with pytest.warns(ds.PipelineWarning, match="its first batch is another"):
        list(resumed)


@pytest.mark.parametrize("pool", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_hugging_face_stream_resumes_exactly(shuffled, pool):
    import datasets

    def make(epoch=0):
        stream = datasets.Dataset.from_dict({"x": range(40)}).to_iterable_dataset(4)
        (stream := stream.shuffle(seed=1, buffer_size=9) if shuffled else stream).set_epoch(epoch)
        return ds.DataLoader(stream, 4, **pool)

    for pick in (3, 10):
        check_resumes(lambda: make(2), make, (pick, 0, pick))


def test_a_subclass_that_begins_its_only_loop_at_once_takes_a_state():
    class Endless(ds.DataLoader):
        def __init__(self):
            super().__init__(range(7), batch_sampler=Repeating(), num_workers=1)
            self.batches = super().__iter__()

    class Repeating:
        def __iter__(self):
            return ([step % 7] for step in range(10**9))

    first, resumed = Endless(), Endless()
    list(islice(first.batches, 10))
    resumed.load_state_dict(first.state_dict())
    assert plain(islice(resumed.batches, 5)) == plain(islice(first.batches, 5))
    assert resumed.state_dict()["position"] == 15


@pytest.mark.parametrize("workers", [1, 2])
def test_a_state_after_ctrl_c_in_the_sampler_loses_no_batch(workers):
    class Interrupted:
        def __init__(self, at):
            self.at = at

        def __iter__(self):
            for index in range(12):
                if index == self.at:
                    raise KeyboardInterrupt
                yield index

    loader, resumed = (ds.DataLoader(range(12), None, sampler=Interrupted(at), num_workers=workers) for at in (7, -1))
    got = []
    with pytest.raises(KeyboardInterrupt):
        got.extend(islice(loader, 99))
    resumed.load_state_dict(loader.state_dict())
    assert got + list(islice(resumed, 99)) == list(range(12))
