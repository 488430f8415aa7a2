"""Checks of the kinds of argument that many calls take."""

import inspect
import os
from collections import Counter
from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np


def integer(name: str, value: Any, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an int, got {value!r}.")
    if int(value) < least or (most is not None and int(value) > most):
        interval = f"[{least}, {'inf' if most is None else most}]"
        raise ValueError(f"{name} is not within the required interval of {interval}: got {value}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def workers(value: Any) -> int | None:
    return None if value is None else integer("num_parallel_workers", value, 1)


def sample_count(value: Any) -> int | None:
    """`num_samples`, for which None and 0 both mean every row."""
    return None if value is None else integer("num_samples", value, 0) or None


def shard(num_shards: Any, shard_id: Any) -> tuple[int, int] | None:
    """(number of shards, this shard), or None for data that is not sharded."""
    if num_shards is None and shard_id is None:
        return None
    if shard_id is None:
        raise RuntimeError("num_shards is specified and requires shard_id as well.")
    if num_shards is None:
        raise RuntimeError("shard_id is specified but num_shards is not.")
    count = integer("num_shards", num_shards, 1)
    return count, integer("shard_id", shard_id, 0, count - 1)


def names(name: str, value: Any, *, unique: bool = True) -> tuple[str, ...]:
    """Column names, given as one string or a list."""
    found = (value,) if isinstance(value, str) else value
    if not isinstance(found, list | tuple) or not all(isinstance(item, str) for item in found):
        raise TypeError(f"{name} must be a column name or a list of them, got {value!r}.")
    if not found or not all(found):
        raise ValueError(f"{name} must not be empty or hold an empty name, got {value!r}.")
    if unique and (twice := repeated(found)):
        raise ValueError(f"{name} holds the duplicate column name {twice[0]!r}.")
    return tuple(found)


def repeated(columns: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(columns).items() if count > 1]


def column_indices(
    step: str, wanted: Sequence[str], columns: Sequence[str], phrase: str = "does not exist"
) -> list[int]:
    """Where each wanted column stands among `columns`."""
    indices = {name: index for index, name in enumerate(columns)}
    for name in wanted:
        if name not in indices:
            raise RuntimeError(f"{step}: column {name!r} {phrase} in the dataset columns {list(columns)}.")
    return [indices[name] for name in wanted]


def column_of_field(step: str, name: Any, columns: Sequence[str]) -> str:
    """The column that a name stands for or, as in "target.boxes", begins with."""
    owner = name
    while owner not in columns and "." in str(owner):
        owner = str(owner).rpartition(".")[0]
    return columns[column_indices(step, [owner if owner in columns else name], columns)[0]]


def absent(name: str, value: Any, reason: str) -> None:
    """Refuse a MindSpore argument that streamlib cannot honour."""
    if value is not None:
        raise ValueError(f"{name} is not supported: {reason}. Leave it out.")


def count(name: str, value: Any) -> int:
    """A positive number, or -1 for no limit."""
    if integer(name, value, -1) == 0:
        raise ValueError(f"{name} must be at least 1, or -1 for no limit, got 0.")
    return int(value)


def function(name: str, value: Any, *given: str) -> None:
    """A callable that, if they are named, can take these arguments."""
    if not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}.")
    try:
        signature = inspect.signature(value) if given else None
    except ValueError:  # some built-ins have none
        return
    try:
        signature and signature.bind(*given)
    except TypeError:
        raise ValueError(
            f"The signature of {name} should match with input columns: it is given ({', '.join(given)}), "
            f"but takes {signature}."
        ) from None


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        kind = ValueError if isinstance(value, str) else TypeError
        raise kind(f"{name} is not within the valid set of {list(allowed)}: got {value!r}.")
    return value


def folder(name: str, value: Any, *, may_be_new: bool = False) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, got {value!r}.")
    if "://" in os.fsdecode(value):  # not shown, as it may hold a password
        raise ValueError(f"{name} must be a folder on this machine, not a URL. Download or mount it.")
    if not os.path.isdir(value) and not (may_be_new and os.fspath(value) and not os.path.lexists(value)):
        raise ValueError(f"{name} {os.fspath(value)!r} does not exist or is not a directory.")
    return os.path.abspath(os.fsdecode(value))
