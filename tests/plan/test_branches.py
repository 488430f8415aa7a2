"""The branches of a mix or a concat: their references, their shared pool, and their restarts."""

import itertools
import json
import os
import signal

import numpy as np
import pipelines
import pytest
from resuming import EPOCHS, check_resume, trace
from support import children, debug_mode, exact, rows, until_fault, values

import streamlib as ds


def part(number, count, **arguments):
    """Rows that tell their source, in their thousands."""
    return ds.NumpySlicesDataset({"x": 1000 * number + np.arange(count)}, **arguments)


def noisy(x):
    return x + np.random.random() / 2


def mapped(folder, number, count):
    return part(number, count).map(noisy)


def lines(folder, number, count):
    if not (path := folder / f"{number}-{count}.txt").exists():
        path.write_text("".join(f"{1000 * number + row}\n" for row in range(count)))
    dataset = ds.TextFileDataset(path).map(lambda text: int(text.item()), "text", "x")
    return dataset.filter(lambda x: x % 9 < 8).shuffle(3).map(noisy)


def arrays(folder, number, count):
    return part(number, count, num_parallel_workers=None)


def generator(folder, number, count):
    return ds.GeneratorDataset(lambda: range(1000 * number, 1000 * number + count), "x").map(noisy)


JOINS = {
    "mix": lambda parts: ds.mix(parts, [1 + number % 3 for number in range(len(parts))], on_exhausted="restart"),
    "concat": lambda parts: parts[0].concat(parts[1:]),
    "nested": lambda parts: ds.mix([parts[0].concat(parts[2:]), parts[1].repeat(3)], on_exhausted="continue"),
}


@pytest.mark.slow_except("mix-mapped-6")
@pytest.mark.parametrize("count", [6, 20])
@pytest.mark.parametrize("source", [arrays, mapped, lines, generator])
@pytest.mark.parametrize("join", JOINS)
def test_any_number_of_sources_share_one_pool_and_give_the_same_bytes(tmp_path, join, source, count):
    ds.config.set_seed(1)
    ds.config.set_num_parallel_workers(2)

    def make():
        dataset = JOINS[join]([source(tmp_path, number, 2 + number * 7 % 5) for number in range(count)])
        return dataset.create_tuple_iterator(num_epochs=2, output_numpy=True)

    with debug_mode(), make() as iterator:
        expected = exact([list(iterator), list(iterator)])
    with make() as iterator:
        first = list(iterator)
        assert len(children()) <= 3 + (count if source is generator and count <= 16 else 0)
        assert exact([first, list(iterator)]) == expected


@pytest.mark.slow
def test_workers_that_are_spawned_share_a_pool_and_read_planned_rows(tmp_path):
    def make():
        packed = ds.mix([corpus(number, 20).pack(8, "ids") for number in range(2)]).project("segment_ids")
        return rows(ds.mix([mapped(tmp_path, 0, 9), mapped(tmp_path, 1, 9)])), rows(packed)

    ds.config.set_seed(1)
    expected = make()
    ds.config.set_multiprocessing_start_method("spawn")
    ds.config.set_num_parallel_workers(1)
    assert exact(list(make())) == exact(list(expected))


@pytest.mark.slow
def test_a_map_runs_in_no_more_processes_than_it_was_given():
    parts = [part(0, 300).map(lambda x, n=n: (n, os.getpid()), "x", ["n", "pid"], n) for n in (2, 2, 3, 3, 1)]
    found = {(int(n), int(pid)) for n, pid in rows(ds.mix(parts))}
    assert all(1 <= sum(each == n for each, _ in found) <= n for n in (1, 2, 3))
    assert len({pid for _, pid in found}) == len(found)


@pytest.mark.parametrize("rule", ["stop", "continue"])
def test_a_fault_in_a_shared_pool_comes_in_its_turn_or_not_at_all(rule):
    def picky(x):
        assert x != 1040
        return x

    def make():
        return ds.mix([part(n, size, shuffle=False).map(picky) for n, size in enumerate([30, 99])], on_exhausted=rule)

    ds.config.set_seed(1)
    if rule == "stop":
        assert len(values(make())) == 60
        return
    got, error = until_fault(make())
    assert sorted(got) == [*range(30), *range(1000, 1040)] and "map(picky) failed at row 40" in str(error)


