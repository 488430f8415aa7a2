"""How far a loader has got, and its saved state, which is a stored format."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from streamlib._base import ranks
from streamlib._base.randomness import key_for
from streamlib._frameworks.torch.lightning import ReadAhead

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
        # What a state from the middle of an epoch must match. The `len` of a user's sampler may draw, or change.
        self.shape = {"batch_size": loader.batch_size, "iterable": self.iterable}
        if self.iterable:
            self.shape["num_workers"] = loader.num_workers
        elif self.samplers.settled:
            self.shape["batches"] = self.samplers.length()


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

    def __post_init__(self) -> None:
        self.dataset_epoch = self.setting.samplers.dataset_epoch()

    def receive(self, worker: int, position: int, changes: Place | None) -> None:
        if changes:
            self.places[worker] = (self.places[worker] or Place()) | changes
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
            "dataset_epoch": now.samplers.dataset_epoch() if now else self.dataset_epoch,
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


def adopt_for_this_rank(state: State) -> bool:
    """Lightning loads rank 0's state on all ranks. Returns whether its generators are this rank's too."""
    saver, seed = state["rank"]
    if saver == rank():
        return True
    state["places"] = [place and place | {"foreign": True} for place in state["places"]]
    if seed == torch.initial_seed():
        return True
    # Ranks that were seeded apart must not all draw what one of them drew.
    if state["loop"]:
        state["loop"][0] = key_for((state["loop"][0],), (rank(),)) >> 2
    if state["sampling"]:
        state["sampling"] |= {"at_open": {}, "at_read": None}
    return False


def goes_on(state: State, setting: Setting) -> bool:
    """Whether the saved epoch has a rest, and the user has not set another since they loaded it."""
    if state["finished"] or setting.samplers.dataset_epoch() not in (None, state["dataset_epoch"]):
        return False
    return not state["sampling"] or state["sampling"]["epochs"] == setting.samplers.epochs()


def then_again(places: list[Place | None]) -> list[Place | None]:
    """For replicas that go from the end of that loop into the next."""
    return [place and place | {"again": True} for place in places]


def misfit(state: State, setting: Setting) -> str | None:
    """Why the saved epoch cannot go on in this loader, if it cannot."""
    for name, value in state["shape"].items():
        if not state["finished"] and value != setting.shape.get(name, value):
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
    resumed: bool = False  # whether the newest loop was to do that
    read_ahead: ReadAhead = field(default_factory=ReadAhead)

    def __reduce__(self) -> tuple[Any, ...]:
        return History, (self.wait_seconds, None, None, self.loaded)
