"""`Shuffle.FILES` and `Shuffle.INFILE` for rows that are numbered file after file."""

import numpy as np

from streamlib._base.randomness import key_for, permutation
from streamlib._data.columns import offsets_of
from streamlib._graph.sampler import BuiltinSampler, Order, Population
from streamlib._sources.files.listing import Shuffle


class FileSampler(BuiltinSampler):
    """Permutes either the files, or the rows within each."""

    _kind = "file_sampler"

    def __init__(self, counts: list[int], shuffle: Shuffle, num_samples: int | None) -> None:
        self._counts, self._by_file = np.array(counts), shuffle is Shuffle.FILES
        super().__init__(num_samples, shuffle=shuffle.value)

    def _available(self, rows: Population) -> int:
        return rows.size

    def _order(self, rows: Population, key: int) -> Order:
        firsts = offsets_of(self._counts)
        if not self._by_file:
            each = [permutation(key_for((key,), (file,)), count) for file, count in enumerate(self._counts.tolist())]
            return (np.concatenate(each) + np.repeat(firsts[:-1], self._counts)).__getitem__
        files = permutation(key, len(self._counts))
        edges = offsets_of(self._counts[files])
        moves = firsts[files] - edges[:-1]
        return lambda positions: positions + moves[edges.searchsorted(positions, "right") - 1]
