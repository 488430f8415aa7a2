import datetime
import gc
import itertools
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pipelines
import pyarrow as pa
import pytest
from support import children, debug_mode, exact, numbers, on_a_terminal, output_of, rows, started, until_fault, values

import streamlib as ds
from streamlib._data.block import Block
from streamlib._data.columns import Bytes, Cells, Pickled, RaggedColumn, Sparse, Text, cells
from streamlib._data.freezing import freeze
from streamlib._ops.cache import format as cache_format
from streamlib.slots import Ragged as Lists
from streamlib.workers import dumps

FIXTURE = Path(__file__).parents[1] / "fixtures" / "cache-v1.arrow"


class Counted:
    """An identity function that counts its calls, in whichever process."""

    def __init__(self, folder):
        self.path = folder / "calls"
        self.path.touch()

    def __call__(self, x):
        with self.path.open("a") as file:
            file.write(".")
        return x

    def __len__(self):
        return self.path.stat().st_size


def files(folder):
    return sorted(path.suffix for path in folder.iterdir())


def plain(value):
    if isinstance(value, Lists):
        return "lists", exact(value.values), exact(value.offsets)
    return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else exact(value)


@pytest.fixture(params=["temporary", "in a folder"])
def path(request, tmp_path):
    return None if request.param == "temporary" else tmp_path / "cache"


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(cache_format, "PART_BYTES", 300)


@pytest.mark.slow_except("fork-None", "fork-cache")
@pytest.mark.parametrize(("method", "folder"), [("fork", None), ("fork", "cache"), ("spawn", None)])
def test_later_loops_run_nothing_upstream(tmp_path, method, folder):
    path = folder and tmp_path / folder
    ds.config.set_multiprocessing_start_method(method)
    calls = Counted(tmp_path)
    dataset = numbers(50, shuffle=True).map(calls, num_parallel_workers=2).filter(lambda x: x % 5 > 0).cache(path)
    first = [row[0].item() for row in dataset]
    ds.config.set_num_parallel_workers(1)
    iterator = iter(dataset)
    assert len(children()) == 1, "the one worker that reads the cache"
    assert [row[0].item() for row in iterator] == first
    assert sorted(first) == [x for x in range(50) if x % 5] != first
    assert (len(dataset), len(calls)) == (40, 50)


def test_one_iterator_fills_it_and_reads_it_and_so_does_counting(tmp_path, path):
    calls = Counted(tmp_path)
    assert values(numbers(9).map(calls).cache(path).repeat(3)) == list(range(9)) * 3 and len(calls) == 9
    dataset = ds.GeneratorDataset((number for number in range(9)), "x").map(calls).cache(path)
    assert len(dataset) == 9 and values(dataset) == values(dataset) == list(range(9)) and len(calls) == 18


def test_a_loop_that_takes_every_row_but_never_sees_the_end_fills_it(tmp_path, path):
    calls = Counted(tmp_path)
    dataset = numbers(20).map(calls).cache(path)
    with debug_mode():
        assert values(dataset.take(20)) == values(dataset) and len(calls) == 20


def test_an_iterator_that_is_left_open_does_not_keep_another_from_filling_it(tmp_path, path):
    calls = Counted(tmp_path)
    dataset = numbers(500).map(calls).cache(path)
    with debug_mode(), dataset.create_tuple_iterator(num_epochs=1) as left:
        next(left)
        values(dataset)
        before = len(calls)
        assert values(dataset) == list(range(500)) and len(calls) == before
        assert [row[0].item() for row in left] == list(range(1, 500))


