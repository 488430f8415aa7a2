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
        """How many rows have been skipped or replaced since it was created or last loaded a state."""
        return self._runner.bad_samples

    @property
    def wait_seconds(self) -> float:
        """How long the trainer has waited for data, in all its calls of `next`."""
        return self._runner.wait_seconds

    def state_dict(self) -> dict[str, Any]:
        """The position after the last row received, as a small dict that JSON can hold."""
        return self._runner.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a saved position, with the rows and draws that the run which saved it would have had."""
        self._runner.load_state_dict(state_dict)

    def close(self) -> None:
        """End the workers now. Rows that were handed out stay valid, and `state_dict` still answers."""
        self._runner.close(RuntimeError(self._closed_message))
