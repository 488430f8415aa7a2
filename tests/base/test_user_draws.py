"""User code finds NumPy's global generator as NumPy would seed it and, on the calling thread, leaves it as it was."""

import numpy as np
import pytest

from streamlib._base.user_draws import UserDraws


@pytest.mark.parametrize("kind", [np.random.MT19937, np.random.PCG64])
@pytest.mark.parametrize("normals", [0, 1, 2, 311, 5001])
def test_numpys_state_is_put_back(kind, normals):
    original = np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(kind(3))
        np.random.standard_normal(normals)
        before = np.random.get_state(legacy=False)
        with UserDraws(1, (), 0):
            np.testing.assert_equal(np.random.get_state(legacy=False), before)
            np.random.standard_normal(3)
        np.testing.assert_equal(np.random.get_state(legacy=False), before)
    finally:
        np.random.set_bit_generator(original)


@pytest.mark.parametrize("key", [0, 7, 2**64 - 1])
def test_each_task_finds_numpy_as_its_own_seed_leaves_it(key):
    original = np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(np.random.MT19937(3))
        draws = UserDraws(key, (), 0, restore=False)
        for task in (0, 1, 64, 2**32, 2**40 + 5):
            with draws:
                draws.begin(task)
            expected = np.random.RandomState([key % 2**32, key >> 32, task % 2**32, task >> 32, 2])
            np.testing.assert_equal(np.random.get_state(), expected.get_state())
            assert np.random.get_bit_generator().seed_seq is None
            assert np.random.standard_normal(3).tolist() == expected.standard_normal(3).tolist()  # one is left over
    finally:
        np.random.set_bit_generator(original)
