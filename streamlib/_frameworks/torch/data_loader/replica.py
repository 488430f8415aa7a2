"""One process's copy of the dataset: it makes batches, says where it stands, and goes back there.

A place is a dict. `states` has what `state_dict` gave, of the dataset and of its iterator, or is None. An iterable's
also has the `generators` at the start of its loop, the batches to `skip` after those states, and once it has ended the
generators `at_end`. With `again`, that loop is over and the next follows it.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, IterDataPipe, _DatasetKind
from torch.utils.data.graph_settings import apply_random_seed

from streamlib._base.randomness import UserDraws, key_for

from .generators import Generators

Place = dict[str, Any]


class Source(NamedTuple):
    """What a loader's batches are made of."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool
    snapshot_every: int | None

    @property
    def iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def replica(self, *, in_worker: bool) -> "Replica":
        return IterableReplica(self) if self.iterable else MapReplica(self, in_worker)

    def fetcher(self) -> Any:
        kind = _DatasetKind.Iterable if self.iterable else _DatasetKind.Map
        return _DatasetKind.create_fetcher(kind, self.dataset, self.batched, self.collate_fn, self.drop_last)


class Loop(NamedTuple):
    """What every replica knows of one loop."""

    seed: int  # the workers' base seed
    number: int  # among the loops of the same workers
    pipe_seed: int | None  # for a DataPipe's shuffles
    seeding: list[int] | None = None  # what `Samplers.seeding` gives, which then decides the batches' draws


class EndOfReplica(Exception):
    """An iterable has no more batches."""


def is_stateful(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def states_of(*owners: Any) -> list[Any]:
    return [deepcopy(each.state_dict()) if is_stateful(each) else None for each in owners]


def load_state(owner: Any, state: Any) -> None:
    if state is not None:
        owner.load_state_dict(deepcopy(state))


class MapReplica:
    """Each batch has its own draws. They depend on its keys too, so ranks that share a seed do not draw alike."""

    def __init__(self, source: Source, in_worker: bool) -> None:
        self._dataset, self._in_worker = source.dataset, in_worker
        self._snapshots = is_stateful(source.dataset) and source.snapshot_every is not None
        self._fetch = source.fetcher().fetch

    def begin(self, loop: Loop, place: Place | None) -> None:
        seed, number, self._skipped = loop.seeding or (loop.seed, loop.number, 0)
        self._draws = UserDraws(key_for((seed,), (number,)), (), number, restore=not self._in_worker)
        if place:
            self.restore(place)

    def restore(self, place: Place) -> None:
        load_state(self._dataset, place["states"][0])

    def fetch(self, position: int, digest: int, keys: Any) -> Any:
        generator, position = torch.default_generator, position + self._skipped
        seed = generator.initial_seed()
        with self._draws:
            self._draws.begin(position << 32 | zlib.crc32(position.to_bytes(8), digest))
            state = generator.get_state()
            state.numpy().data[:8] = seed.to_bytes(8, "little")  # where torch keeps what `initial_seed` answers
            generator.set_state(state)
            return self._fetch(keys)

    def snapshot(self) -> Place | None:
        return {"states": states_of(self._dataset)} if self._snapshots else None


class IterableReplica:
    """It draws from its process's generators, as under torch."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._keys = [None] * (source.batch_size or 1)
        self._generators = Generators([source.dataset], all_globals=True)
        self._every: int | None = None  # batches between snapshots, if it has a state
        self._made = self._skip = 0  # since it was opened, and since its last snapshot

    def begin(self, loop: Loop, place: Place | None) -> None:
        dataset = self._source.dataset
        if isinstance(dataset, IterDataPipe):
            apply_random_seed(dataset, torch.Generator().manual_seed(loop.pipe_seed or 0))
        if place:
            self.restore(place)
        if not place or place["again"]:
            self._open([None, None])

    def _open(self, states: list[Any]) -> None:
        dataset = self._source.dataset
        self._place: Place = {"generators": self._generators.save(), "states": None, "at_end": None, "again": False}
        self._made, self._skip, self._ended = 0, 0, False
        load_state(dataset, states[0])
        if self._source.snapshot_every and is_stateful(dataset):  # for a loop that is too short for a snapshot
            self._place["states"] = [*states_of(dataset), states[1]]
        self._fetcher = self._source.fetcher()
        iterator = self._fetcher.dataset_iter
        load_state(iterator, states[1])
        self._owners = [dataset, None if iterator is dataset else iterator]
        self._every = self._source.snapshot_every if any(map(is_stateful, self._owners)) else None

    def restore(self, place: Place) -> None:
        self._generators.load(place["generators"])
        if place["states"] or not (place["at_end"] or place["again"]):
            self._open(place["states"] or [None, None])
            # One that had ended is run to its end again, as that is where many set themselves back to their start.
            for _ in range(place["skip"] + bool(place["at_end"])):
                with suppress(Exception):  # the loop that was saved has had this error, and gone on
                    self.fetch()
        self._generators.load(place["at_end"] or {})
        self._place, self._skip, self._ended = place | {"again": False}, place["skip"], bool(place["at_end"])

    def fetch(self, *_: Any) -> Any:
        try:
            if not self._ended:
                self._made, self._skip = self._made + 1, self._skip + 1
                return self._fetcher.fetch(self._keys)
        except StopIteration:
            self._ended, self._skip = True, self._skip - 1
            self._place = self._place | {"at_end": self._generators.save()}
        raise EndOfReplica

    def snapshot(self) -> Place | None:
        """Its place after a fetch, or None if that is the last one's with one more batch to skip."""
        # After a short batch the dataset has ended, and may have set itself back to its start.
        due = self._every and (self._made == 1 or self._made % self._every == 0)
        if due and not self._ended and not self._fetcher.ended:
            self._place, self._skip = self._place | {"states": states_of(*self._owners)}, 0
            if self._made > 1:
                return {"states": self._place["states"], "skip": 0}
        elif not self._ended and self._made > 1:
            return None
        return self._place | {"skip": self._skip}


Replica = MapReplica | IterableReplica
