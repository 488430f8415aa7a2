"""The check that a generator's instances fit the slots declared for them."""

import os
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from .generators import DataGenerator, instances_of, pairs_of
from .slot import slot_dtype

__all__ = ["check_slots"]

# For each dtype that is checked: what messages call it, and the values that it takes.
_NUMBERS: dict[str, tuple[str, tuple[type, ...]]] = {
    "float32": ("float", (float, np.floating)),
    "int32": ("int", (int, np.integer)),
    "int64": ("int", (int, np.integer)),
}


def check_slots(slots: Iterable[Any], generator: DataGenerator, file: str | os.PathLike[str]) -> None:
    """Run `generator.generate_sample` on every line of `file`, and raise at the first instance that does not fit.

    `slots` are `Slot`s or Paddle's variables. They are matched with an instance's slots by position.
    """
    if isinstance(generator, type) or not hasattr(generator, "generate_sample"):
        raise TypeError(f"The generator must be an instance of a MultiSlotDataGenerator subclass, got {generator!r}.")
    dtypes = list(map(_dtype_name, slots))
    path = os.fspath(file)
    with open(path, encoding="utf-8", newline="\n") as lines:  # line ends stay as they are, as on standard input
        for number, line in enumerate(lines, 1):
            location = f"file {path!r}, line {number}"
            try:
                instances = list(map(pairs_of, instances_of(generator, line)))
            except Exception as error:
                error.add_note(f"The generator was reading {location}.")
                raise
            for pairs in instances:
                _check_instance(dtypes, pairs, f"Slot check failed at {location}")


def _dtype_name(slot: Any) -> str:
    if not hasattr(slot, "dtype"):
        raise TypeError(f"Each slot must be a Slot or a Paddle variable, got {slot!r}.")
    return slot_dtype(slot.dtype).name


def _check_instance(dtypes: list[str], pairs: list[Any], location: str) -> None:
    if len(pairs) != len(dtypes):
        raise ValueError(
            f"{location}: var length mismatch error: var_list = {len(dtypes)} vs data_generator = {len(pairs)}. "
            "Yield one (name, values) pair for each slot."
        )
    for dtype, (name, values) in zip(dtypes, pairs, strict=True):
        if not isinstance(values, Sized):
            raise TypeError(f"{location}: the values of slot {name!r} must be in list type, got {values!r}.")
        if len(values) == 0:
            raise ValueError(
                f"{location}: var length error: var {name}'s length in data_generator is 0. "
                "Pad it, with [0] for example."
            )
        if dtype in _NUMBERS:
            _check_numbers(name, values, *_NUMBERS[dtype], location)


def _check_numbers(name: str, values: Any, kind: str, allowed: tuple[type, ...], location: str) -> None:
    if not all(isinstance(value, allowed) for value in values):
        raise TypeError(
            f"{location}: var dtype mismatch error: var name = {name}, var type in var_list = {kind}, "
            f"while var in data_generator contains non-{kind} value, which is {values}. "
            f"Slots are matched by position: check their order, or convert the values with {kind}()."
        )
