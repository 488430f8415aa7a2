"""What the user's code sees from one epoch to the next."""

import json
import multiprocessing
import textwrap
import warnings
from itertools import islice

import numpy as np
import pytest
from support import debug_mode, eventually, numbers, output_of

import streamlib as ds


def column(rows):
    return [row[0].tolist() for row in rows]


def epochs(iterator, count):
    return [column(iterator) for _ in range(count)]


def nested(how, workers=None, **arguments):
    inner = numbers(12, shuffle=True)

    def rows():
        for _ in range(2 if how == "twice" else 1):
            yield from inner

    class Source:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            with debug_mode():
                return (np.array(column(inner)),)

    if how == "source":
        return ds.GeneratorDataset(Source(), ["x"], num_parallel_workers=workers)
    if how == "map":
        return numbers(8).map(Source().__getitem__, num_parallel_workers=workers)
    dataset = ds.GeneratorDataset(rows, ["x"], num_parallel_workers=workers, **arguments)
    return dataset.repeat(2) if how == "repeat" else dataset


@pytest.mark.slow_except("twice-3", "map-3")
@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("how", ["once", "twice", "repeat", "source", "map"])
def test_an_inner_dataset_takes_its_epoch_from_the_outer_one_so_a_resume_is_exact(how, seed):
    if seed:
        ds.config.set_seed(seed)
    iterator = nested(how).create_tuple_iterator(num_epochs=3)
    first = column(iterator) + column(islice(iterator, 5))
    saved = json.dumps(iterator.state_dict())
    rest = epochs(iterator, 2)
    everything = np.reshape(first + rest[0] + rest[1], (-1, 12)).tolist()
    assert len(set(map(tuple, everything))) >= len(everything) - (how in ("twice", "source", "map"))

    resumed = nested(how, 3).create_tuple_iterator(num_epochs=3)
    resumed.load_state_dict(json.loads(saved))
    assert epochs(resumed, 2) == rest


@pytest.mark.parametrize("arguments", [{"workers": None}, {"workers": 1}, {"python_multiprocessing": False}])
def test_an_inner_dataset_gives_its_epochs_in_turn_however_the_outer_one_is_looped_over(arguments):
    ds.config.set_seed(3)
    expected = epochs(numbers(12, shuffle=True).create_tuple_iterator(num_epochs=3), 3)
    assert epochs(nested("once", **arguments).create_tuple_iterator(num_epochs=3), 3) == expected
    dataset = nested("once", **arguments)
    assert epochs(dataset, 2) == expected[:2]
    with iter(dataset) as third:
        next(third)
        saved = third.state_dict()
    resumed = nested("once", **arguments).create_tuple_iterator(num_epochs=1)
    resumed.load_state_dict(saved)
    assert column(resumed) == expected[2][1:]


def test_an_inner_dataset_keeps_its_own_epoch_for_the_trainer():
    ds.config.set_seed(3)
    inner = numbers(12, shuffle=True)
    with debug_mode():
        first, _ = epochs(ds.GeneratorDataset(lambda: iter(inner), ["x"], num_parallel_workers=None), 2)
        assert column(inner) == first


class Stream:
    """Like a Hugging Face stream, it keeps its epoch in shared memory."""

    def __init__(self):
        self.epoch = multiprocessing.RawValue("i")

    def set_epoch(self, epoch):
        self.epoch.value = epoch

    def __iter__(self):
        return iter([self.epoch.value] * 3)


class Indexable(Stream):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.epoch.value


@pytest.mark.slow_except("stream and map-4", "file-4")
@pytest.mark.parametrize("num_epochs", [-1, 4])
@pytest.mark.parametrize("holder", ["stream", "stream and map", "indexable", "shared value", "file"])
def test_set_epoch_before_each_loop_is_what_that_loop_sees(tmp_path, holder, num_epochs):
    source = Indexable() if holder == "indexable" else Stream()
    shared, file = source.epoch, tmp_path / "epoch"
    if holder == "shared value":
        dataset = numbers(3).map(lambda x: shared.value)
    elif holder == "file":
        dataset = ds.GeneratorDataset(lambda: [int(file.read_text())] * 3, ["x"])
    else:
        dataset = ds.GeneratorDataset(source, ["x"], num_parallel_workers=2 if holder == "indexable" else 1)
        dataset = dataset.map(abs) if holder == "stream and map" else dataset
    seen = []
    with dataset.create_tuple_iterator(num_epochs=num_epochs) as iterator:
        for epoch in range(4):
            source.set_epoch(epoch)
            file.write_text(str(epoch))
            seen.append(column(iterator))
            column(numbers(3).map(abs))  # other work, during which an early start would get ahead
    assert seen == [[epoch] * 3 for epoch in range(4)]


class Plain:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        yield self.epoch


@pytest.mark.parametrize("how", ["a loop over the dataset", "on the calling thread", "one iterator"])
def test_set_epoch_on_a_plain_object_is_seen_or_else_warned_of(how):
    source, seen = Plain(), []
    source.set_epoch(0)
    dataset = ds.GeneratorDataset(source, ["x"], python_multiprocessing=how != "on the calling thread").map(abs)
    loop = dataset if how == "a loop over the dataset" else dataset.create_tuple_iterator(num_epochs=3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for epoch in range(3):
            source.set_epoch(epoch)
            seen += column(loop)
    messages = [str(each.message)[:31] for each in caught if each.category is ds.PipelineWarning]
    assert (seen, messages) == (
        ([0] * 3, ["Plain.set_epoch() has no effect"]) if how == "one iterator" else ([0, 1, 2], [])
    )


def test_the_next_epoch_starts_early_where_nothing_can_change(tmp_path):
    log = tmp_path / "log"

    def noted(x):
        with open(log, "a") as file:
            file.write(".")
        return x

    with numbers(1).map(noted).create_tuple_iterator() as iterator:
        assert column(iterator) == [0]
        eventually(lambda: log.read_text() == "..")


PADDLE = """
    import random, sys, types

    class Generator(random.Random):
        manual_seed, get_state, set_state = random.Random.seed, random.Random.getstate, random.Random.setstate

    core = sys.modules["paddle.base.core"] = types.ModuleType("paddle.base.core")
    core.default_cpu_generator = lambda generator=Generator(0): generator
    rand = lambda shape: [core.default_cpu_generator().random()]
"""


def test_paddle_rand_is_seeded_for_each_task(tmp_path):
    """It stands in for Paddle with the little that is used of it, as a library whose insides are not searched."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "paddle.py").write_text(textwrap.dedent(PADDLE))
    program = """
        sys.path.append("site-packages")
        import paddle

        class Source:
            def __len__(self):
                return 200

            def __getitem__(self, index):
                return float(paddle.rand([1])[0])

        def draws(workers):
            dataset = ds.GeneratorDataset(Source(), ["x"], num_parallel_workers=workers)
            return [float(x) for _ in range(2) for (x,) in dataset]

        ds.config.set_seed(1)
        two, three = draws(2), draws(3)
        generator = sys.modules["paddle.base.core"].default_cpu_generator()
        before, expected = generator.get_state(), Source()[0]
        generator.set_state(before)
        ds.config.set_debug_mode(True)
        print(len(set(two)) > 390, two == three == draws(2), Source()[0] == expected)
    """
    assert output_of(tmp_path, program) == "True True True"
