"""Reading a few rows of a mapped cache. Each page has a checksum, so that only the pages of those rows are read."""

from collections.abc import Sequence

import google_crc32c
import numpy as np

from streamlib._data.columns import offsets_of
from streamlib.workers import empty

PAGE_BYTES = 4096  # part of the stored format


class DamagedCache(Exception):
    """The file is not what a writer has finished."""


def page_checksums(buffers: Sequence[np.ndarray]) -> str:
    """Of a part's buffers of bytes. Each starts a new page."""
    pages = (each[at : at + PAGE_BYTES] for each in buffers for at in range(0, len(each), PAGE_BYTES))
    return np.fromiter(map(google_crc32c.value, pages), "<u4").tobytes().hex()


class Pages:
    """The buffers of a file's parts. Each page is verified once, before its first use."""

    def __init__(self, file: np.ndarray, parts: int, buffers: int) -> None:
        self._file = file
        self._places, self._sizes, self._first_pages = np.zeros((3, buffers, parts), np.int64)
        most = len(file) // PAGE_BYTES + parts * buffers + 1
        self._checksums, self._verified = np.zeros(most, np.uint32), np.zeros(most, bool)  # untouched zeros are free
        self._count = 0  # of the pages that have been given a number

    def add(self, part: int, buffers: Sequence[np.ndarray], checksums: bytes | None) -> None:
        """`buffers` are views of the file. Without `checksums`, they have been verified."""
        sizes = np.array(list(map(len, buffers)))
        places = np.where(sizes, [each.ctypes.data - self._file.ctypes.data for each in buffers], 0)
        pages = self._count + offsets_of(-(-sizes // PAGE_BYTES))
        own = slice(self._count, int(pages[-1]))
        if places.min() < 0 or (places + sizes).max() > len(self._file):
            raise DamagedCache(f"part {part} lies outside the file")
        try:
            if checksums is None:
                self._verified[own] = True
            else:
                self._checksums[own] = np.frombuffer(bytes.fromhex(checksums.decode()), "<u4")
        except ValueError:
            raise DamagedCache(f"part {part} has no checksum for each page") from None
        self._places[:, part], self._sizes[:, part], self._first_pages[:, part] = places, sizes, pages[:-1]
        self._count = own.stop

    def spans(self, buffer: int, parts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows of these parts start and stop, by a buffer of offsets."""
        edges = self._even(self._verified_places(buffer, parts, 8 * rows, 8 * rows + 16), 16).view("<i8")
        return edges[::2], edges[1::2]

    def copy(self, buffer: int, parts: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """A span of this buffer in each of these parts, end to end."""
        places, sizes = self._verified_places(buffer, parts, starts, stops), stops - starts
        ends = places + sizes
        gaps = np.flatnonzero(places[1:] != ends[:-1])
        if 8 * len(gaps) > len(places) and 0 < sizes.min() == sizes.max() <= PAGE_BYTES:
            return self._even(places, int(sizes[0]))
        spans = zip(places[np.r_[0, gaps + 1]].tolist(), ends[np.r_[gaps, -1]].tolist(), strict=True)
        return np.concatenate([self._file[a:b] for a, b in spans], out=empty((int(sizes.sum()),), np.dtype(np.uint8)))

    def _even(self, places: np.ndarray, size: int) -> np.ndarray:
        if size in (1, 2, 4, 8) and not (places & size - 1).any():  # numbers are quicker to gather
            return np.ndarray(len(self._file) // size, f"u{size}", self._file)[places // size].view(np.uint8)
        spans = np.ndarray((len(self._file) - size + 1,), f"V{size}", self._file, strides=(1,))
        return spans[places].view(np.uint8)

    def _verified_places(self, buffer: int, parts: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Where in the file these spans start."""
        if (beyond := stops > self._sizes[buffer][parts]).any():
            raise DamagedCache(f"part {parts[beyond][0]} is shorter than its offsets say")
        homes, pages = parts, starts // PAGE_BYTES
        if ((counts := np.where(stops > starts, (stops - 1) // PAGE_BYTES + 1 - pages, 0)) != 1).any():
            edges = offsets_of(counts)
            homes, pages = np.repeat(parts, counts), np.repeat(pages - edges[:-1], counts) + np.arange(edges[-1])
        numbers = self._first_pages[buffer][homes] + pages
        if len(new := np.flatnonzero(~self._verified[numbers])):
            new = new[np.unique(numbers[new], return_index=True)[1]]
            self._verify(buffer, homes[new], pages[new] * PAGE_BYTES, numbers[new])
        return self._places[buffer][parts] + starts

    def _verify(self, buffer: int, parts: np.ndarray, starts: np.ndarray, numbers: np.ndarray) -> None:
        places, stops = self._places[buffer, parts], np.minimum(starts + PAGE_BYTES, self._sizes[buffer, parts])
        spans = zip((places + starts).tolist(), (places + stops).tolist(), strict=True)
        found = np.array([google_crc32c.value(self._file[a:b]) for a, b in spans], np.uint32)
        if (wrong := found != self._checksums[numbers]).any():
            raise DamagedCache(f"part {parts[wrong][0]} has the wrong checksum")
        self._verified[numbers] = True
