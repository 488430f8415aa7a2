"""Memory and rings."""

import gc
import itertools
import os
import shutil
import subprocess
import sys
import time
import weakref

import numpy as np
import psutil
import pytest
from PIL import Image
from support import children, debug_mode, eventually, exact, numbers, output_of, ring_bytes, rows, values

import streamlib as ds
from streamlib._data import collect, slabs
from streamlib.workers import ring


def test_kept_batches_and_slices_stay_intact_and_writable_after_the_iterator_is_gone():
    count = 2 * ring.LEASES * 3
    dataset = numbers(count * 4).map(lambda x: np.full(20_000, x, np.int32), num_parallel_workers=2).batch(4)
    with dataset.create_tuple_iterator(output_numpy=True) as iterator:
        kept = [batch if number % 2 else batch[1:2, 5:] for number, (batch,) in enumerate(iterator)]
    gc.collect()
    rows(dataset.take(50))
    for number, batch in enumerate(kept):
        wanted = np.arange(4) + 4 * number if number % 2 else np.array([4 * number + 1])
        assert (batch == wanted[:, None]).all()
        batch += 1
    assert len(kept) == count


@pytest.mark.slow_except("dict-100000")
@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("where", ["generator", "indexable", "map", "dict"])
def test_user_code_may_refill_one_array(where, size):
    scratch = np.zeros(size)

    def refill(number):
        scratch[:] = number
        return scratch

    class Source:
        def __len__(self):
            return 150

        def __getitem__(self, index):
            return refill(index)

    dataset = {
        "generator": ds.GeneratorDataset(lambda: map(refill, range(150)), "x"),
        "indexable": ds.GeneratorDataset(Source(), "x", shuffle=False),
        "map": numbers(150).map(refill),
        "dict": numbers(150).map(lambda x: {"a": refill(x)}).map(lambda row: row["a"]),
    }[where]
    assert [(row[0].min(), row[0].max()) for row in rows(dataset)] == [(n, n) for n in range(150)]
    assert np.concatenate([row[0][:, -1] for row in rows(dataset.batch(7))]).tolist() == list(range(150))


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_predicate_cannot_change_the_rows_that_it_keeps(uneven, workers):
    given = []

    def scribble(x):
        given.append(x)
        for each in given:
            each[...] = -1
        return True

    dataset = numbers(40).map(lambda x: np.full((100_000 if x < 20 else 3) + x * uneven, x))
    found = [x for (x,) in dataset.filter(scribble, num_parallel_workers=workers)]
    assert [(x.min(), x.max()) for x in found] == [(n, n) for n in range(40)]


def test_large_rows_need_nothing_from_dev_shm():
    dataset = numbers(6).map(lambda x: np.full(20 << 20, x, np.uint8))
    earlier = {part.path for part in psutil.Process().memory_maps()}  # another test's tqdm has a semaphore there
    for number, (row,) in enumerate(dataset):
        assert row[0] == row[-1] == number
        for process in [psutil.Process(), *children()]:
            assert {part.path for part in process.memory_maps() if part.path.startswith("/dev/shm")} <= earlier


@pytest.mark.slow
def test_large_rows_arrive_when_dev_shm_is_full():
    private = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=4k none /dev/shm && "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount")
    program = (
        "import numpy as np, streamlib as ds; open('/dev/shm/full', 'w').write('x' * 4096);"
        "print(sum(int(x[-1]) for x, in ds.NumpySlicesDataset([1, 2, 3]).map(lambda x: np.full(20 << 20, x, 'u1'))))"
    )
    assert subprocess.run([*private, sys.executable, "-c", program], capture_output=True).stdout == b"6\n"


def test_a_block_of_many_large_columns_takes_room_for_one_block(monkeypatch):
    asked = []
    monkeypatch.setattr(slabs, "empty", lambda *form: asked.append(np.empty(*form)) or asked[-1])
    collector = collect.Collector(collect.RowForm(8, (tuple,), ""), 1000)
    collector.fill(lambda: (np.ones(100_000, np.uint8),) * 8, [()] * 1000)
    assert sum(each.nbytes for each in asked) == sum(each.nbytes for each in collector.columns())


def test_a_block_that_ends_early_does_not_keep_the_room_of_a_whole_one():
    collector = collect.Collector(collect.RowForm(2, (tuple,), ""), 2000)
    collector.fill(lambda n: (np.full(100, n), n), zip(range(3)))
    assert [(column.base, len(column)) for column in collector.columns()] == [(None, 3)] * 2


