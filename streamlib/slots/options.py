"""A slot dataset's settings, under the keywords of Paddle's `init` and `update_settings`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamlib._base import checks
from streamlib._io.text_stream import check_encoding
from streamlib._io.urls import Url, is_url

from .generators import DataGenerator
from .layout import Layout
from .slot import Slot

NO_HDFS = "streamlib reads local files only. Copy or mount the files, and list their local paths"
NO_SERVER = "it is for Paddle's parameter servers and trainers, which streamlib does not have"


@dataclass(frozen=True)
class SlotOptions:
    files: tuple[str, ...] | None = None
    use_var: tuple[Slot, ...] = ()
    batch_size: int = 1
    thread_num: int | None = None
    pipe_command: str | DataGenerator = "cat"
    encoding: str = "utf-8"
    drop_zeros: bool = False
    parse_ins_id: bool = False
    parse_content: bool = False
    merge_size: int | None = None  # None does not merge, and 0 merges any number
    fea_eval: bool = False

    @cached_property
    def layout(self) -> Layout:
        texts = ["ins_id"] * (self.parse_ins_id or self.merge_size is not None) + ["content"] * self.parse_content
        return Layout(self.use_var, texts, self.drop_zeros)

    def updated(self, keywords: dict[str, Any]) -> "SlotOptions":
        changes = {}
        for key, value in keywords.items():
            if key in _CHECKS:
                changes[key] = _CHECKS[key](key, value)
            elif key in _REFUSED:
                default, reason = _REFUSED[key]
                checks.absent(key, None if value == default else value, reason)
            elif key not in _WITHOUT_EFFECT:
                raise TypeError(f"{key!r} is not a setting of a slot dataset. They are: {', '.join(_CHECKS)}.")
        return replace(self, **changes | {"use_var": self.use_var + changes.get("use_var", ())})


def file_list(filelist: Any) -> tuple[str, ...]:
    if not isinstance(filelist, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in filelist):
        raise TypeError(f"filelist must be a list of paths, got {filelist!r}.")
    for path in map(os.fsdecode, filelist):
        if path.startswith(("hdfs:", "afs:")) or is_url(path):
            raise ValueError(f"{Url(path)!r} is not supported: {NO_HDFS}.")
    return tuple(os.path.abspath(os.fsdecode(path)) for path in filelist)


def _slots(name: str, variables: Any) -> tuple[Slot, ...]:
    if not isinstance(variables, list | tuple):
        raise TypeError(f"{name} must be a list of Slots or Paddle variables, got {variables!r}.")
    return tuple(map(_slot, variables))


def _slot(variable: Any) -> Slot:
    if not isinstance(slot := variable, Slot):
        if not all(hasattr(variable, each) for each in ("name", "dtype", "shape")):
            raise TypeError(f"Each of use_var must be a Slot or a Paddle variable, got {variable!r}.")
        level = getattr(variable, "lod_level", 0)  # those of Paddle 3's default graph mode have none, and are dense
        slot = Slot(variable.name, variable.dtype, list(variable.shape), level)
    if slot.dtype not in (np.float32, np.int64):
        raise ValueError(
            f"A slot dataset only supports dtype=float32 and dtype=int64, but slot {slot.name!r} is {slot.dtype}. "
            "Declare it as one of those, and convert it in a map."
        )
    return slot


def _command(name: str, command: Any) -> str | DataGenerator:
    if isinstance(command, DataGenerator):
        return command
    if not isinstance(command, str) or not command.strip():
        raise TypeError(f"{name} must be a shell command or an instance of a DataGenerator subclass, got {command!r}.")
    return command.strip()


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "use_var": _slots,
    "batch_size": partial(checks.integer, least=1),
    "thread_num": lambda name, value: None if value is None else checks.integer(name, value, 1),
    "pipe_command": _command,
    "encoding": lambda _, value: check_encoding(value),
    "drop_zeros": checks.flag,
    "parse_ins_id": checks.flag,
    "parse_content": checks.flag,
    "merge_size": lambda name, value: size if (size := checks.integer(name, value, -1)) > 0 else None,
    "fea_eval": checks.flag,
}

# Each is accepted only at Paddle's default.
_REFUSED = {
    "fs_name": ("", NO_HDFS),
    "fs_ugi": ("", NO_HDFS),
    "download_cmd": ("cat", NO_HDFS),
    "input_type": (0, NO_SERVER),
    "use_ps_gpu": (False, NO_SERVER),
    "data_feed_type": ("MultiSlotInMemoryDataFeed", NO_SERVER),
}

# They tune queues, messages and a sample of candidates, none of which exist here.
_WITHOUT_EFFECT = ("queue_num", "fleet_send_batch_size", "fleet_send_sleep_seconds", "candidate_size")
