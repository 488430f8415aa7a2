"""How far a loader has got, and its saved state, which is a stored format."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from streamlib._base import ranks

from .generators import Generators
from .replica import Loop, Place
from .sampling import Samplers, Sampling

VERSION = 1
KIND = "streamlib.DataLoader"

State = dict[str, Any]


class Setting:
    """What a loader's order depends on, outside its workers."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.iterable = isinstance(loader.dataset, IterableDataset)
        self.samplers = Samplers(loader)
        self.generators = Generators(
            [loader.generator, self.samplers.outermost],
            but_for=loader.dataset,
            all_globals=not loader.num_workers if self.iterable else not self.samplers.settled,
        )
        self.workers = loader.num_workers
        # What a state from the middle of an epoch must match.
        self.shape = {"batch_size": loader.batch_size, "iterable": self.iterable}
        self.shape |= {"num_workers": self.workers} if self.iterable else {"batches": self.samplers.length()}


@dataclass
class Progress:
    """One loop, as far as the user has received it."""

    setting: Setting
    loop: Loop | None = None
    sampling: Sampling | None = None
    places: list[Place | None] = field(default_factory=list)  # of each worker
    position: int = 0  # they have every batch before this one...
    beyond: set[int] = field(default_factory=set)  # ...and, without `in_order`, these
    turn: int = 0  # the worker of an iterable's next batch
    finished: bool = False

    def receive(self, worker: int, position: int, snapshot: Place | None) -> None:
        place = self.places[worker]
        if snapshot:
            self.places[worker] = (place or {}) | snapshot
        elif place and self.setting.iterable:
            self.places[worker] = place | {"skip": place["skip"] + 1}
        self.turn = (worker + 1) % len(self.places)
        if self.sampling:
            self.beyond.add(position)
            while self.position in self.beyond:
                self.beyond.remove(self.position)
                self.position += 1
            self.sampling.received(self.position)

    def state(self, now: Setting | None = None) -> State:
        """With `now`, the loop counts as over, and the state is that of the loader before its next one."""
        setting = now or self.setting
        return {
            "kind": KIND,
            "version": VERSION,
            "shape": dict(self.setting.shape),
            "rank": [rank(), torch.initial_seed()],
            "generators": setting.generators.save(),
            "epochs": setting.samplers.epochs(),
            "finished": self.finished or now is not None,
            "loop": self.loop and list(self.loop),
            "sampling": self.sampling and self.sampling.state(self.position),
            "places": list(self.places),
            "position": self.position,
            "beyond": sorted(self.beyond),
            "turn": self.turn,
        }


def rank() -> int:
    return found.number if (found := ranks.in_group()) else 0


def checked(state: Any) -> State:
    """A copy of what the user has given as a state."""
    if not isinstance(state, dict) or state.get("kind") != KIND:
        raise ValueError(
            f"This is no state of streamlib's DataLoader: {state!r:.80}. Pass what its state_dict() returned. A state "
            "of torchdata's loader, or of a pipeline, can only be loaded there."
        )
    if state.get("version") != VERSION:
        raise ValueError(
            f"This state has version {state.get('version')}, and only {VERSION} is known. Upgrade streamlib."
        )
    return deepcopy(state)


def misfit(state: State, setting: Setting) -> str | None:
    """Why the saved epoch cannot go on in this loader, if it cannot."""
    for name, value in state["shape"].items():
        if not state["finished"] and value != setting.shape.get(name):
            return (
                f"The state was saved in mid-epoch with {name}={value}, and this loader has {setting.shape.get(name)}."
            )
    return None


@dataclass
class History:
    """What a loader keeps of its loops. It holds no worker, so that a loop which is dropped ends them."""

    wait_seconds: float = 0
    latest: Progress | None = None  # the loop that last gave a batch
    before: State | None = None  # the state before a newer loop, until that gives one
    loaded: State | None = None  # until a loop takes it up

    def __reduce__(self) -> tuple[Any, ...]:
        return History, (self.wait_seconds, None, None, self.loaded)
