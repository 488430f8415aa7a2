"""What resuming costs, what it refuses, and the stored formats. That it is exact is in test_properties.py."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pipelines
import pytest
from resuming import check_resume
from support import numbers, output_of, values

import streamlib as ds

FIXTURES = Path(__file__).parents[1] / "fixtures"


def state_after(dataset, count):
    with dataset.create_tuple_iterator(epoch=0) as iterator:
        for _ in itertools.islice(iterator, count):
            pass
        return iterator.state_dict(), next(iterator)[0].tolist()


@pytest.mark.slow_except("<lambda>-95000-64-indexable", "<lambda>-95000-64-file")
@pytest.mark.parametrize("source", ["indexable", "file"])
@pytest.mark.parametrize(
    ("steps", "count", "most"),
    [
        (lambda d: d, 95_000, 64),
        (lambda d: d.batch(50).repeat(3), 5900, 50),
        (lambda d: d.shuffle(100), 95_000, 2 * 4096),
        (lambda d: d.filter(lambda x: True).batch(10), 9500, 2 * 4096),
    ],
)
def test_resuming_seeks(tmp_path, source, steps, count, most):
    calls = []
    (path := tmp_path / "rows.txt").write_text("".join(f"{row:030}\n" for row in range(100_000)))
    rows = ds.TextFileDataset(path, shuffle=False) if source == "file" else ds.GeneratorDataset(range(100_000), "x")
    dataset = steps(rows.map(lambda x: calls.append(1) or x))
    state, expected = state_after(dataset, count)
    assert len(json.dumps(state)) < 1000
    if source == "file":  # damage that a scan from the start would trip over
        path.write_text("\n" * 31_000 + path.read_text()[31_000:])
    ds.config.set_debug_mode(True)
    iterator = dataset.create_tuple_iterator()
    iterator.load_state_dict(state)
    assert next(iterator)[0].tolist() == expected
    assert 0 < len(calls) <= most


@pytest.mark.slow
def test_a_state_resumes_in_a_new_process_without_a_seed(tmp_path):
    program = """
        import json
        ds.config.set_num_parallel_workers(int(sys.argv[1]))
        source = ds.NumpySlicesDataset(np.arange(999)).map(lambda x: x + np.random.random())
        iterator = source.shuffle(50).batch(9).create_tuple_iterator()
        if os.path.exists("state"):
            iterator.load_state_dict(json.load(open("state")))
        else:
            list(iterator), next(iterator)
            json.dump(iterator.state_dict(), open("state", "w"))
        print([[batch.tolist() for batch, in iterator] for epoch in range(2)])
    """
    assert output_of(tmp_path, program, "2") == output_of(tmp_path, program, "3")


@pytest.mark.slow_except("map-<lambda>0", "generator-<lambda>1")
@pytest.mark.filterwarnings("ignore:.*may keep state")
@pytest.mark.parametrize("cut", [lambda d: d, lambda d: d.take(4), lambda d: d.repeat(2)])
@pytest.mark.parametrize("kind", ["map", "generator"])
def test_code_that_keeps_state_is_replayed(kind, cut):
    def make(workers):
        calls = itertools.count()
        mapped = numbers(6).map(lambda _: next(calls), num_parallel_workers=1)
        generated = ds.GeneratorDataset(lambda: (next(calls) for _ in range(6)), "x")
        return cut((mapped if kind == "map" else generated).map(abs)).create_tuple_iterator(num_epochs=2)

    check_resume(make, every_step=True)


def test_replaying_whole_epochs_is_announced_with_the_way_out():
    calls = []

    def resumed(workers):
        ds.config.set_debug_mode(True)
        iterator = ds.GeneratorDataset(
            lambda: calls.append(1) or [1], "x", num_parallel_workers=workers
        ).create_tuple_iterator()
        iterator.load_state_dict(iterator.state_dict() | {"epoch": 5})
        calls.clear()
        return list(iterator), len(calls)

    with pytest.warns(ds.PipelineWarning, match="5 earlier epochs.*num_parallel_workers=None"):
        assert resumed(1) == ([[1]], 6)
    assert resumed(None) == ([[1]], 1)


def test_after_a_resumed_loop_over_a_dataset_the_next_loop_is_the_next_epoch():
    ds.config.set_seed(1)
    first, second = numbers(9, shuffle=True), numbers(9, shuffle=True)
    list(first)
    iterator, resumed = iter(first), iter(second)
    next(iterator)
    resumed.load_state_dict(iterator.state_dict())
    assert (list(resumed), list(second)) == (list(iterator), list(first))


def test_a_state_that_does_not_belong_is_refused_with_the_reason(tmp_path):
    (path := tmp_path / "a.txt").write_text("a\nb\nc\n")
    dataset = ds.TextFileDataset(path).batch(2)
    state, _ = state_after(dataset, 1)

    def refusal(dataset, state):
        with (
            dataset.create_dict_iterator() as iterator,
            pytest.raises(ValueError, match="Cannot load this state") as caught,
        ):
            iterator.load_state_dict(state)
        return str(caught.value)

    assert "had batch(batch_size=2) where this one has batch(batch_size=3)" in refusal(
        ds.TextFileDataset(path).batch(3), state
    )
    assert 'had nothing where this one has map(functions=["abs"]' in refusal(dataset.map(abs), state)
    assert "newer format version 3" in refusal(dataset, {"version": 3})
    assert "no 'version'" in refusal(dataset, {"weights": 1})
    assert "altered" in refusal(dataset, state | {"position": -1})
    assert "was 9 rows, and is now 8 rows" in refusal(numbers(8), state_after(numbers(9), 1)[0])
    ds.config.set_error_samples_mode(ds.ErrorSamplesMode.SKIP)
    assert "saved under ErrorSamplesMode.RETURN" in refusal(dataset, state)
    path.write_text("a\nb\nc\nd\n")
    assert "changed in size" in refusal(dataset, state)


def pinned_pipelines(folder):
    """Every random operator and every kind of seek. Changing what these give breaks users' saved states."""
    for part in range(3):
        (folder / f"{part}.csv").write_text("x\n" + "".join(f"{part * 10 + row}\n" for row in range(10)))

    def files(**arguments):
        return ds.CSVDataset(str(folder / "*.csv"), column_defaults=[0], **arguments)

    def sampled(sampler):
        return numbers(20, shuffle=None, sampler=sampler)

    def draw(x):
        return x * 10_000 + random.randrange(100) * 100 + np.random.randint(100)

    generated = ds.GeneratorDataset(
        lambda: np.random.permutation(20), "x", num_parallel_workers=None, num_shards=2, shard_id=1
    )
    sometimes_zero = ds.transforms.RandomApply([ds.transforms.Fill(0)])
    return {
        "random": numbers(20, shuffle=True).skip(2),
        "replacement": sampled(ds.RandomSampler(True, 12)),
        "distributed": sampled(ds.DistributedSampler(2, 1)).map(draw),
        "own sampler": sampled([9, 8, 7, 6, 5, 4]),
        "subset": sampled(ds.SubsetRandomSampler(range(3, 15))),
        "weighted": sampled(ds.WeightedRandomSampler(range(20)))
        + sampled(ds.WeightedRandomSampler(range(9), replacement=False)),
        "files": files().map(sometimes_zero),
        "file shard": files(num_shards=2, shard_id=1, shuffle=ds.Shuffle.FILES),
        "generator": generated.zip(numbers(99).rename("x", "y")),
        "steps": numbers(150).map(draw).filter(lambda x: x % 3).shuffle(5).repeat(2).batch(16).map(np.sum),
        "buckets": numbers(40).bucket_batch_by_length("x", [1], [2, 3], lambda x: x % 2),
        "varying": numbers(40).batch(lambda info: random.randint(1, 4)),
        "split": numbers(20).split([15, 5])[0],
    }


