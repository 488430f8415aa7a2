"""The slow functions here sleep, so that they are the bottleneck on any machine."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import numbers, values

import streamlib as ds


def slow(x):
    time.sleep(0.02)
    return x


def quick(x):
    return x


def slow_rows():
    return map(slow, range(30))


@pytest.mark.parametrize(
    ("make", "bottleneck", "advice"),
    [
        (lambda: numbers(60).map(quick).map(slow).batch(2), "map(slow)", "make it faster"),
        (lambda: numbers(60).map([quick, slow, quick]).shuffle(2).map(quick), "slow in map(quick, slow, quick)", ""),
        (lambda: numbers(30).map(slow, num_parallel_workers=1).map(quick), "map(slow)", "in one process"),
        (lambda: numbers(30).map(slow, python_multiprocessing=False).batch(2), "map(slow)", "in one process"),
        (lambda: ds.GeneratorDataset(slow_rows, "x").map(quick).batch(3), "GeneratorDataset(slow_rows)", "in one"),
        (lambda: numbers(30).zip(numbers(30).rename("x", "y").filter(lambda y: slow(True))), "filter(<lambda>)", ""),
    ],
)
def test_the_bottleneck_is_named_down_to_the_users_function(make, bottleneck, advice):
    report = ds.profile(make(), seconds=100)
    assert report.bottleneck == bottleneck and advice in report.advice and bottleneck in str(report)
    assert report.rows == len(values(make()))
    assert sum(step.share for step in report.steps) == pytest.approx(1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_fused_steps_are_counted_apart_and_the_timeline_has_every_process(tmp_path, method):
    ds.config.set_multiprocessing_start_method(method)
    dataset = numbers(40).map(lambda x: time.sleep(0.02) or x, num_parallel_workers=2).filter(lambda x: x < 10).batch(5)
    report = ds.profile(dataset, seconds=100)
    steps = {step.name: (step.where, step.rows) for step in report.steps}
    assert [steps[name] for name in ("map(<lambda>)", "filter(<lambda>)", "batch(5)")] == [
        ("pool 1", 40),
        ("pool 1", 10),
        ("producer 1", 2),
    ]
    assert [ring.writer for ring in report.rings] == ["pool 1", "producer 1"]
    assert report.rings[0].empty_seconds > 0 and report.peak_memory > 10e6
    report.write_timeline(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert sorted(event["args"]["name"] for event in events if event["ph"] == "M") == [
        "calling thread",
        "pool 1",
        "pool 1",
        "producer 1",
    ]
    assert sum(event["args"]["rows"] for event in events if event["name"] == "map(<lambda>)") == 40


def test_under_a_slow_trainer_the_ring_is_full_and_an_endless_run_stops():
    report = ds.profile(numbers(9).repeat().map(quick), seconds=1, step_seconds=0.1)
    (ring,) = report.rings
    assert 1 <= report.rows <= 12 and ring.full_seconds > ring.empty_seconds


def test_a_live_iterator_knows_how_long_the_trainer_has_waited():
    with numbers(5).map(slow, python_multiprocessing=False).create_dict_iterator() as iterator:
        assert iterator.wait_seconds == 0
        list(iterator)
        assert iterator.wait_seconds >= 5 * 0.02


def test_the_tool_sweeps_worker_counts(tmp_path):
    (tmp_path / "train.py").write_text(
        "import streamlib as ds\ndef data(): return ds.NumpySlicesDataset([1, 2]).map(abs)"
    )
    tool = Path(__file__).parents[1] / "tools" / "profile_pipeline.py"
    command = [sys.executable, tool, "train.py:data", "--workers", "1,3", "--timeline", "out.json"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "  1 workers:" in printed and "  3 workers:" in printed and "map(abs)" in printed
    assert json.loads((tmp_path / "out.json").read_text())["traceEvents"]
