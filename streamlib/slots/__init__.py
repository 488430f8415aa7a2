"""Paddle's slot data: declare slots, write them as text with a generator, and check one against the other."""

from .check import check_slots
from .datasets import InMemoryDataset
from .generators import DataGenerator, MultiSlotDataGenerator, MultiSlotStringDataGenerator
from .slot import Slot

__all__ = [
    "DataGenerator",
    "InMemoryDataset",
    "MultiSlotDataGenerator",
    "MultiSlotStringDataGenerator",
    "Slot",
    "check_slots",
]
