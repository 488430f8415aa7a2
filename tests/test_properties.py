"""The promise of the same bytes, and exact resume, on random pipelines."""

import json
import os

import pipelines
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support import debug_mode, exact

import streamlib as ds

EPOCHS = 2
EFFORT = int(os.environ.get("STREAMLIB_TEST_EFFORT", 1))  # multiplies the number of examples

pytestmark = [pytest.mark.timeout(120 * EFFORT), pytest.mark.filterwarnings("ignore:.*may keep state")]


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # recipes are short, and shrinking one takes minutes
        suppress_health_check=list(HealthCheck),
    )


def iterate(case):
    return case.dataset.create_tuple_iterator(num_epochs=EPOCHS, output_numpy=True)


def epochs(case):
    with iterate(case) as iterator:
        return [list(iterator) for _ in range(EPOCHS)]


@examples(60)
@given(recipe=pipelines.recipes(400), seed=st.integers(0, 99))
def test_every_way_of_running_gives_the_same_bytes_and_the_models_rows(tmp_path, recipe, seed):
    ds.config.set_seed(seed)
    with debug_mode():
        case = pipelines.build(recipe, tmp_path, None)
        expected = epochs(case)
    for workers in (1, 2, 4):
        assert exact(epochs(pipelines.build(recipe, tmp_path, workers))) == exact(expected), workers
    if case.model is not None:
        assert [len(rows) for rows in expected] == [len(case.model)] * EPOCHS
        assert pipelines.build(recipe, tmp_path, 2).dataset.get_dataset_size() == len(case.model)
    if case.known:
        assert [[row[0].tolist() for row in rows] for rows in expected] == [case.model] * EPOCHS


def trace(iterator, epochs, states=None):
    """Rows, with None at each epoch's end. `states` gets the state before each of them."""
    events = []
    while events.count(None) < epochs:
        if states is not None:
            states.append(json.loads(json.dumps(iterator.state_dict())))
        row = next(iterator, None)
        events.append(row and exact(row))
    return events


def check_resume(make, *, every_step):
    """Save at every step of one run. Each state must give the rest of that run, in a pipeline made anew."""
    states = []
    with make(2) as iterator:
        events = trace(iterator, EPOCHS, states)

    def check(step, workers):
        with make(workers) as iterator:
            iterator.load_state_dict(states[step])
            again = []
            assert trace(iterator, events[step:].count(None), again) == events[step:], (step, states[step])
        return again

    with debug_mode():
        for step in range(0, len(events), 1 if every_step else len(events) // 12 + 1):
            check(step, None)
    for workers, step in [(1, len(events) // 3), (3, len(events) * 2 // 3)]:
        later = check(step, workers)
        states[step + len(later) // 2] = later[len(later) // 2]  # a state saved by a run that was itself resumed
        check(step + len(later) // 2, 2)


@examples(30)
@given(recipe=pipelines.recipes(24), seeded=st.booleans())
def test_a_state_saved_at_any_step_gives_the_rest_of_the_run(tmp_path, recipe, seeded):
    ds.config.set_seed(7 if seeded else 5489)
    check_resume(lambda workers: iterate(pipelines.build(recipe, tmp_path, workers)), every_step=True)


@examples(20)
@given(recipe=pipelines.recipes(500), mode=st.sampled_from(ds.ErrorSamplesMode))
def test_longer_runs_resume_too_in_every_error_mode(tmp_path, recipe, mode):
    ds.config.set_error_samples_mode(mode)
    check_resume(lambda workers: iterate(pipelines.build(recipe, tmp_path, workers)), every_step=False)
