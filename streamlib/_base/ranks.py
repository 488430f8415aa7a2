"""Which rank of a training run this process is, and so which shard it reads."""

import os
import sys
from typing import Any, NamedTuple

from . import checks


class Shard(NamedTuple):
    shards: int
    number: int
    tail: str  # what happens to the rows that do not divide evenly: "pad", "drop" or "keep"


def asked_shard(num_shards: Any, shard_id: Any, tail: Any) -> Shard:
    tail = checks.choice("tail", tail, ["pad", "drop", "keep"])
    return Shard(*(checks.shard(num_shards, shard_id) or _of_this_process()), tail)


def _of_this_process() -> tuple[int, int]:
    size, rank = os.environ.get("WORLD_SIZE"), os.environ.get("RANK")
    if size is None and rank is None:
        group = sys.modules.get("torch.distributed")  # ranks that were started without torchrun
        joined = group is not None and group.is_available() and group.is_initialized()
        return (group.get_world_size(), group.get_rank()) if group and joined else (1, 0)
    if not (size and rank and size.strip().isdecimal() and rank.strip().isdecimal() and int(rank) < int(size)):
        size, rank = ("not set" if text is None else repr(text) for text in (size, rank))
        raise ValueError(
            f"shard() needs whole numbers with 0 <= RANK < WORLD_SIZE in the environment, but WORLD_SIZE is {size} and "
            f"RANK is {rank}. Set both as torchrun does, or pass num_shards and shard_id."
        )
    return int(size), int(rank)
