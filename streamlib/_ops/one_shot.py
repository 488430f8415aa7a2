"""Sources that can be read only once: generator objects and other iterators."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from streamlib._base.errors import PipelineError
from streamlib._base.user_draws import UserDraws
from streamlib._data.block import Block
from streamlib.workers import dumps, loads, temporary_fault, temporary_file

from .snapshots import WrongSnapshot

READ_ONCE = (
    "it is a generator object or other one-shot iterator, and has been read already. For another pass, pass the "
    "function that makes it (`rows` in place of `rows()`), or start again in its `__iter__`."
)


def _itself(self: Any) -> Any:
    return self


def is_one_shot(source: Any) -> bool:
    """An iterator whose `__iter__` does more than return it is taken to wind itself back there."""
    if not isinstance(source, Iterator):
        return False
    code = getattr(type(source).__iter__, "__code__", None)
    return code is None or code.co_code == _itself.__code__.co_code


class OneShot:
    """What has been taken from such an iterator. For `repeat` and the getters it is kept, in an unlinked file."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._file: Any = None
        self._fault: PipelineError | None = None
        self._begin()

    def _begin(self) -> None:
        self._kept: list[tuple[int, int]] = []  # each block's offset and length in the file
        self._whole = True  # whether all that was taken has been kept
        self._ended = False
        self._draws: UserDraws | None = None  # one stream, however many readers take turns

    def blocks(
        self,
        read: Callable[[UserDraws, int], Iterator[Block]],
        draws: UserDraws,
        start: int,
        limit: int | None,
        *,
        keep: bool,
    ) -> Iterator[Block]:
        """`start` is 0, unless `read` loads a state into the iterator."""
        # Some start again by themselves, and `read` reports those that do not.
        if start or (self._ended and not self._whole):
            self._begin()
        self._draws = draws = self._draws or draws
        position, seen, live, mine = start, 0, None, False
        while position != limit:
            if not self._whole and not mine:
                raise PipelineError(f"{self._label} cannot make this pass: {READ_ONCE}")
            if seen < len(self._kept):
                offset, length = self._kept[seen]
                block = Block.unpack(loads(os.pread(self._file.fileno(), length, offset)))
                block, seen, live = block[: None if limit is None else limit - position], seen + 1, None
            elif self._fault:
                raise self._fault
            elif self._ended:
                return
            else:
                live = live or read(draws, position)
                mine, self._whole = True, False
                try:
                    block = next(live)
                except StopIteration:
                    self._ended, self._whole = True, keep
                    return
                except WrongSnapshot:
                    self._begin()
                    raise
                except PipelineError as fault:
                    self._fault, self._whole = fault, keep
                    raise
                if keep:
                    self._keep(block)
                    seen, mine, self._whole = seen + 1, False, True
            position = block.stop
            yield block

    def _keep(self, block: Block) -> None:
        try:
            self._file = self._file or temporary_file()
            self._kept.append((self._file.tell(), self._file.write(dumps(block.pack()))))
        except OSError as error:
            raise PipelineError(temporary_fault(f"the rows of {self._label} for another pass", error)) from error
