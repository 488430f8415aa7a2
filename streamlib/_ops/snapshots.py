"""The state that an iterated source gives of itself, by `state_dict`, as a seek.

That seek is ["snapshot", position, passes made, text, the checksums of the next rows]. The text is JSON and never a
pickle, so loading a saved state runs no code of its author's. It is a stored format: a value that JSON would change is
{its kind: its contents}.

A source's state may lag behind its rows, or leave out what decides them. So a snapshot is only trusted once it has led
to the same rows again. If it does not, the source is put back as it was, and replayed.
"""

import base64
import json
import sys
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from importlib import import_module
from itertools import chain, islice
from types import GeneratorType
from typing import Any

import numpy as np

from streamlib._base.errors import USER_FAULTS, BadValue, PipelineError, explain
from streamlib._base.stateful import forget_loaded_state, is_hugging_face, is_stateful, loses_rows
from streamlib._base.user_draws import global_states
from streamlib._data.block import Block
from streamlib._data.columns import cells
from streamlib._data.trees import fields_of
from streamlib._graph.reach import is_generator

_MARK = "snapshot"
_PLAIN = frozenset({type(None), bool, int, float, str})
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset, dict, OrderedDict)}
_BYTES_PER_ROW = 256  # snapshots are spaced so that they cost no more than this
_CHECKED_ROWS = 8


class WrongSnapshot(PipelineError):
    """It comes before the first block. The source is as it was, and the pass can be made again without a seek."""


class Snapshots:
    """Of one pass."""

    def __init__(self, source: Any, passes: int, warn: Callable[[str, str], None]) -> None:
        self._source, self._passes, self._warn = source, passes, warn
        self._seeded: Any = None  # the global generators at its start. None once no snapshot can be had
        self._due = 0  # the position
        self._last: Any = None  # the seek that blocks get
        self._before: list[int] = []  # the checksum of the latest row

    def begin(self) -> None:
        """Once the pass's draws are seeded, and before the source has run."""
        self._seeded = global_states()

    def take(self, items: Iterator[Any], position: int) -> Any:
        """Between two rows. It is None where the last must do, from which the rows since are replayed."""
        if self._seeded is None or position < self._due:
            return None
        parts: list[Any] = [each if is_stateful(each) else None for each in (self._source, items)]
        # No state of the draws would do: a source may make them again as it opens, or go on with them from row to row.
        if parts[0] is parts[1] is None or loses_rows(self._source) or global_states() != self._seeded:
            self._seeded = None
            return None
        try:
            states = [None if each is None else [_encoded(each.state_dict())] for each in parts]
        except USER_FAULTS as error:
            self._seeded = None
            self._warn(
                "state_dict", f"will be replayed by a resume, as its state_dict() cannot be saved: {explain(error)}"
            )
            return None
        text = json.dumps(states, separators=(",", ":"))
        self._due = position + len(text) // _BYTES_PER_ROW
        return [_MARK, position, self._passes, text]

    def seek_of(self, block: Block, taken: Any) -> Any:
        """Given what `take` gave before it. Where a row is like the last, a state that lags could not be told."""
        if taken and (checksums := _checksums(block[:_CHECKED_ROWS]))[:1] != self._before:
            self._last = [*taken[:4], checksums]
        if self._seeded is not None:
            self._before = _checksums(block[len(block) - 1 :])
        return self._last


class Trial:
    """A resume from a snapshot, until its first rows have been seen."""

    def __init__(self, source: Any, seek: Any) -> None:
        self.rows = len(seek[4])
        self._source, self._checksums = source, seek[4]
        self._attributes = {name: _spare(value) for name, value in getattr(source, "__dict__", {}).items()}
        self._state = _state_text(source)

    def passes(self, blocks: list[Block]) -> bool:
        return list(map(_checksums, blocks)) == [self._checksums]

    def undo(self, items: Any) -> None:
        if isinstance(items, GeneratorType):
            items.close()
        attributes = getattr(self._source, "__dict__", {})
        attributes.clear()
        attributes.update(self._attributes)
        if self._state and _state_text(self._source) != self._state:
            self._source.load_state_dict(json.loads(self._state, object_hook=_decoded))


