"""A real Ray on loopback, with the dashboard and usage reporting off."""

import dataclasses
import gc
import os
import tempfile
import threading

import psutil
import pytest
from support import eventually, gone

import streamlib as ds
from streamlib._base import settings

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, it makes every address 127.0.0.1
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="module", autouse=True)
def own_folder():
    """For Ray's sockets, which need a short path, its logs and its token. Nothing may outlive the module."""
    before = set(psutil.Process().children(recursive=True))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("HOME", folder)
        yield
        eventually(lambda: all(map(gone, set(psutil.Process().children(recursive=True)) - before)))


@pytest.fixture(scope="module")
def cluster(own_folder):
    """Two nodes of one CPU each, which this process has joined."""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=True)
    try:
        for _ in range(2):
            cluster.add_node(
                num_cpus=1, object_store_memory=200 << 20, node_ip_address="127.0.0.1", include_dashboard=False
            )
        ray.init(cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(autouse=True)
def clean_slate(request):
    """Every test starts on Ray with the default settings, and must leave no pool, local worker or task behind."""
    if "cluster" in request.fixturenames:
        request.getfixturevalue("cluster")
    before, processes = dataclasses.replace(settings.current), set(psutil.Process().children())
    ds.config.set_backend("ray")
    yield
    vars(settings.current).update(vars(before))
    if _pools():
        gc.collect()  # a caught exception's traceback may hold an iterator in a cycle
    eventually(lambda: not _pools() and not _tasks())
    own = psutil.Process().cmdline()
    assert [each for each in set(psutil.Process().children()) - processes if each.cmdline() == own] == []


def _pools():
    return [thread for thread in threading.enumerate() if thread.name == "streamlib pool"]


def _tasks():
    """A Ray worker's title names the task that it runs."""
    workers = set(psutil.Process().children(recursive=True))
    titled = psutil.process_iter(["cmdline"])
    return [each for each in titled if each in workers and "streamlib_task" in " ".join(each.info["cmdline"] or [])]


@pytest.fixture
def running_tasks():
    return _tasks
