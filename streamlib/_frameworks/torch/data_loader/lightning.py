"""What Lightning knows of a resume and does not pass on. It has no hook for a loader, so the call stack tells."""

import inspect
from collections.abc import Iterator
from math import inf
from types import FrameType
from typing import Any

from .progress import KIND, State


def is_calling() -> bool:
    return any(True for _ in _frames())


def batch_limit(loader: Any) -> float:
    """After how many batches its epochs end, as `limit_train_batches` says."""
    for loop, index in _places(loader):
        return loop._combined_loader.limits[index]  # noqa: SLF001
    return inf


def take_unloaded_state(loader: Any) -> State | None:
    """It saves the loader's state at the end of an epoch, but does not load that. The order would then start again."""
    for loop, index in _places(loader):
        states, earlier = loop._combined_loader_states_to_load, loop._combined_loader.flattened[:index]  # noqa: SLF001
        index = sum(hasattr(each, "state_dict") and hasattr(each, "load_state_dict") for each in earlier)
        if index < len(states) and isinstance(state := states[index], dict) and state.get("kind") == KIND:
            states[index] = {}  # so that a loader which is made for a later epoch does not take it
            return state
    return None


def _places(loader: Any) -> Iterator[tuple[Any, int]]:
    """The fit loop that is setting this loader up, if one is, and the loader's index among its own."""
    for frame in _frames():
        loop = frame.f_locals.get("self") if frame.f_code.co_name == "setup_data" else None
        combined = getattr(loop, "_combined_loader", None)
        if combined is not None and hasattr(loop, "_combined_loader_states_to_load"):
            yield from ((loop, index) for index, each in enumerate(combined.flattened) if each is loader)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(("lightning.pytorch.", "pytorch_lightning.")):
            yield frame
