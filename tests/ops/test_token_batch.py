import numpy as np
import pytest
from support import debug_mode, exact, rows, until_fault

import streamlib as ds


def texts(lengths, **arguments):
    """Row i holds i, as often as its length says."""
    made = [(number, np.full(length, number + 1, np.int32)) for number, length in enumerate(lengths)]
    return ds.GeneratorDataset(made, ["x", "ids"], **{"shuffle": False, "num_parallel_workers": None} | arguments)


def greedy(numbers, lengths, budget, most):
    batches = []
    for number in numbers:
        longer = [*batches[-1], number] if batches else []
        if longer and len(longer) <= most and len(longer) * max(1, *(lengths[each] for each in longer)) <= budget:
            batches[-1] = longer
        else:
            batches.append([number])
    return batches


@pytest.mark.parametrize("seed", range(12))
def test_batches_are_those_of_a_plain_loop(seed):
    chance = np.random.default_rng(seed)
    lengths = chance.integers(0, chance.choice([1, 3, 20]) + 1, chance.integers(1, 400)).tolist()
    budget, most, window = int(chance.integers(20, 200)), [None, 1, 7][seed % 3], [None, 37][seed % 2]
    dataset = texts(lengths).batch_by_tokens(budget, "ids", max_rows=most, sort_window=window)
    with debug_mode():
        batches = rows(dataset)
        assert len(dataset) == len(batches) and dataset.get_batch_size() == -1
    found = [numbers.tolist() for numbers, _ in batches]
    for start in range(0, len(lengths), window or len(lengths)):
        numbers = range(len(lengths))[start : start + (window or len(lengths))]
        expected = greedy(sorted(numbers, key=lengths.__getitem__) if window else numbers, lengths, budget, most or 999)
        taken, found = found[: len(expected)], found[len(expected) :]
        assert sorted(taken) == sorted(expected) if window else taken == expected
    assert not found
    for numbers, ids in batches:
        width = max(lengths[each] for each in numbers)
        assert ids.dtype == np.int32 and ids.size <= budget
        assert ids.tolist() == [[each + 1] * lengths[each] + [0] * (width - lengths[each]) for each in numbers]


@pytest.mark.slow
def test_sorting_cuts_padding_and_the_batches_come_in_a_seeded_order():
    lengths = np.random.default_rng(0).integers(1, 60, 600).tolist()
    ds.config.set_seed(4)
    dataset = texts(lengths).batch_by_tokens(256, "ids", sort_window=300)
    with dataset.create_tuple_iterator(num_epochs=2, output_numpy=True) as iterator:
        first, second = list(iterator), list(iterator)
    assert sum(ids.size for _, ids in first) < 1.1 * sum(lengths)
    assert [ids.shape[1] for _, ids in first[:8]] == [58, 58, 51, 38, 31, 46, 55, 25], (
        "the order for a seed is a stored format"
    )
    assert exact(first) != exact(second)
    ds.config.set_multiprocessing_start_method("spawn")
    assert exact(rows(dataset)) == exact(first)


def test_a_length_function_and_pad_values():
    pairs = [([1] * a, [2] * b) for a, b in [(1, 2), (2, 1), (3, 3), (1, 1)]]
    dataset = ds.GeneratorDataset(pairs, ["a", "b"], shuffle=False).batch_by_tokens(
        7, ["a", "b"], element_length_function=lambda a, b: len(a) + len(b), pad_info={"a": (None, -1), "b": None}
    )
    assert [[each.tolist() for each in batch] for batch in rows(dataset)] == [
        [[[1, -1], [1, 1]], [[2, 2], [2, 0]]],
        [[[1, 1, 1]], [[2, 2, 2]]],
        [[[1]], [[2]]],
    ]


@pytest.mark.parametrize("function", [None, len])
def test_a_row_over_the_budget_is_a_bad_row(function):
    dataset = texts([4, 4, 4, 5, 4]).batch_by_tokens(4, "ids", element_length_function=function, max_rows=1)
    got, error = until_fault(dataset.create_tuple_iterator(output_numpy=True))
    assert got == [[0], [1], [2]]
    assert "row 3 (source index 3): its length 5 is over max_tokens, 4" in str(error)
    for mode, expected in [("SKIP", [0, 1, 2, 4]), ("REPLACE", [0, 1, 2, 2, 4])]:
        ds.config.set_error_samples_mode(ds.ErrorSamplesMode[mode])
        with pytest.warns(ds.PipelineWarning, match="over max_tokens"):
            assert [numbers.item() for numbers, _ in rows(dataset)] == expected


def test_ranks_that_shard_after_it_make_the_same_number_of_steps_and_share_the_rows():
    lengths = np.random.default_rng(1).integers(1, 30, 200).tolist()
    with debug_mode():
        ranks = [
            rows(texts(lengths, shuffle=True).batch_by_tokens(64, "ids", sort_window=50).shard(3, n)) for n in (0, 1, 2)
        ]
    assert len(set(map(len, ranks))) == 1
    assert {number for rank in ranks for numbers, _ in rank for number in numbers.tolist()} == set(range(200))


@pytest.mark.parametrize("window", [None, 50])
def test_a_resume_does_not_read_the_epoch_again(window):
    seen = []
    dataset = texts([3, 5, 2] * 1000).map(lambda x: seen.append(int(x)) or x, "x")
    dataset = dataset.batch_by_tokens(50, "ids", sort_window=window)
    with debug_mode(), dataset.create_tuple_iterator(output_numpy=True) as iterator:
        for _ in range(180):
            next(iterator)
        state, rest = iterator.state_dict(), list(iterator)
        seen.clear()
        iterator.load_state_dict(state)
        assert exact(list(iterator)) == exact(rest)
    assert min(seen) > min(numbers.min() for numbers, _ in rest) - 200 > 1000


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: d.batch_by_tokens(0, "ids"), ValueError, "max_tokens"),
        (lambda d: d.batch_by_tokens(9, "other"), RuntimeError, "batch_by_tokens: column 'other'"),
        (lambda d: d.batch_by_tokens(9, ["x", "ids"]), ValueError, "exactly one column"),
        (lambda d: d.batch_by_tokens(9, "ids", max_rows=0), ValueError, "max_rows"),
        (lambda d: d.batch_by_tokens(9, "ids", sort_window=True), TypeError, "sort_window"),
        (lambda d: rows(d.batch_by_tokens(9, "x")), ds.PipelineError, "a scalar has no length"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(texts([1, 2]))


@pytest.mark.parametrize("lists", [[[1], []], [[], [1]]])
def test_an_empty_list_among_token_ids_is_named_as_the_cause(lists):
    dataset = ds.GeneratorDataset([(ids,) for ids in lists], "ids", shuffle=False).batch_by_tokens(9, "ids")
    with pytest.raises(ds.PipelineError, match=r"different types.*An empty list becomes float64"):
        list(dataset)
