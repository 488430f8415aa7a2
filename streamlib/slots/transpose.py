"""The loops that turn records into columns. They run as they stand on small data, and compiled on large.

They trust their records, which only `Layout.record` and the parsing kernel write.
"""

import numpy as np

AHEAD = 4  # shuffled records lie far apart, so each is asked for this many records before it is read


def copy(source: np.ndarray, start: int, size: int, target: np.ndarray, at: int, stop: int) -> None:
    """The compiled form may also write over `target` from there up to `stop`."""
    target[at : at + size] = source[start : start + size]


def foresee(words: np.ndarray, start: int, size: int) -> None:
    """The compiled form has these words fetched into the cache."""


def measure(words: np.ndarray, starts: np.ndarray, totals: np.ndarray) -> None:
    """Add each record's counts to its batch's `totals`. `starts` has a row of word positions for each batch."""
    for batch in range(starts.shape[0]):
        for row in range(starts.shape[1]):
            foresee(words, starts[batch, min(row + 2 * AHEAD, starts.shape[1] - 1)], totals.shape[1] + 15)
            start = starts[batch, row]
            for field in range(totals.shape[1]):
                totals[batch, field] += words[np.uint64(start + field)]


def scatter(
    words: np.ndarray,
    starts: np.ndarray,
    widths: np.ndarray,
    units: np.ndarray,
    values_at: np.ndarray,
    values_end: np.ndarray,
    offsets_at: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Copy each field of each batch to `values` and, if it is sparse, its running count to `offsets`.

    `values_at[batch, field]` and `offsets_at[batch, sparse field]` say where, and `values_end` where each field's room
    ends. `values_at` is used up.
    """
    sparse_fields, usual_size = offsets_at.shape[1], len(values) // starts.size
    for batch in range(starts.shape[0]):
        for sparse in range(sparse_fields):
            offsets[offsets_at[batch, sparse]] = 0
        for row in range(starts.shape[1]):
            foresee(words, starts[batch, min(row + AHEAD, starts.shape[1] - 1)], usual_size)
            start = starts[batch, row]
            source, sparse = start + sparse_fields, 0
            for field in range(len(widths)):
                count = widths[field]
                if count == 0:
                    count = np.int64(words[np.uint64(start + sparse)])
                    at = offsets_at[batch, sparse] + row
                    offsets[np.uint64(at + 1)] = offsets[np.uint64(at)] + count
                    sparse += 1
                size, target = count * units[field], values_at[batch, field]
                copy(words, source, size, values, target, values_end[batch, field])
                values_at[batch, field] = target + size
                source += size
