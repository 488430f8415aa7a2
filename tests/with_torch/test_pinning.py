"""The thread that pins batches. Objects with a `pin_memory` of their own need no GPU; tests/with_gpu has the rest."""

import collections
import os
import threading
import types
import weakref

import pytest
import torch
from support import eventually

from streamlib._frameworks.torch.pinning import Pinner

Pair = collections.namedtuple("Pair", "left right")


class Pinnable:
    def __init__(self, action=threading.current_thread):
        self.pin_memory = action


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("streamlib pinning")]


def test_it_reaches_into_containers_on_a_thread_with_one_core():
    cores, pinner = torch.get_num_threads(), Pinner()
    frozen = types.MappingProxyType({"cores": Pinnable(torch.get_num_threads)})
    batch = pinner.submit(collections.UserDict(pair=Pair(Pinnable(), "text"), rest=[frozen]))()
    assert type(batch) is collections.UserDict and type(batch["rest"][0]) is types.MappingProxyType
    assert (batch["pair"].left, batch["pair"].right, batch["rest"][0]["cores"]) == (*threads(), "text", 1)
    assert torch.get_num_threads() == cores
    pinner.close()
    assert threads() == []


def test_an_error_is_its_batchs_alone_and_a_batch_is_let_go_once_it_is_pinned():
    pinner, batch = Pinner(), Pinnable(lambda: 7)
    alive = weakref.ref(batch)
    bad, good = pinner.submit(Pinnable(lambda: 1 / 0)), pinner.submit(batch)
    del batch
    assert (good(), alive()) == (7, None)
    with pytest.raises(ZeroDivisionError):
        bad()
    pinner.close()


def test_the_thread_ends_when_it_is_dropped_or_closed_from_within():
    assert Pinner().submit(3)() == 3
    pinner = Pinner()
    assert pinner.submit(Pinnable(pinner.close))() is None
    eventually(lambda: not threads())


def test_the_thread_refuses_to_wait_for_itself():
    pinner, results, queued = Pinner(), [], threading.Event()
    results.append(pinner.submit(Pinnable(lambda: queued.wait() and results[0]())))
    queued.set()
    with pytest.raises(RuntimeError, match="wait for itself"):
        results[0]()
    pinner.close()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_waits_for_the_batch_in_hand_and_the_child_can_pin_anew():
    lock, begun, forking = threading.Lock(), threading.Event(), threading.Event()

    def hold():
        with lock:
            begun.set()
            forking.wait(0.3)

    pinner = Pinner()
    result = pinner.submit(Pinnable(hold))
    begun.wait()
    if not (child := os.fork()):
        code = 1
        try:
            with pytest.raises(RuntimeError, match="before the process was forked"):
                pinner.submit(1)
            pinner.close()
            code = int(lock.locked() or Pinner().submit(2)() != 2)
        finally:
            os._exit(code)
    forking.set()
    assert (os.waitpid(child, 0)[1], result()) == (0, None)
    pinner.close()
