"""A pipeline's loader in the shape of a DataLoader's parts, which is all that trainers know how to steer.

To skip batches, accelerate wraps the `batch_sampler` in one that drops its first lists, and makes a new DataLoader.
So a key here is a function, which gives a batch. The first key that is called tells how many were dropped, and the loop
seeks to there without reading them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any


class Key(partial[Any]):
    def __reduce__(self) -> Any:
        raise TypeError("A pipeline's loader has workers of its own, so a DataLoader over it must have none.")


class EpochSampler:
    batch_size = 1  # of its lists. Lightning's DeepSpeed strategy asks

    def __init__(
        self, loop: Callable[[int], Iterator[Any]], set_epoch: Callable[[int], None], length: Callable[[], int]
    ) -> None:
        self._loop, self.set_epoch, self._length = loop, set_epoch, length

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> Iterator[list[Key]]:
        begun: list[Iterator[Any]] = []

        def begin(skipped: int) -> Any:
            begun.append(self._loop(skipped))
            return next(begun[0])  # if none is left, StopIteration ends the DataLoader's loop

        for position in count():
            yield [Key(begin, position)]
            if begun:
                break
        for batch in begun[0]:
            yield [Key([batch].pop)]


class KeysAsBatches:
    """It has no length, so that Trainer counts examples by the loader's."""

    def __getitem__(self, key: Key) -> Any:
        return key()
