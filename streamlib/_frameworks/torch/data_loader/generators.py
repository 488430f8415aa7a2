"""The states of random generators as plain values, which `torch.load(weights_only=True)` and JSON both take."""

import random
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from streamlib._base.user_draws import plain
from streamlib._graph.reach import is_generator, reachable

States = dict[str, Any]


class Generators:
    """torch's global one, those that `roots` hold outside `but_for` and, if asked, the globals of Python and NumPy."""

    def __init__(self, roots: Iterable[Any], *, but_for: Any = None, all_globals: bool) -> None:
        self._by_name: dict[str, Any] = {"torch": torch.default_generator}
        if all_globals:
            self._by_name |= {"random": random.seed.__self__, "numpy": np.random.rand.__self__}  # type: ignore[attr-defined]
        for way, value in reachable(roots, lambda value: value is but_for):
            if is_generator(value):
                self._by_name[".".join(map(str, way))] = getattr(value, "bit_generator", value)

    def save(self) -> States:
        states = {}
        for name, generator in self._by_name.items():
            with suppress(NotImplementedError):  # `random.SystemRandom` has no state
                states[name] = _save(generator)
        return states

    def load(self, states: States) -> None:
        for name in states.keys() & self._by_name.keys():
            _load(self._by_name[name], states[name])

    @contextmanager
    def kept(self) -> Iterator[None]:
        """They end as they began."""
        states = self.save()
        try:
            yield
        finally:
            self.load(states)


def _save(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return b64encode(generator.get_state().numpy().data).decode()
    if isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return [version, list(words), gauss]
    return plain(generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state)


def _load(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(b64decode(state)), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.state = state
