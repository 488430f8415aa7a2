"""The generators that the user's code draws from, global ones and those that it holds, seeded for each task.

What they draw for a seed is a stored format, as in `randomness.py`.
"""

import ctypes
import hashlib
import json
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .nesting import OuterTask, outer_task
from .randomness import MASK, STEP, key_for, mix

_States = list[tuple[Callable[[Any], Any], Any]]  # each with the function that loads it

FRAMEWORKS = ("torch", "paddle")  # whose CPU generators are seeded, once they are imported
GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)

_WORDS = 624  # of a Mersenne Twister
_SEEDER = random.Random(0)


class Held(NamedTuple):
    """A random generator other than the global ones of `random` and NumPy."""

    save: Callable[[], Any]
    load: Callable[[Any], Any]
    seed: Callable[[int], Any]
    state: Callable[[], Any] | None = None  # what decides its own draws, if `save` gives more
    name: int = 0  # tells it from the others of its step
    step: int = 0  # whose key it is seeded from

    def state_key(self) -> int:
        """64 bits of its present state."""
        return _digest((self.state or self.save)())


def held(steps: Iterable[Iterable[tuple[Any, Any]]]) -> list[list[Held]]:
    """From what each of a stage's steps holds: (the way to it, a generator).

    Two generators that are in one state stay alike, as they may pair images with masks. One that two steps share has a
    stream for each.
    """
    firsts: dict[int, tuple[int, int]] = {}  # by state
    first_steps: dict[int, int] = {}  # by id
    found: list[list[Held]] = []
    for step, generators in enumerate(steps):
        found.append([])
        for way, each in generators:
            source = each.bit_generator if isinstance(each, np.random.Generator) else each
            if handle := _handle(source):
                try:
                    name, first = firsts.setdefault(handle.state_key(), (_digest(way), step))
                except Exception:  # it keeps no state, or none that it gives out, as `random.SystemRandom`
                    continue
                shared = first_steps.setdefault(id(source), step) != step
                found[-1].append(handle._replace(name=name, step=step if shared else first))
    return found


def _handle(source: Any) -> Held | None:
    """None for one that is seeded as a global one, or is on a GPU."""
    shared = (random.seed.__self__, np.random.rand.__self__, np.random.get_bit_generator(), *_frameworks())  # type: ignore[attr-defined]
    if any(source is each for each in shared):
        return None
    if isinstance(source, random.Random):
        return Held(source.getstate, source.setstate, source.seed)
    if isinstance(source, np.random.RandomState):
        return Held(partial(source.get_state, legacy=False), source.set_state, partial(_seed_legacy, source))
    if isinstance(source, np.random.BitGenerator):  # as pickled, it includes the seed that `spawn` makes children from
        save, load = source.__getstate__, source.__setstate__  # type: ignore[attr-defined]
        return Held(save, load, lambda key: load(type(source)(key).__getstate__()), lambda: source.state)
    return Held(source.get_state, source.set_state, source.manual_seed) if source.device.type == "cpu" else None


def _seed_legacy(source: Any, key: int) -> None:
    try:
        source.seed([key & 0xFFFFFFFF, key >> 32])
    except TypeError:  # it is no Mersenne Twister
        source.set_state(type(source._bit_generator)(key).state)  # noqa: SLF001


def _digest(value: Any) -> int:
    text = json.dumps(value, default=lambda array: array.tolist())
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


class UserDraws:
    """The streams that one user step finds in the global generators and in those that it holds: fresh for each task.

    User code runs inside `with`. A task may be left and entered again, with other steps running in between.
    """

    def __init__(
        self,
        key: int,
        holds: Sequence[Held],
        pass_number: int,
        has_history: bool = False,
        *,
        keys: Sequence[int] = (),
        restore: bool = True,
    ) -> None:
        """`keys` are those of all the steps in its stage. `OuterTask` explains `pass_number` and `has_history`."""
        self._key, self._keys = key, keys or [key]
        self._holds = holds
        self._restore = restore  # whether the generators are someone else's too
        self._new_task = partial(OuterTask, key, pass_number=pass_number, has_history=has_history)
        self._task: OuterTask | None = None
        self._own: _States = []
        self._outer: _States = []

    def __enter__(self) -> None:
        self._around = outer_task.get()
        if self._restore:
            self._outer = self._save()

    def __exit__(self, *_: Any) -> None:
        outer_task.set(self._around)
        _load(self._outer)

    def begin(self, task: int) -> None:
        if self._task and task == self._task.task:
            outer_task.set(self._task)
            _load(self._own)
            return
        self._task = self._new_task(task)
        outer_task.set(self._task)
        self._seed_globals(task)
        for each in self._holds:
            self._seed(each, task)

    def _seed_globals(self, task: int) -> None:
        # Both libraries seed the same generator from words, so the last word differs.
        random.seed(self._key | task << 64 | 1 << 128)
        _seed_numpy(self._key | task << 64 | 2 << 128)
        for each in _frameworks():
            each.manual_seed((self._key + task * STEP) & MASK)

    def pause(self) -> None:
        """Remember how far the task has drawn."""
        self._own = self._save()

    def _seed(self, generator: Held, task: int) -> None:
        generator.seed(mix(mix((self._keys[generator.step] + task * STEP) & MASK) ^ generator.name))

    def _save(self) -> _States:
        return [
            (random.setstate, random.getstate()),
            (np.random.set_state, _numpy_state()),
            *[(each.set_state, each.get_state()) for each in _frameworks()],
            *[(each.load, each.save()) for each in self._holds],
        ]


