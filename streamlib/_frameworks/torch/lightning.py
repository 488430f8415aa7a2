"""What Lightning knows of a resume and does not pass on. It has no hook for a loader, so the call stack tells.

This reads private attributes of its fit loop and its fetcher. Where it does not find them, Lightning goes unnoticed.
"""

import inspect
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self

State = dict[str, Any]

NO_STATE = (
    "This checkpoint is from the middle of an epoch, and has no state of this loader. So the rest of that epoch comes "
    "from its start, which repeats some rows and lacks others. To avoid that, resume from the end of an epoch."
)


def is_calling() -> bool:
    return any(True for _ in _frames())


class Setup:
    """A fit loop that is setting a loader up. It loads a state and calls `iter`, and only then names the epoch."""

    def __init__(self, loop: Any, earlier: list[Any]) -> None:
        self._states = loop._combined_loader_states_to_load  # noqa: SLF001
        self._index = sum(hasattr(each, "state_dict") and hasattr(each, "load_state_dict") for each in earlier)
        epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
        self.resumes = bool(batches.current.ready)  # whether it has trained before
        self.mid_epoch = self.resumes and loop.restarting and not batches.is_last_batch
        self.epoch: int = epochs.ready if self.resumes and batches.is_last_batch else epochs.processed

    @classmethod
    def of(cls, loader: Any) -> Self | None:
        for loop, earlier in _holders(loader, "_combined_loader_states_to_load", method="setup_data"):
            return cls(loop, earlier)
        return None

    def take_unloaded_state(self) -> State | None:
        """It saves a loader's state at the end of an epoch, but does not load that. It may be another kind's."""
        if self._index >= len(self._states):
            return None
        state, self._states[self._index] = self._states[self._index], {}  # a loader for a later epoch must not get it
        return state if state and isinstance(state, dict) else None


class ReadAhead:
    """Unless every loader has a length, Lightning holds a batch that it has not trained on, and a state omits."""

    state: State | None = None  # from before that batch

    def watched(self, loader: Any, batches: Iterator[Any]) -> Iterator[Any]:
        """For the loader's `__iter__`."""
        self.state = None
        for fetcher, _ in _holders(loader, "prefetch_batches", "length"):
            return self._noting(weakref.ref(fetcher), loader.state_dict, batches)
        return batches

    def _noting(self, fetcher: Callable[[], Any], save: Callable[[], State], batches: Iterator[Any]) -> Iterator[Any]:
        def next_batch() -> list[Any]:
            self.state = None
            before = save() if getattr(fetcher(), "length", 0) is None else None
            batch = [next(batches)]
            self.state = before
            return batch

        return map(list.pop, iter(next_batch, None))


def _holders(loader: Any, *attributes: str, method: str = "") -> Iterator[tuple[Any, list[Any]]]:
    """The callers that have these attributes and read the loader, each with its loaders before that one."""
    for frame in _frames():
        holder = frame.f_locals.get("self") if method in ("", frame.f_code.co_name) else None
        if all(hasattr(holder, name) for name in attributes):
            loaders = getattr(getattr(holder, "_combined_loader", None), "flattened", [])
            yield from ((holder, loaders[:index]) for index, each in enumerate(loaders) if each is loader)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(("lightning.pytorch.", "pytorch_lightning.")):
            yield frame
