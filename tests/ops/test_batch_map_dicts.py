"""A dict from `per_batch_map` is the value of the whole batch."""

from collections import UserDict

import numpy as np
import pytest
from support import exact, rows

import streamlib as ds


def pairs():
    return ds.NumpySlicesDataset({"a": np.arange(3), "b": np.arange(3) * 10}, shuffle=False)


@pytest.mark.parametrize("kind", [dict, UserDict])
def test_a_dict_is_not_stacked_and_the_other_columns_are(kind):
    def summed(a, info):
        return kind(all=np.array(a), inner={"sum": np.array([sum(a)])})

    assert exact(rows(pairs().batch(2, per_batch_map=summed, input_columns="a"))) == exact(
        [
            [{"all": np.array([0, 1]), "inner": {"sum": np.array([1])}}, np.array([0, 10])],
            [{"all": np.array([2]), "inner": {"sum": np.array([2])}}, np.array([20])],
        ]
    )


def test_a_dict_may_stand_beside_a_list():
    batches = rows(pairs().batch(3, per_batch_map=lambda a, b, info: (b, {"a": np.array(a)})))
    assert exact(batches) == exact([[np.array([0, 10, 20]), {"a": np.arange(3)}]])


def test_a_dict_is_one_column():
    with pytest.raises(ds.PipelineError, match="expected 2, got 1"):
        rows(pairs().batch(2, per_batch_map=lambda a, b, info: {"a": a, "b": b}))
