"""What the frameworks' loaders share: each loop is an epoch."""

from collections.abc import Iterator
from typing import Any

from streamlib._base import checks
from streamlib._runtime.front import Front
from streamlib._runtime.runner import Row


class Loader(Front[Row]):
    _closed = False

    def __iter__(self) -> Iterator[Row]:
        self._note_iter()
        self._check_open()
        return self._runner.loop()

    def __len__(self) -> int:
        """Return the batches of a whole epoch, as `Dataset.get_dataset_size` counts them, so a filter costs a pass.

        Raises:
            TypeError: The source is a generator without a length, and `get_dataset_size()` has not been called.
        """
        self._refuse_hint()
        if (size := self._runner.epoch_size()) is None:
            raise TypeError(
                "This loader has no length, as its source has none. If it ends, call dataset.get_dataset_size() first."
            )
        return size

    @property
    def epoch(self) -> int:
        """The epoch that is being read or, after a whole loop, the next.

        A new loader starts at 0, or after the last epoch that a loader of the same dataset object has finished.
        """
        return self._runner.epoch

    def set_epoch(self, epoch: int) -> None:
        """Have the next loop give an epoch: from its start, or from a state of it that was just loaded.

        Args:
            epoch: Its number, from 0.
        """
        epoch = checks.integer("epoch", epoch, 0)
        self._check_open()
        self._runner.set_epoch(epoch)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next loop give the rest of the saved epoch, with the same rows and draws.

        Args:
            state_dict: What `state_dict` returned. A state of another pipeline, or of other data, is refused with the
                reason.
        """
        self._check_open()
        super().load_state_dict(state_dict)

    def close(self) -> None:
        """End the workers now. Batches that were handed out stay valid, and `state_dict` still answers."""
        self._closed = True
        super().close()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(self._closed_message)
