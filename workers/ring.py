"""A ring: one writer hands frames to one reader, in order, through slots of shared memory that are reused.

    slot   | buffer | pad | buffer | pad | msgpack header |        buffers start on 64-byte edges

    writer ── OPEN(slot, size) + descriptor ── FRAME(slot, offset, length, bytes held) ── DROP(slot) ──▶ reader
           ◀───────────────── READ ───────────────── FREE(slot) ───────────────── RETIRE(slot) ────────

    free ──writer fills it──▶ sent ──reader copies out──────────────────▶ FREE ──▶ free
                                   └─reader hands out views ─▶ leased ─▶ FREE, or RETIRE after a fork

Those signals are all that crosses the socket. It is the memory barrier, it sleeps in the kernel, and it reports a
dead peer as end-of-file. A large array made by `empty` has a slot of its own, and its parts are sent without
being copied.
"""

import array
import errno
import os
import select
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, cast

import numpy as np

from . import wire
from .memory import HUGE_PAGE, Lease, Segment, forked_since, nameless_file, use_huge_pages

ALIGNMENT = 64
SMALLEST_SLOT = 64 << 10
VIEW_BYTES = 64 << 10  # smaller buffers are copied out, so that keeping a label does not pin the images beside it
OWN_SLOT_BYTES = 256 << 10  # `empty` gives arrays from this size a slot of their own...
OWN_SLOTS = 16  # ...while fewer than this many are alive
LEASES = 128  # when the user holds views of this many slots, the reader copies out
KEPT_BYTES = 64 << 20  # when they hold this much, it copies out the buffers that are a small part of their slot
HUGE_SLOT = 64 << 20  # given back soon after the frames that needed it

