"""A source with `state_dict` is resumed by that, and not by a replay."""

import collections
import json
import os
import random
import signal
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from resuming import check_resume, trace
from support import exact, values

import streamlib as ds

ROWS = 40


class Stream:
    """Its order differs in each pass. Each row that it reads is noted in a file."""

    def __init__(self, log):
        self.log, self.passes, self.at = log, 0, 0

    def __iter__(self):
        while self.at < ROWS:
            yield self.read()
        self.passes, self.at = self.passes + 1, 0

    def read(self):
        self.at += 1
        with open(self.log, "a") as log:
            print(row := self.passes * 100 + self.at - 1, file=log)
        return row

    def state_dict(self):
        return {"passes": self.passes, "at": self.at}

    def load_state_dict(self, state):
        vars(self).update(state)


class Once(Stream):
    def __iter__(self):
        return self

    def __next__(self):
        if self.at == ROWS:
            raise StopIteration
        return self.read()


class OfIterators:
    def __init__(self, log):
        self.log = log

    def __iter__(self):
        return Once(self.log)


def reads(log):
    """Since the last call."""
    found = list(map(int, log.read_text().split()))
    log.unlink()
    return found


def saved_after(dataset, steps, epochs):
    with dataset.create_tuple_iterator(num_epochs=epochs) as iterator:
        for _ in range(steps):
            next(iterator, None)
        return json.loads(json.dumps(iterator.state_dict()))


def rest(dataset, state, epochs):
    with dataset.create_tuple_iterator(num_epochs=epochs) as iterator:
        iterator.load_state_dict(state)
        return [int(x) for _ in range(state["epoch"], epochs) for (x,) in iterator]


@pytest.mark.slow_except("mid-epoch-Stream-local", "between-Stream-local", "mid-epoch-OfIterators-local")
@pytest.mark.parametrize("local", [True, False], ids=["local", "process"])
@pytest.mark.parametrize("kind", [Stream, OfIterators])
@pytest.mark.parametrize("steps", [ROWS + 31, ROWS + 1, ROWS + 2], ids=["mid-epoch", "between", "first-row"])
@pytest.mark.filterwarnings("error::streamlib.PipelineWarning")
def test_a_resume_reads_at_most_a_block_again_and_no_earlier_epoch(tmp_path, kind, local, steps):
    def dataset(name):
        return ds.GeneratorDataset(kind(tmp_path / name), "x", python_multiprocessing=not local)

    whole = [(kind is Stream) * 100 * epoch + row for epoch in range(3) for row in range(ROWS)]
    assert rest(dataset("later"), saved_after(dataset("first"), steps, 3), 3) == whole[steps - 1 :]
    read = reads(tmp_path / "later")
    again = len(read) - len(whole[steps - 1 :])
    assert read == whole[-len(read) :] and again <= 7


def test_a_one_shot_iterator_is_resumed_by_its_state(tmp_path):
    state = saved_after(ds.GeneratorDataset(Once(tmp_path / "first"), "x"), 30, 1)
    assert rest(ds.GeneratorDataset(Once(tmp_path / "later"), "x"), state, 1) == list(range(30, ROWS))
    assert reads(tmp_path / "later")[0] > 24


STEPS = {
    "plain": lambda source: source,
    "shuffle": lambda source: source.shuffle(5).map(lambda x: x + random.random()).batch(3),
    "repeat": lambda source: source.filter(lambda x: x % 3 > 0).repeat(2).batch(7),
    "shard": lambda source: source.shard(3, 2),
    "drop": lambda source: source.shard(3, 1, "drop"),
    "concat": lambda source: (source + ds.NumpySlicesDataset({"x": [7, 8]})).batch(4),
}


@pytest.mark.slow
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.filterwarnings("ignore:.*may keep state")
def test_it_resumes_at_every_step(steps):
    def make(workers):
        return STEPS[steps](ds.GeneratorDataset(Stream(os.devnull), "x")).create_tuple_iterator(num_epochs=2)

    check_resume(make, every_step=True)


def test_a_resume_at_the_start_of_a_later_pass_makes_the_passes_before_it():
    def dataset():
        return ds.GeneratorDataset(Stream(os.devnull), "x", python_multiprocessing=False).repeat(2)

    state = saved_after(dataset(), 3 * ROWS + 2, 2)
    assert "ended" in state and rest(dataset(), state, 2) == list(range(301, 300 + ROWS))


