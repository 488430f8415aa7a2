"""The cluster that streamlib starts when the program has joined none."""

import re
from pathlib import Path

import psutil
from support import eventually, gone, started

PAGE = Path(__file__).parents[2] / "docs/recipes/ray.md"


def test_the_manuals_code_runs_on_a_cluster_that_ends_with_the_program(tmp_path):
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE))
    program = f"""
import random
signal.signal(signal.SIGTERM, handler := lambda *_: None)
del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
from ray._private import services
services.node_ip_address_from_perspective = lambda *_: sys.exit("Ray looked for this machine's network address")
{code}
import ray
assert signal.getsignal(signal.SIGTERM) is handler
assert random.getstate() == random.Random(1).getstate()
assert not ray.init(ignore_reinit_error=True).dashboard_url
assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
left_open = ds.NumpySlicesDataset(np.arange(10**5)).map(lambda x: time.sleep(0.01) or x).create_tuple_iterator()
next(left_open)
print("ready")
input()
"""
    with started(tmp_path, program) as process:
        assert "ready\n" in iter(process.stdout.readline, ""), process.stderr.read()
        family = psutil.Process(process.pid).children(recursive=True)
        assert "raylet" in [each.name() for each in family]
        sockets = [each for member in family if not gone(member) for each in member.net_connections()]
        hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
        assert hosts == {"127.0.0.1"}
        _, errors = process.communicate("\n", timeout=100)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    eventually(lambda: all(map(gone, family)))


def test_the_cluster_outlives_the_thread_that_started_it_but_not_the_program(tmp_path):
    program = """
        import random
        from concurrent.futures import ThreadPoolExecutor
        ds.config.set_backend("ray")
        dataset = ds.NumpySlicesDataset(np.arange(10)).map(lambda x: x + 1)
        state = random.getstate()
        with ThreadPoolExecutor() as threads:
            threads.submit(list, dataset).result()
        assert random.getstate() == state
        print("ended")
        input()
        print(sum(int(x) for (x,) in dataset))
    """
    with started(tmp_path, program) as process:
        assert "ended\n" in iter(process.stdout.readline, ""), process.stderr.read()
        family = psutil.Process(process.pid).children(recursive=True)
        said, errors = process.communicate("\n", timeout=60)
    assert (process.returncode, said.split()[-1:]) == (0, ["55"]), errors
    eventually(lambda: all(map(gone, family)))


def test_the_folder_in_which_the_cluster_started_may_be_deleted(tmp_path):
    program = """
        ds.config.set_backend("ray")
        dataset = ds.NumpySlicesDataset(np.arange(10)).map(lambda x: time.sleep(0.2) or x)
        os.mkdir("first")
        os.chdir("first")
        list(dataset)
        os.chdir("..")
        os.rmdir("first")
        print(sum(int(x) for (x,) in dataset))
    """
    with started(tmp_path, program) as process:
        said, errors = process.communicate(timeout=100)
    assert (process.returncode, said.split()[-1:]) == (0, ["45"]), errors


def test_shutting_ray_down_under_an_iterator_is_an_error_and_starts_no_other(tmp_path):
    program = """
        import ray
        ds.config.set_backend("ray")
        iterator = ds.NumpySlicesDataset(np.arange(10**5)).map(lambda x: time.sleep(0.01) or x).create_tuple_iterator()
        next(iterator)
        ray.shutdown()
        try:
            list(iterator)
        except ds.PipelineError as error:
            print(error, ray.is_initialized())
    """
    with started(tmp_path, program) as process:
        said, errors = process.communicate(timeout=100)
    assert process.returncode == 0, errors
    assert re.search(r"Ray was shut down while .* False", said)
