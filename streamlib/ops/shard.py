"""shard: one rank's part of a stream."""

import os
from typing import Any, NamedTuple

from .. import checks
from ..graph import Node
from .deal import Deal


class Shard(NamedTuple):
    shards: int
    number: int
    tail: str  # what happens to the rows that do not divide evenly: "pad", "drop" or "keep"


def asked(num_shards: Any, shard_id: Any, tail: Any) -> Shard:
    found = checks.shard(num_shards, shard_id) or (int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0)))
    return Shard(*found, tail)


def sharded(node: Node, shard: Shard) -> Node:
    return Node(Deal(shard.shards, shard.number, padded=shard.tail == "pad"), (node,))
