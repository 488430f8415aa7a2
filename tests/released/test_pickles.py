"""Pickles that the release wrote still load."""

import base64
import pickle

import pytest
from released.pickles import VALUES
from released.pins import pinned, running


@pytest.mark.parametrize("name", pinned("pickles"))
def test_a_released_pickle_behaves_like_a_new_value(name, small_inputs, as_installed_for_the_release):
    make, seen = VALUES[name]
    with running(small_inputs):
        assert seen(pickle.loads(base64.b64decode(pinned("pickles")[name]))) == seen(make())
