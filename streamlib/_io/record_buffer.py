"""Reading records by their offsets, with one system call for all that lie near each other.

The call is `preadv`, which copies each record straight to its place in the buffer, and the gaps to a scrap. It is made
through ctypes, so that NumPy can lay out the list of places: `os.preadv` needs an object for each.
"""

import ctypes
import errno
import os
from itertools import pairwise

import numpy as np

from streamlib._base import row_order
from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes, offsets_of

from .lines import CR, LF
from .references import KnownFile
from .watch import changed, confirmed

_GAP_BYTES = 4096  # a wider gap takes longer to copy than another call does
_PIECES = 512  # in one call, as each has a gap, and IOV_MAX is 1,024
_OFFSET_BITS = 63 - row_order.FILE_BITS

_SCRAP = np.empty(_GAP_BYTES, np.uint8)
_NO_LINE_END = ~np.isin(np.arange(256), (CR, LF))
_preadv = ctypes.CDLL(None, use_errno=True).preadv
_preadv.restype, _preadv.argtypes = ctypes.c_ssize_t, [ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64]


class RecordBuffer:
    """Room for records of these sizes. Each of its `files` is then to be read, which fills all rows, or the `wanted`.

    With `lines`, a file's last record may have been given the line end that it lacked. With `exact`, no gap is read.
    """

    def __init__(
        self, files: np.ndarray, starts: np.ndarray, sizes: np.ndarray, *, lines: bool, exact: bool = False,
        wanted: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        offsets = offsets_of(sizes)
        self.records = Bytes(np.empty(offsets[-1], np.uint8), offsets)
        self._lines = lines
        # An address is an offset in the files, as if they lay far apart.
        addresses, places = (files << _OFFSET_BITS) + starts.astype(np.int64, copy=False), offsets[:-1]
        if wanted is not None:
            addresses, places, sizes = addresses[wanted], places[wanted], sizes[wanted]
        if (addresses[1:] < addresses[:-1]).any():
            order = addresses.argsort()
            addresses, places, sizes = addresses.take(order), places.take(order), sizes.take(order)
        self._ends, self._stops = ends, stops = addresses + sizes, places + sizes

        # A piece is records that are neighbours both in the file and in the buffer.
        edges = _edges((addresses[1:] != ends[:-1]) | (places[1:] != stops[:-1]))
        addresses, ends = addresses.take(edges[:-1]), ends.take(edges[1:] - 1)
        gaps = addresses[1:] - ends[:-1]
        self._vectors = vectors = np.empty((len(addresses), 4), np.intp)  # two `struct iovec` each
        vectors[:, 0], vectors[:, 1] = places.take(edges[:-1]) + self.records.values.ctypes.data, ends - addresses
        vectors[:, 2], vectors[:-1, 3] = _SCRAP.ctypes.data, gaps

        apart = (gaps < 0) | (gaps > (0 if exact else _GAP_BYTES))
        apart[_PIECES - 1 :: _PIECES] = True
        calls = _edges(apart)
        first = addresses.take(calls[:-1])
        self._calls = np.stack([
            calls[:-1] * vectors.strides[0] + vectors.ctypes.data,
            2 * np.diff(calls) - 1,
            first % (1 << _OFFSET_BITS),
            ends.take(calls[1:] - 1) - first,
            stops.take(edges.take(calls[1:]) - 1),
        ])  # fmt: skip

        numbers = first >> _OFFSET_BITS
        own = _edges(numbers[1:] != numbers[:-1])
        spans = zip(pairwise(own.tolist()), pairwise(edges[calls[own]].tolist()), strict=True)
        self.files = dict(zip(numbers[own[:-1]].tolist(), spans, strict=True))  # each one's calls and records

    def read(self, file: int, path: str, known: KnownFile) -> None:
        """Raises `OSError`, or `PipelineError` if the file is no longer what was seen."""
        calls, rows = (slice(*span) for span in self.files[file])
        values, whole = self.records.values, True
        descriptor = known.held.open(path)
        try:
            for vectors, count, start, size, stop in zip(*self._calls[:, calls].tolist(), strict=True):
                while (found := _preadv(descriptor, vectors, count, start)) < 0:
                    if (code := ctypes.get_errno()) != errno.EINTR:
                        raise OSError(code, os.strerror(code))
                if found < size:
                    values[stop - 1], whole = LF, whole and self._lines and found == size - 1
            opened = f"/proc/self/fd/{descriptor}"  # by now, the path may be another file's
            same = confirmed(path, known.seen) or (os.path.exists(opened) and confirmed(opened, known.seen))
        finally:
            os.close(descriptor)
        if not same or not whole:
            raise changed(path, "other content")
        if self._lines and (unended := _NO_LINE_END.take(values.take(last := self._stops[rows] - 1))).any():
            if (self._ends[rows][unended] <= (file << _OFFSET_BITS) + known.first_size).any():
                raise PipelineError(  # by an edit that `confirmed` has missed
                    f"File {path!r} has changed: its lines no longer end where they did. Create a new iterator to "
                    "read it as it is now. If the change has kept the file's size and time, touch it first."
                )
            values[last[unended]] = LF  # the file has grown, so this is a byte of the next line


def _edges(apart: np.ndarray) -> np.ndarray:
    """Where each run of items begins, and last their number, given which neighbours are in different runs."""
    return np.concatenate(([0], apart.nonzero()[0] + 1, [len(apart) + 1]))
