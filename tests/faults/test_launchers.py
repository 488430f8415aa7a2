"""Which rows and how many CPUs a rank gets, under each launcher's variables. Process groups are in with_torch."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from support import numbers, values

import streamlib as ds

# The second of four ranks, all on one machine. Under msrun and Lightning, only the master's address says so.
SBATCH = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0, "SLURM_TASKS_PER_NODE": 4}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 1, "SLURM_STEP_TASKS_PER_NODE": 4, "SLURM_NODEID": 0}
ONE_TASK = SRUN | {"SLURM_STEP_NUM_TASKS": 1, "SLURM_PROCID": 0, "SLURM_STEP_TASKS_PER_NODE": 1}
TORCHRUN = {"WORLD_SIZE": 4, "RANK": 1, "LOCAL_WORLD_SIZE": 4, "LOCAL_RANK": 1}
OPEN_MPI = {"OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}
LAUNCHERS = {
    "Lightning": {"WORLD_SIZE": 4, "NODE_RANK": 0, "LOCAL_RANK": 1, "MASTER_ADDR": "127.0.0.1"},
    "msrun": {"MS_WORKER_NUM": 4, "MS_ROLE": "MS_WORKER", "RANK_ID": 1, "MS_SCHED_HOST": "127.0.0.1"},
    "Paddle": {"PADDLE_TRAINERS_NUM": 4, "PADDLE_TRAINER_ID": 1, "PADDLE_LOCAL_SIZE": 4},
    "srun": SRUN,
    "srun with only WORLD_SIZE exported": SRUN | {"WORLD_SIZE": 4},
    "srun with NODE_RANK exported too": SRUN | {"WORLD_SIZE": 4, "NODE_RANK": 1},
    "Open MPI": OPEN_MPI,
    "MPICH": {"PMI_SIZE": 4, "PMI_RANK": 1, "MPI_LOCALNRANKS": 4},
    "torchrun in srun": ONE_TASK | TORCHRUN,
    "mpirun in srun": ONE_TASK | OPEN_MPI,
}


@pytest.fixture
def launch(monkeypatch):
    """Sets variables, on a machine of 32 CPUs. The rank may be bound to fewer, and so may its launcher."""

    def launch(variables, bound=32, launcher=32):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launcher if pid else bound)))
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return launch


def default_workers():
    return ds.config.get_num_parallel_workers()


def test_the_default_is_at_most_32_workers(launch):
    launch({}, bound=96, launcher=96)
    assert default_workers() == 32


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_shard_and_the_cpu_share_follow_the_launcher(launch, launcher):
    launch(LAUNCHERS[launcher])
    warnings.simplefilter("error")
    assert (values(numbers(8).shard()), default_workers()) == ([1, 5], 8)


@pytest.mark.parametrize(
    "variables", [SBATCH, ONE_TASK, {"MS_WORKER_NUM": 4, "MS_ROLE": "MS_SCHED"}, {"WORLD_SIZE": 1, "NODE_RANK": 0}]
)
def test_sbatch_alone_is_no_launcher(launch, variables):
    launch(variables, bound=12)
    warnings.simplefilter("error")
    assert (values(numbers(3).shard()), default_workers()) == ([0, 1, 2], 12)


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        (SRUN | {"SLURM_PTY_PORT": 1, "SLURM_PROCID": 0}, "--pty"),
        (ONE_TASK | {"WORLD_SIZE": 8}, "WORLD_SIZE is 8"),
        (SRUN | {"WORLD_SIZE": 8}, "SLURM_STEP_NUM_TASKS is 4"),
        (LAUNCHERS["Lightning"] | {"NODE_RANK": 1}, "RANK is not"),
        ({"MS_WORKER_NUM": 4, "MS_ROLE": "MS_WORKER"}, "RANK_ID"),
    ],
)
def test_a_rank_in_doubt_gets_one_warning(launch, variables, phrase):
    launch(variables)
    dataset = numbers(3).shard()
    with pytest.warns(ds.PipelineWarning, match=f"all the rows.*{phrase}") as caught:
        assert values(dataset) == values(dataset) == [0, 1, 2]
    assert [each.category for each in caught].count(ds.PipelineWarning) == 1


def test_a_launchers_bad_numbers_are_refused(launch):
    launch(OPEN_MPI | {"OMPI_COMM_WORLD_RANK": 4})
    with pytest.raises(ValueError, match="OMPI_COMM_WORLD_SIZE is '4' and OMPI_COMM_WORLD_RANK is '4'"):
        numbers(3).shard()


@pytest.mark.parametrize(("bound", "launcher", "share"), [(8, 32, 8), (16, 32, 8), (4, 32, 4), (12, 12, 3), (2, 2, 1)])
def test_the_cpus_of_a_bound_rank_are_divided_once(launch, bound, launcher, share):
    launch(TORCHRUN, bound, launcher)
    assert default_workers() == share


@pytest.mark.parametrize(("node", "share"), [(0, 4), (1, 4), (2, 8)])
def test_the_cpus_are_divided_by_sruns_tasks_on_this_node(launch, node, share):
    launch(SRUN | {"SLURM_STEP_NUM_TASKS": 20, "SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": node})
    assert default_workers() == share


@pytest.mark.parametrize(
    ("membership", "folder"),
    [
        ("4:memory:/\n3:cpu,cpuacct:/job/step\n0::/\n", "cpu/job/step"),
        ("3:cpu,cpuacct:/job/step\n", "cpu,cpuacct/job"),
        ("3:cpu:/docker/1f/job\n", "cpu/job"),  # a container, which sees its own group as the root
    ],
)
def test_a_nested_cgroup_v1_quota_limits_the_cpus(launch, monkeypatch, membership, folder):
    files = {
        "/proc/self/cgroup": membership,
        f"/sys/fs/cgroup/{folder}/cpu.cfs_quota_us": "1200000\n",
        f"/sys/fs/cgroup/{folder}/cpu.cfs_period_us": "100000\n",
    }
    read = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path: files.get(str(path)) or read(path))
    launch({})
    assert default_workers() == 12
    launch(TORCHRUN, bound=8)
    assert default_workers() == 3


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="MPI is not installed")
def test_shard_under_a_real_mpirun():
    program = "import streamlib as ds; print([int(x) for x, in ds.GeneratorDataset(lambda: range(4), 'x').shard()])"
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowed |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    shown = subprocess.check_output(["mpirun", "-n", "2", sys.executable, "-c", program], env=os.environ | allowed)
    assert sorted(re.findall(rb"\[.*?\]", shown)) == [b"[0, 2]", b"[1, 3]"]
