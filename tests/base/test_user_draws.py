"""User code on the calling thread leaves NumPy's global generator exactly as it found it."""

import numpy as np
import pytest

from streamlib._base.randomness import UserDraws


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
