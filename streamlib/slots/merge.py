"""Merging the instances that share an id, by Paddle's rules."""

import warnings
from collections.abc import Iterator

import numpy as np

from streamlib._base.errors import PipelineWarning
from streamlib._data.columns import Bytes, RaggedColumn, offsets_of

from .layout import FLOAT, SPARSE, TEXT, ZERO, Layout, strings
from .store import Store

PART_ROWS = 4096  # bounds the temporary arrays


def merged(store: Store, size: int) -> Store:
    """One instance for each id, in the order of their first parts. With a `size`, an id must have that many parts."""
    layout, numbers = store.layout, dict[str, int]()
    groups = np.fromiter((numbers.setdefault(name, len(numbers)) for name in _ids(store)), np.int64, len(store))
    members, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    edges = offsets_of(sizes)
    miscounted = (sizes != size) & (size > 0)
    clashed = np.zeros(len(sizes), bool)

    def parts() -> Iterator[Bytes]:
        for first in range(0, len(sizes), PART_ROWS):
            some, own = slice(first, first + PART_ROWS), edges[first : first + PART_ROWS + 1]
            fields = _fields(store, members[own[0] : own[-1]])
            chosen, clashed[some] = _choose(layout, fields, own[:-1] - own[0])
            yield _records(layout, fields, chosen[~(miscounted[some] | clashed[some])])

    result = Store.of(layout, parts())
    for dropped, reason in [
        (miscounted, f"do not have merge_size={size} instances"),
        (clashed & ~miscounted, "have values for one sparse slot in more than one instance"),
    ]:
        if dropped.any():
            example = list(numbers)[int(dropped.argmax())]
            message = f"Merging dropped {dropped.sum()} id(s), such as {example!r}, that {reason}."
            warnings.warn(message, PipelineWarning, stacklevel=3)
    return result


def _ids(store: Store) -> Iterator[str]:
    """The id is the first field, so its count is a record's first word, and its text follows the counts."""
    for first in range(0, len(store), PART_ROWS):
        starts = store.edges[:-1][first : first + PART_ROWS]
        ids = RaggedColumn.of_spans(
            store.words, starts + len(store.layout.sparse), store.words[starts].astype(np.int64)
        )
        yield from strings(ids.values, ids.offsets)


def _fields(store: Store, rows: np.ndarray) -> RaggedColumn:
    """The words of each field of each of these records, record after record."""
    layout, starts = store.layout, store.edges[rows, None]
    counts = np.tile(layout.widths, (len(rows), 1))
    counts[:, layout.sparse] = store.words[starts + np.arange(len(layout.sparse))]
    sizes = counts * layout.units
    return RaggedColumn.of_spans(
        store.words, (starts + len(layout.sparse) + sizes.cumsum(1) - sizes).ravel(), sizes.ravel()
    )


def _choose(layout: Layout, fields: RaggedColumn, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the row of `fields` that each field is taken from, and whether a sparse slot clashes.

    A slot comes from the last part in which it is not all zeros. Failing that, and for text, the first part counts.
    """
    width = len(layout.fields)
    floats = np.repeat(np.tile(layout.kinds == FLOAT, len(fields) // width), np.diff(fields.offsets))
    with np.errstate(invalid="ignore"):  # half of an id may look like a signalling NaN
        zeros = np.where(floats, np.abs(fields.values.view(np.float32)) < np.float64(ZERO), fields.values == 0)
    filled = (np.diff(offsets_of(~zeros)[fields.offsets]) > 0).reshape(-1, width) & (layout.kinds != TEXT)
    last = np.maximum.reduceat(filled * np.arange(len(filled))[:, None], firsts)
    clashes = (np.add.reduceat(filled.astype(np.int64), firsts) > 1) & (layout.widths == SPARSE)
    return np.maximum(last, firsts[:, None]) * width + np.arange(width), clashes.any(1)


def _records(layout: Layout, fields: RaggedColumn, chosen: np.ndarray) -> Bytes:
    values, sizes = fields[chosen.ravel()].values, np.diff(fields.offsets)[chosen]
    counts, lengths = (sizes // layout.units)[:, layout.sparse], sizes.sum(1)
    words = np.insert(values, np.repeat(offsets_of(lengths)[:-1], counts.shape[1]), counts.ravel())
    return Bytes(words.view(np.uint8), offsets_of(lengths + counts.shape[1]) * 4)