_SIGNAL = struct.Struct("<qqqqq")
_OPEN, _FRAME, _DROP, _READ, _FREE, _RETIRE = range(6)
_READ_SIGNAL = _SIGNAL.pack(_READ, 0, 0, 0, 0)
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_RECEIVE = int(socket.MSG_DONTWAIT | getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(4)

_local = threading.local()


class Closed(BaseException):
    """The other end is gone. It is no `Exception`, so that it unwinds a worker without being taken for a fault."""


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`. In a worker a large array lies in the ring already, so what is written to it is not copied.

    Its memory is taken at once, so ask for no more than will be filled.
    """
    writer: RingWriter | None = getattr(_local, "writer", None)
    if writer is not None:
        dtype = np.dtype(dtype)
        size = prod(shape) * dtype.itemsize
        if size >= OWN_SLOT_BYTES and not dtype.hasobject and (memory := writer.allocate(size)) is not None:
            return np.ndarray(shape, dtype, memory)
    return np.empty(shape, dtype)


def readable(sockets: Sequence[socket.socket | int], seconds: float | None) -> list[int]:
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(None if seconds is None else seconds * 1000)]


@dataclass(slots=True)
class _RingSlot:
    segment: Segment
    memory: np.ndarray
    wanted: int  # the last frame that asked for a slot of about this size
    sent: bool = False  # until the reader frees it
    lent: int = 0  # bytes, to an array from `empty`, until that dies. A frame with any part of it holds them all
    lendable: bool = False  # whether that array may still be sent in place


class RingWriter:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._slots: dict[int, _RingSlot] = {}
        self._opened = 0
        self._frames = 0
        self._unread: deque[int] = deque()  # the size of each frame that the reader has yet to take
        self._returned: deque[tuple[int, int]] = deque()
        self._lent = 0
        self._next_trim = 0  # the frame at which idle slots are looked for again

    def become_allocator(self) -> None:
        """Make this ring the one in which `empty`, on this thread, puts its arrays."""
        _local.writer = self

    def allocate(self, size: int) -> np.ndarray | None:
        self.reclaim()
        if self._lent >= OWN_SLOTS:
            return None
        number, slot = self._slot(size)
        slot.lent, slot.lendable = size, True
        self._lent += 1
        return np.asarray(Lease(slot.segment, number, self._returned.append))

    def send(self, message: Any) -> None:
        """Never waits: call `wait_for_room` first, or bound the frames in flight in another way."""
        self.reclaim()
        copies: list[tuple[np.ndarray, int]] = []
        in_place: dict[int, int] = {}  # by slot, where its last array ends. The reader's arrays must not overlap
        end = 0

        def locate(value: np.ndarray) -> tuple[int, int]:
            nonlocal end
            if (
                value.nbytes >= VIEW_BYTES
                and (found := self._find_in_slot(value))
                and found[1] >= in_place.get(found[0], 0)
            ):
                in_place[found[0]] = found[1] + value.nbytes
                return found
            copies.append((value, end))
            offset, end = end, end + -(-value.nbytes // ALIGNMENT) * ALIGNMENT
            return -1, offset

        header = wire.encode([self._frames, message], locate)
        number, slot = self._slot(end + len(header))
        for value, offset in copies:
            np.ndarray(value.shape, value.dtype, slot.memory, offset)[...] = value
        slot.memory.data[end : end + len(header)] = header
        for used in (number, *in_place):
            self._slots[used].sent, self._slots[used].lendable = True, False
        self._frames += 1
        self._unread.append(end + len(header) + sum([self._slots[used].lent for used in in_place]))
        self._signal(_FRAME, number, end, len(header), self._unread[-1])

    def wait_for_room(self, frames: int, size: int) -> None:
        """Sleep while that many frames, or at least two that hold that many bytes, are unread."""
        while len(self._unread) >= 2 and (len(self._unread) >= frames or sum(self._unread) >= size):
            self.wait()

    def wait(self, *others: socket.socket) -> None:
        """Sleep until the reader or one of the others has something to say."""
        huge = any(not slot.sent and not slot.lent and slot.segment.size >= HUGE_SLOT for slot in self._slots.values())
        if not readable([self.socket, *others], 1 if huge else None):
            self._trim(0, None)
        self.reclaim()

    def reclaim(self) -> None:
        """Take back the slots that the reader and the arrays from `empty` are done with."""
        try:
            replies = self.socket.recv(_SIGNAL.size * 1024, socket.MSG_DONTWAIT)
        except BlockingIOError:
            replies = b""
        except ConnectionError:
            raise Closed from None
        else:
            if not replies:
                raise Closed
        for kind, number, _, _, _ in _SIGNAL.iter_unpack(replies):
            if kind == _READ:
                self._unread.popleft()
            elif kind == _FREE:
                self._slots[number].sent = False
            else:
                del self._slots[number]
        while self._returned:
            self._lent -= 1
            if slot := self._slots.get(self._returned.popleft()[0]):
                slot.lent = 0
        if replies and self._frames >= self._next_trim:
            self._trim(6, 64)

    def close(self) -> None:
        self.socket.close()
        self._slots.clear()
        if getattr(_local, "writer", None) is self:
            _local.writer = None

    def _find_in_slot(self, value: np.ndarray) -> tuple[int, int] | None:
        """The slot and offset of an array that can be sent where it lies."""
        if self._lent and value.flags.c_contiguous:
            address = value.ctypes.data  # its `base` does not lead to the slot if it is a view of a tensor
            for number, slot in self._slots.items():
                if slot.lendable and 0 <= address - slot.segment.address < slot.lent:
                    return number, address - slot.segment.address
        return None

    def _slot(self, size: int) -> tuple[int, _RingSlot]:
        """A free slot that fits without much waste. Failing that, one that is a little too small grows."""
        needed, size = size, max(size, SMALLEST_SLOT)
        fitting = outgrown = None
        for number, slot in self._slots.items():
            if size <= slot.segment.size <= 4 * size:
                slot.wanted = self._frames
                if fitting is None and not slot.sent and not slot.lent:
                    fitting = number, slot
            elif slot.segment.size < size <= 2 * slot.segment.size and not slot.sent and not slot.lent:
                outgrown = number
        if fitting:
            return fitting
        if outgrown is not None:
            self._drop(outgrown)
        filled = size + min(-size % HUGE_PAGE, size // 3)  # a last huge page may waste a little
        size = max(size + size // 8, filled)  # other pages cost nothing until they are written
        with nameless_file(size) as file:
            use_huge_pages(file.fileno(), 0, filled)
            segment = Segment(file.fileno(), size)
            segment.populate(needed)
            self._opened += 1
            self._signal(_OPEN, self._opened, size, descriptor=file.fileno())
        slot = self._slots[self._opened] = _RingSlot(segment, np.asarray(segment), self._frames)
        return self._opened, slot

    def _trim(self, huge: int, other: int | None) -> None:
        """Drop the free slots whose size has not been asked for in that many frames."""
        self._next_trim = self._frames + huge
        for number, slot in list(self._slots.items()):
            idle_frames = huge if slot.segment.size >= HUGE_SLOT else other
            if (
                idle_frames is not None
                and self._frames - slot.wanted >= idle_frames
                and not slot.sent
                and not slot.lent
            ):
                self._drop(number)

    def _drop(self, number: int) -> None:
        self._slots.pop(number).segment.discard()
        self._signal(_DROP, number)

    def _signal(self, kind: int, slot: int, a: int = 0, b: int = 0, c: int = 0, descriptor: int | None = None) -> None:
        rights = [] if descriptor is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))]
        try:
            self.socket.sendmsg([_SIGNAL.pack(kind, slot, a, b, c)], rights, _NO_SIGPIPE)
        except ConnectionError:
            raise Closed from None


class _EndedLeases(deque[tuple[int, int]]):
    """Apart from its reader, which a kept array must not keep alive."""

    listener: Callable[[], None] | None = None

    def add(self, lease: tuple[int, int]) -> None:
        self.append(lease)
        if self.listener:
            self.listener()


class RingReader:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._memory: dict[int, np.ndarray] = {}  # of each slot. Its base is the `Segment`
        self._frames = 0
        self._ended = _EndedLeases()
        self._leases: dict[int, int] = {}  # the size of each slot that is leased
        self._replies = b""  # that are yet to be sent...
        self._may_wait = False  # ...and whether they are for one frame only, which has given a lease

    def when_unleased(self, listener: Callable[[], None]) -> None:
        """Have it called, in any thread, whenever `release` has a slot to give back."""
        self._ended.listener = listener

    def receive(self, *, reply: bool = True) -> tuple[Any, int] | None:
        """The next message and the bytes that it holds, or None if there is none yet. It never waits."""
        while True:
            try:
                signal, rights, _, _ = self.socket.recvmsg(_SIGNAL.size, _DESCRIPTOR_SPACE, _RECEIVE)
            except BlockingIOError:
                return None
            except ConnectionError:
                raise Closed from None
            if not signal:
                raise Closed
            kind, slot, a, b, c = _SIGNAL.unpack(signal)
            if kind == _FRAME:
                message = self._frame(slot, a, b)
                if reply:
                    self.release()
                return message, c
            if kind == _DROP:
                del self._memory[slot]
            elif not rights or not rights[0][2]:
                raise OSError(errno.EMFILE, "Too many open files to receive shared memory")
            else:
                (descriptor,) = array.array("i", rights[0][2])
                try:
                    self._memory[slot] = np.asarray(Segment(descriptor, a, for_users=True))
                finally:
                    os.close(descriptor)

    def release(self, *, lazily: bool = False) -> None:
        """Reply to the frames that have been received, and give back the slots whose last view has died.

        `lazily` lets the reply to one frame go with the end of its lease. A writer never waits for only one.
        """
        while self._ended:
            slot, forks = self._ended.popleft()
            del self._leases[slot]
            if retire := forked_since(forks):
                del self._memory[slot]
            self._replies += _SIGNAL.pack(_RETIRE if retire else _FREE, slot, 0, 0, 0)
            lazily = False
        if self._replies and not (lazily and self._may_wait):
            replies, self._replies = self._replies, b""
            try:
                self.socket.sendall(replies, _NO_SIGPIPE)
            except ConnectionError:
                pass  # a dead writer's last frames are still good, and `receive` reports the end after them

    def close(self) -> None:
        self.socket.close()
        self._memory.clear()

    def _may_lease(self, slot: int, size: int) -> bool:
        if len(self._leases) >= LEASES:
            return False
        return 8 * size >= len(self._memory[slot]) or sum(self._leases.values()) < KEPT_BYTES

    def _frame(self, home: int, offset: int, length: int) -> Any:
        leases: dict[int, np.ndarray | None] = {home: None}  # for each slot that it uses

        def fetch(dtype: np.dtype, shape: list[int], slot: int, start: int) -> np.ndarray:
            slot = home if slot < 0 else slot
            memory, lease = self._memory[slot], leases.setdefault(slot, None)
            value = np.ndarray(shape, dtype, memory if lease is None else lease, start)
            if value.nbytes < VIEW_BYTES or (lease is None and not self._may_lease(slot, value.nbytes)):
                return value.copy()
            if lease is not None:
                return value
            lease = leases[slot] = np.asarray(Lease(cast(Segment, memory.base), slot, self._ended.add))
            self._leases[slot] = len(memory)
            return np.ndarray(shape, dtype, lease, start)

        number, message = wire.decode(self._memory[home].data[offset : offset + length], fetch)
        if number != self._frames:
            raise RuntimeError(f"A ring delivered frame {number} in place of frame {self._frames}.")
        self._frames += 1
        replies, leased = _READ_SIGNAL, False
        for slot, lease in leases.items():
            if lease is None:
                replies += _SIGNAL.pack(_FREE, slot, 0, 0, 0)
            else:
                leased = True
        self._may_wait = leased and not self._replies
        self._replies += replies
        return message