def test_a_state_without_a_snapshot_is_replayed():
    state = saved_after(ds.GeneratorDataset(Stream(os.devnull), "x"), 30, 1) | {"seek": None}  # as the release saved it
    assert rest(ds.GeneratorDataset(Stream(os.devnull), "x"), state, 1) == list(range(30, ROWS))


@pytest.mark.parametrize("draw", [random.random, np.random.random])
@pytest.mark.parametrize("once", [True, False])
def test_a_source_that_draws_from_a_global_generator_keeps_its_draws(draw, once):
    class Noisy(Stream):
        def __iter__(self):
            offset = draw()
            return (row + (offset if once else draw()) for row in super().__iter__())

    def iterator():
        return ds.GeneratorDataset(Noisy(os.devnull), "x", python_multiprocessing=False).create_tuple_iterator()

    states = []
    whole = trace(iterator(), 1, states)
    (resumed := iterator()).load_state_dict(states[25])
    assert trace(resumed, 1) == whole[25:]


EXTRA = {
    1: [(2**100, None, float("inf")), {"tuple": b"\0\xff"}, {3}, frozenset("\ud800")],
    (2, "é"): [np.arange(6, dtype=">i2").reshape(2, 3).T, np.float64(0.1), np.zeros((0, 2))],
    "order": collections.OrderedDict(b=collections.deque([1], 4), a=np.random.PCG64(0).state),
}


class Rich(Stream):
    extra = None

    def __iter__(self):
        return ((n, f"é{n}", {"a": [n, None, b"b"], "b": np.float32([n])}) for n in super().__iter__())

    def state_dict(self):
        return super().state_dict(), EXTRA

    def load_state_dict(self, state):
        super().load_state_dict(state[0])
        self.extra = state[1]


def rich(source):
    return ds.GeneratorDataset(source, ["x", "text", "record"], python_multiprocessing=False)


@pytest.mark.parametrize("saved", ["now", "mid-epoch", "between"])
@pytest.mark.filterwarnings("error::streamlib.PipelineWarning")
def test_a_state_comes_back_as_it_was_by_way_of_json(tmp_path, saved):
    """snapshots.json pins the stored format, so never write it anew."""
    pinned = json.loads((Path(__file__).parent / "snapshots.json").read_text())
    state = saved_after(rich(Rich(os.devnull)), ROWS + 31, 2) if saved == "now" else pinned[saved]
    with rich(source := Rich(tmp_path / "log")).create_tuple_iterator(num_epochs=2) as iterator:
        iterator.load_state_dict(state)
        assert [int(row[0]) for row in iterator] == list(range(100 if saved == "between" else 130, 100 + ROWS))
    assert 0 not in reads(tmp_path / "log")
    assert repr(source.extra) == repr(EXTRA) and exact(source.extra[2, "é"][0]) == exact(EXTRA[2, "é"][0])


def test_a_state_that_cannot_be_saved_gives_a_warning_and_a_replay():
    class Opaque(Stream):
        def state_dict(self):
            return {"reader": object()}

    def dataset():
        return ds.GeneratorDataset(Opaque(os.devnull), "x", python_multiprocessing=False)

    with pytest.warns(ds.PipelineWarning, match=r"replayed by a resume.*of type object"):
        assert rest(dataset(), saved_after(dataset(), 9, 1), 1) == list(range(9, ROWS))


class Rewinding(Stream):
    def __iter__(self):
        self.at = 0
        return super().__iter__()


class Late(Stream):
    def __iter__(self):
        while self.at < ROWS:
            yield self.passes * 100 + self.at
            self.at += 1
        self.passes, self.at = self.passes + 1, 0


class LateOnce(Once):
    def state_dict(self):
        return {"at": self.at - (self.at > 0)}


class Shuffling(Stream):
    """Its state has neither its order nor the generator of that."""

    def __init__(self, log):
        super().__init__(log)
        self.order, self.generator = list(range(ROWS)), random.Random(0)

    def __iter__(self):
        self.generator.shuffle(self.order)
        return (self.order[row % 100] for row in super().__iter__())


class Unloadable(Stream):
    def load_state_dict(self, state):
        raise NotImplementedError


