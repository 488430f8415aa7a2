"""The fast way through TFRecord files: arrays for the kernels to fill."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlib._base.machine_code import load_kernels
from streamlib._data.columns import Bytes
from streamlib.workers import empty

from . import frames
from .example import BYTES, INTS, MAX_VALUES, NO_KIND
from .features import Run, ValueLists
from .frames import FOOTER, HEADER, MAX_PAYLOAD

KERNELS = "streamlib._sources.tfrecord.kernels"


def scan(data: np.ndarray) -> np.ndarray:
    """As `frames.scan`."""
    if not (kernels := load_kernels(KERNELS)):
        return frames.scan(data)
    edges = np.empty(len(data) // (HEADER + FOOTER) + 1, np.int64)
    return edges[: kernels.scan(data, MAX_PAYLOAD, edges) + 1].copy()


class Decoder:
    """Decodes the features with these names, of which there must be one or more."""

    def __init__(self, kernels: Any, names: Sequence[str]) -> None:
        self._kernels = kernels
        encoded = [name.encode() for name in names]
        self._names = Bytes.of([bytes(8), *encoded])  # the kernel reads before a name
        self._followers = np.zeros(len(names), np.int64)
        self._table = np.full(4 << len(names).bit_length(), -1, np.int64)  # column numbers, by hash
        for column, name in enumerate(encoded):
            slot = kernels.name_hash(np.frombuffer(name, np.uint8), 0, len(name))
            while self._table[slot % len(self._table)] >= 0:
                slot += 1
            self._table[slot % len(self._table)] = column

    def decode(self, records: Bytes, first: int, optional: np.ndarray) -> Run:
        """The records from `first` on that are beyond doubt and agree in their kinds of list."""
        data, edges = np.ascontiguousarray(records.values), np.ascontiguousarray(records.offsets[first:])
        kernels, kinds = self._kernels, np.full(len(self._followers), NO_KIND, np.int64)
        spans, others = np.empty((len(kinds), 4, len(edges)), np.int64), np.empty(len(edges) - 1, np.int64)
        names = self._names.values, self._names.offsets[1:], self._table, self._followers
        rows = kernels.locate(data, edges, *names, optional, MAX_VALUES, kinds, spans, others)
        if rows == 0:
            return Run(0, [], [])
        lists = [_lists(kernels, data, kind, spans[at], rows) for at, kind in enumerate(kinds.tolist())]
        for at in optional.nonzero()[0].tolist():
            lists[at] = lists[at]._replace(absent=spans[at, kernels.START, 1 : rows + 1] == 0)
        if not others[:rows].any():
            return Run(rows, lists, [])
        hashes, firsts = np.unique(others[:rows], return_index=True)
        return Run(rows, lists, sorted(firsts[hashes > 0].tolist()))


def _lists(kernels: Any, data: np.ndarray, kind: int, spans: np.ndarray, rows: int) -> ValueLists:
    count, size = spans[kernels.COUNT :, rows].tolist()
    offsets = spans[kernels.COUNT, : rows + 1]
    if kind == INTS:
        values = empty((count,), np.int64)
        kernels.decode_ints(data, spans, rows, values)
        return ValueLists(kind, values, offsets)
    content, edges = empty((size,), np.uint8), np.zeros(count + 1 if kind == BYTES else 0, np.int64)
    kernels.copy_bytes(data, spans, rows, kind, content, edges)
    return ValueLists(kind, Bytes(content, edges) if kind == BYTES else content.view(np.float32), offsets)
