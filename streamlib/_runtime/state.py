"""The saved state of an iterator. It is a stored format: docs/architecture.md describes it."""

import re
import secrets
from itertools import zip_longest
from typing import Any, NamedTuple

from streamlib._base.settings import ErrorSamplesMode
from streamlib._graph import migration
from streamlib._graph.contract import Op
from streamlib._graph.node import Node
from streamlib._graph.recipe import digest

from .resharding import WAY_OUT, Ranks

VERSION = 2
_LISTED = 32  # steps, or sources' data. Of more, a state has the first and a digest of all


class Pipeline(NamedTuple):
    """What a state must agree with. Worker counts, the start method and debug mode are not part of it."""

    ops: list[Op]
    steps: list[str]
    data: list[str]
    error_samples: str
    ranks: Ranks | None

    @classmethod
    def of(cls, node: Node, mode: ErrorSamplesMode) -> "Pipeline":
        recipes = [op.recipe() for op in node.ops()]
        steps, data = _short(list(map(str, recipes))), _short([recipe.data for recipe in recipes if recipe.data])
        return cls(node.ops(), steps, data, mode.name, Ranks.of(node, mode))


def _short(texts: list[str]) -> list[str]:
    if len(texts) <= _LISTED:
        return texts
    return [*texts[: _LISTED - 1], f"{len(texts) - _LISTED + 1} more ({digest(texts)})"]


class Progress(NamedTuple):
    seed: int | None
    entropy: int  # in place of the seed, where there is none
    passes: list[int]  # for each source that is iterated, those that it had made before the first epoch
    first_epoch: int
    epoch: int
    position: int = 0  # rows received in this epoch
    seek: Any = None
    consumed: int = 0  # rows of this epoch that another number of ranks has had in all. `position` counts from there

    @classmethod
    def start(cls, seed: int | None, epoch: int) -> "Progress":
        return cls(seed, secrets.randbits(52), [], epoch, epoch)

    def at_start_of(self, epoch: int) -> "Progress":
        return self._replace(epoch=epoch, position=0, seek=None, consumed=0)


_KEYS: tuple[str, ...] = ("steps", "data", "error_samples", *Progress._fields[:-1])
_SHARD_KEYS = ("shards", "step_rows", "consumed")  # only after `shard`


def save(pipeline: Pipeline, progress: Progress) -> dict[str, Any]:
    values, keys = pipeline._asdict() | progress._asdict(), _KEYS
    if pipeline.ranks:
        values, keys = values | pipeline.ranks._asdict(), keys + _SHARD_KEYS
    return {"version": VERSION} | {key: _copy(values[key]) for key in keys}


def load(pipeline: Pipeline, state: Any) -> Progress:
    if not isinstance(state, dict):
        raise TypeError(f"state must be the dict that state_dict() returned, got {type(state).__name__}.")
    if type(state.get("version")) is int and state["version"] > VERSION:
        raise _refusal(
            f"it has the newer format version {state['version']}, and this streamlib reads up to {VERSION}. "
            "Upgrade streamlib."
        )
    _check_keys(state, ("version", *_KEYS))
    state = migration.state_keys(state) if state["version"] == 1 else state
    _check_steps(pipeline, state)
    for then, now in zip_longest(state["data"], pipeline.data):
        if then != now:
            raise _refusal(f"the data has changed in size or name. It was {then}, and is now {now}.")
    if state["error_samples"] != pipeline.error_samples:
        raise _refusal(f"it was saved under ErrorSamplesMode.{state['error_samples']}. Set that mode first.")
    progress = Progress(*(_copy(state[key]) for key in Progress._fields[:-1]))
    _check_numbers(progress.seed or 0, progress.entropy, *progress.passes, *progress[3:6])
    return _for_this_rank(pipeline.ranks, state, progress) if pipeline.ranks else progress


def _check_keys(state: dict[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in state]:
        raise _refusal(f"it is not one that state_dict() returned, as it has no {missing[0]!r}.")


def _check_numbers(*numbers: Any) -> None:
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise _refusal("its numbers have been altered.")


def _check_steps(pipeline: Pipeline, state: dict[str, Any]) -> None:
    """Another number of ranks may have another batch size, to keep their sum."""
    ranks = pipeline.ranks
    resized = ranks.batches if ranks and _counts(state.get("shards", [])) != _counts(ranks.shards) else []
    steps, ops = pipeline.steps, pipeline.ops
    if ranks and resized and len(ops) > _LISTED and type(rows := state.get("step_rows")) is int:
        ops = _with_step_rows(ops, ranks, rows)
        steps = _short([str(op.recipe()) for op in ops])
    if state["version"] == 1:
        steps = _short(list(map(migration.step_text, ops)))
    for index, (then, now) in enumerate(zip_longest(state["steps"], steps, fillvalue="nothing")):
        if then == now or (index in resized and _alike(r"batch\((batch_size=)?\d+", then, now)):
            continue
        if _alike(r"shard \d+ of \d+|(num_shards|shard_id)=\d+", then, now):
            raise _refusal(
                f"it is from another rank or number of ranks, which had {then} where this one has {now}. "
                f"Give each rank the state that it saved. A source's num_shards fixes the ranks. {WAY_OUT}"
            )
        raise _refusal(f"it is from another pipeline, which had {then} where this one has {now}.")


def _with_step_rows(ops: list[Op], ranks: Ranks, rows: int) -> list[Op]:
    """With the batch size that a state was saved with, which a digest of the steps has in it."""
    at = ranks.batches[-1]
    size = (ops[at].batch_size or 1) * rows // ranks.step_rows
    return [*ops[:at], ops[at].replace(batch_size=size), *ops[at + 1 :]]


def _alike(but_for: str, then: Any, now: str) -> bool:
    return re.sub(but_for, "*", str(then)) == re.sub(but_for, "*", now)


def _counts(shards: list[list[int]]) -> list[int]:
    return [count for count, _ in shards]


def _for_this_rank(ranks: Ranks, state: dict[str, Any], progress: Progress) -> Progress:
    _check_keys(state, _SHARD_KEYS)
    shards = _copy(state["shards"])
    _check_numbers(state["step_rows"], state["consumed"], *(number for shard in shards for number in shard))
    progress = progress._replace(consumed=state["consumed"])
    if shards == ranks.shards:
        return progress
    (count, rank), (new_count, new_rank) = shards[-1], ranks.shards[-1]
    dealt = progress.consumed + progress.position * state["step_rows"] * count
    seek = progress.seek if ranks.shares_seek and progress.seek and progress.seek[0] <= dealt else None
    if _counts(shards) == _counts(ranks.shards):
        unseeded = progress.seed is None and progress.position > 0
        if reason := ranks.not_shared or (unseeded and ranks.not_shared_unseeded):
            raise _refusal(
                f"rank {rank} saved it, and it does not say where rank {new_rank} was, as {reason}. "
                f"Give each rank the state that it saved. {WAY_OUT}"
            )
        return progress._replace(seek=seek)
    if ranks.not_elastic:
        raise _refusal(
            f"it was saved with {count} rank(s), and this pipeline cannot go on with {new_count}, as "
            f"{ranks.not_elastic}. Resume with {count}, or leave the state out and start epoch {progress.epoch} "
            f"again. {WAY_OUT}"
        )
    return progress._replace(position=0, seek=seek, consumed=dealt)


def _refusal(reason: str) -> ValueError:
    return ValueError(f"Cannot load this state: {reason}")


def _copy(value: Any) -> Any:
    return [_copy(item) for item in value] if isinstance(value, list | tuple) else value
