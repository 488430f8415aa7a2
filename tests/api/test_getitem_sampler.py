"""A sampler may have only `__getitem__`. The expected rows are those of MindSpore 2.10."""

import pytest
from support import values

import streamlib as ds


class UntilIndexError:
    def __getitem__(self, position):
        return [2, 0, 1, 1, 1][position]


class UntilLength(UntilIndexError):
    def __len__(self):
        return 2


@pytest.mark.parametrize(("sampler", "expected"), [(UntilIndexError, [2, 0, 1, 1, 1]), (UntilLength, [2, 0])])
def test_it_ends_at_its_length_or_else_at_an_index_error(sampler, expected):
    dataset = ds.GeneratorDataset(range(9), "x", sampler=sampler())
    assert (len(dataset), values(dataset.repeat(2))) == (len(expected), expected * 2)
