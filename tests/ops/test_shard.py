"""shard: who gets which rows, what is read for that, and whose states can be loaded."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pipelines
import pytest
from resuming import check_resume
from support import debug_mode, numbers, rows, values

import streamlib as ds

TAILS = ["pad", "drop", "keep"]
FIXTURE = Path(__file__).parents[1] / "fixtures" / "state-v1-shard.json"

pytestmark = pytest.mark.filterwarnings("ignore:.*may keep state", "ignore:Each of the")


def dealt(items, ranks, rank, tail):
    size = {"pad": -(-len(items) // ranks) * ranks, "drop": len(items) // ranks * ranks, "keep": len(items)}[tail]
    return list(itertools.islice(itertools.cycle(items), rank, size, ranks))


def generated(count, **arguments):
    return ds.GeneratorDataset(lambda: range(count), "x", **arguments)


def noisy(x):
    return x + random.random() / 2


@pytest.fixture
def inline():
    with debug_mode():
        yield


@pytest.mark.slow_except("generator-drop", "mapped-keep")
@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize(
    "source",
    [numbers, generated, lambda n: ds.GeneratorDataset(iter(range(n)), "x"), lambda n: numbers(n).map(abs)],
    ids=["indexable", "generator", "one-shot", "mapped"],
)
def test_rows_are_dealt_in_rotation(inline, source, tail):
    for count, ranks in [(1, 1), (1, 4), (2, 7), (6, 3), (7, 3), (8, 3), (61, 8)]:
        for rank in range(ranks):
            dataset, expected = source(count).shard(ranks, rank, tail), dealt(list(range(count)), ranks, rank, tail)
            assert (dataset.get_dataset_size(), values(dataset)) == (len(expected), expected)


@pytest.mark.parametrize("tail", TAILS)
def test_empty_endless_and_long_streams(inline, tail):
    assert values(generated(0).shard(3, 2, tail)) == values(numbers(4).skip(4).shard(3, 2, tail)) == []
    assert values(numbers(4).repeat().shard(3, 2, tail).take(5)) == [2, 1, 0, 3, 2]
    assert values(ds.GeneratorDataset(itertools.count, "x").shard(3, 1, tail).take(3)) == [1, 4, 7]
    assert values(numbers(140_003).shard(1000, 999, tail)) == dealt(list(range(140_003)), 1000, 999, tail)


def test_the_numbers_come_from_torchruns_environment(inline, monkeypatch):
    def under(**variables):
        for name in ("RANK", "WORLD_SIZE"):
            monkeypatch.setenv(name, variables[name]) if name in variables else monkeypatch.delenv(name, False)
        return values(numbers(6).shard())

    assert (under(), under(RANK="1", WORLD_SIZE="3")) == ([0, 1, 2, 3, 4, 5], [1, 4])
    assert values(numbers(6).shard(2, 0)) == [0, 2, 4]
    with pytest.raises(ValueError, match="WORLD_SIZE is not set and RANK is '0'"):
        under(RANK="0")
    with pytest.raises(ValueError, match="WORLD_SIZE is '2' and RANK is not set"):
        under(WORLD_SIZE="2")
    for rank, size in [("2", "2"), ("-1", "2"), ("0", "0"), ("", ""), ("one", "2"), ("0", "2.0")]:
        with pytest.raises(ValueError, match=f"WORLD_SIZE is '{size}' and RANK is '{rank}'. Set both"):
            under(RANK=rank, WORLD_SIZE=size)


@pytest.mark.parametrize(
    ("arguments", "kind", "phrase"),
    [
        ((2,), RuntimeError, "requires shard_id"),
        ((None, 0), RuntimeError, "num_shards is not"),
        ((2, 2), ValueError, "shard_id is not within"),
        (("2", 0), TypeError, "num_shards must be an int"),
        ((2, 0, "wrap"), ValueError, "tail is not within"),
    ],
)
def test_bad_arguments(arguments, kind, phrase):
    with pytest.raises(kind, match=phrase):
        numbers(3).shard(*arguments)


@pytest.mark.parametrize("seed", [None, 5])
def test_ranks_agree_before_the_shard_and_draw_differently_after_it(inline, seed):
    if seed:
        ds.config.set_seed(seed)

    def two_epochs(ranks, rank):
        source = ds.GeneratorDataset(pipelines.Indexable(60), ["x", "draw"]).filter(lambda *_: random.random() < 0.8)
        dataset = source.shuffle(9).shard(ranks, rank, "keep").map(noisy, "x")
        return [[float(row[0]) for row in dataset] for _ in range(2)]

    whole, parts = two_epochs(1, 0), [two_epochs(2, rank) for rank in range(2)]
    for epoch, (first, second) in enumerate(zip(*parts, strict=True)):
        order = list(map(int, whole[epoch]))
        assert (list(map(int, first)), list(map(int, second))) == (order[::2], order[1::2])
        assert not {round(x % 1, 9) for x in first} & {round(x % 1, 9) for x in second}
    assert list(map(int, whole[0])) != list(map(int, whole[1]))


class Watched(pipelines.Indexable):
    def __init__(self, count):
        self.count, self.read = count, []

    def __getitem__(self, index):
        self.read.append(index)
        return super().__getitem__(index)


@pytest.mark.parametrize("mode", list(ds.ErrorSamplesMode))
@pytest.mark.parametrize(
    "steps", [lambda d: d, lambda d: d.map(ds.transforms.TypeCast(ds.int32)).shuffle(5).skip(1).repeat(2).take(31)]
)
def test_a_rank_reads_only_its_own_rows_with_its_own_draws(inline, steps, mode):
    ds.config.set_seed(1)
    ds.config.set_error_samples_mode(mode)
    whole, draws = values(steps(ds.GeneratorDataset(Watched(20), ["x", "draw"])).shard(1, 0)), []
    for rank in range(3):
        got = rows(steps(ds.GeneratorDataset(source := Watched(20), ["x", "draw"])).shard(3, rank))
        assert source.read == [x for x, _ in got] == dealt(whole, 3, rank, "pad")
        draws.append(float(got[0][1]))
    assert len(set(draws)) == 3


def test_a_users_map_before_the_shard_sees_every_row(inline):
    counter = itertools.count(100)
    assert values(numbers(5).map(lambda _: next(counter), num_parallel_workers=1).shard(2, 1)) == [101, 103, 100]
    with pytest.warns(ds.PipelineWarning, match=r"2 ranks .* run map\(abs\) .* Call shard\(\) before"):
        numbers(5).map(abs).shard(2, 1)


def test_padding_costs_a_sampler_no_second_pass(inline):
    def epochs(*shard):
        dataset = numbers(7, shuffle=None, sampler=pipelines.Reshuffler(7)).shard(*shard)
        return [values(dataset) for _ in range(3)]

    assert epochs(3, 2) == [dealt(order, 3, 2, "pad") for order in epochs(1, 0)]


@pytest.mark.slow_except("<lambda>-pad0")
@pytest.mark.parametrize(
    ("source", "tail"),
    [
        (lambda w: numbers(20, shuffle=True), "pad"),
        (lambda w: numbers(20, shuffle=None, sampler=pipelines.Reshuffler(20)), "pad"),
        (lambda w: generated(20, num_parallel_workers=w), "pad"),
        (lambda w: generated(22, num_parallel_workers=w), "drop"),
        (lambda w: numbers(25).map(noisy, num_parallel_workers=w).filter(lambda x: x > 5).shuffle(3), "pad"),
        (lambda w: numbers(19).map(noisy, num_parallel_workers=w), "drop"),
    ],
)
def test_it_resumes_at_every_step(source, tail):
    def make(workers):
        dataset = source(workers).shard(3, 2 * (tail == "pad"), tail).map(noisy, num_parallel_workers=workers)
        return dataset.create_tuple_iterator(num_epochs=2)

    check_resume(make, every_step=True)


def started(dataset, state=None):
    iterator = dataset.create_tuple_iterator(output_numpy=True)
    if state:
        iterator.load_state_dict(json.loads(json.dumps(state)))
    return iterator


def taken(iterator, steps=None):
    return [x for row in itertools.islice(iterator, steps) for x in row[0].ravel().tolist()]


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("trial", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))])
def test_the_number_of_ranks_may_change_again_and_again(inline, tail, trial):
    chance = random.Random(trial)
    count = chance.choice([3, 40, 97])

    def source():
        return [numbers(count, shuffle=True).shuffle(4), numbers(count * 2).filter(lambda x: x < count)][trial % 4 == 0]

    def job(ranks, state):
        batched = (source().shard(ranks, rank, tail).map(noisy).batch(2 + ranks % 3) for rank in range(ranks))
        return [started(dataset, state) for dataset in batched]

    with started(source().shard(1, 0)) as whole:
        orders = [taken(whole) for _ in range(2)]
    left, state = orders[0], None
    *early, last = chance.sample(range(1, 7), 4)
    for ranks in early:
        iterators, size = job(ranks, state), 2 + ranks % 3
        parts = [dealt(left + orders[0] * ranks, ranks, rank, "keep") for rank in range(ranks)]
        steps = min(chance.randrange(4), -(-len(dealt(left, ranks, ranks - 1, tail)) // size))
        for rank, iterator in enumerate(iterators):
            own = len(dealt(left, ranks, rank, tail))
            assert list(map(int, taken(iterator, steps))) == parts[rank][: min(steps * size, own)]
        left, state = left[steps * size * ranks :], chance.choice(iterators).state_dict()
    for rank, iterator in enumerate(job(last, state)):
        own = len(dealt(left, last, rank, tail))
        assert trial % 4 == 0 or len(iterator) == -(-own // (2 + last % 3))
        assert list(map(int, taken(iterator))) == dealt(left + orders[0] * last, last, rank, "keep")[:own]
        assert list(map(int, taken(iterator))) == dealt(orders[1], last, rank, tail)


def lines(folder):
    (folder / "lines.txt").write_text("".join(f"{number}\n" for number in range(40)))
    return ds.TextFileDataset(folder / "lines.txt").map(lambda text: int(text.item()))


STREAMS = {
    "generator": lambda folder: generated(40, num_parallel_workers=None).shuffle(5),
    "stateful": lambda folder: generated(50).filter(lambda x: x % 5 > 0),
    "file": lambda folder: lines(folder).filter(lambda x: x % 7 > 0).batch(1),
    "mix": lambda folder: ds.mix([generated(30), lines(folder).rename("text", "x")], on_exhausted="restart").repeat(2),
    "pack": lambda folder: generated(25).map(lambda x: np.full(x % 4, x)).pack(1, "x").project("x"),
}


@pytest.mark.filterwarnings("ignore:Each of the", "ignore:.*may keep state")
@pytest.mark.slow_except("generator-RETURN", "file-RETURN")
@pytest.mark.parametrize("mode", ["RETURN", "REPLACE"])
@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_that_is_sharded_last_resumes_on_other_ranks(inline, tmp_path, stream, mode):
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
    with started(STREAMS[stream](tmp_path).shard(1, 0)) as whole:
        orders = [taken(whole) for _ in range(2)]
    seen, state = [], None
    for ranks, size, steps in [(2, 2, 2), (3, 1, 3), (3, 1, 1), (1, 4, 1), (4, 2, None)]:
        job = [
            started(STREAMS[stream](tmp_path).shard(ranks, rank, "keep").batch(size), state) for rank in range(ranks)
        ]
        parts = [taken(iterator, steps) for iterator in job]
        seen += [x for turn in itertools.zip_longest(*parts) for x in turn if x is not None]
        state = job[-1].state_dict()
    assert seen == orders[0]
    assert [taken(iterator) for iterator in job] == [orders[1][rank::4] for rank in range(4)]


@pytest.mark.filterwarnings("ignore:Each of the")
@pytest.mark.parametrize("then", [(2, 1), (3, 2)])
def test_a_stream_seeks_to_where_other_ranks_were(inline, then):
    seen = []

    def make(*shard):
        return numbers(20_000).filter(lambda x: seen.append(int(x)) or x % 2 == 0).shard(*shard).batch(100)

    old = started(make(*then))
    taken(old, 30 // then[0])
    seen.clear()
    assert taken(started(make(3, 0), old.state_dict()), 1) == list(range(6000, 6600, 6))
    assert min(seen) > 4000


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_run_that_took_over_from_other_ranks_resumes_exactly(method):
    def dataset(ranks, rank, workers=None):
        return numbers(30, shuffle=True).shard(ranks, rank).map(noisy, num_parallel_workers=workers).batch(2)

    with debug_mode(), started(dataset(2, 1)) as old:
        taken(old, 2)

    def make(workers):
        return started(dataset(3, 2, workers), old.state_dict())

    if method == "fork":
        check_resume(make, every_step=True)
        return
    with debug_mode(), make(None) as iterator:
        expected = [taken(iterator), taken(iterator)]
    ds.config.set_multiprocessing_start_method(method)
    with make(1) as iterator:
        assert [taken(iterator), taken(iterator)] == expected


@pytest.mark.slow_except("<lambda>0", "<lambda>3")
@pytest.mark.parametrize(
    "steps",
    [
        lambda rank: numbers(31, shuffle=True).shard(3, rank).map(noisy).batch(2),
        lambda rank: generated(31).shard(3, rank, "drop").map(noisy).shuffle(4).repeat(2).batch(3),
        lambda rank: numbers(40).filter(lambda x: x % 4).shard(3, rank) + numbers(5).shard(3, rank),
        lambda rank: numbers(20).shard(3, rank, "keep").filter(lambda x: x % 4).repeat().batch(2).take(6),
    ],
)
def test_rank_zeros_state_serves_every_rank_where_steps_are_equal(inline, steps):
    ds.config.set_seed(2)
    for rank, count in itertools.product([1, 2], range(len(values(steps(0))) + 1)):
        zero, own = started(steps(0)), started(steps(rank))
        taken(zero, count), taken(own, count)
        resumed = started(steps(rank), zero.state_dict())
        assert [taken(resumed), taken(resumed)] == [taken(own), taken(own)]


def test_between_epochs_rank_zeros_state_needs_no_seed(inline):
    zero = started(numbers(9).shard(3, 0).shuffle(3))
    taken(zero)
    resumed = started(numbers(9).shard(3, 1).shuffle(3), zero.state_dict())
    assert (resumed.state_dict()["epoch"], sorted(taken(resumed))) == (1, [1, 4, 7])


def refusal(make, then, now):
    with started(make(*then)) as iterator:
        taken(iterator, 1)
    with pytest.raises(ValueError, match="Cannot load this state") as caught:
        started(make(*now), iterator.state_dict())
    return str(caught.value)


@pytest.mark.parametrize(
    ("make", "other_count", "other_rank"),
    [
        (lambda *s: generated(20).shard(*s, "keep").repeat(2), "has repeat(2) after", "tail='keep'"),
        (lambda *s: numbers(20).shard(*s).shuffle(3), "has shuffle(3) after the shard", "without config.set_seed"),
        (lambda *s: numbers(20).shard(*s).repeat(2), "has repeat(2) after the shard", None),
        (lambda *s: numbers(20).shard(*s).filter(lambda x: x > 1), "own number of rows", "filter(<lambda>) after"),
        (lambda *s: numbers(20).shard(*s).batch(lambda info: 2), "own number of rows", "own number of rows"),
        (lambda *s: numbers(20).shard(*s).shard(2, 0), "more than one shard", None),
        (lambda n, r: numbers(20, num_shards=n, shard_id=r), "another rank or number", "another rank or number"),
    ],
)
def test_a_state_that_would_lose_or_repeat_rows_is_refused(inline, make, other_count, other_rank):
    assert other_count in (message := refusal(make, (2, 0), (3, 0))) and "shard() once and last" in message
    assert not other_rank or other_rank in refusal(make, (2, 0), (2, 1))


def test_more_refusals(inline):
    def make(ranks, rank, size=2, tail="pad"):
        return numbers(20).shard(ranks, rank, tail).map(abs).batch(size)

    assert "had batch(batch_size=2) where this one has batch(batch_size=3)" in refusal(make, (2, 0), (2, 1, 3))
    assert 'had shard(tail="pad") where this one has shard(tail="drop")' in refusal(make, (2, 0), (3, 0, 2, "drop"))
    assert "had batch(batch_size=2)" in refusal(lambda ranks: numbers(20).batch(ranks).shard(ranks, 0), (2,), (3,))
    with pytest.raises(ValueError, match="altered"):
        started(make(2, 0), started(make(2, 0)).state_dict() | {"consumed": -1})
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert "SKIP" in refusal(make, (2, 0), (3, 0)) and "SKIP" in refusal(make, (2, 0), (2, 1))


def pinned_pipelines():
    return {
        "indexable": lambda *s: numbers(23, shuffle=True).shard(*s).map(noisy).batch(2),
        "generator": lambda *s: generated(23, num_parallel_workers=None).shuffle(4).shard(*s, "drop"),
    }


def test_pinned_states_still_hold(inline):
    for case in json.loads(FIXTURE.read_text()):
        iterator = started(pinned_pipelines()[case["pipeline"]](*case["shard"]), case["state"])
        assert set(iterator.state_dict()) ^ set(case["state"]) == {"consumed", "dealt"}
        np.testing.assert_array_equal(taken(iterator) + taken(iterator), case["rows"])


@pytest.mark.parametrize("shuffle", [False, ds.Shuffle.FILES, ds.Shuffle.GLOBAL])
def test_the_states_of_files_that_read_their_own_part(inline, tmp_path, shuffle):
    for name, count in [("a", 9), ("b", 14)]:
        (tmp_path / f"{name}.csv").write_text("x\n" + "".join(f"{name}{row}\n" for row in range(count)))

    def make(*shard):
        return ds.CSVDataset(str(tmp_path / "*.csv"), shuffle=shuffle).shard(*shard).batch(2)

    ds.config.set_seed(4)
    zero, own = started(make(3, 0)), started(make(3, 2))
    taken(zero, 2), taken(own, 2)
    resumed = started(make(3, 2), zero.state_dict())
    assert [taken(resumed), taken(resumed)] == [taken(own), taken(own)]
    assert "its own run of the files" in (message := refusal(make, (3, 0), (2, 0))) and "Shuffle.ROWS" in message
    assert "tail='keep'" in refusal(make, (3, 0, "keep"), (3, 1, "keep"))
