"""Samplers: which rows of an indexable source make an epoch, and in which order."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._base.errors import PipelineError
from streamlib._base.randomness import Draws, Permutation, below, bits, generator, permutation
from streamlib._graph.recipe import digest
from streamlib._graph.sampler import BaseSampler, BuiltinSampler, Order, Population


class Sampler(BaseSampler):
    """The base of your own sampler. Write `__iter__` to yield the indices of an epoch, and `__len__` for its size.

    It is iterated once for each pass, on the calling thread, and by then `self.dataset_size` is the number of rows. A
    source also takes any other iterable of indices as its `sampler`, such as one of torch's samplers.

    Args:
        num_samples: Cuts an epoch short at this many rows.

    Example:
        >>> class Backwards(ds.Sampler):
        ...     def __iter__(self):
        ...         return reversed(range(self.dataset_size))
        >>> [int(x) for (x,) in ds.NumpySlicesDataset([1, 2, 3], sampler=Backwards())]
        [3, 2, 1]
    """

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__, to yield the indices of one epoch.")


class SequentialSampler(BuiltinSampler):
    """The rows in order.

    Args:
        start_index: The first row. The default is 0.
        num_samples: Cuts an epoch short at this many rows.
    """

    _kind = "sequential_sampler"

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        self._start = 0 if start_index is None else checks.integer("start_index", start_index, 0)
        super().__init__(num_samples, start_index=self._start or None)

    def _available(self, rows: Population) -> int:
        if self._start and self._start >= rows.size:
            raise PipelineError(f"{self}: start_index must be less than num_rows, which is {rows.size}.")
        return rows.size - self._start

    def _order(self, rows: Population, key: int) -> Order:
        return lambda positions: positions + self._start


class RandomSampler(BuiltinSampler):
    """A new permutation of the rows on each pass, or independent draws.

    Args:
        replacement: Draw each row independently.
        num_samples: The rows of an epoch. Only with replacement can they outnumber the dataset's.
        shuffle: `Shuffle.GLOBAL` holds the permutation, at 8 bytes a row. `Shuffle.ROWS` computes another one for each
            position, in no memory. With replacement, there is no permutation to choose.
    """

    _kind = "random_sampler"

    def __init__(self, replacement: bool = False, num_samples: int | None = None, shuffle: object = "global") -> None:
        self._replacement = checks.flag("replacement", replacement)
        if shuffle not in ("global", "rows"):
            raise ValueError(f"RandomSampler only shuffles with Shuffle.GLOBAL or ROWS, got shuffle={shuffle!r}.")
        shown = {"shuffle": "rows"} if shuffle == "rows" else {}
        super().__init__(num_samples, replacement=self._replacement or None, **shown)

    def _available(self, rows: Population) -> int:
        return (self.num_samples or rows.size) if self._replacement and rows.size else rows.size

    def _order(self, rows: Population, key: int) -> Order:
        if self._replacement:
            return lambda positions: below(key, positions, rows.size)
        return _permuted(self._shown.get("shuffle"), key, rows.size).__getitem__


class DistributedSampler(BuiltinSampler):
    """Every `num_shards`-th row, filled up from the start so that all shards have one size.

    `Dataset.shard` does this for any dataset, and finds the two numbers by itself.

    Args:
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        shuffle: Permute the rows on each pass, before they are dealt. `Shuffle.ROWS` does so in no memory.
        num_samples: Cuts an epoch short at this many rows.
        offset: From 0 up, row p goes to shard `(p + offset) % num_shards`. Only a shard that would be empty is then
            padded, with one row.
    """

    _kind = "distributed_sampler"

    def __init__(
        self,
        num_shards: int,
        shard_id: int,
        shuffle: bool | str = True,
        num_samples: int | None = None,
        offset: int = -1,
    ) -> None:
        self._shards = checks.integer("num_shards", num_shards, 1)
        self._shard = self._shards, checks.integer("shard_id", shard_id, 0, self._shards - 1)
        self._shuffle = "rows" if shuffle == "rows" else checks.flag("shuffle", shuffle)
        self._padded = checks.integer("offset", offset, -1, self._shards) == -1
        self._first = int(shard_id - max(offset, 0)) % self._shards
        shown = {"shuffle": self._shuffle, "offset": None if self._padded else offset}
        super().__init__(num_samples, num_shards=self._shards, shard_id=int(shard_id), **shown)

    def _available(self, rows: Population) -> int:
        if self._padded:
            return -(-rows.size // self._shards)
        return len(range(self._first, rows.size, self._shards)) or min(rows.size, 1)  # a shard is never empty

    def _order(self, rows: Population, key: int) -> Order:
        shuffled = _permuted(self._shuffle, key, rows.size) if self._shuffle else None
        first = self._first if self._padded or self._first < rows.size else 0

        def order(positions: np.ndarray) -> np.ndarray:
            dealt = (positions * self._shards + first) % rows.size
            return dealt if shuffled is None else shuffled[dealt]

        return order


class SubsetSampler(BuiltinSampler):
    """The given rows, in the given order.

    Args:
        indices: The rows' indices.
        num_samples: Cuts an epoch short at this many rows.
    """

    _kind = "subset_sampler"

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        self._indices = _numbers("indices", indices, "iu").astype(np.int64)
        super().__init__(num_samples, indices=_summary(self._indices))

    def _available(self, rows: Population) -> int:
        for index in self._indices[(self._indices < 0) | (self._indices >= rows.size)][:1]:
            raise PipelineError(f"{self}: the index {index} is out of bound for {rows.size} rows.")
        return len(self._indices)

    def _order(self, rows: Population, key: int) -> Order:
        return self._indices.__getitem__


class SubsetRandomSampler(SubsetSampler):
    """The given rows, in a new order on each pass.

    Args:
        indices: The rows' indices.
        num_samples: Cuts an epoch short at this many rows.
    """

    _kind = "subset_random_sampler"

    def _order(self, rows: Population, key: int) -> Order:
        return self._indices[permutation(key, len(self._indices))].__getitem__


class WeightedRandomSampler(BuiltinSampler):
    """Rows drawn in proportion to their weights.

    Args:
        weights: One for each row. A row of weight 0 is never drawn.
        num_samples: The rows of an epoch, by default as many as the dataset has. Only with replacement can they be
            more.
        replacement: Draw each row independently. With False, each row comes at most once.

    Example:
        >>> sampler = ds.WeightedRandomSampler([0, 1], num_samples=3)
        >>> [int(x) for (x,) in ds.NumpySlicesDataset([10, 20], sampler=sampler)]
        [20, 20, 20]
    """

    _kind = "weighted_random_sampler"

    def __init__(self, weights: Iterable[float], num_samples: int | None = None, replacement: bool = True) -> None:
        weights = _numbers("weights", weights, "biuf").astype(np.float64)
        if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
            raise RuntimeError(f"weights must be finite, not negative and not all zero, got {weights}.")
        self._weights = weights / weights.max()
        self._replacement = checks.flag("replacement", replacement)
        super().__init__(num_samples, weights=_summary(weights), replacement=self._replacement)

    def _available(self, rows: Population) -> int:
        if len(self._weights) > rows.size:
            raise PipelineError(f"{self}: there are more weights than the {rows.size} rows.")
        return (self.num_samples or rows.size) if self._replacement else int(np.count_nonzero(self._weights))

    def _order(self, rows: Population, key: int) -> Order:
        drawable = np.flatnonzero(self._weights)
        weights = self._weights[drawable]
        if not self._replacement:  # a race of exponential clocks
            clocks = generator(key).standard_exponential(len(weights)) / weights
            return drawable[np.argsort(clocks, kind="stable")].__getitem__
        edges = np.cumsum(weights)
        return lambda positions: drawable[
            edges[:-1].searchsorted(Draws(bits(key, positions)).uniform(0, edges[-1]), "right")
        ]


class PKSampler(BuiltinSampler):
    """The same number of rows from each class of an image source or a `MindDataset`, drawn with replacement.

    Args:
        num_val: The rows of each class.
        num_class: Must be None, as every class is drawn from.
        shuffle: Permute the classes on each pass.
        class_column: The column of the classes. Only a `MindDataset` takes another than `"label"`.
        num_samples: Cuts an epoch short at this many rows.
    """

    _kind = "pk_sampler"

    def __init__(
        self,
        num_val: int,
        num_class: None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: int | None = None,
    ) -> None:
        if num_class is not None:
            raise NotImplementedError("PKSampler draws from every class: leave num_class out.")
        checks.names("class_column", [class_column])
        self._each = checks.integer("num_val", num_val, 1)
        self._shuffle = checks.flag("shuffle", shuffle)
        column = {} if class_column == "label" else {"class_column": class_column}  # stored keys lack the default
        super().__init__(num_samples, num_val=self._each, shuffle=self._shuffle, **column)

    @property
    def class_column(self) -> str:
        """The column of the classes."""
        return str(self._shown.get("class_column", "label"))

    def _available(self, rows: Population) -> int:
        return len(np.unique(rows.labels)) * self._each

    def _order(self, rows: Population, key: int) -> Order:
        by_class = np.argsort(rows.labels, kind="stable")
        _, firsts, sizes = np.unique(rows.labels[by_class], return_index=True, return_counts=True)
        classes = np.repeat(permutation(key, len(sizes)) if self._shuffle else np.arange(len(sizes)), self._each)
        return by_class[firsts[classes] + below(key, np.arange(len(classes)), 2**62) % sizes[classes]].__getitem__


def _permuted(shuffle: object, key: int, count: int) -> np.ndarray | Permutation:
    return Permutation(key, count) if shuffle == "rows" else permutation(key, count)


def _numbers(name: str, given: Any, kinds: str) -> np.ndarray:
    array = np.atleast_1d(given if hasattr(given, "__array__") or not isinstance(given, Iterable) else list(given))
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError(f"{name} must be a list of {'numbers' if 'f' in kinds else 'ints'}, got {given!r:.80}.")
    return array


def _summary(array: np.ndarray) -> str:
    return f"[{len(array)}: {digest(array.tobytes())}]"
