"""Generators: user code that turns raw lines into instances, and the text that those are written as.

An instance is a list of `(slot name, values)` pairs. Its line holds, for each slot, the number of values and then the
values: `[("words", [7, 8]), ("price", [1.5])]` is written as `2 7 8 1 1.5`.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from numbers import Integral
from typing import Any

__all__ = ["DataGenerator", "MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

Reader = Callable[[], Iterable[Any]]


class DataGenerator:
    """The base of both generators, which turn raw lines into instances. Subclass one of those.

    A subclass need not call `__init__`. `_gen_str(instance)` returns the text of one instance, which is byte for byte
    what Paddle's class of the same name writes.
    """

    batch_size_ = 32

    def generate_sample(self, line: Any) -> Reader:
        """Override this to return a function without arguments that yields a line's instances.

        An instance is a list, tuple or `zip` of `(slot name, values)` pairs. None is skipped.

        Args:
            line: A line of input, with its line end.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must override generate_sample(line), to return a function that yields instances "
            "such as [('words', [7, 8]), ('label', [1])]."
        )

    def generate_batch(self, samples: list[Any]) -> Reader:
        """Override this to work on several instances at once. It returns a function, as `generate_sample` does.

        Args:
            samples: A list of instances. By default they are passed on.
        """
        return lambda: iter(samples)

    def set_batch(self, batch_size: int) -> None:
        """Set how many instances `generate_batch` gets at a time. This is not the training batch.

        Args:
            batch_size: That number, which starts as 32. The lists span lines, and the last may be short.
        """
        if isinstance(batch_size, bool) or not isinstance(batch_size, Integral):  # `checks` would load NumPy
            raise TypeError(f"batch_size must be an int, got {batch_size!r}.")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
        self.batch_size_ = int(batch_size)

    def run_from_stdin(self) -> None:
        """Write the instances of every line of standard input to standard output."""
        self._run(sys.stdin)

    def run_from_memory(self) -> None:
        """Write the instances of `generate_sample(None)` to standard output."""
        self._run([None])

    def _run(self, lines: Iterable[str | None]) -> None:
        samples = (instance for line in lines for instance in instances_of(self, line))
        while batch := list(islice(samples, self.batch_size_)):
            for instance in regenerated(self, batch):
                sys.stdout.write(self._gen_str(instance))

    def _gen_str(self, line: Any) -> str:
        """One instance as a line of text."""
        raise NotImplementedError("Subclass MultiSlotDataGenerator or MultiSlotStringDataGenerator.")


class MultiSlotStringDataGenerator(DataGenerator):
    """A generator whose values are lists of strings, which it writes as they are. An empty slot is written as `0`.

    It checks only that an instance is a list, a tuple or a `zip`.
    """

    def _gen_str(self, line: Any) -> str:
        tokens = []
        for _, values in pairs_of(line):
            tokens += [str(len(values)), *values]
        return " ".join(tokens) + "\n"


class MultiSlotDataGenerator(DataGenerator):
    """A generator whose values are ints and floats, which it writes with `str`.

    It raises `ValueError` unless:

    - each name is a `str`, and each slot's values are a `list` that is not empty;
    - each value is a Python `int` or `float`, so convert NumPy values with `tolist()`. As in Paddle, a slot that has
      held a float is not checked after the first instance;
    - the slots have the number and the names that they had in the first instance.

    Example:
        >>> from streamlib.slots import MultiSlotDataGenerator
        >>> class Clicks(MultiSlotDataGenerator):
        ...     def generate_sample(self, line):
        ...         return lambda: [[("ids", [40, 41]), ("price", [2.5])]]
        >>> Clicks().run_from_memory()
        2 40 41 1 2.5
    """

    _slot_names: list[str] | None = None
    _float_slots: frozenset[int] = frozenset()

    def _gen_str(self, line: Any) -> str:
        pairs = pairs_of(line)
        names = self._slot_names
        if names is not None and len(pairs) != len(names):
            raise ValueError(
                "the complete field set of two given line are inconsistent: "
                f"the first instance had {len(names)} slots, and this one has {len(pairs)}."
            )
        tokens = []
        for position, (name, values) in enumerate(pairs):
            _check_pair(name, values)
            if names is not None and name != names[position]:
                raise ValueError(
                    "the field name of two given line are not match: "
                    f"slot {position} was {names[position]!r} in the first instance, and is {name!r} in this one."
                )
            if position not in self._float_slots:
                self._check_numbers(position, name, values)
            tokens += [len(values), *values]
        if names is None:
            self._slot_names = [name for name, _ in pairs]
        return " ".join(map(str, tokens)) + "\n"

    def _check_numbers(self, position: int, name: str, values: list[Any]) -> None:
        """As in Paddle, a slot that has held a float is not checked after the first instance."""
        for value in values:
            if isinstance(value, float):
                self._float_slots |= {position}
                if self._slot_names is not None:
                    return
            elif not isinstance(value, int):
                raise ValueError(
                    f"The values of slot {name!r} must be in int or float, got {value!r} ({type(value).__name__}). "
                    "Convert it with int() or float(), or an array with tolist()."
                )


def instances_of(generator: DataGenerator, line: str | None) -> Iterator[Any]:
    """The instances of one line of input."""
    return (found for found in _read(generator.generate_sample(line), "generate_sample") if found is not None)


def regenerated(generator: DataGenerator, samples: list[Any]) -> Iterable[Any]:
    """What `generate_batch` makes of these instances."""
    return _read(generator.generate_batch(samples), "generate_batch")


def pairs_of(instance: Any) -> list[Any]:
    if not isinstance(instance, list | tuple | zip):
        raise ValueError(
            "An instance must be in list or tuple type, such as [('words', [7, 8]), ('label', [1])], "
            f"got {type(instance).__name__}."
        )
    return list(instance)


def _read(reader: Any, method: str) -> Iterable[Any]:
    if not callable(reader):
        raise TypeError(
            f"{method} must return a function that yields instances, got {type(reader).__name__}. "
            "Yield from an inner function, and return that function without calling it."
        )
    return reader()


def _check_pair(name: Any, values: Any) -> None:
    if not isinstance(name, str):
        raise ValueError(f"A slot's name must be in str type, got {name!r}.")
    if not isinstance(values, list):
        raise ValueError(f"The values of slot {name!r} must be in list type, got {type(values).__name__}.")
    if not values:
        raise ValueError(f"Slot {name!r}: the elements of each field can not be empty. Pad it, with [0] for example.")
