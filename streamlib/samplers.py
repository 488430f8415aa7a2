"""Samplers: which rows of an indexable source make an epoch, and in which order."""

from collections.abc import Callable, Iterator

import numpy as np

from . import checks
from .errors import PipelineError
from .randomness import below, permutation

Order = Callable[[np.ndarray], np.ndarray]  # from positions in the epoch to indices of the source


class Sampler:
    """The base of a user's sampler. Write `__iter__` to yield indices; `dataset_size` is set by then."""

    dataset_size = 0

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = checks.sample_count(num_samples)

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__, to yield the indices of one epoch.")


class BuiltinSampler:
    """A pure function of the source's length, a random key and the position. Its repr is part of a saved state."""

    _shard: tuple[int, int] | None = None

    def __init__(self, num_samples: int | None, **shown: object) -> None:
        self.num_samples = checks.sample_count(num_samples)
        self._shown = shown

    def __repr__(self) -> str:
        shown = self._shown | {"num_samples": self.num_samples}
        return (
            f"{type(self).__name__}({', '.join(f'{key}={value}' for key, value in shown.items() if value is not None)})"
        )

    def _count(self, rows: int) -> int:
        available = self._available(rows)
        return min(available, self.num_samples or available)

    def _available(self, rows: int) -> int:
        return rows

    def _order(self, rows: int, key: int) -> Order:
        raise NotImplementedError


class SequentialSampler(BuiltinSampler):
    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        self._start = 0 if start_index is None else checks.integer("start_index", start_index, 0)
        super().__init__(num_samples, start_index=self._start or None)

    def _available(self, rows: int) -> int:
        if self._start and self._start >= rows:
            raise PipelineError(
                f"SequentialSampler: start_index must be less than num_rows, got {self._start} of {rows}."
            )
        return rows - self._start

    def _order(self, rows: int, key: int) -> Order:
        return lambda positions: positions + self._start


class RandomSampler(BuiltinSampler):
    """A new permutation on each pass or, with replacement, independent draws, which may outnumber the rows."""

    def __init__(self, replacement: bool = False, num_samples: int | None = None, shuffle: object = "global") -> None:
        self._replacement = checks.flag("replacement", replacement)
        if shuffle != "global":
            raise ValueError(f"RandomSampler only shuffles with Shuffle.GLOBAL, got shuffle={shuffle!r}.")
        super().__init__(num_samples, replacement=self._replacement or None)

    def _available(self, rows: int) -> int:
        return (self.num_samples or rows) if self._replacement and rows else rows

    def _order(self, rows: int, key: int) -> Order:
        if self._replacement:
            return lambda positions: below(key, positions, rows)
        return permutation(key, rows).__getitem__


class DistributedSampler(BuiltinSampler):
    """Deals the rows to the shards in rotation. Without an offset, the first rows fill all shards to one size."""

    def __init__(
        self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None, offset: int = -1
    ) -> None:
        self._shards = checks.integer("num_shards", num_shards, 1)
        self._shard = self._shards, checks.integer("shard_id", shard_id, 0, self._shards - 1)
        self._shuffle = checks.flag("shuffle", shuffle)
        self._padded = checks.integer("offset", offset, -1, self._shards) == -1
        self._first = int(shard_id - max(offset, 0)) % self._shards
        shown = {"shuffle": self._shuffle, "offset": None if self._padded else offset}
        super().__init__(num_samples, num_shards=self._shards, shard_id=int(shard_id), **shown)

    def _available(self, rows: int) -> int:
        if self._padded:
            return -(-rows // self._shards)
        return len(range(self._first, rows, self._shards)) or min(rows, 1)  # a shard is never empty

    def _order(self, rows: int, key: int) -> Order:
        shuffled = permutation(key, rows) if self._shuffle else None
        first = self._first if self._padded or self._first < rows else 0

        def order(positions: np.ndarray) -> np.ndarray:
            dealt = (positions * self._shards + first) % rows
            return dealt if shuffled is None else shuffled[dealt]

        return order
