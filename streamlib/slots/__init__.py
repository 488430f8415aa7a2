"""Paddle's slot data: generators that write it, a check of them, and datasets that read it as batches."""

from typing import TYPE_CHECKING

from .. import compat
from .generators import DataGenerator, MultiSlotDataGenerator, MultiSlotStringDataGenerator

if TYPE_CHECKING:
    from ..sparse import Ragged
    from .check import check_slots
    from .datasets import DatasetFactory, InMemoryDataset, QueueDataset
    from .slot import Slot

# A generator's script starts once per file, so all that needs NumPy is imported on first use.
_HOMES = {
    "slots.check": "check_slots",
    "slots.datasets": "DatasetFactory InMemoryDataset QueueDataset",
    "slots.slot": "Slot",
    "sparse": "Ragged",
}

__all__ = [
    "DataGenerator",
    "DatasetFactory",
    "InMemoryDataset",
    "MultiSlotDataGenerator",
    "MultiSlotStringDataGenerator",
    "QueueDataset",
    "Ragged",
    "Slot",
    "check_slots",
]

__getattr__ = compat.module_getattr("slots", _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