KINDS = {
    "scalars": lambda n: np.float16(n),
    "big-endian": lambda n: np.arange(6, dtype=">i4").reshape(2, 3) + n,
    "big-endian, of any shape": lambda n: np.ones((n % 2 + 1, n % 3 + 1), ">f8"),
    "records": lambda n: np.array([(n, b"ab")] * (n % 3), [("a", "<u2"), ("b", "S3")]),
    "dates": lambda n: np.array(n, "M8[s]"),
    "no values": lambda n: np.empty((n % 2, 0, 3), np.complex64),
    "no rows": lambda n: np.empty((0, 3), bool),
    "ragged": lambda n: np.full((n % 4, 2), n, np.int8),
    "large": lambda n: np.full((40, 300), n, np.uint8),
    "words": lambda n: np.array(["é" * n, "b"]),
    "text": lambda n: "é\ud800" * (n % 3),
    "bytes": lambda n: b"\0" * (n % 3),
    "dicts": lambda n: {"a": np.arange(n % 3), "b": {"c": "d"}},
    "objects": lambda n: datetime.date(2000, 1, n + 1),
    "sparse": lambda n: Lists(np.arange(n, dtype=np.uint64), [0, n // 2, n]),
    "all sorts": lambda n: [1, "a", b"b", np.ones(2), {"k": (1, None)}, Lists([1.5], [0, 1])][n % 6],
}


@pytest.mark.parametrize("batched", [False, True])
def test_every_kind_of_value_comes_back_exactly(small_parts, batched):
    source = ds.GeneratorDataset(lambda: ([make(n) for make in KINDS.values()] for n in range(20)), list(KINDS))
    if batched:
        source = source.project(["scalars", "ragged", "text", "bytes", "objects", "large"])
        source = source.padded_batch(2, pad_info={"ragged": None}).batch(1).batch(1)
    cached = source.cache()
    ds.config.set_seed(1)
    with debug_mode():
        expected, shuffled = ([list(map(plain, row)) for row in rows(each)] for each in (source, source.shuffle(7)))
        for dataset, wanted in [(cached, expected), (cached, expected), (cached.shuffle(7), shuffled)]:
            assert [list(map(plain, row)) for row in rows(dataset)] == wanted


@pytest.mark.parametrize("debug", [False, True])
def test_what_the_user_gets_is_writable_and_cannot_alter_the_cache(path, debug):
    source = ds.GeneratorDataset(lambda: ((n, np.full(n % 3, n), np.full((n, n), n)) for n in range(30)), list("abc"))
    cached, expected = source.cache(path), exact(rows(source))
    ds.config.set_debug_mode(debug)
    for dataset in (cached, cached, cached.shuffle(5)):
        for cell in itertools.chain.from_iterable(dataset):
            cell[...] = -1
    assert exact(rows(cached)) == expected


def noisy(x):
    return x + random.random()


@pytest.mark.slow_except("<lambda>0")
@pytest.mark.parametrize(
    "then",
    [
        lambda cached: cached.shuffle(9).map(noisy),
        lambda cached: cached.shuffle(99).repeat(2).shard(2, 1).map(noisy),
        lambda cached: cached.map(noisy).shuffle(9).repeat(2),
        lambda cached: ds.mix([cached.shuffle(99), cached.take(3)], on_exhausted="restart").map(noisy),
    ],
)
def test_rows_and_states_are_the_same_whether_or_not_it_is_whole(tmp_path, small_parts, then):
    def make(folder):
        cached = numbers(300, shuffle=True).map(noisy).batch(2).cache(tmp_path / folder)
        return then(cached).create_tuple_iterator(num_epochs=2, output_numpy=True)

    ds.config.set_seed(2)
    with debug_mode():
        runs = []
        for _ in range(2):
            with make("first") as iterator:
                head = [next(iterator) for _ in range(101)]
                runs.append((iterator.state_dict(), exact([head, list(iterator), list(iterator)])))
        assert runs[0][1] == runs[1][1]
        for folder, (state, events) in zip(["first", "empty"], runs, strict=True):
            with make(folder) as iterator:
                iterator.load_state_dict(state)
                assert exact([list(iterator), list(iterator)]) == events[1:]


SCALE = 2


def scaled(x):
    return x * SCALE


def times(factor):
    return lambda x: x * factor


def test_what_makes_it_stale(tmp_path, monkeypatch):
    table = tmp_path / "table.csv"
    table.write_text("x\n1\n2\n")
    makers = [
        lambda: numbers(5),
        lambda: numbers(6),
        lambda: ds.NumpySlicesDataset({"x": np.arange(5) + 1}, shuffle=False),
        lambda: numbers(6, num_shards=2, shard_id=0),
        lambda: numbers(6, num_shards=2, shard_id=1),
        lambda: numbers(6).shard(2, 0),
        lambda: numbers(6).shard(2, 1),
        lambda: numbers(5, shuffle=None, sampler=[1, 2]),
        lambda: numbers(5, shuffle=None, sampler=[2, 1]),
        lambda: numbers(5).map(lambda x: x + 1),
        lambda: numbers(5).map(lambda x: x + 2),
        lambda: numbers(5).map(lambda x: x - 2),
        lambda: numbers(5).map(times(3)),
        lambda: numbers(5).map(times(4)),
        lambda: numbers(5).map(scaled),
        lambda: numbers(5).map(ds.transforms.Compose([ds.transforms.Fill(7)])),
        lambda: numbers(5).map(ds.transforms.Compose([ds.transforms.Fill(8)])),
        lambda: ds.GeneratorDataset([1, 2], "x", shuffle=False),
        lambda: ds.GeneratorDataset([1, 3], "x", shuffle=False),
        lambda: ds.CSVDataset(table, shuffle=False),
    ]

    def fill():
        assert [values(make().cache(tmp_path / "cache")) for make in makers] == [values(make()) for make in makers]
        return len(files(tmp_path / "cache"))

    with debug_mode():
        assert fill() == fill() == len(makers)
        monkeypatch.setitem(globals(), "SCALE", 5)
        table.write_text("x\n3\n4\n")
        os.utime(table, (0, 0))
        assert fill() == len(makers) + 2
        ds.config.set_seed(1)
        assert fill() == 2 * len(makers) + 2
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
        assert fill() == 3 * len(makers) + 2


EDITS = [
    "class Config:\n scale = K\nf = lambda x: x * Config.scale",
    "class A:\n scale = K\nclass B(A):\n def __call__(self, x): return x * self.scale\nf = B()",
    "class A:\n @staticmethod\n def g(x): return x * K\nf = lambda x: A.g(x)",
    "class A:\n @classmethod\n def g(cls, x): return x * K\nf = lambda x: A.g(x)",
    "class A:\n scale = property(lambda self: K)\nf = lambda x: x * A().scale",
    "class A(dict):\n def __call__(self, x): return x * K\nf = A()",
    "from enum import Enum\nclass E(Enum):\n A = K\nf = lambda x: x * E.A.value",
    "from collections import defaultdict\nd = defaultdict(lambda: K)\nf = lambda x: d[int(x)]",
    "from collections import deque\nd = deque([K])\nf = lambda x: d[0]",
    "from datetime import date\nd = date(2000, 1, K)\nf = lambda x: d.day",
    "from operator import itemgetter\ng = itemgetter(K)\nf = lambda x: g(range(9))",
    "pairs = {(K, 0)}\nf = lambda x: min(pairs)[0]",
    "get = {0: K}.get\nf = lambda x: get(0)",
]


@pytest.mark.parametrize("program", EDITS)
def test_an_edit_to_what_a_function_reaches_makes_it_stale(tmp_path, program):
    for number in "121":
        exec(program.replace("K", number), names := {"__name__": "__main__"})
        with debug_mode():
            assert values(numbers(3).map(names["f"]).cache(tmp_path)) == values(numbers(3).map(names["f"]))
    assert len(files(tmp_path)) == 2


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert values(numbers(2).cache("~/cache")) == [0, 1] and files(tmp_path / "home" / "cache") == [".arrow"]


def keys(folder, workers):
    cases = [pipelines.build(((source, 5), []), folder, workers) for source in pipelines.SOURCES]
    cases += [pipelines.build((("slices", 5), [(step, 2)]), folder, workers) for step in pipelines.STEPS]
    return [case.dataset.cache(folder / "cache")._node.op._store.open(paired=False)[0].key for case in cases]


@pytest.mark.slow
def test_another_process_with_other_workers_finds_the_same_file(tmp_path):
    program = f"""
        sys.path[:0] = {[str(Path(__file__).parent), str(Path(pipelines.__file__).parent)]}
        import pathlib, test_cache
        print(*test_cache.keys(pathlib.Path.cwd(), 3))
    """
    names = [*pipelines.SOURCES, *pipelines.STEPS]
    with debug_mode():
        here = dict(zip(names, keys(tmp_path, None), strict=True))
    assert dict(zip(names, output_of(tmp_path, program).split(), strict=True)) == here


def test_a_pass_that_is_cut_short_or_fails_leaves_nothing(tmp_path):
    folder = tmp_path / "cache"
    with debug_mode():
        assert values(numbers(9000).map(abs).cache(folder).take(3)) == [0, 1, 2]
    failing = numbers(9).map(lambda x: x if x != 5 else 1 / 0).cache(folder)
    got, error = until_fault(failing.create_tuple_iterator())
    assert got == [0, 1, 2, 3, 4] and isinstance(error.__cause__, ZeroDivisionError)
    assert files(folder) == []


@pytest.mark.parametrize(("mode", "expected"), [("SKIP", [0, 1, 3]), ("REPLACE", [0, 1, 1, 3])])
def test_bad_rows_are_dealt_with_once(path, mode, expected):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    dataset = numbers(4).map(lambda x: x if x != 2 else 1 / 0).cache(path)
    with pytest.warns(ds.PipelineWarning):
        assert values(dataset) == expected
    with dataset.create_tuple_iterator() as iterator:
        assert [row[0].item() for row in iterator] == expected and iterator.bad_samples == 0
    assert len(dataset) == len(expected)


@pytest.mark.parametrize("mode", ["SKIP", "REPLACE"])
@pytest.mark.parametrize("then", [lambda cached: cached, lambda cached: cached.shuffle(9), ds.Dataset.cache])
def test_a_later_zip_makes_a_bad_row_an_error_even_once_it_is_whole(tmp_path, path, mode, then):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    calls, others = Counted(tmp_path), numbers(4).rename("x", "y")
    bad, good = (then(numbers(4).map(each).cache(path)) for each in (lambda x: x if x != 2 else 1 / 0, calls))
    with debug_mode():
        with pytest.warns(ds.PipelineWarning):
            values(bad)
        with pytest.raises(ds.PipelineError, match=r"a later zip would pair the wrong rows.*cache.*source index 2"):
            rows(others.zip(bad))
        assert [len(rows(each)) for each in (good, good.zip(others)) * 2] == [4] * 4 and len(calls) == 8


def test_bad_rows_are_reported_when_it_is_filled_in_a_later_epoch(path):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    with numbers(4).map(lambda x: x if x != 2 else 1 / 0).cache(path).create_tuple_iterator(epoch=2) as iterator:
        with pytest.warns(ds.PipelineWarning, match="Epoch 2: skipped"):
            assert len(list(iterator)) == 3
        assert (len(list(iterator)), iterator.bad_samples) == (3, 1)


def test_a_later_fault_still_names_the_source(path):
    cached = numbers(4).skip(1).cache(path)
    for _ in range(2):
        with pytest.raises(ds.PipelineError, match="source index 1"):
            values(cached.map(lambda x: 1 / 0))
        values(cached)


PAUSING = """
    import tempfile
    tempfile.tempdir = "."
    ds.config.set_debug_mode(True)
    dataset = ds.NumpySlicesDataset({"x": np.arange(9000)}, shuffle=False).map(abs).cache(*sys.argv[1:])
    rows = iter(dataset)
    print(next(rows)[0])
    input()
    print(sum(row[0] for row in rows), sum(row[0] for row in dataset))
"""


@pytest.mark.slow
def test_a_killed_pass_leaves_no_growing_litter_and_live_ones_do_not_wait(tmp_path):
    for arguments in ([], ["cache"], ["cache"]):
        with started(tmp_path, PAUSING, *arguments) as process:
            assert process.stdout.readline() == "0\n"
    assert files(tmp_path) == ["", ".py"] and files(tmp_path / "cache") == [".partial"]
    with started(tmp_path, PAUSING, "cache") as one, started(tmp_path, PAUSING, "cache") as two:
        assert one.stdout.readline() == two.stdout.readline() == "0\n"
        assert files(tmp_path / "cache") == [".partial"] * 2
        for process in (two, one):
            assert process.communicate("\n") == ("40495500 40495500\n", "")
    assert files(tmp_path / "cache") == [".arrow"]


def test_a_producer_that_is_killed_while_it_fills_is_replaced(tmp_path, path):
    def once(x):
        if x == 150 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getppid(), 9)
        return x

    dataset = numbers(300).map(once, num_parallel_workers=2).cache(path)
    with pytest.warns(ds.PipelineWarning):
        assert values(dataset) == list(range(300))
    assert values(dataset) == list(range(300))
    assert path is None or files(path) == [".arrow"]


def test_a_full_disk_is_a_clear_error(tmp_path):
    program = """
        import resource
        ds.config.set_debug_mode(True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))
        for path in (None, "cache"):
            dataset = ds.NumpySlicesDataset(np.arange(9000)).cache(path)
            for _ in range(2):
                try:
                    list(dataset)
                except ds.PipelineError as error:
                    print(error)
    """
    lines = output_of(tmp_path, program).splitlines()
    assert len(lines) == 4 and all("Cannot write the" in line and "File too large" in line for line in lines)
    assert files(tmp_path / "cache") == []


def test_damage_gives_an_error_or_a_rebuild_and_never_other_rows(tmp_path, small_parts):
    source = ds.GeneratorDataset(lambda: ((n, "x" * n) for n in range(25)), ["x", "text"])
    dataset, errors = source.cache(tmp_path), 0
    with debug_mode():
        expected = exact(rows(dataset))
        (file,) = tmp_path.iterdir()
        whole = file.read_bytes()
        flipped = [whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :] for at in range(0, len(whole), 67)]
        for damaged in [b"", whole[:-1], whole[: len(whole) // 2], *flipped]:
            file.unlink()
            file.write_bytes(damaged)
            try:
                assert exact(rows(dataset)) == expected
            except ds.PipelineError as error:
                assert str(file) in str(error) and "damaged" in str(error)
                assert exact(rows(dataset)) == expected
                errors += 1
        assert errors
        with dataset.create_tuple_iterator() as iterator:
            file.unlink()
            with pytest.raises(ds.PipelineError, match="was removed"):
                next(iterator)


def test_the_temporary_file_goes_with_its_dataset():
    gc.collect()

    def descriptors():
        """Of files only: the idle connections of earlier tests close at any time."""
        return sum(map(os.path.isfile, [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]))

    with debug_mode():
        values(numbers(5).cache())
        before, dataset = descriptors(), numbers(9000).map(abs).cache()
        for _ in range(5):
            values(dataset.take(1))
        values(dataset)
        assert descriptors() == before + 1
        del dataset
        assert descriptors() == before


def pinned_blocks():
    columns = [
        np.array([1, 2], "<u2"),
        np.arange(8, dtype="<f4").reshape(2, 2, 2),
        RaggedColumn(np.arange(3, dtype="<i8"), np.array([0, 0, 3])),
        Text.of_strings(["é", ""]),
        Bytes.of([b"\0", b"ab"]),
        Pickled.of([dumps(range(3)), dumps({"a": 1})]),
        Sparse.of([Sparse.row(Lists([1, 2], [0, 0, 2]))] * 2),
        Cells([np.ones((1, 2), bool), {"a": np.array("b")}]),
    ]
    return [Block(columns, np.array([7, 8])), Block(columns[::-1], np.array([9, 5]), 2)]


def pinned_trees():
    """The forms that version 2 added."""
    rows = [{"n": 1, "boxes": np.ones((2, 2), "<f4"), "pair": ("a", None)}, {"n": 2, "boxes": None, "pair": ("b", [3])}]
    columns = [
        freeze(rows),
        freeze([None, "é"]),
        freeze([[[1], [2, 3]], [[4], []]]),
        freeze([[{"a": np.ones(200)}]] * 2),
    ]
    return [Block(columns * 2, np.array([1, 3]), 4)]


def write_cache(path, blocks):
    with path.open("wb") as file:
        writer = cache_format.CacheWriter(file, "pinned", list("abcdefgh"))
        for block in blocks:
            writer.add(block)
        writer.finish()
    return pa.ipc.open_file(str(path))


def assert_holds(fixture, blocks):
    def content(blocks):
        return [(block.origin.tolist(), [repr(list(cells(each))) for each in block.columns]) for block in blocks]

    with fixture.open("rb") as file, np.printoptions(threshold=999):
        assert content(cache_format.CacheReader(file.fileno(), "pinned").blocks(0)) == content(blocks)


def test_stored_format_1():
    assert_holds(FIXTURE, pinned_blocks())


@pytest.mark.skipif(np.__version__ < "2", reason="the file holds a pickle of NumPy 2's, which NumPy 1 cannot load")
def test_stored_format_2(tmp_path):
    latest, newest = FIXTURE.with_name("cache-v2.arrow"), pinned_blocks() + pinned_trees()
    assert_holds(latest, newest)
    old, new = pa.ipc.open_file(str(latest)), write_cache(tmp_path / "new.arrow", newest)
    assert new.read_all().equals(old.read_all(), check_metadata=True)
    assert new.get_batch_with_custom_metadata(3)[1] == old.get_batch_with_custom_metadata(3)[1]


@pytest.mark.slow
def test_counting_and_a_fill_that_the_trainer_waits_for_show_a_bar_on_a_terminal_only():
    program = """if True:
        import sys, time, streamlib as ds, streamlib._base.bars
        streamlib._base.bars.QUIET_SECONDS = 0
        source = ds.GeneratorDataset(lambda: range(50), "x")
        for work in (len, lambda data: list(data.cache().shuffle(50)), lambda data: list(data.cache())):
            work(source)
            print("|", file=sys.stderr)
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b"|\n" * 3
    shown = on_a_terminal([sys.executable, "-c", program])
    counting, waiting, streaming, _ = shown.split(b"|\r\n")
    assert b"Counting rows" in counting and b"Filling the cache" in waiting and streaming == b""


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: d.cache(3), TypeError, "must be a path"),
        (lambda d: d.cache(__file__), ValueError, "not a directory"),
        (lambda d: d.cache("memory://folder"), ValueError, "on this machine"),
        (lambda d: d.repeat().cache(), ValueError, "before repeat"),
        (lambda d: d.map(abs, cache=object()), ValueError, r"\.cache\(\)"),
        (lambda d: values(d.cache(f"{__file__}/folder")), ds.PipelineError, "another path"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(numbers(3))
