"""The saved state of an iterator. It is a stored format: docs/architecture.md describes it."""

from itertools import zip_longest
from typing import Any, NamedTuple

from .graph import Node, digest
from .settings import ErrorSamplesMode

VERSION = 1


class Pipeline(NamedTuple):
    """What a state must agree with. Worker counts, the start method and debug mode are not part of it."""

    steps: list[str]
    data: list[str]
    error_samples: str

    @classmethod
    def of(cls, node: Node, mode: ErrorSamplesMode) -> "Pipeline":
        ops = node.ops()
        return cls(
            _short([op.identity() for op in ops]), _short([data for op in ops if (data := op.data())]), mode.name
        )


def _short(texts: list[str]) -> list[str]:
    return texts if len(texts) <= 32 else [*texts[:31], f"{len(texts) - 31} more ({digest(texts)})"]


class Progress(NamedTuple):
    seed: int | None
    entropy: int  # in place of the seed, where there is none
    passes: list[int]  # for each source that is iterated, those that it had made before the first epoch
    first_epoch: int
    epoch: int
    position: int = 0  # rows received in this epoch
    seek: Any = None


def save(pipeline: Pipeline, progress: Progress) -> dict[str, Any]:
    return {"version": VERSION} | {
        key: _copy(value) for key, value in (pipeline._asdict() | progress._asdict()).items()
    }


def load(pipeline: Pipeline, state: Any) -> Progress:
    if not isinstance(state, dict):
        raise TypeError(f"state must be the dict that state_dict() returned, got {type(state).__name__}.")
    if type(state.get("version")) is int and state["version"] > VERSION:
        raise _refusal(
            f"it has the newer format version {state['version']}, and this streamlib reads up to {VERSION}. "
            "Upgrade streamlib."
        )
    if missing := [key for key in ("version", *Pipeline._fields, *Progress._fields) if key not in state]:
        raise _refusal(f"it is not one that state_dict() returned, as it has no {missing[0]!r}.")
    for then, now in zip_longest(state["steps"], pipeline.steps, fillvalue="nothing"):
        if then != now:
            raise _refusal(f"it is from another pipeline, which had {then} where this one has {now}.")
    for then, now in zip_longest(state["data"], pipeline.data):
        if then != now:
            raise _refusal(f"the data has changed in size or name. It was {then}, and is now {now}.")
    if state["error_samples"] != pipeline.error_samples:
        raise _refusal(f"it was saved under ErrorSamplesMode.{state['error_samples']}. Set that mode first.")
    progress = Progress(*(_copy(state[key]) for key in Progress._fields))
    if not all(
        type(number) is int and number >= 0
        for number in (progress.seed or 0, progress.entropy, *progress.passes, *progress[3:6])
    ):
        raise _refusal("its numbers have been altered.")
    return progress


def _refusal(reason: str) -> ValueError:
    return ValueError(f"Cannot load this state: {reason}")


def _copy(value: Any) -> Any:
    return [_copy(item) for item in value] if isinstance(value, list | tuple) else value
