"""Joins and packed rows on a cluster."""

import itertools
import threading

import numpy as np
import pytest
from support import debug_mode, exact, numbers, rows

import streamlib as ds

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.mark.parametrize("join", [lambda parts: ds.mix(parts, on_exhausted="restart"), lambda p: p[0].concat(p[1:])])
def test_twenty_sources_share_one_pool(join):
    ds.config.set_seed(1)
    dataset = join([numbers(2 + each % 3, shuffle=True).map(lambda x: x + np.random.random()) for each in range(20)])
    with debug_mode():
        expected = rows(dataset)
    with dataset.create_tuple_iterator(output_numpy=True) as iterator:
        assert exact(list(iterator)) == exact(expected)
        assert [thread.name for thread in threading.enumerate()].count("streamlib pool") == 1


@pytest.mark.parametrize("planned", [True, False])
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_a_mix_of_packed_sources_resumes_on_other_ranks(method, planned):
    def make(ranks, rank):
        parts = [ds.NumpySlicesDataset({"ids": [np.full(n % 23, n + 1) for n in range(count)]}) for count in (90, 30)]
        packed = [(each if planned else each.map(lambda ids: ids)).pack(16, "ids", method=method) for each in parts]
        dataset = ds.mix(packed, on_exhausted="restart").repeat().shard(ranks, rank).batch(6 // ranks)
        assert ranks == 1 or "on Ray" in dataset.explain()
        return dataset.create_tuple_iterator(output_numpy=True)

    with debug_mode(), make(1, 0) as whole:
        expected = [ids for ids, _, _ in itertools.islice(whole, 30)]
    with make(2, 0) as before:
        assert exact([ids for ids, _, _ in itertools.islice(before, 7)]) == exact([ids[::2] for ids in expected[:7]])
    with make(3, 2) as after:
        after.load_state_dict(before.state_dict())
        assert exact([ids for ids, _, _ in itertools.islice(after, 23)]) == exact([ids[2::3] for ids in expected[7:]])
