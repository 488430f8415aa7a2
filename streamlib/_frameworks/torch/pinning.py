"""Copies batches into pinned memory on a thread of its own, while the trainer works."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

# A fork waits for the batch in hand, or the child would inherit whatever locks the thread holds in torch and the ring.
_between_forks = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_between_forks.acquire, after_in_parent=_between_forks.release, after_in_child=_between_forks.release
    )


class Pinner:
    """Make it at the first batch, as it takes the current device. Its thread ends on `close`, or when it is dropped.

    Args:
        pin: What the thread does to a batch. The default is torch's own pinning, and so gives its containers.
        device: The CUDA device to use in place of the current accelerator.
    """

    def __init__(self, pin: Callable[[Any], Any] = pin_memory, device: torch.device | None = None) -> None:
        # A new thread is on device 0, where pinning would make a context for every rank.
        select, index = (torch.cuda.set_device, device.index) if device else _current_device()
        torch.get_num_threads()  # fixes this thread's number, which would otherwise follow the next that is set
        self._pin, self._owner = pin, os.getpid()
        self._thread = ThreadPoolExecutor(1, "streamlib pinning")
        self._ident = self._thread.submit(_set_up, select, index).result()

    def submit(self, batch: Any) -> Callable[[], Any]:
        """Start on a batch. The result waits for it, and returns it pinned or raises its error."""
        self._check_owner()
        pinned = self._thread.submit(_work, self._pin, [batch])

        def result() -> Any:
            if not pinned.done():
                self._check_owner()
                if threading.get_ident() == self._ident:  # where the collector may end a loop
                    raise RuntimeError("The pinning thread cannot wait for itself.")
            return pinned.result()

        return result

    def close(self) -> None:
        """End the thread, once it has done what was submitted."""
        if os.getpid() == self._owner:  # the collector may call this on the thread itself, which cannot wait for itself
            self._thread.shutdown(wait=threading.get_ident() != self._ident)

    def _check_owner(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError("This loop began before the process was forked, and pins in the parent. Start another.")


def can_pin() -> bool:
    """torch has `accelerator` from 2.6 on, and cannot pin for Apple's."""
    return getattr(torch, "accelerator", torch.cuda).is_available() and not torch.backends.mps.is_available()


def _current_device() -> tuple[Callable[[int], None], int | None]:
    if not hasattr(torch, "accelerator"):
        return torch.cuda.set_device, torch.cuda.current_device() if can_pin() else None
    return torch.accelerator.set_device_index, torch.accelerator.current_device_index() if can_pin() else None


def _set_up(select: Callable[[int], None], index: int | None) -> int:
    torch.set_num_threads(1)  # for this thread alone, so that a copy does not take every core
    if index is not None:
        select(index)
    return threading.get_ident()


def _work(pin: Callable[[Any], Any], held: list[Any]) -> Any:
    with _between_forks:
        return pin(held.pop())  # so that the batch's slot is freed here, and before the result is seen
