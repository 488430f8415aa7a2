"""The promise of the same bytes, and exact resume, on random pipelines."""

import os

import pipelines
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from resuming import EPOCHS, check_resume, trace
from support import debug_mode, exact

import streamlib as ds

EFFORT = int(os.environ.get("STREAMLIB_TEST_EFFORT", 1))  # multiplies the number of examples

pytestmark = [
    pytest.mark.timeout(600 * EFFORT),
    pytest.mark.filterwarnings("ignore:.*may keep state", "ignore:Each of the"),
]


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


@pytest.mark.slow
@examples(30)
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


@pytest.mark.slow
@examples(12)
@given(recipe=pipelines.recipes(24), seeded=st.booleans())
def test_a_state_saved_at_any_step_gives_the_rest_of_the_run(tmp_path, recipe, seeded):
    ds.config.set_seed(7 if seeded else 5489)
    assume(len(pipelines.build(recipe, tmp_path, 2).dataset) <= 20)  # the work grows with the square of it
    check_resume(lambda workers: iterate(pipelines.build(recipe, tmp_path, workers)), every_step=True)


@pytest.mark.slow
@examples(8)
@given(recipe=pipelines.recipes(500), mode=st.sampled_from(ds.ErrorSamplesMode))
def test_longer_runs_resume_too_in_every_error_mode(tmp_path, recipe, mode):
    ds.config.set_error_samples_mode(mode)
    check_resume(lambda workers: iterate(pipelines.build(recipe, tmp_path, workers)), every_step=False)


each_source_and_step = pytest.mark.parametrize(
    "recipe",
    [((source, 5), [("random map", 1)]) for source in pipelines.SOURCES]
    + [(("indexable", 9), [("random map", 1), (step, 2), ("random map", 1)]) for step in pipelines.STEPS],
    ids=lambda recipe: recipe[1][1][0] if len(recipe[1]) > 1 else recipe[0][0],
)


@each_source_and_step
def test_each_source_and_step_gives_the_same_bytes_in_workers_and_resumes(tmp_path, recipe):
    ds.config.set_seed(7)
    states = []
    with iterate(pipelines.build(recipe, tmp_path, 2)) as iterator:
        events = trace(iterator, EPOCHS, states)
    for step in (0, len(events) // 3, len(events) * 3 // 4):
        with debug_mode(), iterate(pipelines.build(recipe, tmp_path, None)) as iterator:
            iterator.load_state_dict(states[step])
            assert trace(iterator, events[step:].count(None)) == events[step:], step


@pytest.mark.slow
@each_source_and_step
def test_each_source_and_step_resumes_at_every_step(tmp_path, recipe):
    """Whatever the random pipelines happen to hold."""
    check_resume(lambda workers: iterate(pipelines.build(recipe, tmp_path, workers)), every_step=True)
