"""Random generators that the user's own objects hold."""

import copy
import functools
import importlib
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import debug_mode, numbers, rows, values

import streamlib as ds

KINDS = {
    "Generator": lambda: np.random.default_rng(0),
    "unseeded": np.random.default_rng,
    "Philox": lambda: np.random.Generator(np.random.Philox(0)),
    "RandomState": lambda: np.random.RandomState(0),
    "RandomState of PCG64": lambda: np.random.RandomState(np.random.PCG64(0)),
    "Random": lambda: random.Random(0),
}
RNG = np.random.default_rng(0)


class Noise:
    def __init__(self, rng):
        self.rng = rng

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return self.rng.random()

    def __call__(self, x):
        return self.rng.random()


class Slotted:
    __slots__ = ("__rng", "unset")

    def __init__(self, rng):
        self.__rng = rng

    def __call__(self, x):
        return self.__rng.random()


class Shared:
    rng = random.Random(0)

    def draw(self, x):
        return self.rng.random()


class Nested:
    """Its transform comes after more rows than a search looks at."""

    def __init__(self, rng):
        self.rows = [[[n] * 30] * 30 for n in range(3000)]
        self.transform = SimpleNamespace(parts=[abs, {"noise": (Noise(rng),)}])

    @property
    def costly(self):
        raise AssertionError("a property was read")

    def __call__(self, x):
        return self.transform.parts[1]["noise"][0](x)


def of_global(x):
    return RNG.random()


def closure(draw):
    return lambda x: draw()


HOLDERS = {
    "global": lambda: of_global,
    "bound method": lambda: closure(random.Random(0).random),
    "bound method of NumPy's": lambda: closure(np.random.default_rng(0).random),
    "default": lambda: lambda x, rng=random.Random(0): rng.random(),  # noqa: B008
    "partial": lambda: functools.partial(lambda rng, x: rng.random(), random.Random(0)),
    "slot": lambda: Slotted(random.Random(0)),
    "class": lambda: Shared().draw,
    "nested": lambda: Nested(random.Random(0)),
    "Compose": lambda: ds.transforms.Compose([Noise(random.Random(0))]),
}


@pytest.fixture(autouse=True)
def seed():
    ds.config.set_seed(1)


def epochs(dataset, count=2):
    iterator = dataset.create_tuple_iterator(num_epochs=count, output_numpy=True)
    return [row[0].tolist() for _ in range(count) for row in iterator]


def alike_everywhere(build):
    """The rows of two epochs."""
    found = epochs(build(2))
    assert epochs(build(3)) == found
    with debug_mode():
        assert epochs(build(2)) == found
    return found


@pytest.mark.slow_except("Random")
@pytest.mark.parametrize("kind", KINDS)
def test_a_sources_draws_are_fresh_in_each_worker_and_epoch(kind):
    found = alike_everywhere(lambda n: ds.GeneratorDataset(Noise(KINDS[kind]()), ["x"], num_parallel_workers=n))
    assert len(set(found)) == 400


@pytest.mark.slow_except("default", "Compose")
@pytest.mark.parametrize("holder", HOLDERS)
def test_it_is_found_however_it_is_held(holder):
    assert len(set(alike_everywhere(lambda n: numbers(200).map(HOLDERS[holder](), num_parallel_workers=n)))) == 400


def test_it_is_found_in_the_users_own_module(tmp_path, monkeypatch):
    (tmp_path / "my_noise.py").write_text("import random\nrng = random.Random(0)\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_noise")
    del sys.modules["my_noise"]
    found = alike_everywhere(lambda n: numbers(200).map(lambda x: module.rng.random(), num_parallel_workers=n))
    assert len(set(found)) == 400