def pinned_run(dataset, state=None):
    with dataset.create_tuple_iterator(num_epochs=2, epoch=0) as iterator:
        if state:
            iterator.load_state_dict(state)
        return [[row[0].tolist() for row in iterator] for _ in range(2)]


def test_the_order_for_a_seed_and_states_of_version_1_still_hold(tmp_path):
    pinned = json.loads((FIXTURES / "state-v1.json").read_text())
    ds.config.set_seed(pinned["seed"])
    datasets = pinned_pipelines(tmp_path)
    assert {name: pinned_run(dataset) for name, dataset in datasets.items()} == pinned["rows"]
    ds.config.set_seed(5489)
    for name, (first, second) in pinned["rows"].items():
        state = pinned["states"][name]
        assert pinned_run(datasets[name], state) == [first[state["position"] :], second], name
    assert values(datasets["random"]) != pinned["rows"]["random"][0]


@pytest.mark.parametrize("steps", [0, 5])
def test_a_sampler_that_advances_its_seed_catches_up_with_the_epochs_of_earlier_iterators(steps):
    def make():
        return numbers(10, shuffle=None, sampler=pipelines.Reshuffler(10))

    dataset = make()
    values(dataset), values(dataset)
    original, resumed = dataset.create_tuple_iterator(), make().create_tuple_iterator()
    list(itertools.islice(original, steps))
    resumed.load_state_dict(original.state_dict())
    assert [list(resumed), list(resumed)] == [list(original), list(original)]


def test_a_sampler_that_gives_other_indices_is_an_error_before_any_row():
    state, _ = state_after(numbers(9, shuffle=None, sampler=[0, 1, 2, 3]), 2)
    for other in ([7, 6], [0, 2, 1, 3]):
        iterator = numbers(9, shuffle=None, sampler=other).create_tuple_iterator()
        iterator.load_state_dict(state)
        with pytest.raises(ds.PipelineError, match="gives other indices"):
            next(iterator)
