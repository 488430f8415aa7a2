import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import debug_mode, exact, numbers, rows, values

import streamlib as ds
from streamlib.transforms import Compose, Concatenate, Duplicate, Fill, RandomApply, RandomChoice, RandomOrder, TypeCast
from streamlib.transforms.base import Transform, is_user_code


class Noise(Transform):
    _random = True

    def _row(self, draws, value):
        return np.array(float(value) + draws.uniform())

    def _column(self, draws, column):
        return column + draws.uniform()


def digit(number):
    return lambda value: value * 10 + number


def assert_shares(transform, expected, count=3000):
    """Each within four standard deviations."""
    ds.config.set_seed(1)
    with debug_mode():
        found = Counter(values(numbers(count).map([Fill(0), transform])))
    assert found.keys() == expected.keys()
    for outcome, share in expected.items():
        assert abs(found[outcome] - count * share) <= 4 * (count * share * (1 - share)) ** 0.5


@pytest.mark.parametrize(("prob", "expected"), [(0, {0: 1}), (0.2, {0: 0.8, 12: 0.2}), (1, {12: 1})])
def test_random_apply(prob, expected):
    assert_shares(RandomApply([digit(1), digit(2)], prob), expected)


def test_random_choice():
    assert_shares(RandomChoice([Fill(1), Fill(2), digit(3)]), dict.fromkeys([1, 2, 3], 1 / 3))


def test_random_order():
    assert_shares(RandomOrder([digit(1), digit(2), digit(3)]), dict.fromkeys([123, 132, 213, 231, 312, 321], 1 / 6))


def test_members_draw_independently():
    both = Compose([RandomApply([digit(1)]), RandomApply([RandomApply([digit(2)])])])
    assert_shares(both, {0: 3 / 8, 1: 3 / 8, 2: 1 / 8, 12: 1 / 8})


def test_compose_draws_alike_for_a_column_and_its_rows():
    ds.config.set_seed(2)
    chain = [Noise(), TypeCast(ds.float32), Compose([Noise(), TypeCast(ds.float64)])]
    whole, one_by_one = (rows(numbers(50).map(Compose(each))) for each in (chain, [*chain, np.asarray]))
    assert [row[0].dtype for row in whole] == [np.float64] * 50
    assert exact(whole) == exact(one_by_one)


def test_same_rows_for_any_worker_count():
    ds.config.set_seed(3)
    mixed = RandomOrder([RandomApply([Noise()]), RandomChoice([Noise(), lambda value: value * random.random()])])
    with debug_mode():
        expected = values(numbers(300).map(mixed))
    for workers in 1, 3:
        assert values(numbers(300).map(mixed, num_parallel_workers=workers)) == expected


def test_the_planner_learns_of_the_members():
    plain, drawing, users = Compose([Fill(1)]), Compose([Compose([Noise()])]), RandomApply([Compose([abs])])
    found = [(each._random, is_user_code(each)) for each in (plain, drawing, users)]
    assert found == [(False, False), (True, False), (True, True)]


def test_a_direct_call_follows_the_seed():
    def calls():
        ds.config.set_seed(4)
        return [RandomChoice([digit(1), digit(2)])(0) for _ in range(40)]

    assert calls() == calls() and set(calls()) == {1, 2}


def test_several_columns():
    assert Compose([Duplicate(), lambda a, b: (a, b + 1), Concatenate()])([1]).tolist() == [1, 2]
    assert RandomApply([lambda a, b: (b, a)], 1)(1, 2) == (2, 1)


def test_compose_gives_a_tuple_once_pillow_is_involved():
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3)
    chain = Compose([Image.fromarray, RandomApply([Image.Image.copy], 1), TypeCast(ds.int32)])
    (result,) = chain(pixels)
    assert exact(result) == exact(pixels.astype(np.int32))
    assert values(ds.NumpySlicesDataset({"image": pixels[None]}).map(chain)) == [pixels.tolist()]


@pytest.mark.parametrize("kind", [Compose, RandomApply, RandomChoice, RandomOrder])
def test_bad_members(kind):
    with pytest.raises(ValueError, match="can not be empty"):
        kind([])
    for given, phrase in (Fill(1), "must be a list"), ([abs, 1], r"transforms\[1\]"), ([Duplicate], "is the class"):
        with pytest.raises(TypeError, match=phrase):
            kind(given)


def test_bad_probability():
    with pytest.raises(ValueError, match="prob is not within"):
        RandomApply([abs], 2)
