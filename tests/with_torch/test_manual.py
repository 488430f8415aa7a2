"""The page for PyTorch users and the DistributedDataParallel example run as they are written."""

import contextlib
import os
import runpy
import socket
import subprocess
import sys

import psutil
import pytest
import torch
from support import eventually, gone
from test_docs import DOCTESTS, ROOT, code, needs_torch, run_doctest, run_page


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


@contextlib.contextmanager
def torchrun(checkpoint):
    """On leaving, all that still runs gets SIGKILL, but for the loaders' workers, which must end by themselves."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, ROOT / "docs/examples/ddp.py", checkpoint]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                family = job.children(recursive=True)
                for process in [*job.children(), job]:
                    process.kill()
                eventually(lambda: all(map(gone, family)))


def finished(checkpoint):
    with torchrun(checkpoint) as job:
        lines = job.stdout.readlines()
        assert job.wait() == 0
    return lines, torch.load(checkpoint, weights_only=True)


def test_two_ranks_that_are_killed_in_mid_epoch_end_with_the_same_weights(tmp_path):
    lines, whole = finished(tmp_path / "whole.pt")
    with torchrun(tmp_path / "cut.pt") as job:
        assert any("in epoch 1" in line for line in job.stdout)
    cut = torch.load(tmp_path / "cut.pt", weights_only=True)
    assert cut["step"] < whole["step"] == 8 * 64 and 0 < cut["loader"]["position"] < 64
    later, resumed = finished(tmp_path / "cut.pt")
    assert later == lines[cut["step"] // 25 :]
    torch.testing.assert_close(resumed["network"], whole["network"], rtol=0, atol=0)
    assert not torch.equal(cut["network"]["0.weight"], whole["network"]["0.weight"])
