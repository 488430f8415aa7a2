"""`list(rows)` asks for an iterator and then, as a hint, for a length. That must not cost a pass over the data."""

import sys


class Unhinted:
    """Tells a hint from `len`: it comes from the instruction that has just called `__iter__`."""

    _listed_at: tuple[int, int] | None = None

    def __bool__(self) -> bool:
        return True

    def _note_iter(self) -> None:
        self._listed_at = _instruction()

    def _refuse_hint(self) -> None:
        listed_at, self._listed_at = self._listed_at, None
        if listed_at == _instruction():
            raise TypeError("The length is not worked out as a hint.")


def _instruction() -> tuple[int, int]:
    """Where the caller of `__iter__` or `__len__` stands."""
    frame = sys._getframe(2)  # noqa: SLF001
    frame = frame.f_back or frame
    return id(frame.f_code), frame.f_lasti
