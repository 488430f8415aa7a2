import os

import numpy as np
import pytest
from support import numbers

import streamlib as ds


def detections(count=5):
    return ds.GeneratorDataset(
        [(np.full(2, n), np.ones((n, 4))) for n in range(count)], ["image", "boxes"], shuffle=False
    )


def test_a_loop_gives_what_the_function_returned_in_a_worker():
    dataset = numbers(5).batch(2, collate_fn=lambda rows: ([int(row) for row in rows], os.getpid()))
    for batches in (list(dataset), list(dataset.cache().take(9))):
        assert [rows for rows, _ in batches] == [[0, 1], [2, 3], [4]]
        assert all(type(batch) is tuple and batch[1] != os.getpid() for batch in batches)
    assert [row["batch"][0] for row in dataset.create_dict_iterator(1)] == [[0, 1], [2, 3], [4]]
    assert [x.tolist() for (x,) in dataset.map(lambda batch: batch[0])] == [[0, 1], [2, 3], [4]]


def test_a_row_of_several_columns_is_a_tuple_with_names():
    def collate(rows):
        assert [dict(row)["boxes"] is row["boxes"] is row[1] for row in rows] == [True] * len(rows)
        return tuple(zip(*rows, strict=True))

    assert [[len(each) for each in boxes] for _, boxes in detections().batch(3, collate_fn=collate)] == [
        [0, 1, 2],
        [3, 4],
    ]
    assert [type(row) for row in next(iter(detections().batch(2, collate_fn=list)))] == [tuple, tuple]


@pytest.mark.parametrize("result", [lambda rows: (len(rows), rows), lambda rows: {"rows": rows, "count": len(rows)}])
def test_columns_may_be_chosen_and_named(result):
    dataset = detections().batch(3, input_columns="boxes", output_columns=["count", "rows"], collate_fn=result)
    assert [(count, [len(each) for each in rows]) for count, rows in dataset] == [(3, [0, 1, 2]), (2, [3, 4])]


def test_draws_and_resume_do_not_depend_on_the_workers():
    ds.config.set_seed(3)

    def started(workers):
        dataset = numbers(40).batch(3, num_parallel_workers=workers, collate_fn=lambda _: np.random.random())
        return dataset.create_tuple_iterator(num_epochs=1)

    first, resumed = started(2), started(3)
    drawn = [next(first) for _ in range(5)]
    resumed.load_state_dict(first.state_dict())
    assert drawn + list(resumed) == list(started(1)) == drawn + list(first)


@pytest.mark.parametrize(
    ("arguments", "kind", "phrase"),
    [
        ({"collate_fn": 3}, TypeError, "collate_fn must be callable"),
        ({"collate_fn": list, "pad_info": {}}, ValueError, "pad_info and collate_fn"),
        ({"collate_fn": list, "ragged": True}, ValueError, "ragged and collate_fn"),
        ({"collate_fn": print}, ds.PipelineError, "`return` missing"),
        ({"ragged": 1}, TypeError, "ragged must be"),
    ],
)
def test_refusals(arguments, kind, phrase):
    with pytest.raises(kind, match=phrase):
        list(numbers(3).batch(2, **arguments))


ITEMS = [(np.full(2, n), {"label": n, "note": None}) for n in range(6)]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_batch_sampler_chooses_each_batch(workers):
    batches = [[5, 0], [1], [2, 2, 3]]
    dataset = ds.GeneratorDataset(ITEMS, ["x", "y"], batch_sampler=batches, num_parallel_workers=workers)
    expected = [(batch, batch, [None] * len(batch)) for batch in batches]
    for each in (dataset, dataset.cache()):
        assert [(x[:, 1].tolist(), y["label"].tolist(), y["note"]) for x, y in each] == expected
    assert len(dataset) == 3 and [x[:, 0].tolist() for x, _ in dataset.shard(2, 1, "keep")] == [[1]]


def test_a_sources_collate_gets_its_items_and_gives_the_row():
    def collate(items):
        return sum(x for x, _ in items), [y["label"] for _, y in items]

    dataset = ds.GeneratorDataset(ITEMS, ["sum", "labels"], batch_sampler=[[1, 2], [3]], collate_fn=collate)
    assert [(x.tolist(), y.tolist()) for x, y in dataset] == [([3, 3], [1, 2]), ([3, 3], [3])]


def test_a_batch_of_one_item_keeps_its_axis():
    def collated(function):
        return ds.GeneratorDataset([np.ones(2)] * 3, "x", batch_sampler=[[0, 1], [2]], collate_fn=function)

    assert [x.shape for (x,) in collated(lambda items: (items,))] == [(2, 2), (1, 2)]
    with pytest.raises(ds.PipelineError, match=r"expected 1, got 2\. A list holds one value for each column"):
        list(collated(list))


def test_a_batch_sampler_resumes_or_says_that_it_differs():
    def started(batches):
        return ds.GeneratorDataset(ITEMS, ["x", "y"], batch_sampler=batches).create_tuple_iterator(num_epochs=1)

    with started([[0, 1], [2], [3]]) as first:
        next(first)
        state = first.state_dict()
    same, other = started([[0, 1], [2], [3]]), started([[0], [1, 2], [3]])
    same.load_state_dict(state)
    assert [y["label"].tolist() for _, y in same] == [[2], [3]]
    other.load_state_dict(state)
    with pytest.raises(ds.PipelineError, match="other indices"):
        next(other)


@pytest.mark.parametrize(
    ("arguments", "kind", "phrase"),
    [
        ({"collate_fn": list}, ValueError, "needs a batch_sampler"),
        ({"batch_sampler": [[0]], "shuffle": True}, ValueError, "shuffle"),
        ({"batch_sampler": [[0]], "sampler": [0]}, ValueError, "batch_sampler chooses"),
        ({"batch_sampler": 3}, TypeError, "batch_sampler must be"),
        ({"batch_sampler": [0, 1]}, ds.PipelineError, "lists of one or more"),
        ({"batch_sampler": [[9]]}, ds.PipelineError, "out of bound"),
    ],
)
def test_a_sources_refusals(arguments, kind, phrase):
    with pytest.raises(kind, match=phrase):
        list(ds.GeneratorDataset(ITEMS, ["x", "y"], **arguments))
