"""The loops that turn records into columns. They run as they stand on small data, and compiled on large.

They trust their records, which only `Layout.record` and the parsing kernel write.
"""

import numpy as np

# Shuffled records lie far apart, and so do the columns. So this many records are copied field by field, while the next
# ones and their places in the columns are fetched into the cache.
TILE = 16


def copy(source: np.ndarray, start: int, size: int, target: np.ndarray, at: int, stop: int) -> None:
    """The compiled form may also write over `target` from there up to `stop`."""
    target[at : at + size] = source[start : start + size]


def foresee(words: np.ndarray, start: int, size: int) -> None:
    """The compiled form has these words fetched into the cache."""


def measure(words: np.ndarray, starts: np.ndarray, totals: np.ndarray) -> None:
    """Add each record's counts to its batch's `totals`. `starts` has a row of word positions for each batch."""
    for batch in range(starts.shape[0]):
        for row in range(starts.shape[1]):
            foresee(words, starts[batch, min(row + TILE, starts.shape[1] - 1)], totals.shape[1] + 15)
            start = starts[batch, row]
            for field in range(totals.shape[1]):
                totals[batch, field] += words[np.uint64(start + field)]


def scatter(
    words: np.ndarray,
    starts: np.ndarray,
    widths: np.ndarray,
    units: np.ndarray,
    sources: np.ndarray,
    values_at: np.ndarray,
    values_end: np.ndarray,
    offsets_at: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Copy each field of each batch to `values` and, if it is sparse, its running count to `offsets`.

    `sources` says where each record's values begin. `values_at[batch, field]` and `offsets_at[batch, sparse field]` say
    where they go, and `values_end` where each field's room ends. `sources` and `values_at` are used up.
    """
    rows, fields, usual_size = starts.shape[1], len(widths), len(values) // starts.size
    for batch in range(starts.shape[0]):
        for sparse in range(offsets_at.shape[1]):
            offsets[offsets_at[batch, sparse]] = 0
        for first in range(0, rows, TILE):
            sparse, stop = 0, min(first + TILE, rows)
            for field in range(fields):
                for row in range(stop + field * TILE // fields, min(stop + (field + 1) * TILE // fields, rows)):
                    foresee(words, starts[batch, row], usual_size)
                count, unit, varies = widths[field], units[field], widths[field] == 0
                target, end = values_at[batch, field], values_end[batch, field]
                at = offsets_at[batch, sparse] if varies else 0
                total = offsets[at + first] if varies else 0
                for row in range(first, stop):
                    record = batch, np.uint64(row)
                    if varies:
                        count = np.int64(words[np.uint64(starts[record] + sparse)])
                        total += count
                        offsets[np.uint64(at + row + 1)] = total
                        foresee(offsets, at + row + TILE, 1)
                    copy(words, sources[record], count * unit, values, target, end)
                    foresee(values, target + 8 * TILE, 1)
                    sources[record] += count * unit
                    target += count * unit
                values_at[batch, field] = target
                sparse += varies
