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
    """Run a generator on every line of a file, and raise at the first instance that does not fit the slots.

    As in Paddle, slots are matched by position, names and shapes are not compared, and dtypes other than `float32`,
    `int64` and `int32` take any value. Unlike Paddle's check, it takes `zip` instances and NumPy numbers, and skips
    None. An exception from the generator keeps its type and gains a note with the line.

    Args:
        slots: `Slot`s, or Paddle's variables.
        generator: An instance of a generator, not its class.
        file: The path of a UTF-8 file.

    Raises:
        ValueError: An instance has more or fewer slots than were declared, or a slot without values.
        TypeError: A `float32` slot holds anything but floats, or an `int64` or `int32` slot anything but ints.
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