@pytest.mark.slow_except("length")
@pytest.mark.parametrize("step", ["filter", "collate_fn", "per_batch_map", "batch size", "length"])
def test_every_step_has_it_reseeded(step):
    def build(workers):
        rng, source = random.Random(0), numbers(200)
        ds.config.set_num_parallel_workers(workers)
        if step == "filter":
            return source.filter(lambda x: rng.random() < 0.5).batch(200)
        if step == "collate_fn":
            return source.batch(4, collate_fn=lambda rows: rng.random(), output_columns=["x"]).batch(50)
        if step == "per_batch_map":
            return source.batch(4, per_batch_map=lambda xs, info: [rng.random()], input_columns=["x"]).batch(50)
        if step == "length":
            return source.batch_by_tokens(50, ["x"], element_length_function=lambda x: rng.randint(1, 9))
        return source.batch(lambda info: rng.randint(1, 9))

    both = alike_everywhere(build)
    first = values(build(2))
    second = [row[0].tolist() for row in build(2).create_tuple_iterator(num_epochs=1, epoch=1, output_numpy=True)]
    assert first + second == both
    assert first != second


def test_spawn_gives_the_same_rows():
    def build():
        rng = np.random.default_rng()
        noise = SimpleNamespace(first=random.Random(), second=np.random.RandomState())
        draws = rng.random, random.random, np.random.rand
        return numbers(100).map(lambda x: sum(draw() for draw in draws) + noise.first.random() + noise.second.rand())

    forked = values(build())
    ds.config.set_multiprocessing_start_method("spawn")
    assert values(build()) == forked


@pytest.mark.parametrize("kind", KINDS)
def test_debug_mode_leaves_the_generator_as_it_was(kind):
    source = Noise(KINDS[kind]())
    twin = copy.deepcopy(source)
    with debug_mode():
        values(ds.GeneratorDataset(source, ["x"], num_parallel_workers=2))
    assert source[0] == twin[0]


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot replace a bit generator's seed")
def test_the_children_that_it_spawns_are_fresh_too():
    rng = np.random.default_rng(0)
    found = alike_everywhere(lambda n: numbers(200).map(lambda x: rng.spawn(1)[0].random(), num_parallel_workers=n))
    assert len(set(found)) == 400
    assert rng.spawn(1)[0].random() == np.random.default_rng(0).spawn(1)[0].random()


def test_a_bit_generator_is_reseeded_unless_rows_jump_from_it():
    base = np.random.PCG64(0)

    def by_index(x):
        return np.random.Generator(base.jumped(int(x))).random()

    def in_turn(x):
        return np.random.Generator(base).random()

    assert epochs(numbers(200).map(by_index, num_parallel_workers=2)) == list(map(by_index, range(200))) * 2
    assert len(set(epochs(numbers(200).map(in_turn, num_parallel_workers=2)))) == 400


def test_one_worker_keeps_its_own_stream():
    dataset = ds.GeneratorDataset(Noise(np.random.default_rng(0)), ["x"], shuffle=False)
    assert epochs(dataset) == np.random.default_rng(0).random(400).tolist()


def test_generators_stay_alike_only_if_they_were():
    image, mask, other = random.Random(0), random.Random(0), random.Random(1)
    found = np.array(values(numbers(200).map(lambda x: np.array([image.random(), mask.random(), other.random()]))))
    assert (found[:, 0] == found[:, 1]).all()
    assert len(set(found[:, 1:].flat)) == 400


def test_two_steps_draw_alike_from_like_generators_and_apart_from_a_shared_one():
    def both(image, mask):
        dataset = ds.NumpySlicesDataset({"image": np.arange(200), "mask": np.arange(200)})
        return np.array(rows(dataset.map(Noise(image), "image").map(Noise(mask), "mask")))

    paired = both(random.Random(0), random.Random(0))
    assert (paired[:, 0] == paired[:, 1]).all()
    assert len(set(both(*[random.Random(0)] * 2).flat)) == 400


def test_the_global_generators_draw_the_same_when_they_are_held():
    draws = random.random, np.random.rand, random.SystemRandom()
    named = values(numbers(100).map(lambda x: random.random() + np.random.rand()))
    assert values(numbers(100).map(lambda x: draws[0]() + draws[1]())) == named


def test_a_generator_function_that_keeps_no_state_has_a_stream_for_each_epoch():
    rng = np.random.default_rng(0)
    dataset = ds.GeneratorDataset(lambda: (rng.random() for _ in range(50)), ["x"], num_parallel_workers=None)
    looped = [float(x) for _ in range(3) for (x,) in dataset]
    assert looped[:50] == np.random.default_rng(0).random(50).tolist()
    assert len(set(looped)) == 150
    assert epochs(dataset, 3) == looped
