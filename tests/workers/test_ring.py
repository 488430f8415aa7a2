import os
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import exact, lease_of

from streamlib.workers import ring
from streamlib.workers.memory import HUGE_PAGE, Segment, nameless_file, use_huge_pages
from streamlib.workers.ring import Closed, RingReader, RingWriter


@pytest.fixture
def ends():
    left, right = socket.socketpair()
    writer, reader = RingWriter(left), RingReader(right)
    yield writer, reader
    writer.close()
    reader.close()


def across(ends, message):
    ends[0].send(message)
    return ends[1].receive()[0]


def large(value):
    return np.full(ring.OWN_SLOT_BYTES, value, np.uint8)


leaves = (
    st.none()
    | st.integers()
    | st.text()
    | st.binary()
    | arrays.arrays(arrays.nested_dtypes(max_leaves=3), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6))
def test_any_message_arrives_as_it_was_sent(message):
    left, right = socket.socketpair()
    with left, right:
        assert exact(across((RingWriter(left), RingReader(right)), message)) == exact(message)


def test_frames_arrive_in_order_and_then_the_end(ends):
    writer, reader = ends
    assert reader.receive() is None
    for number in range(5):
        writer.send([number, large(number)])
    writer.close()
    assert [int(reader.receive()[0][1][-1]) for _ in range(5)] == list(range(5))
    with pytest.raises(Closed):
        reader.receive()


def test_large_arrays_are_aligned_views_and_small_ones_are_copies(ends):
    small, first, second = across(ends, [np.arange(3, dtype=np.uint8), large(1)[1:], large(2)])
    assert small.flags.owndata
    assert [(lease_of(each) is not None, each.ctypes.data % 64) for each in (first, second)] == [(True, 0)] * 2


def test_a_slot_is_reused_only_once_its_last_view_has_died(ends):
    view = across(ends, large(1))
    address, corner = view.ctypes.data, view[5:9]
    del view
    assert across(ends, large(2)).ctypes.data != address
    assert corner.tolist() == [1] * 4
    del corner
    ends[1].release()
    assert across(ends, large(3)).ctypes.data == address


def test_an_array_made_in_the_ring_is_sent_in_place_but_only_once(ends):
    ends[0].become_allocator()
    made = ring.empty((ring.OWN_SLOT_BYTES,), np.uint8)
    made[:] = 1
    shared, copied = across(ends, [made, made])
    made[0] = 9
    assert (shared[0], copied[0]) == (9, 1)


def test_parts_of_such_an_array_are_sent_in_place_unless_they_overlap(ends):
    ends[0].become_allocator()
    made = ring.empty((4, ring.VIEW_BYTES), np.uint8)
    made[:] = 1
    parts = across(ends, [made[0], made[1:3], made[2], made[3]])
    made[:] = 9
    assert [part.max() for part in parts] == [9, 9, 1, 9]


def test_a_part_that_is_sent_in_place_counts_as_the_whole_that_it_holds(ends):
    ends[0].become_allocator()
    made = ring.empty((64, ring.VIEW_BYTES), np.uint8)
    ends[0].send(made[5])
    assert made.nbytes < ends[1].receive()[1] < made.nbytes + 100


def test_the_reader_copies_out_when_too_many_views_are_held(ends):
    held = [across(ends, large(number % 256)) for number in range(ring.LEASES + 3)]
    assert [each.flags.owndata for each in held] == [False] * ring.LEASES + [True] * 3
    assert [each[-1] for each in held] == list(range(len(held)))


def test_small_buffers_that_are_kept_hold_a_bounded_number_of_bytes(ends):
    message = [np.arange(ring.VIEW_BYTES // 8), np.zeros(ring.KEPT_BYTES // 8, np.uint8)]
    kept = [across(ends, message)[0] for _ in range(20)]
    assert [each.flags.owndata for each in kept] == [False] * 7 + [True] * 13
    assert all((each == message[0]).all() for each in kept)
    assert not across(ends, message)[1].flags.owndata


def test_a_view_that_a_forked_child_inherited_is_never_overwritten(ends):
    view = across(ends, large(1))
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        os.read(wait, 1)
        os._exit(int(view.max()))
    view = None
    for _ in range(4):
        across(ends, large(2))
    os.write(go, b"!")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    os.close(wait)
    os.close(go)


@pytest.mark.parametrize("size", [100, HUGE_PAGE - 1, HUGE_PAGE, 3 * HUGE_PAGE + 5])
def test_huge_pages_change_neither_a_files_bytes_nor_its_size(size):
    written = np.random.default_rng(0).bytes(size // 2)
    with nameless_file(size) as file:
        file.write(written)
        use_huge_pages(file.fileno(), 0, size)
        assert np.asarray(Segment(file.fileno(), size)).tobytes() == written.ljust(size, b"\0")
        assert os.fstat(file.fileno()).st_size == size
