"""Where a source's files are: finding them, and opening them."""

import glob
import os
from typing import Any, BinaryIO

from ..errors import PipelineError

FILE_BITS = 21
MOST_FILES = 1 << FILE_BITS


def find_files(dataset_files: Any) -> list[str]:
    """A list keeps its order, each pattern is sorted, and the name of a file that exists is never a pattern."""
    entries = dataset_files if isinstance(dataset_files, list | tuple) else [dataset_files]
    if not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise TypeError(f"dataset_files must be a path or a list of paths, got {dataset_files!r}.")
    if not entries:
        raise ValueError("dataset_files is empty: name at least one file.")
    files: list[str] = []
    unmatched = []
    for entry in map(os.fsdecode, entries):
        found = [entry] if os.path.isfile(entry) else sorted(filter(os.path.isfile, glob.glob(entry, recursive=True)))
        files += map(os.path.abspath, found)
        unmatched += [] if found else [entry]
    if unmatched:
        hint = " For a folder's files, add '/*'." if any(map(os.path.isdir, unmatched)) else ""
        raise ValueError(f"The following patterns did not match any files: {unmatched}.{hint}")
    if len(files) > MOST_FILES:
        raise ValueError(f"dataset_files names {len(files):,} files, and the limit is {MOST_FILES:,}.")
    return files


def open_file(path: str) -> BinaryIO:
    """For reading, with `seek`."""
    return open(path, "rb")


def stamp(path: str) -> tuple[int, int]:
    """A file's size, and its time of change."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise PipelineError(f"Failed to read file {path!r}: {error}") from error
    return status.st_size, status.st_mtime_ns
