"""The calling thread's part of a loop: reading the sampler, and bringing it back to a saved place."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from streamlib._base.stateful import is_stateful
from streamlib._graph.reach import attributes_of

from .generators import Generators
from .replica import load_state, states_of
from .transport import Packed, copied

# Classes whose `__iter__` settles the whole order at its first key, so that nobody can tell how far it has been read.
_SETTLED = {
    "builtins": ("list", "tuple", "range"),
    "torch": (
        "BatchSampler", "DistributedSampler", "RandomSampler", "SequentialSampler", "SubsetRandomSampler",
        "WeightedRandomSampler",
    ),
    "accelerate": ("BatchSamplerShard", "SeedableRandomSampler", "SkipBatchSampler"),
}  # fmt: skip
_END: Any = object()


class Samplers:
    """A loader's outermost sampler, those that it wraps, and the epochs that they and the dataset are set to."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.outermost: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._chain = [self.outermost]
        for each in self._chain:  # which grows
            inner = map(attributes_of(each).get, ("batch_sampler", "sampler"))
            self._chain += [one for one in inner if one is not None and not any(one is seen for seen in self._chain)]
        self._dataset = loader.dataset
        self.settled = all(map(_is_settled, self._chain))
        self.takes_epoch = any(hasattr(each, "set_epoch") for each in self._chain)

    def length(self) -> int | None:
        with suppress(Exception):  # torch's loop never asks
            return len(self.outermost)
        return None

    def epochs(self) -> list[int | None]:
        return [None if (name := _epoch_name(each)) is None else getattr(each, name) for each in self._chain]

    def seeding(self) -> list[int] | None:
        """[seed, epoch, batches skipped] under accelerate's seedable sampler: all that Trainer resumes from."""
        own = {type(each).__name__: each for each in self._chain if type(each).__module__.startswith("accelerate.")}
        if (seedable := own.get("SeedableRandomSampler")) is None:
            return None
        skipped = getattr(own.get("SkipBatchSampler"), "skip_batches", 0)
        return [seedable.initial_seed % 2**64, int(seedable.epoch), int(skipped)]

    def dataset_epoch(self) -> int | None:
        own = hasattr(type(self._dataset), "set_epoch") or "epoch" in attributes_of(self._dataset)
        return epoch if own and type(epoch := getattr(self._dataset, "epoch", None)) is int else None

    def restore_dataset_epoch(self, epoch: int | None) -> None:
        if epoch is not None and self.dataset_epoch() not in (None, epoch):
            _set_epoch(self._dataset, "epoch", epoch)

    def restore_epochs(self, epochs: list[int | None]) -> None:
        for each, epoch in zip(self._chain, epochs, strict=False):
            if epoch is not None and (name := _epoch_name(each)) and getattr(each, name) != epoch:
                _set_epoch(each, name, epoch)


def _set_epoch(owner: Any, name: str, epoch: int) -> None:
    if hasattr(owner, "set_epoch"):
        owner.set_epoch(epoch)
    else:
        setattr(owner, name, epoch)


def _epoch_name(sampler: Any) -> str | None:
    own = attributes_of(sampler)
    return next((name for name in ("epoch", "_epoch") if type(own.get(name)) is int), None)


def _is_settled(sampler: Any) -> bool:
    kind = next((each for each in type(sampler).__mro__ if "__iter__" in vars(each)), object)
    shares = isinstance(sampler, RandomSampler) and sampler.generator is not None
    if shares and (sampler.replacement or sampler.num_samples > len(sampler.data_source)):
        return False  # it goes on drawing from the user's generator
    return kind.__name__ in _SETTLED.get(kind.__module__.partition(".")[0], ()) and not is_stateful(sampler)


class Keys(NamedTuple):
    """What the sampler gave for one batch."""

    position: int
    value: Any
    packed: Packed | None  # None if it cannot be pickled, which only workers mind
    digest: int


