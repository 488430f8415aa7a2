"""The workers of a pool share the cores among their tokenizers' threads."""

import os

import pytest

import streamlib as ds

NAMES = "RAYON_NUM_THREADS", "TOKENIZERS_PARALLELISM"


def seen(workers):
    rows = ds.NumpySlicesDataset({"x": [0]}, num_parallel_workers=1)
    (row,) = rows.map(
        lambda _: " ".join(os.environ.get(name, "-") for name in NAMES), "x", num_parallel_workers=workers
    )
    return row[0].item().split()


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)


def test_two_workers_get_half_each():
    half = max(len(os.sched_getaffinity(0)) // 2, 1)
    assert seen(2) == [str(half), "true" if half > 1 else "false"]


def test_a_lone_worker_keeps_all():
    assert seen(1) == ["-", "-"]


def test_the_users_choice_stays(monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "5")
    assert seen(2) == ["5", "-"]
