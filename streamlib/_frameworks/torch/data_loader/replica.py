"""One process's copy of the dataset: it makes batches, says where it stands, and goes back there."""

import ctypes
import random
import sys
import zlib
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from torch.utils.data import IterableDataset, IterDataPipe, _DatasetKind
from torch.utils.data.graph_settings import apply_random_seed

from streamlib._base.errors import PipelineError
from streamlib._base.randomness import key_for
from streamlib._base.stateful import forget_loaded_state, is_stateful, loses_rows
from streamlib._base.user_draws import UserDraws

from .generators import Generators, States
from .transport import copied


class Place(TypedDict, total=False):
    """Where a replica stands. After each batch it tells the entries that have changed. Saved states hold these."""

    states: list[Any] | None  # what `state_dict` gave, of the dataset and of its iterator
    # The others are an iterable's.
    generators: States  # at the start of its loop
    skip: int  # the batches that it has made since the states or, without any, since the start...
    errors: int  # ...and how many of those were errors
    first: int | None  # the digest of the first, without states
    at_end: States | None  # the generators, once it has ended
    again: bool  # that loop is over, and the next follows it
    foreign: bool  # it is another rank's, whose draws and rows are not this one's


_OTHER_BATCHES = (
    "A resume has read the dataset again, and its first batch is another than when the state was saved. Unless only "
    "its random draws differ, this epoch repeats some rows and lacks others. Give it state_dict and load_state_dict."
)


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

    def replica(self, warn: Callable[[str], None], *, in_worker: bool) -> "Replica":
        return IterableReplica(self, warn) if self.iterable else MapReplica(self, in_worker)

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


def states_of(*owners: Any) -> list[Any]:
    return [deepcopy(each.state_dict()) if is_stateful(each) else None for each in owners]


def load_state(owner: Any, state: Any) -> None:
    if state is not None:
        owner.load_state_dict(deepcopy(state))


class _BatchDraws(UserDraws):
    """It leaves `torch.initial_seed()` as it is. NumPy gets 32 bits, as torch does, which takes a sixth of the time."""

    def _seed_globals(self, task: int) -> None:
        random.seed(self._key | task << 64)
        np.random.seed(random.getrandbits(32))
        generator = torch.default_generator
        initial = generator.initial_seed().to_bytes(8, sys.byteorder)
        state = generator.manual_seed(random.getrandbits(63)).get_state()
        ctypes.memmove(state.data_ptr(), initial, 8)  # a state begins with it
        generator.set_state(state)


class MapReplica:
    """Each batch has its own draws. They depend on its keys too, so ranks that share a seed do not draw alike."""

    def __init__(self, source: Source, in_worker: bool) -> None:
        self._dataset, self._in_worker = source.dataset, in_worker
        self._snapshots = is_stateful(source.dataset) and source.snapshot_every is not None
        self._fetch = source.fetcher().fetch

    def begin(self, loop: Loop, place: Place | None) -> None:
        seed, number, self._skipped = loop.seeding or (loop.seed, loop.number, 0)
        self._draws = _BatchDraws(key_for((seed,), (number,)), (), number, restore=not self._in_worker)
        if place:
            self.restore(place)

    def restore(self, place: Place) -> None:
        load_state(self._dataset, (place["states"] or [None])[0])

    def fetch(self, position: int, digest: int, keys: Any) -> Any:
        position += self._skipped
        with self._draws:
            self._draws.begin(position << 32 | zlib.crc32(position.to_bytes(8), digest))
            return self._fetch(keys)

    def changes(self) -> Place | None:
        return {"states": states_of(self._dataset)} if self._snapshots else None


class IterableReplica:
    """It draws from its process's generators, as under torch."""

    def __init__(self, source: Source, warn: Callable[[str], None]) -> None:
        self._source, self._warn = source, warn
        self._keys = [None] * (source.batch_size or 1)
        self._generators = Generators([source.dataset], all_globals=True)
        self._place: Place = {}
        self._told: dict[str, Any] = {}

    def begin(self, loop: Loop, place: Place | None) -> None:
        dataset, self._told = self._source.dataset, {}
        if isinstance(dataset, IterDataPipe):
            apply_random_seed(dataset, torch.Generator().manual_seed(loop.pipe_seed or 0))
        if place:
            self.restore(place)
        if not place or place["again"]:
            self._open(None)

    def _open(self, states: list[Any] | None) -> None:
        dataset, (of_dataset, of_iterator) = self._source.dataset, states or (None, None)
        every = None if loses_rows(dataset) else self._source.snapshot_every
        load_state(dataset, of_dataset)
        if every and is_stateful(dataset) and not states:  # for a loop that is too short for a snapshot
            states = states_of(dataset, None)
        generators = self._generators.save()
        self._place = Place(
            states=states, generators=generators, skip=0, errors=0, first=None, at_end=None, again=False
        )
        self._fetcher, self._made = self._source.fetcher(), 0
        load_state(iterator := self._fetcher.dataset_iter, of_iterator)
        self._owners = [dataset, None if iterator is dataset else iterator]
        self._every = every if any(map(is_stateful, self._owners)) else None

    def restore(self, place: Place) -> None:
        own, ended = not place.get("foreign"), place["at_end"] is not None
        self._generators.load(place["generators"] if own else {})
        if not place["states"] and (ended or place["again"]):  # it has nothing more to give, and nothing to note
            self._place = place | {"again": False}
        else:
            self._open(place["states"])
            self._replay(place["skip"], place["errors"], strictly=own)
            if own and place["first"] not in (None, self._place["first"]):
                self._warn(_OTHER_BATCHES)
            if ended:  # it is run to its end again, as that is where many set themselves back to their start
                self._replay(1, 0, strictly=False)
            if place["again"]:
                forget_loaded_state(self._source.dataset)
        self._generators.load((own and place["at_end"]) or {})

    def _replay(self, batches: int, errors: int, *, strictly: bool) -> None:
        """The loop that was saved has had that many errors, and has gone on."""
        for made in range(batches):
            try:
                self.fetch()
            except EndOfReplica:
                if strictly:
                    raise PipelineError(
                        f"A resume had to pass {batches} batches of the dataset, and it ended after {made}. "
                        "Give it the data that it had, or load a state from the end of an epoch."
                    ) from None
            except Exception:
                if (errors := errors - 1) < 0:
                    raise

    def fetch(self, *_: Any) -> Any:
        place = self._place
        if place["at_end"] is not None:
            raise EndOfReplica
        try:
            batch = self._fetcher.fetch(self._keys)
        except StopIteration:
            place["at_end"] = self._generators.save()
            raise EndOfReplica from None
        except Exception:
            place["skip"], place["errors"] = place["skip"] + 1, place["errors"] + 1
            raise
        finally:
            if (made := self._made + 1) == 1:
                forget_loaded_state(self._source.dataset)
        self._made, place["skip"] = made, place["skip"] + 1
        if not self._every and made == 1:
            place["first"] = copied(batch)[1]
        # After a short batch the dataset has ended, and may have set itself back to its start.
        if self._every and (made == 1 or made % self._every == 0) and not self._fetcher.ended:
            place["states"], place["skip"], place["errors"] = states_of(*self._owners), 0, 0
        return batch

    def changes(self) -> Any:
        told, self._told = self._told, dict(self._place)
        return {name: value for name, value in self._place.items() if name not in told or value is not told[name]}


Replica = MapReplica | IterableReplica