class Sampling:
    """One loop through the samplers. Its `state` has what it takes to go through it again, and none of the keys."""

    def __init__(self, samplers: Samplers, generators: Generators, snapshot_every: int | None) -> None:
        self._samplers, self._generators, self._every = samplers, generators, snapshot_every
        self._iterator: Iterator[Any] | None = None
        self._owners: list[Any] = []  # the sampler and its iterator, which may have a `state_dict`
        self._snapshots: deque[list[Any]] = deque()  # each is [the batches before it, the owners' states]
        self._restored: list[Any] = [None, None]
        self._unread: list[Any] = [None, None]  # the states before the first key
        self._start: dict[str, Any] = {}
        self._checksum = 0
        self._full: int | None = None  # the keys of a whole batch
        self.read = 0
        self.ended = False

    def open(self) -> None:
        self._start = {"epochs": self._samplers.epochs(), "at_open": self._generators.save()}
        outermost = self._samplers.outermost
        if type(outermost).__iter__ is BatchSampler.__iter__ and not is_stateful(outermost):
            self._iterator = BatchSampler.__iter__(_Batches(outermost, self._open_owner))  # type: ignore[arg-type]
            self._full = outermost.batch_size
        else:
            self._iterator = self._open_owner(outermost)

    def _open_owner(self, sampler: Any) -> Iterator[Any]:
        load_state(sampler, self._restored[0])
        self._unread = states_of(sampler if self._every else None, None)
        load_state(iterator := iter(sampler), self._restored[1])
        if is_stateful(sampler) or is_stateful(iterator):
            self._owners = [sampler, None if iterator is sampler else iterator]
        return iterator

    def next(self) -> Keys | None:
        if self.ended:
            return None
        if self._iterator is None:
            self.open()
        assert self._iterator is not None
        if "at_read" not in self._start:
            states = self._generators.save()
            self._start["at_read"] = None if states == self._start["at_open"] else states
        if (value := next(self._iterator, _END)) is _END:
            self.ended = True
            return None
        packed, digest = copied(value)
        self.read += 1
        self._checksum = zlib.crc32(digest.to_bytes(4), self._checksum)
        # After a short batch the sampler has ended, and may have set itself back to its start.
        due = self._owners and self._every and (self.read == 1 or self.read % self._every == 0)
        if due and (self._full is None or len(value) == self._full):
            self._snapshots.append([self.read, states_of(*self._owners)])
        elif due and self.read == 1:
            self._snapshots.append([0, self._unread])
        return Keys(self.read - 1, value, packed, digest)

    def received(self, position: int) -> None:
        """The user has every batch before this position."""
        while len(self._snapshots) > 1 and self._snapshots[1][0] <= position:
            self._snapshots.popleft()

    def state(self, position: int) -> dict[str, Any]:
        snapshot = self._snapshots[0] if self._snapshots and self._snapshots[0][0] <= position else None
        return self._start | {"read": self.read, "ended": self.ended, "checksum": self._checksum, "snapshot": snapshot}

    def replay(self, state: dict[str, Any], position: int) -> tuple[list[Keys], bool]:
        """Read as far as the saved loop had. Returns the keys from `position` on, and whether the order is the same."""
        with self._generators.kept():
            self._generators.load(state["at_open"])
            if snapshot := state["snapshot"]:
                self.read, self._restored = snapshot
                self._snapshots.append(snapshot)
            self.open()
            self._generators.load(state["at_read"] or {})
            self._start["at_read"] = state["at_read"]
            ahead = []
            while (self.read < state["read"] or state["ended"]) and (keys := self.next()):
                if keys.position >= position:
                    ahead.append(keys)
                self.received(position)
                if self.read > state["read"]:
                    break
        return ahead, self.read == state["read"] and (bool(snapshot) or self._checksum == state["checksum"])


class _Batches:
    """Stands for a `BatchSampler` and for its sampler, to see which iterator is made of that."""

    def __init__(self, batches: BatchSampler, open_sampler: Callable[[Any], Iterator[Any]]) -> None:
        self._batches, self._open = batches, open_sampler

    def __getattr__(self, name: str) -> Any:
        return self if name == "sampler" else getattr(self._batches, name)

    def __iter__(self) -> Iterator[Any]:
        return self._open(self._batches.sampler)
