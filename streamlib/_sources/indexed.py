"""The arguments that all indexable sources share."""

from typing import Any

from streamlib._api.dataset import Dataset
from streamlib._api.samplers import DistributedSampler, RandomSampler, SequentialSampler
from streamlib._api.sampling import sampled
from streamlib._base import checks
from streamlib._graph.node import Node
from streamlib._ops.read import Read

from .files.listing import Shuffle


class SamplerConflict(ValueError, RuntimeError):
    """MindSpore raises the one for Python sources and the other for folders."""


class IndexedDataset(Dataset):
    def __init__(
        self,
        read: Read,
        sampler: Any,
        num_samples: int | None,
        shuffle: bool | Shuffle | None,
        num_shards: int | None,
        shard_id: int | None,
    ) -> None:
        sampler = choose_sampler(sampler, num_samples, shuffle, num_shards, shard_id)
        super().__init__(Node(read, (sampled(sampler, read),)))


def choose_sampler(sampler: Any, num_samples: Any, shuffle: Any, num_shards: Any, shard_id: Any) -> Any:
    given = {"num_samples": num_samples, "shuffle": shuffle, "num_shards": num_shards, "shard_id": shard_id}
    if sampler is not None:
        if clash := [name for name, value in given.items() if value is not None]:
            raise SamplerConflict(
                f"Conflicting arguments during sampler assignments: sampler and {clash[0]} cannot be specified at "
                f"the same time. Leave {clash[0]} out, and set it on the sampler."
            )
        return sampler
    shuffled = shuffle if shuffle is Shuffle.ROWS else wants_shuffle(shuffle, default=True)
    if shard := checks.shard(num_shards, shard_id):
        return DistributedSampler(*shard, shuffled, num_samples)
    if shuffled is Shuffle.ROWS:
        return RandomSampler(False, num_samples, shuffled)
    return RandomSampler(False, num_samples) if shuffled else SequentialSampler(0, num_samples)


def wants_shuffle(shuffle: Any, *, default: bool) -> bool:
    if shuffle is Shuffle.ROWS:
        raise ValueError(
            "Shuffle.ROWS needs a source with __getitem__ and __len__, and this one can only be iterated. Leave "
            "shuffle out, and call cache().shuffle(Shuffle.ROWS) on the dataset."
        )
    if isinstance(shuffle, Shuffle):
        if shuffle not in (Shuffle.GLOBAL, Shuffle.FALSE):
            raise ValueError(f"Shuffle.{shuffle.name} is for file sources. Pass True or False here.")
        return shuffle is Shuffle.GLOBAL
    return default if shuffle is None else checks.flag("shuffle", shuffle)