def _spare(value: Any) -> Any:
    """A copy of what `__iter__` may change in place, as by a shuffle."""
    if type(value) in (list, dict, set, deque) or (type(value) is np.ndarray and value.ndim == 1):
        return copy(value)
    with suppress(NotImplementedError):  # `random.SystemRandom` has no state
        return deepcopy(value) if is_generator(value) else value
    return value


def _state_text(source: Any) -> str | None:
    with suppress(*USER_FAULTS):  # some have none until they are iterated
        return json.dumps(_encoded(source.state_dict())) if is_stateful(source) else None
    return None


def _checksums(block: Block) -> list[int]:
    return [_checksum(row, 0) for row in zip(*map(cells, block.columns), strict=True)]


def _checksum(value: Any, crc: int) -> int:
    """It does not depend on the other rows of the block. An object of a class of the user's counts for nothing."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "OSUT":
            return zlib.crc32(value.tobytes(), crc)
        value = value.tolist()
    if type(value) in _PLAIN:
        value = repr(value).encode()
    if type(value) is bytes:
        return zlib.crc32(value, crc)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else None
    for part in (fields_of(value) or (None, ()))[1] if parts is None else parts:
        crc = _checksum(part, crc)
    return crc


def can_restore(source: Any, seek: Any) -> bool:
    if not seek:
        return False
    return not is_hugging_face(source) or _states(seek)[0][0]["epoch"] == source.epoch  # it ignores another's


def restored(source: Any, seek: Any, open_pass: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """The source's iterator at a snapshot. The order of the calls is that of torchdata's StatefulDataLoader."""
    of_source, of_items = _states(seek)
    if of_source:
        source.load_state_dict(of_source[0])
    items = open_pass()
    if of_items:
        items.load_state_dict(of_items[0])  # type: ignore[attr-defined]
    return _forgetting(source, items) if is_hugging_face(source) else items


def holds_snapshot(seek: Any) -> bool:
    """For the seek of any stream, which holds those of its inputs."""
    return isinstance(seek, list | tuple) and any(
        each == _MARK if type(each) is str else holds_snapshot(each) for each in seek
    )


def _forgetting(source: Any, items: Iterator[Any]) -> Iterator[Any]:
    first = list(islice(items, 1))
    forget_loaded_state(source)
    yield from chain(first, items)


def _states(seek: Any) -> list[Any]:
    return json.loads(seek[3], object_hook=_decoded)


def _encoded(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return value if _PLAIN.issuperset(map(type, value)) else list(map(_encoded, value))
    if kind in _COLLECTIONS.values():
        return {
            kind.__name__: _encoded([list(pair) for pair in value.items()] if isinstance(value, dict) else [*value])
        }
    if kind is deque:
        return {"deque": [_encoded([*value]), value.maxlen]}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OVT":
        contents = [value.dtype.str, list(value.shape), _encoded(value.tobytes())]
        return {"array" if kind is np.ndarray else "scalar": contents}
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        return {"tensor": _encoded(value.numpy(force=True))}
    raise BadValue(
        f"it holds a value of type {kind.__name__}. "
        "Keep to numbers, text, bytes, arrays, tensors, and Python's own containers."
    )


def _decoded(tagged: dict[str, Any]) -> Any:
    ((kind, contents),) = tagged.items()
    if kind == "deque":
        return deque(*contents)
    if kind == "bytes":
        return base64.b64decode(contents)
    if kind in ("array", "scalar"):
        array = np.frombuffer(bytearray(contents[2]), contents[0]).reshape(contents[1])
        return array if kind == "array" else array[()]
    if kind == "tensor":
        return import_module("torch").from_numpy(contents)
    return _COLLECTIONS[kind](contents)
