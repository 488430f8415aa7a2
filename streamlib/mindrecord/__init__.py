"""Writing MindRecord files, and reading them row by row. `streamlib.MindDataset` reads them for training."""

from streamlib._base import compat

from .reader import FileReader as FileReader
from .writer import FileWriter as FileWriter

__all__ = ["FileReader", "FileWriter"]
__getattr__ = compat.module_getattr("mindrecord")