@pytest.mark.slow
def test_rows_of_any_size_arrive_in_order_and_a_huge_slot_is_given_back():
    edges = [ring.VIEW_BYTES, ring.SMALLEST_SLOT * 9 // 8, ring.OWN_SLOT_BYTES]
    sizes = [0, 5, *[edge + off for edge in edges for off in (-200, -1, 0, 1)], 0, 1 << 30, *[7] * 20]
    dataset = numbers(len(sizes)).map(lambda x: np.full(sizes[x], x, np.uint8), num_parallel_workers=2)
    with dataset.create_tuple_iterator(num_epochs=2, output_numpy=True) as iterator:
        got = [
            (len(row), set(row[:: len(row) // 99 + 1].tolist())) for (row,) in itertools.islice(iterator, len(sizes))
        ]
        assert got == [(size, {number} if size else set()) for number, size in enumerate(sizes)]
    with dataset.create_tuple_iterator(num_epochs=1, output_numpy=True) as iterator:
        assert max(len(next(iterator)[0]) for _ in sizes[:-1]) == 1 << 30
        eventually(lambda: ring_bytes() < 64 << 20)


@pytest.mark.slow
def test_kept_rows_use_no_descriptors(tmp_path):
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        numbers = ds.NumpySlicesDataset(np.arange(100_000), shuffle=False)
        kept = list(numbers.map(lambda x: np.full(500, x), num_parallel_workers=8))
        print(all(row[0][-1] == number for number, row in enumerate(kept)), len(kept))
    """
    assert output_of(tmp_path, program) == "True 100000"


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 1 << 20])
def test_an_idle_consumer_stops_the_workers_and_they_sleep(size):
    def endless():
        for number in itertools.count():
            yield np.full(size, number, np.int32)

    def activity():
        return [(each.num_ctx_switches(), each.cpu_times()[:2], each.memory_info().rss) for each in children()]

    def asleep():
        before = activity()
        time.sleep(0.5)
        return activity() == before

    with ds.GeneratorDataset(endless, "x").map(lambda x: x + 1).shuffle(2).create_tuple_iterator() as iterator:
        first = int(next(iterator)[0][0])
        eventually(asleep)
        assert ring_bytes() < 600 << 20
        got = {first} | {int(next(iterator)[0][0]) for _ in range(99)}
        assert len(got) == 100 and max(got) <= 102


@pytest.mark.slow
def test_memory_in_flight_is_bounded_in_bytes_under_a_slow_consumer():
    dataset = numbers(3000).map(lambda x: np.full(4 << 20, x % 256, np.uint8), num_parallel_workers=2).skip(2900)
    peak = 0
    for number, (row,) in enumerate(dataset):
        assert row[-1] == (2900 + number) % 256
        peak = max(peak, ring_bytes()) if number % 10 == 0 else peak
    assert peak < 400 << 20


@pytest.mark.parametrize("source", ["generator", "mapped"])
def test_a_dataset_zips_with_itself_far_ahead(source):
    dataset = ds.GeneratorDataset(lambda: range(3000), "x") if source == "generator" else numbers(3000)
    dataset = dataset.map(lambda x: np.full(5000, x))
    pairs = dataset.zip(dataset.skip(2500).rename("x", "y"))
    assert [(x[0], y[0]) for x, y in rows(pairs)] == [(number, number + 2500) for number in range(500)]


class Point:
    def __init__(self, x):
        self.x = x

    def __eq__(self, other):
        return self.x == other.x


GRID = np.arange(24).reshape(4, 6)
ODD_VALUES = [
    (np.array(3, np.int8), np.array(3, np.int8)),
    (np.empty((0, 3)), np.empty((0, 3))),
    (np.empty((2, 0)), np.empty((2, 0))),
    (GRID[::2, ::-3], GRID[::2, ::-3].copy()),
    (np.asfortranarray(GRID), GRID),
    (np.broadcast_to(np.float16(1.5), (300, 300)), np.full((300, 300), 1.5, np.float16)),
    (GRID.astype(">i2"), GRID.astype(">i2")),
    (np.array([(1, 2.5)], "i2,f4"), np.array([(1, 2.5)], "i2,f4")),
    (np.datetime64("2020-01-02"), np.array(np.datetime64("2020-01-02"))),
    (True, np.array(True)),
    (7, np.array(7)),
    (2**63, np.array(2**63, np.uint64)),
    (0.1, np.array(0.1)),
    ("", np.array("")),
    ("naïve 文 \ud800", np.array("naïve 文 \ud800")),
    (np.array("ab", "U9"), np.array("ab", "U9")),
    (np.array(b"ab"), np.array(b"ab")),
    (b"ab\0\0", np.array(b"ab\0\0", object)),
    ([b"a\0", b""], np.array([b"a\0", b""], object)),
    ([1, 2], np.array([1, 2])),
    ({"a": GRID, "b": [1, "x"]}, {"a": GRID, "b": [1, "x"]}),
    (Point(4), Point(4)),
    (Image.new("RGB", (3, 2), (1, 2, 3)), np.tile(np.uint8([1, 2, 3]), (2, 3, 1))),
]


@pytest.mark.slow_except("mixed")
@pytest.mark.parametrize("order", ["mixed", "runs"])
def test_every_kind_of_value_arrives_as_in_debug_mode(order):
    count = len(ODD_VALUES) * 20
    picks = [number % len(ODD_VALUES) if order == "mixed" else number // 20 for number in range(count)]
    ds.config.set_seed(1)
    source = ds.GeneratorDataset(lambda: ((ODD_VALUES[pick][0], pick) for pick in picks), ["value", "pick"])
    mapped = numbers(count).map(lambda x: (ODD_VALUES[picks[x]][0], picks[x]), "x", ["value", "pick"])
    for dataset in (
        source,
        mapped,
        source.map(lambda value: value).shuffle(30),
        mapped.shuffle(500).map(lambda value: value),
    ):
        got = rows(dataset)
        assert len(got) == count
        assert [exact(value) for value, _ in got] == [exact(ODD_VALUES[pick][1]) for _, pick in got]
        assert all(value.flags.writeable for value, _ in got if isinstance(value, np.ndarray))
        with debug_mode():
            assert exact(rows(dataset)) == exact(got)


@pytest.mark.slow
def test_workers_share_a_large_list_of_strings(tmp_path):
    program = """
        import psutil
        dataset = ds.NumpySlicesDataset([f"sentence number {n}" for n in range(5_000_000)], "text", shuffle=False)
        ds.config.set_num_parallel_workers(4)
        with dataset.batch(1000).map(lambda text: len(text)).create_tuple_iterator() as iterator:
            assert sum(row[0] for row in iterator) == 5_000_000
            print(*[each.memory_full_info().uss for each in psutil.Process().children()])
    """
    private = list(map(int, output_of(tmp_path, program).split()))
    # A worker that had touched its quarter of the strings, as objects, would have copied 100 MB of pages.
    assert len(private) == 4 and max(private) < 30e6


@pytest.mark.slow
def test_sixty_four_workers_keep_the_order():
    dataset = numbers(3000).map(lambda x: (x, os.getpid()), "x", ["x", "pid"], num_parallel_workers=64)
    assert values(dataset) == list(range(3000))


def test_large_arrays_of_uneven_size_all_arrive():
    sizes = [(375, 500), (333, 500), (20, 300), (20, 300)]
    dataset = numbers(3000).map(lambda x: np.full(sizes[x % 4], x % 256, np.uint8))
    assert [(row.shape, row[-1, -1]) for (row,) in dataset] == [(sizes[x % 4], x % 256) for x in range(3000)]


def test_a_worker_that_writes_to_an_array_which_the_user_holds_changes_only_its_copy():
    held = rows(numbers(4).map(lambda x: np.ones(100_000)))

    class Halving:
        def __len__(self):
            return len(held)

        def __getitem__(self, index):
            held[index][0] /= 2
            return held[index][0][-1]

    dataset = ds.GeneratorDataset(Halving(), "x")
    assert values(dataset) == values(dataset) == [0.5] * 4
    assert all((row == 1).all() for (row,) in held)


@pytest.mark.slow_except("tuple-0", "tuple-3", "list-6")
@pytest.mark.parametrize(
    "odd", [np.ones(3, "f4"), np.ones(4), np.ones(9000), 2**63, 1.5, "a", np.ones(6)[::2]], ids=range(7)
)
@pytest.mark.parametrize("form", [tuple, list])
def test_one_odd_row_in_a_task_of_like_rows_stays_as_it_is(odd, form):
    def row(x):
        return form([odd if x == 2070 else np.full(3, float(x)), odd if x == 2140 else int(x)])

    expected = exact([list(map(np.array, row(x))) for x in range(2050, 2200)])
    assert exact(rows(ds.GeneratorDataset(list(map(row, range(2200))), ["a", "b"], shuffle=False))[2050:]) == expected
    assert exact(rows(numbers(2200).map(lambda x: row(x)[0]))[2050:]) == [each[:1] for each in expected]


class _Endless:
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return np.zeros(4)

    def __call__(self, row):
        return row


@pytest.mark.parametrize("shape", ["source", "map", "generator", "zip"])
def test_the_data_of_an_epoch_that_was_left_is_freed_without_the_collector(shape):
    def built(data):
        if shape == "generator":
            return ds.GeneratorDataset(lambda: map(data, itertools.count()), "x").map(data, num_parallel_workers=2)
        source = ds.GeneratorDataset(data, "x", num_parallel_workers=2)
        if shape == "zip":
            return source.zip(ds.GeneratorDataset(data, "y", num_parallel_workers=2))
        return source.shuffle(4).map(data, num_parallel_workers=2) if shape == "map" else source

    gc.disable()
    try:
        alive = weakref.ref(data := _Endless())
        next(iter(built(data).batch(8)))
        del data
        assert alive() is None
    finally:
        gc.enable()
