"""Uneven work and uneven rows. Each test counts or orders events, and none looks at a clock."""

import json
import os
import signal
import time
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from support import debug_mode, eventually, numbers, rows, values

import streamlib as ds


def slow_from(first, seconds):
    def step(n):
        if n >= first:
            time.sleep(seconds)
        return n, np.random.randint(1 << 30), os.getpid()

    return step


SHAPES = {
    "batches": lambda dataset: dataset.batch(4),
    "rows": lambda dataset: dataset,
    "filter": lambda dataset: dataset.filter(lambda n: n % 5 > 0, "n"),
    "map after batch": lambda dataset: dataset.batch(4).map(lambda n: n + np.random.randint(9), "n"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", ["batches", *(pytest.param(name, marks=pytest.mark.slow) for name in list(SHAPES)[1:])]
)
def test_slow_rows_after_quick_ones_are_shared_out_again(shape):
    def found(seconds):
        dataset = numbers(6500).map(abs).map(slow_from(6000, seconds), "x", ["n", "draw", "pid"], 4)
        return [np.hstack(column) for column in zip(*rows(SHAPES[shape](dataset)), strict=True)]

    ds.config.set_seed(1)
    n, draws, pids = found(0.004)
    with debug_mode():
        assert [n.tolist(), draws.tolist()] == [column.tolist() for column in found(0)[:2]]
    assert max(Counter(pids[-400:].tolist()).values()) < 300


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_runs_that_end_early_survive_large_rows_kills_and_a_small_prefetch(seed, tmp_path):
    def step(n):
        if n % 3000 > 2700:
            time.sleep(0.003)
        if n % 3000 == 2850 + seed and not (mark := tmp_path / str(n)).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.full(200_000 if n % 3000 > 2800 or n % 3000 < 150 else 1, n)

    ds.config.set_prefetch_size(1 + seed)
    with pytest.warns(ds.PipelineWarning, match="replaced"):
        found = [int(x[-1]) for (x,) in numbers(9500).map(step, num_parallel_workers=2 + seed % 2)]
    assert found == list(range(9500))


def test_the_other_workers_go_on_behind_a_slow_row(tmp_path):
    def step(n):
        if n == 0:
            eventually((tmp_path / "far ahead").exists, 20)
        if n >= 500:
            (tmp_path / "far ahead").touch()
        time.sleep(0.03 if n < 70 else 0)
        return n

    ds.config.set_prefetch_size(2)
    assert values(numbers(600).map(step, num_parallel_workers=3)) == list(range(600))


def test_they_go_on_only_up_to_the_bound_in_bytes(tmp_path):
    def step(n):
        (tmp_path / str(n)).touch()
        if n == 0:
            eventually(lambda: len(os.listdir(tmp_path)) > 20)
            time.sleep(0.5)
        return np.full(1 << 17, len(os.listdir(tmp_path)))

    (first,) = next(iter(numbers(2000).map(step, num_parallel_workers=2)))
    assert first[0] < 100


@pytest.mark.parametrize("row", [lambda size: "x" * size, lambda size: np.ones(size, np.uint8)])
def test_one_huge_row_does_not_cut_a_shuffles_rows_into_single_blocks(row, tmp_path):
    dataset = ds.GeneratorDataset(lambda: ((row(4 if n else 10**7),) for n in range(3000)), "x").shuffle(100_000)
    ds.profile(dataset, seconds=600).write_timeline(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    blocks = [event["args"]["rows"] for event in events if event["name"].startswith("shuffle")]
    assert sum(blocks) == 3000 and len(blocks) < 20


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
def test_a_full_shuffle_holds_no_rows_on_the_run_that_fills_the_cache(named, tmp_path):
    source = numbers(1500).map(lambda n: np.full(100_000, n % 256, np.uint8))
    dataset = source.cache(tmp_path if named else None).shuffle(len(source))
    ds.config.set_seed(2)
    with debug_mode(), dataset.create_tuple_iterator(num_epochs=2) as iterator:
        tracemalloc.start()
        try:
            orders = [[int(x[0]) for (x,) in iterator] for _ in range(2)]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 80e6
    assert orders[0] == [int(x[0]) for (x,) in dataset.create_tuple_iterator(num_epochs=1)] != orders[1]


def test_a_smaller_shuffle_holds_rows_only_until_the_cache_is_whole():
    dataset = ds.GeneratorDataset(lambda: (np.zeros(100_000, np.uint8) for _ in range(1200)), "x").cache().shuffle(1000)
    with debug_mode(), dataset.create_tuple_iterator(num_epochs=2) as iterator:
        assert sum(1 for _ in iterator) == 1200
        tracemalloc.start()
        try:
            assert sum(1 for _ in iterator) == 1200
            assert tracemalloc.get_traced_memory()[1] < 60e6
        finally:
            tracemalloc.stop()
