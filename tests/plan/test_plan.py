"""Which code runs where."""

import os
import random
import threading

import numpy as np
import pytest
from support import children, eventually, numbers, output_of, rows, values

import streamlib as ds
from streamlib._base.settings import cpu_count


def pid(*_):
    return os.getpid()


def test_explain_shows_processes_workers_and_rings():
    ds.config.set_num_parallel_workers(3)
    source = ds.GeneratorDataset(list(range(9)), "x")
    assert source.map(abs).shuffle(4).batch(2).explain().splitlines() == [
        "producer 1: RandomSampler()",
        "  ↓ ring to each worker, in tasks of 1 to 64 rows",
        "pool of 1 worker: GeneratorDataset(list)",
        "  ↓ ring to each worker, by way of producer 1, in tasks of 1 to 64 rows",
        "pool of 3 workers: map(abs)",
        "  ↓ ring from each worker",
        "producer 1: shuffle(4) → batch(2)",
        "  ↓ ring",
        "calling thread: iterator",
    ]


def pools(dataset):
    return [line for line in dataset.explain().splitlines() if line.startswith(("pool", "producer"))]


def test_a_chain_of_maps_and_a_batch_is_one_pool_of_the_largest_size():
    dataset = numbers(99)
    for workers in (None, 5, 2):
        dataset = dataset.map(abs, num_parallel_workers=workers)
    dataset = dataset.batch(4).map(pid)
    assert pools(dataset) == [
        "pool of 5 workers: NumpySlicesDataset → map(abs) → map(abs) → map(abs) → batch(4) → map(pid)"
    ]
    assert len(set(values(dataset))) == 5


def test_built_ins_alone_get_no_more_workers_than_cpus_and_let_a_shuffle_pass():
    dataset = (
        ds.NumpySlicesDataset(["1"], num_parallel_workers=999)
        .map(ds.text.ToNumber(ds.int8))
        .shuffle(5)
        .repeat(2)
        .batch(2)
    )
    (pool,) = pools(dataset)
    assert pool.startswith(f"pool of {cpu_count()} worker") and pool.endswith("map(ToNumber) → batch(2)")


def test_one_worker_sees_every_row_in_order_and_keeps_its_state_across_epochs():
    seen = []

    def remember(x):
        seen.append(int(x))
        return len(seen), seen == sorted(seen[:200]) + sorted(seen[200:])

    dataset = numbers(200).map(abs, num_parallel_workers=3).map(remember, "x", ["n", "ok"], num_parallel_workers=1)
    with dataset.map(abs, num_parallel_workers=3).skip(5).take(195).create_tuple_iterator(num_epochs=2) as iterator:
        got = [row for _ in range(2) for row in iterator]
    assert got == [[count, True] for count in (*range(6, 201), *range(206, 401))]
    assert seen == []


@pytest.mark.parametrize("how", ["argument", "debug mode"])
def test_code_on_the_calling_thread_shows_its_effects_and_leaves_the_generators_alone(how):
    threads = []

    def note(x):
        threads.append(threading.current_thread())
        return random.random() + np.random.random()

    ds.config.set_debug_mode(how == "debug mode")
    dataset = (
        numbers(99).map(note, num_parallel_workers=4, python_multiprocessing=how == "debug mode").map(abs).shuffle(2)
    )
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    with dataset.create_tuple_iterator() as iterator:
        assert len(list(iterator)) == 99
        assert bool(children()) == (how == "argument")
    assert threads == [threading.current_thread()] * 99
    assert (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]) == before


def test_workers_start_on_the_next_epoch_before_it_is_asked_for(tmp_path):
    def log(x):
        with open(tmp_path / "log", "a") as file:
            file.write("x")
        return x

    with numbers(3).map(log).create_tuple_iterator() as iterator:
        list(iterator)
        eventually(lambda: len((tmp_path / "log").read_text()) > 3)


def test_the_cpu_count_follows_the_tightest_cgroup_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/job/step\n")
    (tmp_path / "job" / "step" / "cpu.max").write_text("max 100000\n")
    assert cpu_count(0, tmp_path, tmp_path / "membership") == 64
    (tmp_path / "job" / "cpu.max").write_text("250000 100000\n")
    assert cpu_count(0, tmp_path, tmp_path / "membership") == 3


def test_a_prefetch_of_one_still_delivers():
    ds.config.set_prefetch_size(1)
    dataset = ds.GeneratorDataset(lambda: range(500), "x").map(abs).filter(lambda x: x % 9).batch(2)
    assert len(rows(dataset)) == 222


def test_the_back_end_is_local_until_it_is_set_to_one_that_exists():
    with pytest.raises(ValueError, match=r"backend.*'local', 'ray'.*'dask'"):
        ds.config.set_backend("dask")
    assert ds.config.get_backend() == "local"


def test_the_ray_back_end_without_ray_gives_the_install_command(tmp_path):
    program = """
        sys.modules["ray"] = None
        try:
            ds.config.set_backend("ray")
        except ModuleNotFoundError as error:
            print(error, ds.config.get_backend())
    """
    assert output_of(tmp_path, program).endswith('`pip install ".[ray]"` in your clone of streamlib. local')
