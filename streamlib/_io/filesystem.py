"""Where a source's files are: finding them, and opening them. A file is an absolute path, or a `Url`."""

import errno
import glob
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader
from itertools import accumulate, product
from math import prod
from pathlib import Path
from typing import Any, TypeVar, cast

from streamlib._base import row_order
from streamlib._base.errors import PipelineError, PipelineWarning

from .urls import Url, is_url

MOST_FILES = 1 << row_order.FILE_BITS

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*,[^{}]*)\}")
# What Hadoop, Spark and Dask write beside the parts of a table.
_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_(vacuum)?\d+|\..+\.crc|.*_\$folder\$")

T = TypeVar("T")


def find_files(dataset_files: Any, *, reads_empty: bool = False) -> list[str]:
    """A list keeps its order, each pattern is sorted, and the name of a file that exists is never a pattern.

    `reads_empty` says that the reader takes an empty file for one without rows: see `without_markers`.
    """
    entries = dataset_files if isinstance(dataset_files, list | tuple) else [dataset_files]
    if wrong := [entry for entry in entries if not isinstance(entry, str | os.PathLike)]:
        raise TypeError(f"dataset_files must be a path or a list of paths, got {wrong[0]!r}.")
    if not entries:
        raise ValueError("dataset_files is empty: name at least one file.")
    spelled = [(entry, _spelled_out(entry)) for entry in map(os.fsdecode, entries)]
    remote = _find_remote([name for _, names in spelled for name in names if is_url(name)])
    braced = [entry for entry, names in spelled if is_url(entry) and entry not in remote and not remote[names[0]]]
    remote |= {entry: found for entry, found in _find_remote(braced).items() if found}
    names = [name for entry, names in spelled for name in ([entry] if entry in remote else names)]
    matches = [remote[name] if name in remote else _find_local(name) for name in names]
    matches = [
        without_markers(name, found, reads_empty=reads_empty) for name, found in zip(names, matches, strict=True)
    ]
    if unmatched := [name for name, found in zip(names, matches, strict=True) if not found]:
        shown = [Url(name) if is_url(name) else name for name in unmatched[:10]]
        more = f" and {len(unmatched) - len(shown):,} more" * (len(unmatched) > len(shown))
        folders = any(os.path.isdir(name.removesuffix("*")) for name in unmatched)
        hint = " For a folder's files, add '/*'. A pattern such as '/**/*.parquet' goes into subfolders." * folders
        raise ValueError(f"The following patterns did not match any files: {shown}{more}.{hint}")
    files = [file for found in matches for file in found]
    _check_count(len(files))
    return files


def without_markers(pattern: str, found: list[str], *, reads_empty: bool = False) -> list[str]:
    """A pattern's files, local or remote, less those such as `_SUCCESS` that only a leading `*` has matched.

    With `reads_empty`, an empty marker stays: it gives no row, and the row order for a seed and saved states depend on
    the number of files. One that is not empty might then be data, so it is passed over with a warning.
    """
    if not os.path.basename(pattern).startswith("*"):
        return found
    markers = [path for path in found if _MARKER.fullmatch(os.path.basename(path))]
    if reads_empty and (markers := [path for path in markers if stamp(path)[0]]):
        warnings.warn(
            f"File {markers[0]!r} is passed over, as its name is that of a marker. If it holds rows, name it in full "
            "in dataset_files. If not, use a pattern that leaves it out, such as 'part-*'.",
            PipelineWarning,
            stacklevel=1,
        )
    passed_over = set(markers)
    return [path for path in found if path not in passed_over]


def _check_count(files: int) -> None:
    if files > MOST_FILES:
        raise ValueError(f"dataset_files names {files:,} files, and the limit is {MOST_FILES:,}.")


def _find_local(name: str) -> list[str]:
    found = [name] if os.path.isfile(name) else sorted(filter(os.path.isfile, glob.glob(name, recursive=True)))
    return list(map(os.path.abspath, found))


def _find_remote(urls: list[str]) -> dict[str, Any]:
    if not urls:
        return {}
    from . import remote

    return dict(zip(urls, remote.find(urls), strict=True))


def _spelled_out(entry: str) -> list[str]:
    """The names that `{000..099}` and `{a,b}` stand for, as in a shell."""
    head, *query = entry.partition("?") if is_url(entry) else (entry,)
    parts = _BRACES.split(head)
    if len(parts) == 1 or (not is_url(entry) and _find_local(entry)):
        return [entry]
    choices = [_choices(part) if index % 2 else [part] for index, part in enumerate(parts)]
    _check_count(prod(map(len, choices)))
    return ["".join((*chosen, *query)) for chosen in product(*choices)]


def _choices(braced: str) -> list[str]:
    if "," in braced:
        return braced.split(",")
    ends = braced.split("..")
    width = max(map(len, ends)) if any(end[0] == "0" and end != "0" for end in ends) else 0
    first, last = map(int, ends)
    _check_count(abs(last - first) + 1)
    step = 1 if first <= last else -1
    return [str(number).zfill(width) for number in range(first, last + step, step)]


class HeldPath(str):
    """The path of a file that is open somewhere, so that it can be opened again after it has been moved or removed."""

    opener: Callable[[str, int], int]

    def __new__(cls, path: str, open_it: Callable[[str], int]) -> "HeldPath":
        held = super().__new__(cls, path)
        held.opener = lambda name, flags: open_it(path)
        return held


def open_file(path: str) -> BufferedReader:
    """For reading, with `seek`. `path` comes from `find_files`."""
    if not isinstance(path, Url):
        if Path(path).is_fifo():  # opening it could wait for ever
            raise OSError(errno.ESPIPE, "it is a pipe, which cannot be read a second time. Save it to a file first")
        return open(path, "rb", opener=path.opener if isinstance(path, HeldPath) else None)
    from . import remote

    return cast(BufferedReader, remote.RemoteFile(path))


def map_files(function: Callable[[str], T], files: list[str]) -> Iterator[T]:
    """For a short read of each file. A server is asked for several at once, as the wait is most of the cost."""
    if not all(isinstance(path, Url) for path in files):
        return map(function, files)
    from . import remote

    return remote.side_by_side(function, cast(list[Url], files))


def seeks_quickly(path: str) -> bool:
    """Not so on a server that ignores ranges, where a jump back reads the file again from its start."""
    return not isinstance(path, Url) or path.version.ranges


def hold_at_least(paths: Iterable[str], nbytes: float) -> bool:
    """It looks at no more files than it must. A remote one whose size is not told is taken to be large."""
    sizes = accumulate(stamp(path)[0] or (nbytes if is_url(path) else 0) for path in paths)
    return any(size >= nbytes for size in sizes)


def stamp(path: str) -> tuple[int, int]:
    """A file's size, and a number that changes with it. A URL's are those that `find_files` saw: 0 for no size."""
    if isinstance(path, Url):
        return path.version.size or 0, zlib.crc32(path.version.tag.encode(errors="replace"))
    try:
        status = os.stat(path)
    except OSError as error:
        raise PipelineError(f"Failed to read file {path!r}: {error}") from error
    return status.st_size, status.st_mtime_ns
