"""Recipes: the values that decide what an operator gives. Saved states and cache keys are made of nothing else."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

LONGEST_SETTING = 120  # characters. A longer one is cut, and its digest added


class Recipe(NamedTuple):
    """Its kind and the names of its settings are stored, so they never change, whatever the code is called.

    A setting that is None or False counts as absent. So a new one with such a default leaves old states valid.
    """

    kind: str
    settings: Mapping[str, Any] = {}  # numbers, text, and lists of them. A state must agree on these
    contents: Sequence[Any] = ()  # the user's functions, objects and arrays, into which only a cache's key looks
    data: str = ""  # of a source: how much there is, in words. A state must agree on this too
    files: Sequence[str] = ()  # of a source. A cache is stale once one of them has changed

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if value is not None and value is not False}

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{name}={_text(value)}' for name, value in sorted(self.given.items()))})"


def _text(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= LONGEST_SETTING else f"{text[: LONGEST_SETTING // 2]}... ({digest(text)})"


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # functools.partial
    return str(getattr(function, "__name__", type(function).__name__))


def digest(value: Any) -> str:
    """Stands for a long value in a saved state."""
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:12]
