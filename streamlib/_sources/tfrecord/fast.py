"""The fast way through TFRecord files: arrays for the kernels to fill. Importing this loads numba."""

from collections.abc import Sequence

import numpy as np

from streamlib._data.columns import Bytes
from streamlib.workers import empty

from . import kernels
from .example import BYTES, INTS, MAX_VALUES
from .features import Lists
from .frames import FOOTER, HEADER, MAX_PAYLOAD


def scan(data: np.ndarray) -> np.ndarray:
    """As `tfrecord_frames.scan`."""
    edges = np.empty(len(data) // (HEADER + FOOTER) + 1, np.int64)
    return edges[: kernels.scan(data, MAX_PAYLOAD, edges) + 1].copy()


class Decoder:
    """Decodes the features with these names."""

    def __init__(self, names: Sequence[str]) -> None:
        encoded = [name.encode() for name in names]
        self._names = Bytes.of(encoded)
        self._table = np.full(4 << len(names).bit_length(), -1, np.int64)  # column numbers, by hash
        for column, name in enumerate(encoded):
            slot = kernels.name_hash(np.frombuffer(name, np.uint8), 0, len(name))
            while self._table[slot % len(self._table)] >= 0:
                slot += 1
            self._table[slot % len(self._table)] = column

    def decode(self, records: Bytes, first: int) -> tuple[int, list[Lists]]:
        """How many records from `first` on are beyond doubt and agree in their kinds of list, and those lists."""
        data, edges = np.ascontiguousarray(records.values), np.ascontiguousarray(records.offsets[first:])
        kinds = np.empty(len(self._names), np.int64)
        spans = np.empty((len(edges) - 1, len(kinds), 4), np.int64)
        rows = kernels.locate(
            data, edges, self._names.values, self._names.offsets, self._table, MAX_VALUES, kinds, spans
        )
        if rows == 0:
            return 0, []
        totals = np.zeros((len(kinds), 2, rows + 1), np.int64)
        np.cumsum(spans[:rows, :, kernels.COUNT :].transpose(1, 2, 0), axis=2, out=totals[:, :, 1:])
        return rows, [_lists(data, kind, spans[:rows, at], totals[at]) for at, kind in enumerate(kinds.tolist())]


def _lists(data: np.ndarray, kind: int, spans: np.ndarray, totals: np.ndarray) -> Lists:
    count, size = totals[:, -1].tolist()
    if kind == INTS:
        values = empty((count,), np.int64)
        kernels.decode_ints(data, spans, values)
        return Lists(kind, values, totals[0])
    content, edges = empty((size,), np.uint8), np.zeros(count + 1 if kind == BYTES else 0, np.int64)
    kernels.copy_bytes(data, spans, kind, content, edges)
    return Lists(kind, Bytes(content, edges) if kind == BYTES else content.view(np.float32), totals[0])
