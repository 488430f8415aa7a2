"""Which rank of a training run this process is, and so which shard it reads and how many ranks share its machine.

A live process group decides. Without one, the variables of the launcher do.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import checks


class Shard(NamedTuple):
    shards: int
    number: int
    tail: str  # what happens to the rows that do not divide evenly: "pad", "drop" or "keep"


class Rank(NamedTuple):
    size: int
    number: int
    doubt: str = ""  # why the numbers may be wrong


class _Launcher(NamedTuple):
    """The names of its variables."""

    size: str
    rank: str
    local_size: str


# The inner first, as srun may start mpirun, and either may start one of the others.
_TORCHRUN, _MSRUN, *_, _SRUN = _LAUNCHERS = [
    _Launcher("WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE"),
    _Launcher("MS_WORKER_NUM", "RANK_ID", ""),
    _Launcher("PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_ID", "PADDLE_LOCAL_SIZE"),
    _Launcher("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    _Launcher("PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    _Launcher("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_TASKS_PER_NODE"),  # sbatch sets none of a step's
]
_RANK_VARIABLES = [launcher.rank for launcher in _LAUNCHERS] + ["LOCAL_RANK"]


def asked_shard(num_shards: Any, shard_id: Any, tail: Any) -> tuple[Shard, Rank | None]:
    """The shard and, if the user has not given its numbers, the rank that they are from."""
    tail = checks.choice("tail", tail, ["pad", "drop", "keep"])
    if given := checks.shard(num_shards, shard_id):
        return Shard(*given, tail), None
    rank = in_group() or _launched()
    return Shard(rank.size, rank.number, tail), rank


def in_group() -> Rank | None:
    """This process's place in torch's default process group, if there is one."""
    group = sys.modules.get("torch.distributed")
    if group and hasattr(group, "is_initialized") and group.is_initialized():
        return Rank(group.get_world_size(), group.get_rank())
    return None


def world_size() -> int:
    with suppress(ValueError):
        if not (rank := in_group() or _launched()).doubt:
            return rank.size
    return _number("WORLD_SIZE") or 1


def _launched() -> Rank:
    variables = os.environ
    unranked = _number("WORLD_SIZE") if "RANK" not in variables else None  # then another launcher must agree with it
    if unranked and _number("NODE_RANK") == 0 and "LOCAL_RANK" in variables:  # Lightning's launcher
        return _read("WORLD_SIZE", "LOCAL_RANK")
    for launcher in _LAUNCHERS:
        if launcher.size in variables and launcher.rank in variables:
            rank = _read(launcher.size, launcher.rank)
            if launcher is _SRUN and rank.size > 1 and "SLURM_PTY_PORT" in variables:
                return Rank(1, 0, f"srun has started {rank.size} tasks with --pty, which is usually for one shell")
            if unranked and unranked > rank.size:
                return Rank(1, 0, f"WORLD_SIZE is {unranked}, but RANK is not set, and {launcher.size} is {rank.size}")
            return rank
        if launcher is _MSRUN and launcher.size in variables and variables.get("MS_ROLE") == "MS_WORKER":
            return Rank(1, 0, "msrun had not set RANK_ID, which takes --node_rank or mindspore.communication.init()")
    if unranked and "NODE_RANK" in variables:
        doubt = "WORLD_SIZE and NODE_RANK are set, but RANK is not, and there is no process group"
        return Rank(1, 0, doubt if unranked > 1 else "")
    return _read("WORLD_SIZE", "RANK") if "WORLD_SIZE" in variables or "RANK" in variables else Rank(1, 0)


def _read(size_name: str, rank_name: str) -> Rank:
    size, rank = _number(size_name), _number(rank_name)
    if size is None or rank is None or rank >= size:
        found = [repr(os.environ[name]) if name in os.environ else "not set" for name in (size_name, rank_name)]
        raise ValueError(
            f"shard() needs whole numbers with 0 <= {rank_name} < {size_name} in the environment, but {size_name} is "
            f"{found[0]} and {rank_name} is {found[1]}. Set both as a launcher does, or pass num_shards and shard_id."
        )
    return Rank(size, rank)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


def on_this_machine() -> int:
    """How many ranks run here: as the launcher says, or else as far as can be told."""
    if told := _number(_TORCHRUN.local_size):
        return told
    if (size := world_size()) == 1:
        return 1
    for launcher in _LAUNCHERS:
        told = _slurm_tasks_here() if launcher is _SRUN else _number(launcher.local_size)
        if told and _number(launcher.size) == size:
            return told
    master = os.environ.get("MASTER_ADDR") or os.environ.get("MS_SCHED_HOST") or ""
    if master.startswith("127.") or master in ("localhost", "::1"):
        return size
    if (nodes := _number("WORLD_SIZE")) and nodes < size:  # as scripts that call `mp.spawn` use it
        return size // nodes
    torch = sys.modules.get("torch")
    return min(size, _siblings() or (torch and torch.cuda.device_count()) or 1)


def _slurm_tasks_here() -> int | None:
    """From a list such as `4(x2),3`, which has a number for each node."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(_SRUN.local_size, ""))
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    return tasks[min(_number("SLURM_NODEID") or 0, len(tasks) - 1)] if tasks else None


def _siblings() -> int:
    """How many children its parent has, if `multiprocessing` has started this process."""
    standard = sys.modules.get("multiprocessing")
    with suppress(OSError):
        if parent := standard and standard.parent_process():
            return len(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split())
    return 0


def launcher_pid() -> int:
    """The nearest ancestor that is not a part of this rank, as a shell script around it would be."""
    own, pid = (
        {os.fsencode(f"{name}={os.environ[name]}") for name in _RANK_VARIABLES if name in os.environ},
        os.getppid(),
    )
    with suppress(OSError):
        while own and own <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid
