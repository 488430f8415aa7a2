"""The loops that turn records into columns. They run as they stand on small data, and compiled on large.

They trust their records, which only `Layout.record` and the parsing kernel write.
"""

import numpy as np


def measure(words: np.ndarray, starts: np.ndarray, totals: np.ndarray) -> None:
    """Add each record's counts to its batch's `totals`. `starts` has a row of word positions for each batch."""
    for batch in range(starts.shape[0]):
        for row in range(starts.shape[1]):
            start = starts[batch, row]
            for field in range(totals.shape[1]):
                totals[batch, field] += words[np.uint64(start + field)]


def scatter(
    words: np.ndarray,
    starts: np.ndarray,
    widths: np.ndarray,
    units: np.ndarray,
    values_at: np.ndarray,
    offsets_at: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Copy each field of each batch to `values` and, if it is sparse, its running count to `offsets`.

    `values_at[batch, field]` and `offsets_at[batch, sparse field]` say where. `values_at` is used up.
    """
    sparse_fields = offsets_at.shape[1]
    for batch in range(starts.shape[0]):
        for sparse in range(sparse_fields):
            offsets[offsets_at[batch, sparse]] = 0
        for row in range(starts.shape[1]):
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
                for word in range(size):  # an unsigned index is not checked for being negative
                    values[np.uint64(target + word)] = words[np.uint64(source + word)]
                values_at[batch, field] = target + size
                source += size
