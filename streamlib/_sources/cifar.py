"""Cifar10Dataset and Cifar100Dataset, from the binary version of each."""

import mmap
import os
import sys
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._base import checks
from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.block import Block
from streamlib._data.columns import offsets_of
from streamlib._graph.context import StepContext
from streamlib._graph.contract import Code, Op, Where
from streamlib._graph.recipe import Recipe
from streamlib._io.watch import Watch, watches
from streamlib._ops.read import Read
from streamlib._sources.files.listing import Shuffle
from streamlib.workers import empty

from .indexed import IndexedDataset

PIXELS = 3 * 32 * 32
MOST_MAPS = 64  # each holds a descriptor


class _CifarDataset(IndexedDataset):
    _labels: ClassVar[tuple[str, ...]]
    _name_parts: ClassVar[dict[str, tuple[str, ...]]]  # by usage: what a file's name must contain one of

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        parts = self._name_parts[checks.choice("usage", "all" if usage is None else usage, self._name_parts)]
        folder = checks.folder("dataset_dir", dataset_dir)
        names = [name for name in sorted(os.listdir(folder)) if name.lower().endswith(".bin") and name[0] != "."]
        files = [os.path.join(folder, name) for name in names if any(part in name.lower() for part in parts)]
        if not files:
            raise RuntimeError(
                f"{folder!r} has no .bin file whose name contains {' or '.join(map(repr, parts))}. "
                "dataset_dir is the folder that the binary version unpacks to."
            )
        read = CifarRecords(type(self).__name__, files, self._labels, checks.workers(num_parallel_workers))
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)
        self._become(with_cache(self._node, cache))


class Cifar10Dataset(_CifarDataset):
    """CIFAR-10 in its binary form, as `image`, uint8 of shape (32, 32, 3), and `label`, uint32.

    Args:
        dataset_dir: The local folder that holds the files.
        usage: `"train"` reads `data_batch*.bin`, and `"test"` reads `test_batch*.bin`. None and `"all"` read both.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
    """

    _labels = ("label",)
    _name_parts: ClassVar = {"train": ("data_batch",), "test": ("test_batch",), "all": ("batch",)}


class Cifar100Dataset(_CifarDataset):
    """CIFAR-100 in its binary form, as `image`, uint8 of shape (32, 32, 3), `coarse_label` and `fine_label`, uint32.

    Args:
        dataset_dir: The local folder that holds the files.
        usage: `"train"` reads `train.bin`, and `"test"` reads `test.bin`. None and `"all"` read both.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
    """

    _labels = ("coarse_label", "fine_label")
    _name_parts: ClassVar = {"train": ("train",), "test": ("test",), "all": ("train", "test")}


class CifarRecords(Read):
    where, code = Where.ANYWHERE, Code.BUILT_IN
    _starts: np.ndarray  # what `_firsts` gave when the iterator was created
    _maps: dict[int, mmap.mmap]
    _watches: list[Watch]
    _strided = False

    def __init__(self, label: str, files: list[str], labels: tuple[str, ...], workers: int | None) -> None:
        self.label = label
        self.names = ("image", *labels)
        self.workers = workers
        self._files = files
        self._width = len(labels) + PIXELS

    def _firsts(self) -> np.ndarray:
        """The first index of each file, and the total."""
        sizes = list(map(os.path.getsize, self._files))
        for path, size in zip(self._files, sizes, strict=True):
            if size % self._width:
                raise PipelineError(
                    f"Failed to parse file {path!r}: its {size} bytes are not a whole number of {self._width}-byte "
                    f"records. It is cut off, or not for {self.label}."
                )
        return offsets_of([size // self._width for size in sizes])

    def __len__(self) -> int:
        return int(self._firsts()[-1])

    def labels(self) -> np.ndarray:
        self._firsts()  # refuses a file that is cut off
        return np.concatenate([np.fromfile(path, np.uint8)[:: self._width].copy() for path in self._files])

    def recipe(self) -> Recipe:
        return Recipe("cifar", {"columns": self.names}, data=f"{len(self)} rows", files=self._files)

    def prepared(self, paired: bool) -> Op:
        return self.replace(_starts=self._firsts(), _maps={}, _watches=watches(self._files, counted=True))

    def image_shape(self, name: str) -> tuple[int, ...] | None:
        return (32, 32, 3) if name == "image" else None

    def strided(self) -> Read:
        """Its images are then a view of the planes that the files hold."""
        return self.replace(_strided=True)

    def apply(self, block: Block, context: StepContext) -> Iterator[Block]:
        for first, indices in context.parts(block.origin, self._width):
            records, fault = self._read(indices)
            if len(records):
                planes = records[:, -PIXELS:].reshape(-1, 3, 32 * 32)
                images = (planes.transpose(0, 2, 1) if self._strided else _interleaved(planes)).reshape(-1, 32, 32, 3)
                labels = [records[:, index].astype(np.uint32) for index in range(self._width - PIXELS)]
                yield block.holding([images, *labels], first)
            if fault:
                raise BadRow(first + len(records), fault)

    def _read(self, indices: np.ndarray) -> tuple[np.ndarray, str | None]:
        """The records, as far as they can be read, and why the next one cannot."""
        files = np.searchsorted(self._starts, indices, "right") - 1
        offsets = (indices - self._starts[files]) * self._width
        contents: dict[int, memoryview] = {}
        records: list[Any] = []
        fault = None
        for file, offset in zip(files.tolist(), offsets.tolist(), strict=True):
            try:
                if file not in contents:
                    if len(contents) >= MOST_MAPS:  # a view would keep its file open
                        records, contents = [bytearray().join(records)], {}
                    contents[file] = self._content(file)
                record = contents[file][offset : offset + self._width]
                if len(record) < self._width:
                    raise OSError("it has become shorter")
            except (OSError, ValueError) as error:
                fault = f"failed to read data from {self._files[file]!r}: {error}."
                break
            records.append(record)
        copied = np.frombuffer(bytearray().join(records), np.uint8).reshape(-1, self._width)
        for file in dict.fromkeys(files[: len(copied) + 1].tolist()):
            self._watches[file].check()
        return copied, fault

    def _content(self, file: int) -> memoryview:
        """The file, mapped. Its size is asked each time, as reading past its end would raise SIGBUS."""
        if file not in self._maps:
            if len(self._maps) >= MOST_MAPS:
                self._maps.clear()
            with open(self._files[file], "rb") as opened:
                self._maps[file] = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(self._maps[file])[: self._maps[file].size()]


def _interleaved(planes: np.ndarray) -> np.ndarray:
    """(N, 3, P) to (N, P, 3). OpenCV is ten times as fast, but is optional, and not worth loading for this."""
    images = empty((len(planes), planes.shape[2], 3), np.uint8)
    if cv2 := sys.modules.get("cv2"):
        cv2.merge([planes[:, channel] for channel in range(3)], images)
    else:
        for channel in range(3):  # several times faster than one transposed copy
            images[..., channel] = planes[:, channel]
    return images
