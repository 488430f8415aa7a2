"""The page for PyTorch users and the DistributedDataParallel example run as they are written."""

import runpy
import subprocess
import sys

import pytest
import torch
from test_docs import DOCTESTS, ROOT, code, needs_torch, run_doctest, run_page
from torchrun import torchrun


def test_the_pages_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(code(ROOT / "docs/recipes/pytorch.md"))
    assert runpy.run_path("page.py")["batch"]["label"].dtype == torch.int64


def test_the_trainers_page_runs(tmp_path):
    (tmp_path / "page.py").write_text(code(ROOT / "docs/recipes/trainers.md"))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "PipelineWarning" not in done.stderr, done.stderr


@pytest.mark.parametrize("name", [name for name in DOCTESTS if needs_torch(name)])
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_doctest(name)


def test_the_readmes_code_runs(tmp_path):
    assert "pool of" in run_page(ROOT / "README.md", tmp_path)


def training(checkpoint):
    return torchrun(2, ROOT / "docs/examples/ddp.py", checkpoint, stdout=subprocess.PIPE)


def finished(checkpoint):
    with training(checkpoint) as job:
        lines = job.stdout.readlines()
        assert job.wait() == 0
    return lines, torch.load(checkpoint, weights_only=True)


def test_two_ranks_that_are_killed_in_mid_epoch_end_with_the_same_weights(tmp_path):
    lines, whole = finished(tmp_path / "whole.pt")
    with training(tmp_path / "cut.pt") as job:
        assert any("in epoch 1" in line for line in job.stdout)
    cut = torch.load(tmp_path / "cut.pt", weights_only=True)
    assert cut["step"] < whole["step"] == 8 * 64 and 0 < cut["loader"]["position"] < 64
    later, resumed = finished(tmp_path / "cut.pt")
    assert later == lines[cut["step"] // 25 :]
    torch.testing.assert_close(resumed["network"], whole["network"], rtol=0, atol=0)
    assert not torch.equal(cut["network"]["0.weight"], whole["network"]["0.weight"])
