"""Which data files an argument names."""

import os
from typing import Any

from streamlib._base.errors import PipelineError

from .header import read_header
from .staging import finish_commits


def local_path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, got {value!r:.80}.")
    if "://" in os.fsdecode(value):  # not shown, as it may hold a password
        raise ValueError(f"{name} must be a path on this machine, not a URL. Download or mount the files.")
    return os.path.abspath(os.fsdecode(value))


def find_set(name: str, value: Any) -> tuple[list[str], list[str] | None]:
    """The files that a list names, or all of one file's set; and in the second case the members that each must list."""
    listed = isinstance(value, list | tuple)
    paths = [local_path(name, each) for each in (value if listed else [value])]
    if not paths:
        raise ValueError(f"{name} is empty: name at least one file.")
    late = {path for folder in set(map(os.path.dirname, paths)) for path in finish_commits(folder)} - set(paths)
    for path in paths:
        if not os.path.isfile(path):
            way_out = f" Its set begins with {first!r}." if (first := _first_shard(path)) else ""
            raise ValueError(
                f"{name} names {path!r}, which does not exist or is not a file.{way_out} One file stands for its whole "
                "set, so patterns and folders are not taken."
            )
        if listed and late and (missed := late.intersection(beside(path, read_header(path).members))):
            raise PipelineError(
                f"{name} has {path!r} but not {min(missed)!r}, which was not in place yet, as their commit was "
                "unfinished. It is finished now, so list the files again."
            )
    return (paths, None) if listed else _set_of(paths[0])


def _first_shard(path: str) -> str | None:
    return next(filter(os.path.isfile, [path + "0" * width for width in (1, 2, 3)]), None)


def beside(path: str, names: list[str]) -> list[str]:
    return [os.path.join(os.path.dirname(path), name) for name in names]


def _set_of(path: str) -> tuple[list[str], list[str]]:
    members = read_header(path).members
    if len(members) == 1:  # whatever it is called now
        return [path], members
    known = path if os.path.basename(path) in members else os.path.realpath(path)
    if os.path.basename(known) not in members or len(set(members)) < len(members):
        raise PipelineError(
            f"File {path!r} does not fit the names in its header, {members!r:.200}. If the files have been renamed, "
            "pass a list of them all."
        )
    paths = beside(known, members)
    if missing := [each for each in paths if not os.path.isfile(each)]:
        raise PipelineError(
            f"File {missing[0]!r} is missing from the set of {path!r}. To read only some of a set's files, pass a list."
        )
    return paths, members
