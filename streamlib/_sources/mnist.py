"""MnistDataset and FashionMnistDataset, from their unpacked IDX files."""

import os
from math import prod
from typing import Any

import numpy as np

from streamlib._api.dataset_cache import DatasetCache, with_cache
from streamlib._base import checks
from streamlib._base.errors import PipelineError
from streamlib._sources.files.listing import Shuffle

from .indexed import IndexedDataset
from .numpy_slices import Slices

_PREFIXES = {"train": ("train-",), "test": ("t10k-",), "all": ("",)}
_ARCHIVES = (".gz", ".zip", ".bz2", ".xz")


class MnistDataset(IndexedDataset):
    """MNIST, as `image`, uint8 of shape (28, 28, 1), and `label`, uint32. The files are read into memory at the call.

    Args:
        dataset_dir: The local folder that holds the unpacked files.
        usage: `"train"` reads `train-*-ubyte`, and `"test"` reads `t10k-*-ubyte`. None and `"all"` read both.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
    """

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
        prefixes = _PREFIXES[checks.choice("usage", "all" if usage is None else usage, _PREFIXES)]
        folder = checks.folder("dataset_dir", dataset_dir)
        image_files, label_files = (
            _find(folder, prefixes, "-images", "idx3"),
            _find(folder, prefixes, "-labels", "idx1"),
        )
        if not image_files or len(image_files) != len(label_files):
            raise PipelineError(
                f"{folder!r} has {len(image_files)} image and {len(label_files)} label files for this usage, so "
                f"{type(self).__name__} can't read the data file. It needs pairs such as train-images-idx3-ubyte and "
                "train-labels-idx1-ubyte, unpacked from their .gz."
            )
        images, labels = (
            [_read(path, 2051, (28, 28)) for path in image_files],
            [_read(path, 2049, ()) for path in label_files],
        )
        for path, these, those in zip(image_files, images, labels, strict=True):
            if len(these) != len(those):
                raise PipelineError(
                    f"Failed to parse file {path!r}: it has {len(these)} images for {len(those)} labels."
                )
        if not sum(map(len, images)):
            raise PipelineError(f"There are no rows in {image_files}: can't read the data file.")
        columns: list[Any] = [np.concatenate(images)[..., None], np.concatenate(labels).astype(np.uint32)]
        read = _Digits(type(self).__name__, ("image", "label"), columns, checks.workers(num_parallel_workers))
        super().__init__(read, sampler, num_samples, shuffle, num_shards, shard_id)
        self._become(with_cache(self._node, cache))


class FashionMnistDataset(MnistDataset):
    """Fashion-MNIST, which has the same files and columns as `MnistDataset`.

    Args:
        dataset_dir: The local folder that holds the unpacked files.
        usage: `"train"` or `"test"`. None and `"all"` read both.
        num_samples: At most this many rows a pass, in each shard. None and 0 mean all.
        num_parallel_workers: The number of worker processes. None chooses it from the CPUs.
        shuffle: Whether each pass has a new order. By default it has, unless there is a sampler. `Shuffle.ROWS`
            gives one that takes no memory.
        sampler: Chooses the rows, in place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: Split the rows into this many parts, and read one of them.
        shard_id: Which part to read, from 0.
        cache: A `DatasetCache`, to make these rows only once.
    """


class _Digits(Slices):
    def labels(self) -> np.ndarray:
        return np.asarray(self._columns[1])


def _find(folder: str, prefixes: tuple[str, ...], *parts: str) -> list[str]:
    found = []
    for name in sorted(os.listdir(folder)):
        plain, path = name.lower(), os.path.join(folder, name)
        named = plain.startswith(prefixes) and all(part in plain for part in (*parts, "-ubyte"))
        if named and name[0] != "." and not plain.endswith(_ARCHIVES) and os.path.isfile(path):
            found.append(path)
    return found


def _read(path: str, magic: int, shape: tuple[int, ...]) -> np.ndarray:
    data, start = np.fromfile(path, np.uint8), 8 + 4 * len(shape)
    header = data[:start].view(">u4").tolist() if len(data) >= start else [None, 0]
    if [header[0], *header[2:]] != [magic, *shape]:
        raise PipelineError(
            f"Failed to parse file {path!r}: its header must be {[magic, 'count', *shape]}, but is {header}. "
            "If it is compressed, unpack it."
        )
    if len(data) - start != (wanted := (header[1] or 0) * prod(shape)):
        raise PipelineError(
            f"Failed to parse file {path!r}: its header promises {wanted} bytes, but {len(data) - start} follow."
        )
    return data[start:].reshape(-1, *shape)
