"""Which tokens go into which row. It follows from the documents' lengths alone, and saved states rest on it.

A layout is a column with a row for each packed row, which lists its pieces: (document, first token, tokens).
"""

from bisect import bisect_left, insort

import numpy as np

from streamlib._data.columns import RaggedColumn, offsets_of

DOCUMENT, FIRST, SIZE = range(3)


def concatenated(lengths: np.ndarray, length: int, first: int, stop: int) -> RaggedColumn:
    """The tokens from `first` to `stop` of documents that are joined end to end, cut into rows."""
    edges, cuts = offsets_of(lengths), np.arange(first, stop, length)
    starts = np.union1d(cuts, edges[(edges > first) & (edges < stop)])
    documents = np.searchsorted(edges, starts, "right") - 1
    pieces = np.stack([documents, starts - edges[documents], np.diff(starts, append=stop)], axis=1)
    return RaggedColumn(pieces, np.append(np.searchsorted(starts, cuts), len(starts)))


def best_fit(lengths: np.ndarray, length: int) -> RaggedColumn:
    """Best-fit decreasing: from the longest piece down, each goes into the fullest row that has room for it.

    Only documents longer than a row are cut. Rows come in the order of their longest pieces in the input, since in the
    order of their making, a batch would hold documents of one length. The emptiest row comes last.
    """
    counts = -(-lengths // length)
    documents = np.repeat(np.arange(len(lengths)), counts)
    firsts = (np.arange(len(documents)) - offsets_of(counts)[documents]) * length
    sizes = np.minimum(lengths[documents] - firsts, length)
    by_size = np.argsort(-sizes, kind="stable")
    # A row is named by its longest piece.
    rows = np.empty_like(by_size)
    rows[by_size] = _fitted(by_size.tolist(), sizes[by_size].tolist(), length)
    filled = np.bincount(rows, sizes)
    emptiest = np.where(filled > 0, filled, length + 1).argmin()
    if filled[emptiest] < length:
        rows[rows == emptiest] = len(rows)
    pieces = np.stack([documents, firsts, sizes], axis=1)[np.argsort(rows, kind="stable")]
    return RaggedColumn(pieces, offsets_of(np.unique(rows, return_counts=True)[1]))


def _fitted(pieces: list[int], sizes: list[int], length: int) -> list[int]:
    """For each piece, the one that opened its row."""
    count, rows = len(pieces), []
    spaces: list[int] = []  # free tokens * count + row, in order
    for piece, size in zip(pieces, sizes, strict=True):
        needed = size * count
        at = bisect_left(spaces, needed)
        left = (spaces.pop(at) if at < len(spaces) else length * count + piece) - needed
        rows.append(left % count)
        if left >= count:
            insort(spaces, left)
    return rows
