"""Copies batches to a device, one ahead of the trainer."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from operator import call
from typing import Any

import torch

from .pinning import Pinner
from .tensors import each_tensor

Parts = Iterator[tuple[Any, Iterator[Any]]]
Arrival = Callable[[], Any]  # waits until a batch is on its device, and returns it
Sender = Callable[[], AbstractContextManager[Callable[[Any], Arrival]]]  # is entered for an epoch


def sender(device: Any) -> Sender:
    if device is None or (device := torch.device(device)).type != "cuda":
        return lambda: nullcontext(partial(_send_to, device))
    if not torch.cuda.is_available():
        raise ValueError(f"device is {str(device)!r}, but torch finds no CUDA device. Leave device out.")
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {str(device)!r}, but torch finds only {count} CUDA device(s), numbered from 0.")
    return _CudaSender(device).epoch


def one_ahead(sender: Sender, parts: Parts, on_last: Callable[[], None]) -> Parts:
    """Each batch as a part of its own, once the next is on its way. A fault comes after the batches before it."""
    sent: deque[tuple[Any, Arrival]] = deque()

    def oldest() -> tuple[Any, Iterator[Any]]:
        seek, arrival = sent.popleft()
        return seek, map(call, [arrival])

    with sender() as send:
        try:
            for seek, batches in parts:
                for arrival in map(send, batches):
                    sent.append((seek, arrival))
                    if len(sent) > 1:
                        yield oldest()
                del batches
            on_last()
            yield from [oldest()] if sent else ()
        except Exception:
            yield from [oldest()] if sent else ()
            raise
        finally:
            for _, arrival in sent:
                with suppress(Exception):  # nobody has asked for this batch
                    arrival()  # its copy must end before its memory is let go


def _send_to(device: torch.device | None, batch: Any) -> Arrival:
    moved = batch if device is None else each_tensor(lambda tensor: tensor.to(device), batch)
    return lambda: moved


class _CudaSender:
    """Plain "cuda" means the device that is current at the first batch, as a launcher may choose one late."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: Any = None

    @contextmanager
    def epoch(self) -> Iterator[Callable[[Any], Arrival]]:
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)
        with closing(Pinner(self._pin_and_copy, self._stream.device)) as pinner:
            yield lambda batch: partial(self._arrival, pinner.submit(batch))

    def _pin_and_copy(self, batch: Any) -> tuple[Any, list[Any], Any]:
        """On the pinner's thread. The ring's slot is done with once this returns."""
        stream, pinned = self._stream, []

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout != torch.strided:  # a sparse one has no `record_stream`, so it moves as it arrives
                return tensor
            if tensor.is_cpu:
                pinned.append(tensor := tensor.pin_memory())
            return tensor.to(stream.device, non_blocking=True)

        with torch.cuda.stream(stream):
            moved = each_tensor(copy, batch, other=_pinned)
        return moved, pinned, stream.record_event()

    def _arrival(self, started: Callable[[], tuple[Any, list[Any], Any]]) -> Any:
        moved, pinned, copied = started()
        copied.synchronize()
        pinned.clear()
        return each_tensor(self._hand_over, moved)

    def _hand_over(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided:
            return tensor.to(self._stream.device)
        # Its memory belongs to the side stream, whose next copy must not take it while the trainer's kernels read it.
        tensor.record_stream(torch.cuda.current_stream(self._stream.device))
        return tensor


def _pinned(value: Any) -> Any:
    return value.pin_memory() if hasattr(value, "pin_memory") else value
