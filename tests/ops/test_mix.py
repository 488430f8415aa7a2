import itertools
import json

import numpy as np
import pytest
from resuming import EPOCHS, check_resume
from support import debug_mode, numbers, until_fault, values

import streamlib as ds


def part(number, count, **arguments):
    """Rows that tell their source, in their thousands."""
    return ds.NumpySlicesDataset({"x": 1000 * number + np.arange(count)}, **{"shuffle": False} | arguments)


def unsized(number, count):
    return ds.GeneratorDataset(lambda: (1000 * number + row for row in range(count)), "x")


def by_source(rows, count):
    return [[row % 1000 for row in rows if row // 1000 == number] for number in range(count)]


@pytest.mark.parametrize("make", [part, unsized])
@pytest.mark.parametrize(
    ("sizes", "weights", "rule", "given"),
    [
        ([900, 100], [3, 1], "stop", [300, 100]),
        ([70, 30], [0.7, 0.3], "stop", [70, 30]),
        ([70, 30], [0.7, 0.3], "restart", [70, 30]),
        ([9, 5, 7], None, "stop", [5, 5, 5]),
        ([9, 5, 7], None, "continue", [9, 5, 7]),
        ([9, 5, 7], None, "restart", [9, 9, 9]),
        ([10, 3], [1, 2.5], "restart", [10, 25]),
        ([10, 30], [1, 1e-9], "stop", [10, 1]),
        ([6, 2, 4], [1, 0, 1], "stop", [4, 0, 4]),
        ([6, 2, 4], [1, 0, 0], "continue", [6, 0, 0]),
        ([6, 0], None, "stop", [0, 0]),
        ([6, 0], None, "continue", [6, 0]),
        ([0, 6], None, "restart", [0, 6]),
    ],
)
def test_each_source_gives_its_share_in_order_and_the_length_is_exact(make, sizes, weights, rule, given):
    parts = [make(number, size) if size else make(number, 1).skip(1) for number, size in enumerate(sizes)]
    mixed = ds.mix(parts, weights, on_exhausted=rule)
    expected = [[row % size for row in range(count)] for size, count in zip(sizes, given, strict=True)]
    with debug_mode():
        assert len(mixed) == sum(given)
        for seed in range(4):
            ds.config.set_seed(seed)
            assert by_source(values(mixed), len(sizes)) == expected


def test_the_order_is_seeded_new_in_each_epoch_and_close_to_the_weights_everywhere():
    ds.config.set_seed(1)
    mixed = ds.mix([part(0, 900), part(1, 300)], [3, 1])
    with mixed.create_tuple_iterator(num_epochs=2, output_numpy=True) as iterator:
        first, second = ([row[0].item() for row in iterator] for _ in range(2))
    assert first != second and sorted(first) == sorted(second)
    assert np.abs(np.cumsum(np.array(first) // 1000) - np.arange(1, 1201) / 4).max() <= 1
    assert first[:12] == [0, 1, 1000, 2, 3, 4, 1001, 5, 1002, 6, 7, 8], "the order for a seed is a stored format"
    with debug_mode():
        assert values(ds.mix([unsized(0, 900), unsized(1, 300)], [3, 1])) == first, "whatever the blocks are"
        ds.config.set_seed(2)
        assert values(mixed) != first


@pytest.mark.parametrize(
    "shuffled",
    [
        lambda number: part(number, 40, shuffle=True),
        lambda number: part(number, 80, shuffle=True, num_shards=2, shard_id=0),
        lambda number: part(number, 40).cache().shuffle(40),
    ],
)
def test_branches_do_not_draw_alike_and_a_restart_reshuffles(shuffled):
    ds.config.set_seed(3)
    with debug_mode():
        one, two = by_source(values(ds.mix([shuffled(0), shuffled(1)], [1, 2], on_exhausted="restart")), 2)
    assert (len(one), len(two)) == (40, 80)
    assert len({tuple(one), tuple(two[:40]), tuple(two[40:])}) == 3


def test_endless_sources():
    forever = ds.GeneratorDataset(lambda: itertools.count(1000), "x")
    with debug_mode():
        for endless in (forever, part(1, 3).repeat()):
            mixed = ds.mix([part(0, 10), endless], [1, 2])
            assert len(mixed) == len(values(mixed)) == 30
        mixed = ds.mix([part(0, 4), part(1, 3).repeat()], on_exhausted="continue")
        assert len(mixed) == 7, "an endless repeat counts as one pass"
        assert list(map(len, by_source(values(mixed.take(50)), 2))) == [4, 46]


@pytest.mark.parametrize("rule", ["stop", "continue", "restart"])
def test_ranks_make_the_same_number_of_steps(rule):
    def rank(shard):
        parts = [part(n, size, shuffle=True, num_shards=3, shard_id=shard) for n, size in enumerate([100, 23])]
        return values(ds.mix(parts, [0.6, 0.4], on_exhausted=rule))

    with debug_mode():
        assert len({len(rank(shard)) for shard in range(3)}) == 1


def test_counting_runs_no_map_after_the_last_filter():
    broken = unsized(0, 8).map(lambda x: 1 / 0)
    assert len(ds.mix([broken, ds.NumpySlicesDataset({"x": ["a"] * 5}).map(lambda x: 1 / 0)])) == 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*may keep state")
def test_a_long_mix_resumes_from_a_small_state():
    def make(workers):
        parts = [part(0, 100, shuffle=True), unsized(1, 7), part(2, 40).filter(lambda x: x % 3 > 0, "x", workers)]
        mixed = ds.mix(parts, [5, 1, 2], on_exhausted="restart")
        return mixed.batch(16).create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)

    ds.config.set_seed(5)
    check_resume(make, every_step=False)
    with make(2) as iterator:
        for _ in range(9):
            next(iterator)
        assert len(json.dumps(iterator.state_dict()["seek"])) < 200


@pytest.mark.slow
def test_spawn_gives_the_same_rows():
    ds.config.set_seed(5)
    forked = values(ds.mix([part(0, 9), part(1, 9)]))
    ds.config.set_multiprocessing_start_method("spawn")
    assert values(ds.mix([part(0, 9), part(1, 9)])) == forked


@pytest.mark.filterwarnings("ignore::streamlib.PipelineWarning")
def test_bad_rows():
    mixed = ds.mix([part(0, 9).map(lambda x: x if x != 4 else 1 / 0), part(1, 9)], on_exhausted="continue")
    got, error = until_fault(mixed.create_tuple_iterator(output_numpy=True))
    assert by_source(got, 1) == [[0, 1, 2, 3]] and "row 4" in str(error)
    for mode, expected in [("SKIP", [0, 1, 2, 3, 5, 6, 7, 8]), ("REPLACE", [0, 1, 2, 3, 3, 5, 6, 7, 8])]:
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
        assert by_source(values(mixed), 2) == [expected, list(range(9))]


def test_columns_must_agree():
    with pytest.raises(RuntimeError, match="mix needs the same columns"):
        ds.mix([numbers(3), numbers(3).rename("x", "y")], [1, 0])
    with pytest.raises(ds.PipelineError, match=r"dataset 2: column 'x' is float64 of rank 0, but was int64"):
        values(ds.mix([numbers(3), numbers(3), numbers(3).map(lambda x: x / 2)], [1, 0, 1]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: ds.mix(d), TypeError, "list of datasets"),
        (lambda d: ds.mix([]), ValueError, "empty"),
        (lambda d: ds.mix([d, d], [1]), ValueError, "each of the 2"),
        (lambda d: ds.mix([d, d], ["1", 1]), TypeError, "list of numbers"),
        (lambda d: ds.mix([d, d], [0, 0]), ValueError, "not all zero"),
        (lambda d: ds.mix([d, d], [-1, 2]), ValueError, "not negative"),
        (lambda d: ds.mix([d, d], [np.nan, 2]), ValueError, "finite"),
        (lambda d: ds.mix([d, d], [1e-20, 2]), ValueError, "factor"),
        (lambda d: ds.mix([d, d], on_exhausted="all"), ValueError, "restart"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(numbers(3))