@pytest.mark.slow
def test_a_shared_pool_replaces_a_killed_worker(tmp_path):
    def fatal(x):
        if x == 2050 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    with pytest.warns(ds.PipelineWarning, match="was replaced"):
        got = values(ds.mix([part(number, 100).map(fatal) for number in range(5)]))
    assert sorted(got) == [1000 * number + row for number in range(5) for row in range(100)]


@pytest.mark.slow
def test_a_shared_pool_goes_on_when_it_is_out_of_room():
    """One job of each source is more than a worker may hold for it."""
    ds.config.set_prefetch_size(1)
    parts = [part(number, 3, shuffle=False).map(lambda x: np.full(5 << 20, x)) for number in range(3)]
    assert sorted(int(x[0]) for (x,) in ds.mix(parts)) == [1000 * n + row for n in range(3) for row in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize("source", [arrays, mapped, lines])
def test_restarts_that_are_read_ahead_resume_at_every_step(tmp_path, source):
    def make(workers):
        parts = [source(tmp_path, number, count) for number, count in enumerate([12, 1, 3])]
        return ds.mix(parts, on_exhausted="restart").batch(4).create_tuple_iterator(num_epochs=EPOCHS)

    check_resume(make, every_step=True)


@pytest.mark.slow_except("arrays")
@pytest.mark.parametrize("source", [arrays, mapped])
def test_a_small_source_gives_whole_passes_each_in_a_new_order(tmp_path, source):
    got = values(ds.mix([source(tmp_path, 0, 600), source(tmp_path, 1, 6)], on_exhausted="restart"))
    passes = np.array([x for x in got if x >= 1000], int).reshape(100, 6)
    assert (np.sort(passes) == 1000 + np.arange(6)).all() and len(np.unique(passes, axis=0)) > 80


@pytest.mark.slow
@pytest.mark.parametrize("join", [lambda both: both[0] + both[1], lambda both: ds.mix(both, on_exhausted="continue")])
def test_one_sampler_that_keeps_state_in_two_branches_resumes_at_every_step(join):
    def make(workers):
        dataset = part(0, 5, sampler=pipelines.Reshuffler(5))
        return join([dataset, dataset.skip(1)]).create_tuple_iterator(num_epochs=EPOCHS)

    check_resume(make, every_step=True)


def test_a_fault_in_a_late_restart_comes_after_the_rows_before_it():
    def unlucky(x):
        assert np.random.random() > 0.01
        return x

    ds.config.set_seed(3)
    got, error = until_fault(ds.mix([part(1, 2).map(unlucky), part(0, 999)], on_exhausted="restart"))
    assert "map(unlucky) failed" in str(error) and len(got) > 12
    assert abs(sum(x >= 1000 for x in got) - sum(x < 1000 for x in got)) <= 1 < len(got)


@pytest.mark.slow
@pytest.mark.parametrize("steps", ["mix", "shuffle", "pack"])
def test_a_state_of_rows_that_were_joined_resumes_where_references_are(tmp_path, steps):
    """The cache is whole only in the second run, whose reading then comes last, and starts in the middle of a task."""

    def make():
        cached = part(0, 150).map(lambda x: np.full(x % 3, x)).filter(lambda x: x.sum() % 7 != 1).cache(tmp_path)
        other = ds.NumpySlicesDataset({"x": np.ones((7, 2), int)})
        mixed = ds.mix([cached, other], on_exhausted="restart")
        dataset = {"mix": mixed, "shuffle": cached.shuffle(9), "pack": mixed.pack(3, "x")}[steps]
        return dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)

    states = []
    with debug_mode():
        events = trace(make(), 1, states)
        for step in range(len(events) * 2 // 3, len(events) - 1, 1 + len(events) // 200):
            (resumed := make()).load_state_dict(states[step])
            assert trace(resumed, 1) == events[step:], step


def pictures(folder, name, count):
    """Files that hold their own names."""
    (folder / name / "0").mkdir(parents=True)
    for number in range(count):
        (folder / name / "0" / f"{number}.png").write_text(f"{name}{number}")
    return ds.ImageFolderDataset(folder / name, shuffle=False).project("image")


def test_a_rank_reads_only_its_own_rows_of_a_join_and_a_bad_one_is_named(tmp_path):
    dataset = pictures(tmp_path, "a", 4) + pictures(tmp_path, "b", 6)
    (tmp_path / "b" / "0" / "3.png").unlink()
    assert list(map(bytes, values(dataset.shard(2, 0)))) == [b"a0", b"a2", b"b0", b"b2", b"b4"]
    got, error = until_fault(dataset.shard(2, 1))
    assert list(map(bytes, got)) == [b"a1", b"a3", b"b1"] and "dataset 1" in str(error) and "3.png" in str(error)


def corpus(number, count):
    """A token tells its source."""
    lengths = np.random.default_rng(number).integers(0, 12 * (1 + 3 * number), count)
    tokens = np.split(100_000 * number + 1 + np.arange(lengths.sum()), np.cumsum(lengths)[:-1])
    return (
        ds.NumpySlicesDataset({"tokens": tokens, "other": np.arange(count)}).project("tokens").rename("tokens", "ids")
    )


def pretraining(method, ranks, rank, *, planned=True):
    window = {"window": 30} if method == "best_fit" else {}
    sources = [corpus(number, count) for number, count in enumerate([400, 9, 60])]
    sources = sources if planned else [each.map(lambda ids: ids) for each in sources]
    packed = [each.pack(16, "ids", method=method, **window) for each in sources]
    return ds.mix(packed, [2, 1, 1], on_exhausted="restart").repeat().shard(ranks, rank).batch(12 // ranks)


def steps(method, ranks, count, state=None, **arguments):
    """The global batches, and a state after them."""
    job = [
        pretraining(method, ranks, rank, **arguments).create_tuple_iterator(output_numpy=True) for rank in range(ranks)
    ]
    for iterator in job if state else ():
        iterator.load_state_dict(json.loads(json.dumps(state)))
    found = [np.array(list(itertools.islice(iterator, count))) for iterator in job]  # step, column, row, token
    return np.stack(found, axis=3).reshape(count, 3, 12, 16), job[-1].state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_a_mix_of_packed_sources_weighs_tokens_and_gives_the_same_batches_on_any_ranks(method):
    with debug_mode():
        expected, _ = steps(method, 1, 70, planned=False)
        found, state = [], None
        for ranks, count in [(2, 7), (3, 30), (3, 3), (1, 30)]:
            batches, state = steps(method, ranks, count, state)
            found.append(batches)
    assert np.array_equal(np.concatenate(found), expected)
    shares = np.bincount(expected[:, 0][expected[:, 2] > 0] // 100_000)
    assert np.allclose(shares / shares.sum(), [0.5, 0.25, 0.25], atol=0.02)
    assert np.array_equal(steps(method, 2, 9)[0], expected[:9])


def test_packed_sources_are_read_by_one_pool_after_the_shard():
    ds.config.set_num_parallel_workers(2)
    lines = [
        line for line in pretraining("concat", 4, 1).explain().splitlines() if ":" in line and "branch" not in line
    ]
    (pool,) = [line for line in lines if "pool" in line]
    assert "NumpySlicesDataset" in pool and "NumpySlicesDataset" not in "".join(lines[: lines.index(pool)])
    assert "shard(1 of 4" in lines[lines.index(pool) - 1] and "producer 2" not in "".join(lines)


def test_a_resume_on_other_ranks_does_not_go_through_the_rounds_before_it():
    """A million rounds would not end within the test's time."""
    with debug_mode():
        _, state = steps("concat", 2, 3)
        rows_per_round = len(ds.Dataset(pretraining("concat", 1, 0)._node.inputs[0].inputs[0]))
        later = 10**6 * rows_per_round * 12
        position, (turn, before, known, seek) = state["seek"]
        state |= {"position": 3 + later // 12, "seek": [position + later, [turn + 10**6, before + later, known, seek]]}
        batches, _ = steps("concat", 3, 2, state)
    assert (batches[:, 2] > 0).mean() > 0.9


@pytest.mark.slow_except("best_fit")
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_a_planned_pack_of_a_join_gives_the_rows_of_a_stream(method):
    ds.config.set_seed(5)
    joined = ds.mix([corpus(0, 700), corpus(1, 30) + corpus(2, 5)], [9, 1], on_exhausted="continue").shuffle(20)
    planned, streamed = (each.pack(32, "ids", method=method) for each in (joined, joined.map(lambda ids: ids)))
    assert "plan of pack" in planned.explain() and "plan of pack" not in streamed.explain()
    with debug_mode():
        expected = rows(streamed)
        assert len(planned) == len(expected)
    assert exact(rows(planned)) == exact(expected)


@pytest.mark.parametrize("pack_first", [True, False])
def test_packed_sources_of_different_types_are_refused(pack_first):
    parts = [ds.NumpySlicesDataset({"ids": np.ones((2, 3), dtype)}) for dtype in (np.int32, np.int64)]
    dataset = parts[0].pack(2, "ids") + parts[1].pack(2, "ids") if pack_first else (parts[0] + parts[1]).pack(2, "ids")
    got, error = until_fault(dataset)
    assert len(got) == 3 and "first row of dataset 1: column 'ids' is int64 of rank 1, but was int32" in str(error)


def whole_cache(cells):
    cached = ds.GeneratorDataset(lambda: ((each,) for each in cells), "ids").cache()
    with debug_mode():
        rows(cached)
    return cached


@pytest.mark.parametrize("first", [[np.array([])], [np.array([]), np.ones(2, np.int32)]])
@debug_mode()
def test_an_empty_document_has_no_say_in_the_type_of_packed_rows(first):
    parts = [whole_cache(first).pack(2, "ids"), whole_cache([np.array([]), np.full(4, 2, np.int32)]).pack(2, "ids")]
    got = [row[0].tolist() for row in rows(parts[0] + parts[1])]
    assert got == [[1, 1]] * (len(first) - 1) + [[2, 2]] * 2


def test_empty_documents_of_another_type_do_not_hide_a_caches_lengths():
    cached = whole_cache([np.ones(2, np.int32), np.array([]), np.ones(1, np.int32)])
    assert "plan of pack" in cached.shuffle(ds.Shuffle.ROWS).pack(2, "ids").explain()


@pytest.mark.parametrize(
    ("source", "odd"),
    [
        (whole_cache, np.full(2, 0.5)),
        (whole_cache, np.ones((2, 2), np.int32)),
        (lambda cells: ds.NumpySlicesDataset({"ids": cells}, shuffle=False), np.ones((2, 2), np.int32)),
    ],
)
@debug_mode()
def test_a_document_of_another_type_fails_in_an_indexable_source_as_in_a_stream(source, odd):
    got, error = until_fault(source([np.ones(4, np.int32), odd]).pack(2, "ids"))
    assert len(got) == 2 and "pack(2, concat) failed at row 1: column 'ids' is" in str(error)


@debug_mode()
def test_joined_documents_of_different_widths_are_refused():
    narrow, wide = (ds.NumpySlicesDataset({"ids": np.ones((1, 1, width))}) for width in (2, 3))
    _, error = until_fault((narrow + wide).pack(2, "ids"))
    assert "column 'ids' is float64 of shape (n, 3), but was float64 of shape (n, 2)" in str(error)


@debug_mode()
def test_only_the_first_rows_of_joined_sources_must_agree_whichever_a_rank_reads():
    dataset = whole_cache([1, 2.5]) + whole_cache([3, 4.5])
    assert [values(dataset.shard(2, rank)) for rank in range(2)] == [[1, 3], [2.5, 4.5]]


@pytest.mark.parametrize("batched", [lambda rows, n: rows.batch(n), lambda rows, n: rows.batch(2).batch(n // 2)])
@debug_mode()
def test_a_mix_of_many_sources_resumes_on_other_ranks_with_another_batch_size(batched):
    """Its state has only a digest of the steps at the end."""

    def iterator(ranks, size, count=20):
        mixed = ds.mix([part(number, 5, shuffle=False) for number in range(count)])
        return mixed.shard(ranks, 0), batched(mixed.shard(ranks, 0), size).create_tuple_iterator(output_numpy=True)

    ds.config.set_seed(0)
    (whole, _), (_, before), (_, after) = iterator(1, 2), iterator(2, 6), iterator(3, 4)
    next(before)
    after.load_state_dict(before.state_dict())
    assert next(after)[0].ravel().tolist() == values(whole)[12:24:3]
    for other in (iterator(2, 4), iterator(3, 4, count=21)):
        with pytest.raises(ValueError, match="another pipeline"):
            other[1].load_state_dict(before.state_dict())
