"""What every iterator and loader offers, whatever its rows are."""

from typing import Any, Generic, Self

from .length_hints import Unhinted
from .runner import Row, Runner


class Front(Unhinted, Generic[Row]):
    _closed_message: str

    def __init__(self, runner: Runner[Row]) -> None:
        self._runner = runner

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._runner}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @property
    def bad_samples(self) -> int:
        """How many rows have been skipped or replaced since this object was created or last loaded a state.

        It is exact at the end of an epoch, and may run ahead of the rows before that.
        """
        return self._runner.bad_samples

    @property
    def wait_seconds(self) -> float:
        """How long your loop has waited for data, in all."""
        return self._runner.wait_seconds

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last row that you received, as a small dict that JSON can hold.

        It holds no rows, and is cheap enough to take at every step.
        """
        return self._runner.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a saved position, with the rows and draws that the run which saved it would have had.

        A state of another pipeline, or of other data, is refused with the reason.

        Args:
            state_dict: What `state_dict` returned, in any process and with any number of workers.

        Example:
            >>> dataset = ds.NumpySlicesDataset([1, 2, 3], shuffle=False)
            >>> first, resumed = dataset.create_tuple_iterator(), dataset.create_tuple_iterator()
            >>> row = next(first)
            >>> resumed.load_state_dict(first.state_dict())
            >>> [int(x) for (x,) in resumed]
            [2, 3]
        """
        self._runner.load_state_dict(state_dict)

    def close(self) -> None:
        """End the workers now. Rows that were handed out stay valid, and `state_dict` still answers."""
        self._runner.close(RuntimeError(self._closed_message))
