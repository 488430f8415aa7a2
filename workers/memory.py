"""Shared memory that has no name, and views of it that say when the last of them has died."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np

from .descriptors import OwnedFile, temporary_file

HUGE_PAGE = 2 << 20

# Python's mmap keeps a descriptor open for every mapping, so arrays that the user keeps would use them up.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.malloc.restype, _libc.malloc.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAP_NORESERVE, _MREMAP_ONTO, _MADV_POPULATE_WRITE, _MADV_COLLAPSE = 0x4000, 3, 23, 25  # Linux's
_MFD_CLOEXEC = 1
_HAS_MEMFD = hasattr(_libc, "memfd_create")  # `os` lacks it where Python was built for old systems, as conda's is
if hasattr(_libc, "mremap"):
    _libc.mremap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]

_private_after_fork: "weakref.WeakSet[Segment]" = weakref.WeakSet()
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _in_child() -> None:
    for segment in list(_private_after_fork):
        segment.make_private()


os.register_at_fork(before=_count_fork, after_in_child=_in_child)


def nameless_file(size: int = 0) -> OwnedFile:
    """Memory that is freed with the last process that holds or maps it. On macOS it is a temporary file."""
    if not _HAS_MEMFD:
        file = temporary_file()
    elif (descriptor := _libc.memfd_create(b"streamlib", _MFD_CLOEXEC)) >= 0:
        file = OwnedFile(descriptor)
    else:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file.truncate(size)
    return file


def keep_heap() -> None:
    """Have glibc reuse the memory of each block's temporary arrays, instead of asking for fresh pages every time."""
    if hasattr(_libc, "mallopt") and not any(name.startswith("MALLOC_") for name in os.environ):
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        size = 30 << 20  # it grows the heap without touching it. Those pages, once needed, are then huge ones
        for block in filter(None, [_libc.malloc(size) for _ in range(4)]):
            _libc.madvise(block - block % mmap.PAGESIZE, size + mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
            _libc.free(block)


def use_huge_pages(descriptor: int, start: int, stop: int) -> None:
    """Fill a range of a nameless file with as many huge pages as fit, which Linux can from 6.1 on.

    They are several times cheaper to get, to map and to give back than small ones, which stay where this fails.
    """
    start, stop = start + -start % HUGE_PAGE, stop - stop % HUGE_PAGE
    if start < stop and _HAS_MEMFD:
        segment = Segment(descriptor, stop)
        np.asarray(segment)[start::HUGE_PAGE].any()  # the kernel passes over a stretch that has no page at all
        _libc.madvise(segment.address + start, stop - start, _MADV_COLLAPSE)


def _huge_page_address(size: int) -> int | None:
    """An address that is free, to suggest for a mapping. Only there can it map huge pages as such."""
    if size < HUGE_PAGE:
        return None
    room = _libc.mmap(None, size + HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    _libc.munmap(room, size + HUGE_PAGE)
    return room + -room % HUGE_PAGE


class Segment:
    """A file's mapping, which lasts as long as this object and needs no descriptor."""

    address = _private_address = -1
    _unmap = _libc.munmap

    def __init__(self, descriptor: int, size: int, *, writable: bool = True, for_users: bool = False) -> None:
        self.size, access = size, mmap.PROT_READ | mmap.PROT_WRITE * writable
        self.address = _libc.mmap(_huge_page_address(size), size, access, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            raise MemoryError(f"Cannot map {size:,} bytes of shared memory: {os.strerror(ctypes.get_errno())}.")
        data = self.address, not writable
        self.__array_interface__ = {"version": 3, "data": data, "shape": (size,), "typestr": "|u1"}

        if for_users and hasattr(_libc, "mremap"):
            private = mmap.MAP_PRIVATE | _MAP_NORESERVE
            # It costs nothing until it is used.
            self._private_address = _libc.mmap(None, size, access, private, descriptor, 0)
            _private_after_fork.add(self)

    def make_private(self) -> None:
        """In a forked child: put the copy-on-write mapping in its place, so that no write reaches the parent."""
        if self._private_address != -1:
            _libc.mremap(self._private_address, self.size, self.size, _MREMAP_ONTO, self.address)
            self._private_address = -1

    def populate(self, size: int) -> None:
        """Take the pages of so many bytes in one call, which Linux can from 5.14 on, and not with a fault each."""
        if _HAS_MEMFD:
            _libc.madvise(self.address, size, _MADV_POPULATE_WRITE)

    def discard(self) -> None:
        """Free the pages now, without waiting for other processes to unmap them."""
        if hasattr(mmap, "MADV_REMOVE"):
            _libc.madvise(self.address, self.size, mmap.MADV_REMOVE)

    def __del__(self) -> None:
        for address in (self.address, self._private_address):
            if address != -1:
                self._unmap(address, self.size)


class Lease:
    """The base of every array made from `np.asarray(lease)`, so it dies with the last of them.

    That can happen in any thread, so `ended` should only queue. It gets the slot, and the forks before the lease began.
    """

    def __init__(self, segment: Segment, slot: int, ended: Callable[[tuple[int, int]], None]) -> None:
        self.segment = segment
        self._ended = ended
        self._report = slot, _forks
        self.__array_interface__ = segment.__array_interface__

    def __del__(self) -> None:
        self._ended(self._report)


def forked_since(forks: int) -> bool:
    """Whether a child may have inherited views of a lease, and still be reading them."""
    return forks != _forks
