"""Tasks: where a stream may be cut for workers. The cuts depend on positions alone, never on timing or sizes."""

from typing import NamedTuple

from streamlib._base import row_order


class Tasks(NamedTuple):
    """A task is named by its first position."""

    # None lets them grow from one row to 64, at about 1/32 of the position, so that ten slow rows still spread out.
    rows: int | None = None

    def _size(self, position: int) -> int:
        return self.rows or 1 << min(
            max(position.bit_length() - row_order.TASK_GROWTH_BITS, 0), row_order.LARGEST_TASK_BITS
        )

    def start(self, position: int) -> int:
        return position - position % self._size(position)

    def stop(self, position: int) -> int:
        return self.start(position) + self._size(position)

    def __str__(self) -> str:
        return f"tasks of {self.rows or '1 to 64'} row{'' if self.rows == 1 else 's'}"
