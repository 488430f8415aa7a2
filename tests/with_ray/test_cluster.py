"""Pools on a cluster of two nodes."""

import contextlib
import fcntl
import itertools
import os
import random
import re
import signal
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pipelines
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from resuming import EPOCHS, check_resume
from support import debug_mode, eventually, exact, numbers, output_of, rows, until_fault, values

import streamlib as ds

EFFORT = int(os.environ.get("STREAMLIB_TEST_EFFORT", 1))

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.filterwarnings("ignore:.*may keep state")]


@contextlib.contextmanager
def locally():
    ds.config.set_backend("local")
    try:
        yield
    finally:
        ds.config.set_backend("ray")


def iterate(dataset, epochs=1):
    return dataset.create_tuple_iterator(num_epochs=epochs, output_numpy=True)


def node(_):
    time.sleep(0.02)
    return ray.get_runtime_context().get_node_id()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports source text from a folder that only this process has on its path."""
    names = []

    def load(name, text):
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        monkeypatch.syspath_prepend(tmp_path)
        names.extend([name, name.partition(".")[0]])
        return __import__(name, fromlist=["_"])

    yield load
    for name in names:
        sys.modules.pop(name, None)


def test_held_generators_draw_as_they_do_locally(module):
    text = """
        from random import Random, random
        import numpy as np

        SHARED = Random(0)

        class Noise:
            def __init__(self):
                self.rng = np.random.default_rng()

            def __call__(self, x):
                return self.rng.random() + SHARED.random() + random()
    """
    ds.config.set_seed(1)
    dataset = numbers(300).map(module("my_noise", text).Noise())
    found = values(dataset)
    with locally():
        assert values(dataset) == found
    assert len(set(found)) == 300


def test_a_pool_works_on_every_node():
    wanted, seen = {each["NodeID"] for each in ray.nodes() if each["Alive"]}, set()
    with iterate(numbers(5000).map(node)) as iterator:
        assert any(seen.add(row[0].item()) or seen == wanted for row in iterator)
    assert len(wanted) == 2


@pytest.mark.parametrize("seed", range(20 * EFFORT))
def test_random_pipelines_give_the_bytes_of_debug_mode(tmp_path, seed):
    draw = random.Random(seed)
    steps = [(draw.choice(sorted(pipelines.STEPS)), draw.randint(1, 9)) for _ in range(draw.randint(1, 4))]
    steps.insert(draw.randint(0, len(steps)), ("random map", 1))
    recipe = (draw.choice(sorted(pipelines.SOURCES)), draw.randint(0, 150)), steps

    def epochs(workers):
        with iterate(pipelines.build(recipe, tmp_path, workers).dataset, EPOCHS) as iterator:
            return exact([list(iterator) for _ in range(EPOCHS)])

    ds.config.set_seed(seed)
    with debug_mode():
        expected = epochs(None)
    assert epochs((None, 3)[seed % 2]) == expected, recipe


@pytest.mark.parametrize(
    "recipe",
    [
        (("indexable, shuffled", 9), [("random map", 1), ("batch", 2)]),
        (("csv, shuffled", 9), [("filter", 2), ("shuffle", 2), ("random map", 1)]),
    ],
)
def test_states_resume_on_ray_and_move_between_back_ends(tmp_path, recipe):
    backends = itertools.cycle(["ray", "local"])

    def make(workers):
        ds.config.set_backend("ray" if ds.config.get_debug_mode() else next(backends))
        return iterate(pipelines.build(recipe, tmp_path, workers).dataset, EPOCHS)

    check_resume(make, every_step=True)  # saved on Ray, resumed locally
    check_resume(make, every_step=True)  # the other way round, as it makes an odd number of them


def test_explain_says_what_runs_on_ray_and_profile_refuses_it():
    dataset = ds.GeneratorDataset(list(range(9)), "x").map(abs).shuffle(4).map(abs, num_parallel_workers=3)
    assert dataset.explain().splitlines()[2:] == [
        "pool of 1 worker: GeneratorDataset(list)",
        "  ↓ object store to each worker, by way of the calling thread, in tasks of 1 to 64 rows",
        "pool of one worker for each CPU on Ray: map(abs)",
        "  ↓ object store from each worker",
        "calling thread: shuffle(4)",
        "  ↓ object store to each worker, in tasks of 1 to 64 rows",
        "pool of 3 workers on Ray: map(abs)",
        "  ↓ object store from each worker",
        "calling thread: iterator",
    ]
    with pytest.raises(ValueError, match=r'set_backend\("local"\)'):
        ds.profile(dataset)


def test_steps_that_keep_state_see_every_row_in_one_process_of_this_machine():
    counter, seen = itertools.count(), []
    dataset = numbers(300).map(abs).map(lambda x: (next(counter), os.getppid()), "x", ["x", "parent"], 1)
    dataset = dataset.map(lambda x: seen.append(int(x)) or x, "x", python_multiprocessing=False).map(abs, "x")
    assert [[x.item(), parent.item()] for x, parent in rows(dataset)] == [[x, os.getpid()] for x in range(300)]
    assert seen == list(range(300))


def test_slots_are_loaded_on_ray_and_read_here(tmp_path):
    (tmp_path / "part").write_text("".join(f"1 {number}\n" for number in range(50)))
    dataset = ds.slots.InMemoryDataset()
    dataset.init(batch_size=10, thread_num=2, use_var=[ds.slots.Slot("id", "int64", [-1, 1])])
    dataset.set_filelist([str(tmp_path / "part")])
    dataset.load_into_memory()
    assert "Ray" not in dataset.explain()
    assert np.ravel(values(dataset)).tolist() == list(range(50))


def test_a_pipeline_inside_a_forked_worker_runs_locally():
    def inner():
        yield from rows(numbers(5).map(abs))

    assert values(ds.GeneratorDataset(inner, "x").map(abs)) == list(range(5))


def test_workers_have_one_native_thread_and_work_in_the_callers_folder(tmp_path, monkeypatch):
    def look(_):
        import cv2
        from threadpoolctl import threadpool_info

        return max(cv2.getNumThreads(), *(each["num_threads"] for each in threadpool_info())), os.getcwd()

    monkeypatch.chdir(tmp_path)
    assert {(a.item(), b.item()) for a, b in rows(numbers(4).map(look, "x", ["a", "b"]))} == {(1, str(tmp_path))}


def test_the_callers_folder_may_have_been_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert values(numbers(3).map(abs)) == [0, 1, 2]


# Code


def test_code_from_modules_that_the_cluster_cannot_import(module):
    module(
        "own.tools",
        """
        import dataclasses, functools

        @functools.cache
        def offset():
            return 100

        @dataclasses.dataclass
        class Box:
            value: int

        class Odd(Exception):
            pass
        """,
    )
    steps = module(
        "own_steps",
        """
        import own.tools

        SCALE = 1
        box = lambda x: own.tools.Box(int(x) * SCALE + own.tools.offset())

        def unbox(box):
            if box.value == 106:
                raise own.tools.Odd("six")
            return box.value
        """,
    )
    with pytest.raises(ModuleNotFoundError):
        ray.get(ray.remote(lambda: __import__("own_steps")).remote())
    steps.SCALE, tools = 2, steps.own.tools
    boxes = numbers(5).map(steps.box)
    assert [row[0] for row in rows(boxes)] == [tools.Box(100 + 2 * x) for x in range(5)]
    got, error = until_fault(iterate(boxes.skip(1).map(steps.unbox)))
    assert (got, type(error.__cause__)) == ([102, 104], tools.Odd)


def test_nested_classes_and_the_decorators_of_functools_travel(module):
    own = module(
        "decorated",
        """
        import dataclasses, functools

        @functools.singledispatch
        def total(value):
            return int(value)

        @total.register(list)
        def _(values):
            return sum(map(total, values))

        class Tree:
            @dataclasses.dataclass
            class Leaf:
                value: int

            class Rotten(Exception):
                pass

        class Source:
            @functools.cached_property
            def table(self):
                return [[x, [1]] for x in range(3)]

            def __len__(self):
                return 4

            def __getitem__(self, index):
                if index == 3:
                    raise Tree.Rotten("three")
                return Tree.Leaf(total(self.table[index]))
        """,
    )
    dataset = ds.GeneratorDataset(own.Source(), "x", shuffle=False, num_parallel_workers=None)
    assert [row[0] for row in rows(dataset.take(3))] == [own.Tree.Leaf(x) for x in (1, 2, 3)]
    with pytest.raises(ds.PipelineError, match=r"decorated\.Tree\.Rotten: three") as caught:
        rows(dataset)
    assert type(caught.value.__cause__) is own.Tree.Rotten


def test_a_class_is_not_mistaken_for_its_namesake(module):
    own = module(
        "namesakes",
        """
        import collections, dataclasses

        @dataclasses.dataclass(frozen=True, slots=True)
        class Box:
            value: int

        class Span(collections.namedtuple("Span", "start stop")):
            pass
        """,
    )
    made = numbers(3).map(lambda x: {"box": own.Box(int(x)), "span": own.Span(0, 1)})
    assert [row[0]["box"] for row in rows(made)] == [own.Box(x) for x in range(3)]
    checked = made.shuffle(2).map(lambda row: [type(row["box"]) is own.Box, type(row["span"]) is own.Span])
    assert values(checked) == [[True, True]] * 3


def test_a_row_of_a_class_that_did_not_travel_is_refused_with_the_way_out(module):
    own = module("samples", "class Sample:\n    value = 7\ndef named(row: Sample):\n    return row.value")
    dataset = ds.GeneratorDataset([own.Sample()], "x")
    with pytest.raises(ds.PipelineError, match=r"map\(<lambda>\) was given an object .*'samples'.*row: Sample"):
        rows(dataset.map(lambda row: row.value))
    assert values(dataset.map(own.named)) == [7]


def test_steps_see_the_trainers_settings():
    def inner(_):
        return [ds.config.get_seed(), *(int(x) for (x,) in ds.NumpySlicesDataset(np.arange(9)))]

    ds.config.set_seed(11)
    with debug_mode():
        expected = values(numbers(3).map(inner))
    assert values(numbers(3).map(inner)) == expected


def test_torch_is_seeded_for_a_step_that_imports_it_as_it_runs(cluster, tmp_path):
    program = """
        import ray, torch

        def draw(_):
            import torch
            return torch.rand(1)

        ray.init(sys.argv[1], logging_level="ERROR")  # a new job has new workers
        ds.config.set_seed(1)
        ds.config.set_num_parallel_workers(1)
        for backend in ("local", "ray"):
            ds.config.set_backend(backend)
            print([x.item() for (x,) in ds.NumpySlicesDataset(np.arange(3)).map(draw)])
    """
    local, on_ray = output_of(tmp_path, program, cluster.address).splitlines()
    assert on_ray == local


def test_a_function_may_hold_a_reference_to_an_object_of_rays():
    table = ray.put(np.arange(5) * 3)
    assert values(numbers(5).map(lambda x: ray.get(table)[x])) == [0, 3, 6, 9, 12]


def test_code_that_cannot_travel_is_refused_with_the_reason(module):
    lock = threading.Lock()
    with pytest.raises(ds.PipelineError, match=r"map\(<lambda>\) cannot be sent to a worker on Ray: .*lock"):
        rows(numbers(3).map(lambda x: lock and x))
    locked = module("locked", "import threading\nlock = threading.Lock()\ndef same(x): return lock and x")
    with pytest.raises(ds.PipelineError, match=r"cannot load the code of .*No module named 'locked'.*sent along.*lock"):
        rows(numbers(3).map(locked.same))


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("sitecustomize.py", "import sys; sys.modules['streamlib'] = None", "cannot import streamlib"),
        ("streamlib-0.0.1.dist-info/METADATA", "Name: streamlib\nVersion: 0.0.1\n", "has streamlib 0.0.1, and this"),
    ],
)
def test_a_node_without_the_same_streamlib_is_named(cluster, tmp_path, path, text, message):
    (path := tmp_path / "node" / path).parent.mkdir(parents=True)
    path.write_text(text)
    program = """
        import ray
        ray.init(sys.argv[1], runtime_env={"env_vars": {"PYTHONPATH": sys.argv[2]}}, logging_level="ERROR")
        ds.config.set_backend("ray")
        ds.config.set_num_parallel_workers(1)
        try:
            list(ds.NumpySlicesDataset([1]).map(abs))
        except ds.PipelineError as error:
            print(error)
    """
    said = output_of(tmp_path, program, cluster.address, str(tmp_path / "node"))
    assert re.match(f"Ray node .* {message}.* on every node", said)


# Faults


def fragile(x):
    if x % 40 == 37:
        raise KeyError(f"row {x}")
    return x


def test_an_error_reads_the_same_after_the_same_rows():
    dataset = numbers(99).map(fragile).batch(4)
    got, error = until_fault(iterate(dataset))
    with locally():
        expected, local = until_fault(iterate(dataset))
    assert (got, str(error), repr(error.__cause__)) == (expected, str(local), repr(local.__cause__))
    assert len(got) == 9 and "in fragile" in str(error)


@pytest.mark.parametrize("mode", [ds.ErrorSamplesMode.SKIP, ds.ErrorSamplesMode.REPLACE])
def test_bad_samples_are_mended_in_the_same_way(mode):
    def run():
        with pytest.warns(ds.PipelineWarning) as caught:
            return values(numbers(99).map(fragile).batch(4)), [str(each.message) for each in caught]

    ds.config.set_error_samples_mode(mode)
    with locally():
        expected = run()
    assert run() == expected and len(expected[1]) == 2


@pytest.mark.parametrize("mode", [ds.ErrorSamplesMode.RETURN, ds.ErrorSamplesMode.SKIP])
def test_a_file_that_only_this_machine_has_is_never_skipped(tmp_path, mode):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/1.png").symlink_to(f"/proc/self/task/{os.getpid()}/comm")  # no other process finds it
    ds.config.set_error_samples_mode(mode)
    with pytest.raises(ds.PipelineError, match=r"1\.png' is on this machine, .* at the same path on every node"):
        rows(ds.ImageFolderDataset(tmp_path))


def test_a_file_that_numpy_does_not_find_is_never_skipped():
    path = f"/proc/self/task/{os.getpid()}/comm"
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with pytest.raises(ds.PipelineError, match="comm' is on this machine"):
        rows(numbers(2).map(lambda _: np.loadtxt(path, str)))


def test_a_parquet_file_that_only_this_machine_has_is_named(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "real")
    with open(tmp_path / "real", "rb") as file, open(fcntl.fcntl(file, fcntl.F_DUPFD, 900), "rb") as held:
        (tmp_path / "a.parquet").symlink_to(f"/proc/self/fd/{held.fileno()}")  # only this process and its forks find it
        with pytest.raises(ds.PipelineError, match=r"a\.parquet' is on this machine, .* on every node"):
            rows(ds.ParquetDataset(tmp_path / "a.parquet"))


def test_a_killed_worker_changes_nothing(tmp_path):
    def once(x):
        if x == 150 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x + random.random()

    ds.config.set_seed(1)
    with pytest.warns(ds.PipelineWarning, match="died .* its work is being done again"):
        got = values(numbers(200).map(once))
    with debug_mode():
        assert got == values(numbers(200).map(once))


def test_a_row_that_kills_its_worker_is_named_after_the_rows_before_it():
    with pytest.warns(ds.PipelineWarning):
        got, error = until_fault(iterate(numbers(99).map(lambda x: os._exit(3) if x == 70 else x)))
    assert got == list(range(70))
    assert re.search(r"died .* at map\(<lambda>\), row 70\. It was tried 3 times", str(error))


def test_a_lost_node_changes_nothing(cluster, tmp_path):
    (doomed,) = cluster.worker_nodes
    name = doomed.node_id

    def held_there(x):
        if x > 20 and node(x) == name:
            (tmp_path / "there").touch()
            time.sleep(600)
        return np.full(50_000, x)

    def remove():
        eventually((tmp_path / "there").exists, 100)
        cluster.remove_node(doomed, allow_graceful=False)

    (remover := threading.Thread(target=remove)).start()
    got = []
    with iterate(numbers(10**5).map(held_there)) as iterator, pytest.warns(ds.PipelineWarning, match="died") as caught:
        while not caught or len(got) % 50:
            got.append(int(next(iterator)[0][-1]))
        got += [int(next(iterator)[0][-1]) for _ in range(50)]
    remover.join()
    cluster.add_node(num_cpus=1, object_store_memory=200 << 20, node_ip_address="127.0.0.1")
    assert got == list(range(len(got)))


def test_a_long_silence_gets_a_warning_with_the_row_and_the_stack(tmp_path):
    def dawdle(x):
        while x == 3 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return x

    ds.config.set_multiprocessing_timeout_interval(1)
    with pytest.warns(ds.PipelineWarning) as caught:

        def release():
            try:
                eventually(lambda: any("in dawdle" in str(each.message) for each in caught))
            finally:
                (tmp_path / "go").touch()

        threading.Thread(target=release).start()
        assert values(numbers(4).map(dawdle)) == [0, 1, 2, 3]
    pattern = r"No data for 1 s: worker \d+ on Ray node .* is still at map\(dawdle\), row.* 3\."
    assert any(re.match(pattern, str(each.message)) for each in caught)


def test_closing_ends_a_task_that_would_never_end(tmp_path, running_tasks):
    def stuck(x):
        while x:
            (tmp_path / "stuck").touch()
            with contextlib.suppress(BaseException):
                time.sleep(600)
        return x

    with iterate(numbers(2).map(stuck)) as iterator:
        next(iterator)
        eventually((tmp_path / "stuck").exists)
        assert running_tasks()
    eventually(lambda: not running_tasks())


# Bounds


def test_a_slow_consumer_stops_the_work_however_large_rows_become(tmp_path):
    log, small = tmp_path / "made", 3000

    def grow(x):
        if x < small:
            return np.full(1, x)
        with open(log, "a") as file:
            file.write(".")
        return np.full(1 << 17, x)  # 1 MiB, in runs that were sized for 8 bytes

    with iterate(numbers(10**6).map(grow)) as iterator:
        assert [next(iterator)[0][0] for _ in range(small + 150)] == list(range(small + 150))
        made = -1
        while made < (made := log.stat().st_size):
            time.sleep(1)
        assert made < 150 + 2 * 200
        assert values(numbers(5).map(abs)) == list(range(5))  # and the tasks that wait hold no CPU


def test_arrays_that_are_kept_are_writable_and_leave_the_object_store():
    kept = rows(numbers(450).map(lambda x: np.full(1 << 17, x)))  # more than both stores hold
    for (array,) in kept:
        array += 1
    assert [array[-1] for (array,) in kept] == list(range(1, 451))
    assert not list(Path(os.environ["RAY_TMPDIR"]).glob("ray/session_*/ray_spilled_objects*/*"))


def test_many_pools_share_two_cpus():
    dataset = numbers(200).map(abs).shuffle(2).map(abs, num_parallel_workers=4)
    dataset = dataset.zip(numbers(200).map(abs).rename("x", "y"))
    pairs = list(zip(iterate(dataset), iterate(dataset), strict=True))
    assert [[first[1], second[1]] for first, second in pairs] == [[y, y] for y in range(200)]


def test_trainers_that_hold_every_cpu_are_fed():
    @ray.remote(num_cpus=1)
    class Trainer:
        def train(self):
            ds.config.set_backend("ray")
            return sum(int(row[0]) for row in ds.NumpySlicesDataset(np.arange(100)).map(abs))

    with iterate(numbers(10**6).map(lambda x: time.sleep(0.01) or x)) as begun:
        next(begun)
        trainers = [Trainer.remote() for _ in range(2)]
        try:
            assert ray.get([each.train.remote() for each in trainers]) == [4950, 4950]
            assert [next(begun)[0] for _ in range(200)] == list(range(1, 201))
        finally:
            for each in trainers:
                ray.kill(each)
