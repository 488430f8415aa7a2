"""streamlib's DataLoader. It has a module of its own, so that the other workloads run without torch."""

from streamlib import DataLoader

from .data_loaders import programs

globals().update(programs(DataLoader))
