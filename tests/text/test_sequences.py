from itertools import product

import numpy as np
import pytest
from support import exact

from streamlib.text import AddToken, Truncate, TruncateSequencePair, to_bytes, to_str


@pytest.mark.parametrize(
    ("transform", "given", "expected"),
    [
        (Truncate(2), ["a", "b", "ccc"], ["a", "b"]),
        (Truncate(2), [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[1, 2], [4, 5], [7, 8]]),
        (Truncate(2), [1], [1]),
        (AddToken("[CLS]"), ["中"], ["[CLS]", "中"]),
        (AddToken("[SEP]", begin=False), [["a"], ["b"]], [["a", "[SEP]"], ["b", "[SEP]"]]),
        (to_str, ["é".encode()], ["é"]),
        (to_str, "é", "é"),
        (to_bytes, [["é"]], [["é".encode()]]),
    ],
)
def test_result(transform, given, expected):
    assert exact(transform(np.array(given))) == exact(np.array(expected))


def test_a_pair_loses_one_item_at_a_time_from_the_longer():
    for most, first, second in product(range(8), repeat=3):
        found = TruncateSequencePair(most)(np.arange(first), np.arange(second))
        expected = list(range(first)), list(range(second))
        while sum(map(len, expected)) > most:
            expected[len(expected[1]) >= len(expected[0])].pop()
        assert tuple(each.tolist() for each in found) == expected


@pytest.mark.parametrize(
    ("transform", "given", "phrase"),
    [
        (Truncate(2), ["abc"], "Tokenize it first"),
        (AddToken("x"), ["abc"], "dimension 1 or 2"),
        (AddToken("x"), [[1]], "both be text"),
        (TruncateSequencePair(3), [[1]], "Expected two inputs"),
        (TruncateSequencePair(3), [[[1]], [2]], "rank 1"),
    ],
)
def test_bad_row(transform, given, phrase):
    with pytest.raises(RuntimeError, match=phrase):
        transform(*given)
