"""JSON objects travel as trees of columns. That must never show in a row or a batch."""

import random

import numpy as np
import pytest

from streamlib._base.errors import BadRow
from streamlib._data.collation import Collation
from streamlib._data.columns import Pickled, Records, cells, join
from streamlib._data.padding import Padding
from streamlib._sources.json_lines.types import OBJECT, to_column
from streamlib.workers import dumps

LEAVES = [
    [1, -2], [0.5, 2.0], [True, False], ["", "é", "a\0"], [1, None], [1, 0.5], [1, 2**70], [1, 2**63], ["a", 1], [None],
    [[1, 2], [3, 4]], [[1], [], [2, 3]], [[0.5], []], [[1], [0.5]], [[2**70], [1]], [[]], [["a"], ["b", "c"]], [{}],
    [[[1], [2, 3]], [[4]]], [{"a": 1, "b": 2}, {"b": 2, "a": 1}], [{"a": 1}, None], [[1], None], [[{"a": 1}], []],
]  # fmt: skip


def maker(chance, depth):
    if not depth or (depth < 3 and chance.random() < 0.6):
        choices = chance.choice(LEAVES)
        return lambda: chance.choice(choices)
    fields = {key: maker(chance, depth - 1) for key in chance.sample("abc", chance.randint(1, 2))}
    return lambda: {key: make() for key, make in fields.items()}


def exact(value):
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, exact(value.tolist())
    if isinstance(value, dict):
        return [(key, exact(item)) for key, item in value.items()]
    return type(value), list(map(exact, value)) if isinstance(value, list) else value


def batch(collation, column):
    try:
        return exact(collation.batch(column, "x"))
    except BadRow as bad:
        return "bad row", bad.index


@pytest.mark.slow_except("collation2")
@pytest.mark.parametrize("collation", [Collation(), Collation(ragged=True), Collation({"x": Padding()})])
def test_rows_and_batches_are_those_of_pickled_objects(collation):
    for seed in range(600):
        chance = random.Random(seed)
        make = maker(chance, 3)
        values = [make() for _ in range(8)]
        cut = chance.randint(1, 7)
        assert isinstance(to_column("x", OBJECT, values), Records)
        tree = join([to_column("x", OBJECT, part) for part in (values[:cut], values[cut:])])
        pickled = Pickled.of(list(map(dumps, values)))
        assert exact(list(cells(tree))) == exact(values)
        for rows in (slice(0, 8), slice(0, 2), slice(5, 6), slice(5, 8)):
            assert batch(collation, tree[rows]) == batch(collation, pickled[rows]), values[rows]
