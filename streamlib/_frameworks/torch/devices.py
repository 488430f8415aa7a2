"""Copies batches to a device, one ahead of the trainer."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from typing import Any

import torch

from .tensors import each_tensor

Batch = dict[str, Any]
Parts = Iterator[tuple[Any, Iterator[Batch]]]
Arrival = Callable[[], Batch]  # waits until a batch is on its device, and returns it


def sender(device: Any) -> Callable[[Batch], Arrival]:
    if (device := torch.device(device)).type != "cuda":
        return partial(_send_to, device)
    if not torch.cuda.is_available():
        raise ValueError(f"device is {str(device)!r}, but torch finds no CUDA device. Leave device out.")
    return partial(_send_on, torch.cuda.Stream(device))


def one_ahead(send: Callable[[Batch], Arrival], parts: Parts) -> Parts:
    """Each batch as a part of its own, once the next is on its way. A fault comes after the batches before it."""
    sent: deque[tuple[Any, Arrival]] = deque()

    def oldest() -> tuple[Any, Iterator[Batch]]:
        seek, arrival = sent.popleft()
        return seek, map(call, [arrival])

    try:
        for seek, batches in parts:
            for arrival in map(send, batches):
                sent.append((seek, arrival))
                if len(sent) > 1:
                    yield oldest()
            del batches
        yield from [oldest()] if sent else ()
    except Exception:
        yield from [oldest()] if sent else ()
        raise
    finally:
        for _, arrival in sent:
            arrival()  # its copy must end before its memory is let go


def _send_to(device: torch.device, batch: Batch) -> Arrival:
    moved = each_tensor(lambda tensor: tensor.to(device), batch)
    return lambda: moved


def _send_on(stream: torch.cuda.Stream, batch: Batch) -> Arrival:
    """The ring's slot is done with once `pin_memory` returns. The pinned copy is kept until the event has passed."""
    with torch.cuda.stream(stream):
        pinned = [each_tensor(torch.Tensor.pin_memory, batch)]
        moved = each_tensor(lambda tensor: tensor.to(stream.device, non_blocking=True), pinned[0])
    copied = stream.record_event()

    def arrival() -> Batch:
        copied.synchronize()
        pinned.clear()
        # Their memory belongs to the side stream, whose next copy must not take it while the trainer's kernels read it.
        each_tensor(lambda tensor: tensor.record_stream(torch.cuda.current_stream(stream.device)), moved)
        return moved

    return arrival