class PassDraws(UserDraws):
    """For a source that is iterated, whose pass is one task.

    Ranks may rely on the seed of a generator that it holds to agree on an order. So that seed decides: the first pass
    has the generator's own stream, and each later one a stream that is mixed from it.
    """

    def __init__(self, key: int, holds: Sequence[Held], pass_number: int, has_history: bool) -> None:
        super().__init__(key, holds, pass_number, has_history)
        self._number = pass_number

    def _seed(self, generator: Held, task: int) -> None:
        if self._number:
            generator.seed(key_for((generator.state_key(),), (self._number,)))


def _words_at(address: int) -> memoryview:
    """A Mersenne Twister in place: its words and its position. NumPy has the position last, and Python first."""
    return memoryview((ctypes.c_uint32 * (_WORDS + 1)).from_address(address)).cast("B").cast("I")


@lru_cache(1)  # which keeps the source alive
def _numpy_words(source: Any) -> memoryview | None:
    return _words_at(source.ctypes.state_address) if type(source) is np.random.MT19937 else None


@cache
def _python_words() -> memoryview | None:
    """Those of `_SEEDER`, if they lie where CPython has always had them."""
    words = _words_at(id(_SEEDER) + object.__basicsize__)[1:]
    return words if tuple(words) == _SEEDER.getstate()[1][:_WORDS] else None


def _seed_numpy(number: int) -> None:
    """As `np.random.seed` of its five words, which spends more than half of its time on checking them.

    Python seeds the same generator in the same way, so this has Python do it, and copies the state.
    """
    source = np.random.get_bit_generator()  # type: ignore[attr-defined]
    words, seeded = _numpy_words(source), _python_words()
    if words is None or seeded is None or source.seed_seq is not None:  # which only `seed` takes away
        np.random.seed([number >> shift & 0xFFFFFFFF for shift in range(0, 160, 32)])
        return
    _SEEDER.seed(number)
    with source.lock:
        words[:_WORDS], words[_WORDS] = seeded, _WORDS
    np.random.set_bit_generator(source)  # type: ignore[attr-defined]  # it drops a normal number that was left over


def _numpy_state() -> Any:
    """What `np.random.get_state` gives, which with `set_state` would take longer than all the rest of a small task."""
    if (words := _numpy_words(np.random.get_bit_generator())) is None:  # type: ignore[attr-defined]
        return np.random.get_state(legacy=False)
    before = words.tolist()
    normal = np.random.standard_normal()  # it makes two at a time, so this moves nothing if one was left over
    left_over = (words[0], words[_WORDS]) == (before[0], before[_WORDS])
    state: Any = "MT19937", before[:_WORDS], before[_WORDS], left_over, normal if left_over else 0.0
    np.random.set_state(state)
    return state


def global_states() -> list[Any]:
    """Of all the global generators, to be compared."""
    states = [each.get_state() for each in _frameworks()]
    frameworks = [each.numpy().tobytes() if hasattr(each, "numpy") else str(each) for each in states]
    return [random.getstate(), plain(_numpy_state()), *frameworks]


def plain(state: Any) -> Any:
    """NumPy's state of a generator, with lists in place of its arrays."""
    if isinstance(state, dict):
        return {name: plain(each) for name, each in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _frameworks() -> list[Any]:
    """The CPU generators of those that are imported."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    paddle = getattr(sys.modules.get("paddle.base.core"), "default_cpu_generator", None)
    return [each for each in (torch, paddle and paddle()) if each is not None]


def _load(states: _States) -> None:
    for load, state in states:
        load(state)
