"""The public names of `streamlib.slots`, which make its `__all__`."""

from streamlib._data.sparse import Ragged as Ragged

from .check import check_slots as check_slots
from .datasets import DatasetFactory as DatasetFactory
from .datasets import InMemoryDataset as InMemoryDataset
from .datasets import QueueDataset as QueueDataset
from .generators import DataGenerator as DataGenerator
from .generators import MultiSlotDataGenerator as MultiSlotDataGenerator
from .generators import MultiSlotStringDataGenerator as MultiSlotStringDataGenerator
from .slot import Slot as Slot
