"""The slow functions here sleep, so that they are the bottleneck on any machine."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import debug_mode, exact, numbers, rows, values

import streamlib as ds
from streamlib import slots, vision
from streamlib.transforms import Compose, RandomApply, RandomOrder


def slow(x):
    time.sleep(0.02)
    return x


def quick(x):
    return x


def slow_rows():
    return map(slow, range(30))


class SlowOrder:
    def __iter__(self):
        return slow_rows()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "bottleneck", "advice"),
    [
        (lambda: numbers(60).map(quick).map(slow).batch(2), "map(slow)", "make it faster"),
        (lambda: numbers(60).map([quick, slow, quick]).shuffle(2).map(quick), "slow in map(quick, slow, quick)", ""),
        (lambda: numbers(30).map(slow, num_parallel_workers=1).map(quick), "map(slow)", "in one process"),
        (lambda: numbers(30).map(slow, python_multiprocessing=False).batch(2), "map(slow)", "drop python_multi"),
        (lambda: ds.GeneratorDataset(slow_rows, "x").map(quick).batch(3), "GeneratorDataset(slow_rows)", "yield"),
        (lambda: ds.NumpySlicesDataset(np.arange(30), sampler=SlowOrder()), "sampler(SlowOrder)", "make it faster."),
        (lambda: numbers(30).batch(lambda _: slow(1)), "batch(<lambda>)", "make it faster."),
        (lambda: numbers(60).map(Compose([quick, RandomApply([slow], 1)])), "slow in map(Compose)", ""),
        (lambda: numbers(60).map(lambda x: x).map(lambda x: slow(x)), "map(<lambda>) #2", ""),
        (lambda: numbers(30).zip(numbers(30).rename("x", "y").filter(lambda y: slow(True))), "filter(<lambda>)", ""),
    ],
)
def test_the_bottleneck_is_named_down_to_the_users_function(make, bottleneck, advice):
    report = ds.profile(make(), seconds=100)
    assert report.bottleneck == bottleneck and advice in report.advice and bottleneck in str(report)
    assert report.rows == len(values(make()))
    assert sum(step.share for step in report.steps) == pytest.approx(1)


@pytest.mark.slow_except("fork")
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


def test_a_pool_that_branches_share_is_listed_once():
    report = ds.profile(ds.mix([numbers(9).map(quick, num_parallel_workers=2) for _ in range(3)]), seconds=100)
    assert [(step.where, step.rows) for step in report.steps if "map" in step.name] == [("pool 1", 9)] * 3
    assert [ring.writer for ring in report.rings].count("pool 1") == 1


def test_under_a_slow_trainer_the_ring_is_full_and_an_endless_run_stops():
    report = ds.profile(numbers(9).repeat().map(quick), seconds=1, step_seconds=0.1)
    (ring,) = report.rings
    assert 1 <= report.rows <= 12 and ring.full_seconds > ring.empty_seconds


@pytest.mark.slow
def test_advice_names_no_worker_count_where_none_would_help(tmp_path):
    with debug_mode():
        assert "leave debug mode" in ds.profile(numbers(10).map(slow)).advice
    (tmp_path / "part").write_text("1 1\n")
    dataset = slots.QueueDataset()
    dataset.init(use_var=[slots.Slot("x", "int64")], pipe_command="sleep 1; cat")
    dataset.set_filelist([str(tmp_path / "part")])
    assert "make the command faster" in ds.profile(dataset, seconds=100).advice


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: numbers(9).repeat().filter(lambda x: slow(False)),
        lambda: numbers(9).repeat().filter(lambda x: slow(True)).shuffle(10**6),
        lambda: ds.GeneratorDataset(slow_rows, "x").repeat().shuffle(10**6),
    ],
)
@pytest.mark.parametrize("debug", [False, True])
def test_a_run_ends_in_time_though_no_row_comes(make, debug):
    ds.config.set_debug_mode(debug)
    report = ds.profile(make(), seconds=1)
    assert report.rows == 0 and report.advice.startswith("No row has come out.")
    assert report.bottleneck in ("filter(<lambda>)", "GeneratorDataset(slow_rows)")


@pytest.mark.parametrize("kept", [0, 1])
def test_the_wait_for_the_end_of_the_data_counts(kept):
    report = ds.profile(numbers(20).filter(lambda x: slow(x) < kept, num_parallel_workers=1), seconds=100)
    assert report.rows == kept and report.seconds >= 20 * 0.02
    assert report.peak_memory > 10e6 and "keeps up" not in report.advice


def test_a_profile_that_fails_leaves_nothing_to_the_next(tmp_path):
    with pytest.raises(ds.PipelineError, match="ZeroDivisionError"):
        ds.profile(numbers(5).skip(1).take(3).map(quick).map(lambda x: 1 // 0, python_multiprocessing=False))
    report = ds.profile(numbers(7))
    assert {step.rows for step in report.steps} == {7}
    report.write_timeline(tmp_path / "timeline.json")


@pytest.mark.slow
def test_a_ring_whose_writers_lack_input_is_not_full():
    report = ds.profile(ds.GeneratorDataset(slow_rows(), "x").map(quick), seconds=100)
    assert report.rings[0].full_seconds + report.steps[0].seconds <= report.seconds
    report = ds.profile(numbers(60).map(slow) + numbers(1).map(quick), seconds=100)
    assert report.rings[-1].full_seconds + report.rings[0].empty_seconds <= report.seconds


@pytest.mark.slow_except("fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_transforms_are_timed_apart_and_give_the_same_rows(tmp_path, method):
    ds.config.set_seed(1)
    ds.config.set_multiprocessing_start_method(method)
    images = np.random.RandomState(0).randint(0, 256, (20, 8, 8, 3), np.uint8)
    flips = [vision.RandomHorizontalFlip(), vision.RandomVerticalFlip()]
    run = [Compose([*flips, vision.RandomResizedCrop(6)]), RandomOrder([*flips, quick]), vision.ToTensor()]
    profiled, plain = (ds.NumpySlicesDataset(images).map(run).cache(tmp_path / name) for name in "ab")
    steps = {step.name.partition(" in ")[0]: step.rows for step in ds.profile(profiled, seconds=100).steps}
    assert steps["RandomResizedCrop"] == steps["quick"] == 20
    assert exact(rows(profiled)) == exact(rows(plain))


def test_a_live_iterator_knows_how_long_the_trainer_has_waited():
    with numbers(5).map(slow, python_multiprocessing=False).create_dict_iterator() as iterator:
        assert iterator.wait_seconds == 0
        list(iterator)
        assert iterator.wait_seconds >= 5 * 0.02


@pytest.mark.slow
def test_the_tool_sweeps_worker_counts(tmp_path):
    (tmp_path / "train.py").write_text(
        "import argparse, streamlib as ds\nargparse.ArgumentParser().parse_args()\n"
        "def data(): return ds.NumpySlicesDataset([1, 2]).map(abs)"
    )
    tool = Path(__file__).parents[2] / "tools" / "profile_pipeline.py"
    command = [sys.executable, tool, "train.py:data", "--workers", "1,3", "--timeline", "out.json"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "  1 workers:" in printed and "  3 workers:" in printed and "map(abs)" in printed
    assert json.loads((tmp_path / "out.json").read_text())["traceEvents"]
