"""Which rows, in which order."""

import itertools
import os
import random
import time
from collections import Counter

import numpy as np
import pytest
from support import numbers, output_of, rows, values

import streamlib as ds


@pytest.mark.parametrize("seed", [0, 5489])
def test_draws_never_repeat_across_workers_epochs_or_libraries(seed):
    def draws(workers):
        ds.config.set_seed(seed)
        dataset = numbers(3000).map(lambda _: [random.random(), np.random.random()], num_parallel_workers=workers)
        with dataset.repeat(2).create_tuple_iterator(num_epochs=2, output_numpy=True) as iterator:
            return [draw for _ in range(2) for (row,) in iterator for draw in row.tolist()]

    one, two, four = draws(1), draws(2), draws(4)
    assert len(set(one)) == len(one) == 24_000
    assert one == two == four if seed == 0 else not set(one) & set(two)


def test_a_generator_runs_once_whatever_the_worker_count(tmp_path):
    def generate():
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        yield from range(1000)

    dataset = ds.GeneratorDataset(generate, "x", num_parallel_workers=4).map(abs, num_parallel_workers=4)
    assert [int(x) for (x,) in list(dataset)] == list(range(1000))
    assert (tmp_path / "calls").read_text() == "x"


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["none", "11"])
def test_shards_made_in_separate_processes_cover_the_data(tmp_path, seed):
    program = """
        shard = dict(num_shards=3, shard_id=int(sys.argv[1]))
        if sys.argv[2] != "none":
            ds.config.set_seed(int(sys.argv[2]))
        def shuffled():
            yield from np.random.permutation(50)
        for dataset in [
            ds.TextFileDataset("*.txt", **shard).map(ds.text.ToNumber(ds.int32)),
            ds.Cifar10Dataset(".", **shard).project("label"),
            ds.GeneratorDataset(shuffled, "x", **shard),
        ]:
            for epoch in range(2):
                print(*[row[0] for row in dataset])
    """
    printed = []
    for shard in range(3):
        (folder := tmp_path / str(shard)).mkdir()
        for part in np.random.default_rng(shard).permutation(5):
            labels = np.arange(10 * part, 10 * part + 10, dtype=np.uint8)
            (folder / f"{part}.txt").write_text("\n".join(map(str, labels)))
            np.repeat(labels, 3073).tofile(folder / f"data_batch_{part}.bin")
        printed.append(output_of(folder, program, str(shard), seed).splitlines())
    for number, lines in enumerate(zip(*printed, strict=True)):
        got = [int(word) for line in lines for word in line.split()]
        assert set(got) == set(range(50))
        assert len(got) == (50 if number >= 4 else 51)
    assert all(printed[0][line] != printed[0][line + 1] for line in (0, 2, 4))


@pytest.mark.slow_except("1", "2", "5", "8")
@pytest.mark.parametrize("power", [*range(1, 13), 16, 17])
def test_permutations_hold_each_row_once(power):
    for count in (2**power - 1, 2**power, 2**power + 1):
        for dataset in (numbers(count, shuffle=True), numbers(count).shuffle(2**power), numbers(count).shuffle(7)):
            assert sorted(np.concatenate(values(dataset.batch(4096)))) == list(range(count))


def test_slow_rows_do_not_all_fall_to_one_worker():
    def work(x):
        time.sleep(0.1 if x % 4 == 0 else 0)
        return x, os.getpid()

    got = rows(numbers(64).map(work, "x", ["x", "pid"], num_parallel_workers=4))
    assert [x for x, _ in got] == list(range(64))
    assert max(Counter(int(pid) for x, pid in got if x % 4 == 0).values()) <= 10


def test_endless_pipelines_that_should_end_do():
    generated = ds.GeneratorDataset(lambda: range(2), "x")
    for dataset in (numbers(2), numbers(2).map(abs), generated, generated.filter(lambda x: True)):
        assert values(dataset.repeat().take(5)) == [0, 1, 0, 1, 0]
        assert values(dataset.skip(2).repeat()) == values(dataset.filter(lambda x: False).repeat()) == []
    assert values(ds.GeneratorDataset(itertools.count, "x").filter(lambda x: x % 2).take(2)) == [1, 3]
    assert values(ds.GeneratorDataset([], "x").repeat()) == []


def test_a_pass_that_would_never_give_another_row_can_still_be_abandoned():
    few = ds.GeneratorDataset(itertools.count, "y").filter(lambda y: y < 10).batch(2)
    with numbers(3).zip(few).create_tuple_iterator(num_epochs=3) as iterator:
        for _ in range(3):
            assert [time.sleep(0.05) or y.tolist() for _, y in iterator] == [[0, 1], [2, 3], [4, 5]]
