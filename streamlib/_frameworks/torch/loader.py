"""What `dataset.to_torch()` returns."""

from collections.abc import Iterator
from typing import Any

from streamlib._base import checks
from streamlib._data.block import Block
from streamlib._data.columns import cells
from streamlib._runtime.front import Front
from streamlib._runtime.runner import Delivery, by_block

from .devices import Batch, one_ahead, sender
from .tensors import converted


class TorchLoader(Front[Batch]):
    """Each loop is one epoch, from its start or from a loaded state. The workers stay from one to the next."""

    _closed_message = "This loader is closed. Call to_torch() for another."
    _closed = False

    def __iter__(self) -> Iterator[Batch]:
        self._note_iter()
        self._check_open()
        return self._runner.loop()

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        self._refuse_hint()
        if (size := self._runner.epoch_size()) is None:
            raise TypeError(
                "This loader has no length, as its source has none. If it ends, call dataset.get_dataset_size() first."
            )
        return size

    @property
    def epoch(self) -> int:
        """The epoch that is being read or, after a whole loop, the next."""
        return self._runner.epoch

    def set_epoch(self, epoch: int) -> None:
        """Have the next loop give this epoch: from its start, or from a state of it that has been loaded."""
        epoch = checks.integer("epoch", epoch, 0)
        self._check_open()
        self._runner.set_epoch(epoch)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next loop give the rest of the saved epoch."""
        self._check_open()
        super().load_state_dict(state_dict)

    def close(self) -> None:
        """End the workers now. Batches that were handed out stay valid, and `state_dict` still answers."""
        self._closed = True
        super().close()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(self._closed_message)


def as_tensors(names: tuple[str, ...], device: Any) -> Delivery[Batch]:
    def batch(*values: Any) -> Batch:
        return dict(zip(names, map(converted, values, names), strict=True))

    def batches(block: Block) -> Iterator[Batch]:
        return map(batch, *map(cells, block.columns))

    if device is None:
        return by_block(batches)
    send = sender(device)
    return lambda blocks: one_ahead(send, by_block(batches)(blocks))