@pytest.mark.slow_except("local-Late", "local-Shuffling")
@pytest.mark.parametrize("kind", [Rewinding, Late, LateOnce, Shuffling, Unloadable])
@pytest.mark.parametrize("local", [True, False], ids=["local", "process"])
@pytest.mark.filterwarnings("ignore:.*may keep state")
def test_a_source_whose_state_does_not_lead_to_the_next_rows_is_replayed(kind, local):
    def dataset():
        return ds.GeneratorDataset(kind(os.devnull), "x", python_multiprocessing=not local)

    epochs, source = 1 if kind is LateOnce else 3, kind(os.devnull)
    whole, done = [row for _ in range(epochs) for row in source], epochs // 2 * ROWS + 9
    state = saved_after(dataset(), done + epochs // 2, epochs)
    with pytest.warns(ds.PipelineWarning, match=rf"{kind.__name__}\) is replayed, as load_state_dict"):
        assert rest(dataset(), state, epochs) == whole[done:]


@pytest.mark.parametrize(
    "row",
    [lambda n: n // 3, lambda n: {"a": [n, "x"]}, lambda n: b"%d" % n, lambda n: types.SimpleNamespace(n=n)],
    ids=["runs", "dict", "bytes", "object"],
)
@pytest.mark.filterwarnings("ignore:.*is replayed")
def test_a_state_that_lags_repeats_no_row_of_any_form(row):
    class Formed(Late):
        def __iter__(self):
            return ((row(n),) for n in super().__iter__())

    def make():
        return ds.GeneratorDataset(Formed(os.devnull), "x", python_multiprocessing=False).create_tuple_iterator()

    first = make()
    for step in range(1, 5):
        next(first)
        (resumed := make()).load_state_dict(first.state_dict())
        assert repr(list(resumed)) == repr(list(make())[step:])


def test_a_source_that_starts_every_pass_from_the_loaded_state_is_named():
    class Sticking(Rewinding):
        start = 0

        def __iter__(self):
            self.at = self.start
            return Stream.__iter__(self)

        def load_state_dict(self, state):
            self.start = state["at"]

    def dataset():
        return ds.GeneratorDataset(Sticking(os.devnull), "x", python_multiprocessing=False)

    with pytest.warns(ds.PipelineWarning, match="as many as were left when its state was loaded"):
        rest(dataset(), saved_after(dataset(), 9, 2), 2)


@pytest.mark.filterwarnings("error::streamlib.PipelineWarning")
def test_rows_of_any_form_are_known_again():
    class Varied(Stream):
        def __iter__(self):
            return (("é" * (n % 5), np.arange(n % 3), {"a": n}, n or None) for n in super().__iter__())

    def make():
        return ds.GeneratorDataset(
            Varied(os.devnull), list("abcd"), python_multiprocessing=False
        ).create_tuple_iterator()

    states = []
    whole = trace(make(), 1, states)
    for step in (9, 17, 26, 39):
        (resumed := make()).load_state_dict(states[step])
        assert trace(resumed, 1) == whole[step:]


def test_a_state_that_the_source_refuses_is_an_error():
    class Refusing(Stream):
        def load_state_dict(self, state):
            raise ValueError("the files have moved")

    def dataset():
        return ds.GeneratorDataset(Refusing(os.devnull), "x", python_multiprocessing=False)

    with pytest.raises(ds.PipelineError, match="the files have moved"):
        rest(dataset(), saved_after(dataset(), 9, 1), 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
def test_a_killed_worker_goes_on_from_the_sources_state(tmp_path):
    class Dying(Stream):
        def read(self):
            if self.at == 35 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().read()

    assert values(ds.GeneratorDataset(Dying(tmp_path / "log"), "x", num_parallel_workers=None)) == list(range(ROWS))
    assert reads(tmp_path / "log").count(0) == 1


def test_paddles_iterable_dataset_is_iterated(monkeypatch):
    class IterableDataset:
        def __getitem__(self, *_):
            raise RuntimeError("should not be called for IterableDataset")

        __len__ = __getitem__

    class Reader(IterableDataset):
        def __iter__(self):
            yield from range(3)

    monkeypatch.setitem(sys.modules, "paddle.io", types.SimpleNamespace(IterableDataset=IterableDataset))
    dataset = ds.GeneratorDataset(Reader(), "x")
    assert (values(dataset), dataset.get_dataset_size()) == ([0, 1, 2], 3)
